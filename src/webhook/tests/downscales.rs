//! What the three downscale routes answer to a well-formed review.

use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::time::Instant;

use super::*;
use crate::model::settings::{MODE, NO_DOWNSCALE, PORT};

fn patch(response: &Value) -> Value {
    assert_eq!(response["patchType"], "JSONPatch", "{response}");
    serde_json::from_slice(
        &STANDARD
            .decode(response["patch"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_removes_no_pod_passes_with_no_io_in_both_versions_whatever_the_settings() {
    let server = Server::with(
        fixtures::set("db", 3)
            .labelled(NO_DOWNSCALE, "true")
            .annotated(PORT, "80@other"),
    )
    .await;
    server.replica.trust_caches(false);
    for route in ROUTES {
        for mut review in [update(3, 3), update(3, 4), scale(3, 3), scale(3, 9)] {
            review["apiVersion"] = json!("admission.k8s.io/v1beta1");
            assert_eq!(
                server.review(route, &review).await,
                json!({"uid": "review-1", "allowed": true})
            );
        }
    }
    assert!(server.simulation.world().counts.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_scale_is_judged_by_the_cached_parent_only_at_exactly_its_version() {
    let server = Server::with(fixtures::set("db", 3).labelled(NO_DOWNSCALE, "true")).await;
    let response = server.review("no-downscale", &scale(3, 0)).await;
    let message = "downscale of statefulsets/db in ns from 3 to 0 replicas is not allowed because it has the label \
                   'grafana.com/no-downscale=true'";
    assert!(
        response["status"]["message"]
            .as_str()
            .unwrap()
            .starts_with(message),
        "{response}"
    );
    assert_eq!(server.count("read"), 0);

    let newer = with(
        scale(3, 2),
        "oldObject/metadata/resourceVersion",
        json!("2"),
    );
    assert_eq!(
        server.review("no-downscale", &newer).await["status"]["code"],
        403
    );
    assert_eq!(server.count("read"), 1);
    server.simulation.world().fault_rate = 100;
    for route in ROUTES {
        let status = &server.review(route, &newer).await["status"];
        assert_eq!(
            (&status["code"], &status["details"]["retryAfterSeconds"]),
            (&json!(429), &json!(2)),
            "{route}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_namespace_or_kind_is_allowed_with_a_warning() {
    let server = Server::new().await;
    for (path, value) in [
        ("namespace", "other"),
        ("resource/resource", "daemonsets"),
        ("resource/resource", "deployments"),
    ] {
        let response = server
            .review("prepare-downscale", &with(update(3, 0), path, json!(value)))
            .await;
        assert!(
            response["allowed"] == true && response["warnings"][0].is_string(),
            "{response}"
        );
    }
    assert_eq!(server.count("POST"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_review_that_is_not_of_the_stored_set_calls_no_pod() {
    let server = Server::new().await;
    for review in [
        update(9, 0),
        scale(9, 0),
        with(update(3, 2), "oldObject/metadata/uid", json!("another")),
    ] {
        assert_eq!(
            server.review("prepare-downscale", &review).await["status"]["code"],
            429
        );
    }
    server.replica.trust_caches(false);
    let response = server.review("prepare-downscale", &update(3, 2)).await;
    assert!(
        response["status"]["message"]
            .as_str()
            .unwrap()
            .contains("lost its watch"),
        "{response}"
    );
    assert_eq!((server.count("POST"), server.count("write")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_lists_the_stored_sets_endpoints_and_touches_nothing() {
    let server = Server::new().await;
    let review = with(
        with(update(3, 2), "dryRun", json!(true)),
        "oldObject/spec/serviceName",
        json!("forged"),
    );
    let response = server.review("prepare-downscale", &review).await;
    assert_eq!(
        response["warnings"],
        json!(["dry run: would POST to http://db-2.headless.ns.svc.cluster.local:80/prepare"])
    );
    assert_eq!((server.count("POST"), server.count("write")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_outlives_the_api_servers_timeout_and_the_repeat_finds_its_answer() {
    let server = Server::new().await;
    server.simulation.world().scripted_reply = Some((204, Duration::from_secs(4)));
    let started = Instant::now();
    let status = &server
        .review("prepare-downscale?timeout=3s", &scale(3, 2))
        .await["status"];
    assert_eq!(
        (
            started.elapsed().as_secs(),
            &status["details"]["retryAfterSeconds"]
        ),
        (2, &json!(2))
    );
    assert!(
        status["message"]
            .as_str()
            .unwrap()
            .contains("still preparing for shutdown: db-2"),
        "{status}"
    );
    assert_eq!(
        server.review("prepare-downscale", &scale(3, 2)).await,
        json!({"uid": "review-1", "allowed": true})
    );
    assert_eq!(server.count("POST"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_autoscaler_is_answered_within_two_seconds_and_not_told_to_resend() {
    let server = Server::new().await;
    server.simulation.world().scripted_reply = Some((204, Duration::from_secs(4)));
    let user = json!("system:serviceaccount:kube-system:horizontal-pod-autoscaler");
    let review = with(scale(3, 2), "userInfo/username", user);

    let started = Instant::now();
    let status = &server.review("prepare-downscale", &review).await["status"];

    assert!(started.elapsed() < Duration::from_secs(2));
    assert_eq!(status["code"], 429, "{status}");
    assert_eq!(status["details"]["retryAfterSeconds"], Value::Null);
    assert_eq!(server.count("POST"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_direct_update_is_stamped_whether_or_not_it_has_annotations() {
    let (server, time) = (Server::new().await, "2027-01-15T08:00:00Z");
    let bare = json!([{"op": "add", "path": "/metadata/annotations", "value": {"grafana.com/last-downscale": time}}]);
    assert_eq!(
        patch(&server.review("mutate-downscale", &update(3, 2)).await),
        bare
    );
    let review = with(
        update(3, 2),
        "object/metadata/annotations",
        json!({"other": "kept"}),
    );
    let beside = json!([{"op": "add", "path": "/metadata/annotations/grafana.com~1last-downscale", "value": time}]);
    assert_eq!(
        patch(&server.review("mutate-downscale", &review).await),
        beside
    );
    assert_eq!(
        server.review("mutate-downscale", &scale(3, 2)).await["patch"],
        Value::Null
    );
}

#[tokio::test(start_paused = true)]
async fn a_deferred_scale_is_put_back_with_a_receipt_and_nothing_is_written() {
    let server = Server::with(fixtures::set("db", 3).annotated(MODE, "deferred")).await;
    let patch = patch(&server.review("mutate-downscale", &scale(3, 0)).await);
    assert_eq!(
        patch[0],
        json!({"op": "add", "path": "/spec/replicas", "value": 3})
    );
    assert_eq!(
        patch[1]["value"][0]["manager"],
        r#"stepdown-target-{"from":3,"optIn":"deferred","to":0}"#
    );

    // That request was never stored, so there is nothing to cancel.
    let response = server.review("mutate-downscale", &scale(3, 3)).await;
    assert_eq!(response["patch"], Value::Null);
    tokio::time::sleep(Duration::from_mins(1)).await;
    assert_eq!(server.count("write"), 0);
}
