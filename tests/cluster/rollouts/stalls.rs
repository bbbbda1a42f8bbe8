//! A rollout that cannot go on stops where it is, says why, and resumes by itself.

use serde_json::json;

use super::{FAILURES, NEW, PAUSED, QUICK_TO_STALL, SETS, STALLED};
use super::{group_metric, pause, setup, taken_down, wait_for_stall, zones};
use crate::harness::{Network, wait_until};
use crate::support::{NOBODY, setup_alone};

#[test]
fn a_quota_stops_the_rollout_at_max_unavailable_and_pausing_that_zone_does_not_start_the_next() {
    let fixture = setup().start();
    fixture.deploy_all(&zones(2));
    let quota = fixture.path("v1", "resourcequotas/none");
    let spec = json!({"hard": {"pods": "0"}});
    fixture.create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": spec}));
    fixture.api().patch(
        &format!("{quota}/status"),
        &json!({"status": {"hard": {"pods": "0"}, "used": {"pods": "6"}}}),
    );

    fixture.release(&SETS, NEW);
    wait_for_stall(
        &fixture,
        "db-a",
        "pods-missing",
        "waiting for 1 pod to be created. See the Events",
    );
    pause(&fixture, "db-a", true);
    wait_for_stall(
        &fixture,
        "db-a",
        "paused-unavailable",
        "it is paused while it has unavailable pods",
    );
    assert_eq!(taken_down(&fixture, &SETS), ["db-a-0"]);

    fixture.api().delete(&quota);
    fixture.wait_until_rolled(&SETS[1..]);
    wait_until("a pause to count as no stall", || {
        group_metric(&fixture, STALLED).is_none()
    });
    assert_eq!(taken_down(&fixture, &["db-a"]), ["db-a-0"]);
    pause(&fixture, "db-a", false);
    fixture.wait_until_rolled(&SETS);
    fixture.assert_one_zone_down_at_a_time(&SETS);
}

#[test]
fn after_a_bad_release_a_corrected_or_a_reverted_template_replaces_the_broken_pod() {
    let fixture = setup().start();
    fixture.deploy_all(&zones(2));
    let first = fixture.pod("db-a-0");
    let wait_for_release = |name| {
        wait_until("the replacement", || {
            fixture.release_of("db-a-0").as_deref() == name
        });
    };
    first.pending(true);
    fixture.release(&SETS, Some("bad"));
    wait_for_release(Some("bad"));
    first.ready(false).pending(false);
    wait_for_stall(
        &fixture,
        "db-a",
        "pods-unavailable",
        "1 pod to become available",
    );

    fixture.release(&SETS, Some("corrected"));
    wait_for_release(Some("corrected"));
    // This time the broken pod does not even start.
    first.pending(true);
    fixture.release(&SETS, Some("unschedulable"));
    wait_for_release(Some("unschedulable"));
    fixture.release(&SETS, None);
    wait_for_release(None);
    first.ready(true).pending(false);

    fixture.wait_until_rolled(&SETS);
    assert_eq!(taken_down(&fixture, &SETS), ["db-a-0"]);
}

#[test]
fn a_set_that_is_not_on_delete_and_a_last_pod_that_never_recovers_are_both_stalls() {
    let fixture = setup().start();
    let [a, b, _] = zones(1);
    fixture.deploy_all(&[
        a,
        b.spec("updateStrategy", json!({"type": "RollingUpdate"})),
    ]);
    fixture.pod("db-a-0").pending(true);

    fixture.release(&["db-a"], NEW);
    wait_for_stall(
        &fixture,
        "db-b",
        "not-on-delete",
        "its update strategy is not OnDelete",
    );
    assert!(group_metric(&fixture, FAILURES) > Some(0.0));
    assert_eq!(taken_down(&fixture, &SETS), NOBODY);

    fixture
        .patch(
            "db-b",
            &json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}),
        )
        .succeeds();
    wait_for_stall(
        &fixture,
        "db-a",
        "pods-unavailable",
        "1 pod to become available",
    );
    fixture.pod("db-a-0").pending(false);
    fixture.wait_until_rolled(&["db-a"]);
    wait_until("the stall to end", || {
        group_metric(&fixture, STALLED).is_none()
    });
}

#[test]
fn nothing_is_deleted_on_a_status_that_has_not_caught_up_with_its_spec() {
    let fixture = setup_alone(Network::Sealed).flag(QUICK_TO_STALL).start();
    let [a, b, _] = zones(1);
    fixture.deploy_all(&[a.annotation(PAUSED, "true"), b]);
    fixture.release(&["db-a"], NEW);
    fixture.settle("db-a");
    fixture.cluster().stop_controllers();

    // The status still calls the pod outdated, though its template is back.
    fixture.release(&["db-a"], None);
    pause(&fixture, "db-a", false);

    wait_for_stall(&fixture, "db-a", "catching-up", "has not caught up");
    assert_eq!(taken_down(&fixture, &SETS), NOBODY);
}
