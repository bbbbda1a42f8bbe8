//! What every route does with a review that is malformed, large or fuzzed.

use super::*;
use crate::model::settings::NO_DOWNSCALE;

#[tokio::test(start_paused = true)]
async fn what_is_no_review_gets_a_4xx_that_names_the_cause_and_the_server_carries_on() {
    let (server, good) = (Server::new().await, update(3, 3).to_string());
    let deep = good.replace(
        "\"UPDATE\"",
        &format!(
            "\"UPDATE\",\"extra\":{}{}",
            "[".repeat(100_000),
            "]".repeat(100_000)
        ),
    );
    let endless = || {
        Body::from_stream(futures::stream::repeat_with(|| {
            Ok::<_, std::io::Error>(vec![b' '; 65_536])
        }))
    };
    let stalled = || Body::from_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>());
    for route in ROUTES {
        let json =
            |body: Body, status, cause| (Method::POST, "application/json", body, status, cause);
        for (method, media_type, body, status, cause) in [
            (
                Method::GET,
                "application/json",
                good.clone().into(),
                405,
                "POST",
            ),
            (
                Method::POST,
                "text/plain",
                good.clone().into(),
                415,
                "Content-Type",
            ),
            json(Body::empty(), 400, "bad JSON: EOF"),
            json(
                good[..good.len() / 2].to_owned().into(),
                400,
                "bad JSON: EOF",
            ),
            json(format!("{good}x").into(), 400, "trailing"),
            json(b"\xff\xfe{\0".to_vec().into(), 400, "UTF-8"),
            json(
                r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"}"#.into(),
                400,
                "no request",
            ),
            json(
                good.replace("k8s.io/v1", "k8s.io/v2").into(),
                400,
                "apiVersion",
            ),
            json(good.replace("AdmissionReview", "Pod").into(), 400, "kind"),
            json(
                good.replace(r#""uid":"review-1""#, r#""x":1"#).into(),
                400,
                "uid",
            ),
            json(deep.clone().into(), 400, "nesting"),
            json(vec![b' '; body::MAX_BYTES + 1].into(), 413, "8 MiB"),
            json(endless(), 413, "8 MiB"),
            json(stalled(), 408, "in time"),
        ] {
            let (actual, text) = server.send(method, route, media_type, body).await;
            assert!(
                actual == status && text.contains(cause),
                "{route}: expected {status} {cause}, got {actual} {text}"
            );
        }
        assert_eq!(server.review(route, &update(3, 3)).await["allowed"], true);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_review_with_many_brackets_or_a_byte_order_mark_is_ordinary() {
    let server = Server::new().await;
    let review = with(
        update(3, 3),
        "object/status",
        json!({"text": "[{\"\\".repeat(1_000_000), "list": vec![json!({}); 5000]}),
    );
    assert_eq!(
        server.review("no-downscale", &review).await["allowed"],
        true
    );
    assert_eq!(
        server
            .send(
                Method::POST,
                "no-downscale",
                "Application/JSON",
                format!("\u{feff}{review}").into()
            )
            .await
            .0,
        200
    );
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_read_is_denied_by_its_uid() {
    let server = Server::new().await;
    for (path, value) in [
        ("object/spec/replicas", json!("two")),
        ("object/spec/replicas", json!(-1)),
        ("oldObject/metadata/labels", json!([1])),
        ("oldObject", Value::Null),
        ("name", json!("../secrets")),
        ("namespace", json!("")),
        ("resource", json!({})),
    ] {
        for route in ROUTES {
            let response = server
                .review(route, &with(update(3, 2), path, value.clone()))
                .await;
            assert_eq!(
                (&response["allowed"], &response["status"]["code"]),
                (&json!(false), &json!(400)),
                "{path}"
            );
        }
    }
}

#[test]
fn no_fuzzed_review_is_an_internal_error_or_takes_a_pod_unasked() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let server = runtime.block_on(Server::with(
        fixtures::set("db", 3).labelled(NO_DOWNSCALE, "true"),
    ));
    crate::testing::fuzz::mutate(
        &[&update(3, 2).to_string(), &scale(3, 0).to_string()],
        10,
        |text| {
            for route in ROUTES
                .into_iter()
                .chain(["pod-eviction", "zpdb-validation"])
            {
                let (status, reply) = runtime.block_on(server.send(
                    Method::POST,
                    route,
                    "application/json",
                    text.to_owned().into(),
                ));
                assert!(
                    [200, 400].contains(&status) && !reply.contains("internal error"),
                    "{status} {reply}"
                );
            }
        },
    );
    assert_eq!((server.count("POST"), server.count("write")), (0, 0));
}
