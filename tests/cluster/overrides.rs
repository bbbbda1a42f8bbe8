//! When a pod may go without having acknowledged.

use serde_json::json;

use crate::harness::{Reply, Workload, wait_until};
use crate::support::{PODS_FAILED, UNREACHABLE, annotation, bind_claim, setup};

#[test]
fn the_override_lets_unreachable_pods_go_and_names_them() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 4).annotation(UNREACHABLE, "skip"));
    for pod in ["db-2", "db-3"] {
        fixture.pod(pod).listening(false);
        fixture.allow_unprepared(pod);
    }

    let outcome = fixture.scale("db", 1);

    outcome.succeeds().warns("db-2").warns("db-3");
    assert!(!outcome.stderr.contains("db-1"), "{outcome}");
    assert_eq!(fixture.pods_of("db").posted(), ["db-1"]);
}

#[test]
fn the_override_does_not_cover_a_pod_that_refuses_or_hangs() {
    let fixture = setup().flag("-pods.client-timeout=1s").start();
    for (set, reply) in [("refusing", Reply::status(500)), ("hanging", Reply::hang())] {
        fixture.deploy(&Workload::prepared(set, 1).annotation(UNREACHABLE, "skip"));
        fixture.pods_of(set).on_post(reply);

        fixture.scale(set, 0).fails_with(PODS_FAILED);
    }
}

#[test]
fn behind_a_sidecar_the_override_covers_a_503_only_while_the_application_is_not_running() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 2).annotation(UNREACHABLE, "skip"));
    fixture.pod("db-1").on_post(Reply::status(503));
    fixture.fail_readiness("db-1");
    fixture.request_scale("db", 1).refused(429, "answered 503");
    fixture.wait_for_deletes("db", &["db-1"]);

    // The endpoint goes on answering, as a sidecar would.
    fixture.get_stuck("db-1", "CrashLoopBackOff");
    fixture
        .patch("db", &annotation(UNREACHABLE, "refuse"))
        .succeeds();
    wait_until("the refusal to advise the override", || {
        let answer = fixture.request_scale("db", 1);
        assert!(!answer.is_success());
        answer.message().contains(UNREACHABLE)
    });

    fixture
        .patch("db", &annotation(UNREACHABLE, "skip"))
        .succeeds();
    fixture.allow_unprepared("db-1");
    wait_until("the scale-down", || {
        fixture.request_scale("db", 1).is_success()
    });
}

#[test]
fn the_override_counts_only_once_it_is_stored() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 1));
    fixture.pod("db-0").listening(false);

    let both = json!({"metadata": {"annotations": {UNREACHABLE: "skip"}}, "spec": {"replicas": 0}});
    fixture.patch("db", &both).fails_with(PODS_FAILED);

    fixture
        .patch("db", &annotation(UNREACHABLE, "skip"))
        .succeeds();
    fixture.allow_unprepared("db-0");
    fixture.scale("db", 0).succeeds().warns("db-0");
}

#[test]
fn a_runaway_scale_up_is_reverted_without_the_override() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 5).with_claims());
    let pods = fixture.pods_of("db");
    pods.pending(true);
    for lucky in ["db-5", "db-6"] {
        fixture.pod(lucky).pending(false);
    }
    fixture.scale("db", 200).succeeds();
    fixture.settle_with_unready("db", 193);
    // A pod that a set gains gets the undo once it is ready.
    fixture.wait_for_deletes("db", &["db-5", "db-6"]);

    fixture.scale("db", 5).succeeds();

    fixture.settle("db");
    assert_eq!(pods.posted(), ["db-5", "db-6"]);
    assert_eq!(pods.deleted(), ["db-5", "db-6"]);
}

#[test]
fn a_bound_claim_without_a_running_pod_takes_the_override() {
    let fixture = setup().start();
    // The controller makes no pod after one that stays pending, so db-2 has its claim but no pod at all.
    fixture.deploy(
        &Workload::prepared("db", 3)
            .with_claims()
            .spec("podManagementPolicy", "OrderedReady"),
    );
    for pod in ["db-1", "db-2"] {
        bind_claim(&fixture, pod);
        fixture.pod(pod).pending(true);
    }
    fixture.delete_pod("db-1");
    fixture.delete_pod("db-2");
    wait_until("db-1 to be pending", || {
        fixture.pods_of("db").existing() == ["db-0", "db-1"]
    });

    fixture
        .scale("db", 0)
        .fails_with("bound volume claim")
        .says("db-1")
        .says("db-2")
        .says(UNREACHABLE);
    fixture.assert_untouched("db", 3);

    fixture
        .patch("db", &annotation(UNREACHABLE, "skip"))
        .succeeds();
    fixture
        .scale("db", 0)
        .succeeds()
        .warns("db-1")
        .warns("db-2");
    assert_eq!(fixture.pods_of("db").posted(), ["db-0"]);
}

#[test]
fn a_finished_pod_is_not_called_at_the_address_that_it_had() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 2));
    // Held, it goes on answering there, as the address's next holder would.
    fixture.pod("db-1").hold_termination(true);
    fixture.api().patch(
        &fixture.path("v1", "pods/db-1"),
        &serde_json::json!({"metadata": {"finalizers": ["test/held"]}}),
    );
    fixture.api().patch(
        &fixture.path("v1", "pods/db-1/status"),
        &serde_json::json!({"status": {"phase": "Failed"}}),
    );

    fixture.wait_for_verdict("db", 1, Some("no address"));
    fixture.request_scale("db", 1).refused(429, "db-1");
    assert_eq!(fixture.pod("db-1").calls().len(), 0);
}
