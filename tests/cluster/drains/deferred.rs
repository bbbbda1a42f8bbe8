//! How the leader carries out a deferred scale-down.

use serde_json::json;

use super::{DEFERRED, assert_draining, deferring, draining, slow_db};
use crate::harness::{Reply, Workload, wait_for, wait_until};
use crate::support::{NOBODY, replicas, setup};

#[test]
fn a_drain_goes_on_under_the_next_leader_when_the_first_is_killed() {
    let fixture = setup().replicas(2).start();
    fixture.deploy(&deferring(Workload::prepared("db", 3)));
    fixture.pod("db-2").on_post(draining());
    fixture.scale("db", 1).succeeds().warns(DEFERRED);
    assert_draining(&fixture, &["db-2"]);

    let leads = |index: &usize| fixture.replica(*index).metric("stepdown_leader", &[]) == Some(1.0);
    let leader = wait_for("a leader", || (0..2).find(leads));
    fixture.replica(leader).process.kill();
    assert_draining(&fixture, &["db-2"]);
    fixture.pod("db-2").on_post(Reply::ok());

    fixture.wait_for_size("db", 1);
    assert_eq!(fixture.pods_of("db").deleted(), NOBODY);
    assert_eq!(
        fixture.pod("db-1").posted(),
        ["db-1"],
        "an acknowledgement outlasts the leader"
    );
}

#[test]
fn the_count_is_lowered_only_as_far_as_the_highest_ordinals_have_finished() {
    let fixture = slow_db(5);
    for done in ["db-1", "db-3"] {
        fixture.pod(done).on_post(Reply::ok());
    }

    fixture.scale("db", 1).succeeds().warns(DEFERRED);
    assert_draining(&fixture, &["db-2", "db-4"]);
    assert_eq!(fixture.replicas_of("db"), 5);

    fixture.pod("db-4").on_post(Reply::ok());
    fixture.wait_for_size("db", 3);
    assert_draining(&fixture, &["db-2"]);
    assert_eq!(fixture.replicas_of("db"), 3);

    fixture.pod("db-2").on_post(Reply::ok());
    fixture.wait_for_size("db", 1);
    fixture.wait_until_idle();
    assert_eq!(fixture.pods_of("db").deleted(), NOBODY);
}

#[test]
fn a_set_is_drained_to_zero_whatever_its_first_ordinal() {
    let fixture = setup().start();
    fixture.deploy_all(&[
        deferring(Workload::prepared("scaled", 2)),
        deferring(Workload::prepared("patched", 2).first_ordinal(7)),
    ]);
    fixture.pod("scaled-0").on_post(draining());
    fixture.pod("patched-7").on_post(draining());

    fixture.scale("scaled", 0).succeeds().warns(DEFERRED);
    fixture
        .patch("patched", &replicas(0))
        .succeeds()
        .warns(DEFERRED);

    for set in ["scaled", "patched"] {
        fixture.wait_for_size(set, 1);
        fixture.pods_of(set).on_post(Reply::ok());
        fixture.wait_for_size(set, 0);
    }
    fixture.wait_until_idle();
}

#[test]
fn another_count_becomes_the_target_and_only_the_dropped_pods_are_undone() {
    let fixture = slow_db(5);
    fixture.scale("db", 3).succeeds().warns(DEFERRED);
    fixture
        .scale("db", 1)
        .succeeds()
        .warns("to 1 replica is deferred");
    assert_draining(&fixture, &["db-1", "db-2", "db-3", "db-4"]);

    fixture
        .patch("db", &replicas(3))
        .succeeds()
        .warns("to 3 replicas is deferred");

    fixture.wait_for_deletes("db", &["db-1", "db-2"]);
    assert_draining(&fixture, &["db-3", "db-4"]);
    fixture.pods_of("db").on_post(Reply::ok());
    fixture.wait_until_idle();
    assert_eq!(fixture.replicas_of("db"), 3);
}

#[test]
fn the_rest_of_a_deferred_change_is_stored_at_once() {
    let fixture = slow_db(2);

    fixture
        .patch(
            "db",
            &json!({"spec": {"replicas": 1, "minReadySeconds": 1}}),
        )
        .succeeds()
        .warns(DEFERRED);

    let spec = &fixture.set("db")["spec"];
    assert_eq!(
        (&spec["replicas"], &spec["minReadySeconds"]),
        (&json!(2), &json!(1))
    );
    assert_draining(&fixture, &["db-1"]);
    fixture.pod("db-1").on_post(Reply::ok());
    fixture.wait_for_size("db", 1);
}

#[test]
fn a_pod_that_restarts_or_is_replaced_is_waited_for_and_asked_again() {
    let fixture = slow_db(4);
    let (restarted, replaced) = (fixture.pod("db-1"), fixture.pod("db-2"));
    restarted.on_post(Reply::ok());
    fixture.scale("db", 1).succeeds().warns(DEFERRED);
    assert_draining(&fixture, &["db-2", "db-3"]);

    restarted.listening(false).restart();
    replaced.pending(true);
    fixture.delete_pod("db-2");
    fixture.pod("db-3").on_post(Reply::ok());
    wait_until("the first step", || fixture.replicas_of("db") == 3);

    replaced.pending(false);
    assert_draining(&fixture, &["db-2"]);
    assert_eq!(fixture.replicas_of("db"), 3);
    replaced.on_post(Reply::ok());
    fixture.wait_for_size("db", 2);
    restarted.listening(true);
    fixture.wait_for_size("db", 1);
    assert_eq!(restarted.posted(), ["db-1", "db-1"]);
}

#[test]
fn a_dry_run_shows_the_deferral_and_neither_starts_nor_changes_nor_cancels_one() {
    let fixture = slow_db(3);
    let rehearse = |count| {
        fixture
            .kubectl(&format!(
                "scale statefulset/db --replicas={count} --dry-run=server"
            ))
            .run()
    };

    rehearse(1)
        .succeeds()
        .warns(DEFERRED)
        .warns("dry run: would POST to")
        .says("db-1")
        .says("db-2");
    fixture.wait_until_idle();
    fixture.assert_untouched("db", 3);

    fixture.scale("db", 2).succeeds().warns(DEFERRED);
    for count in [0, 3, 4] {
        rehearse(count).succeeds();
    }
    assert_draining(&fixture, &["db-2"]);
    fixture.pods_of("db").on_post(Reply::ok());
    fixture.wait_for_size("db", 2);
    assert_eq!(fixture.pod("db-1").posted(), NOBODY);
}

#[test]
fn a_change_that_lowers_the_count_and_is_then_rejected_as_invalid_drains_nothing() {
    let fixture = slow_db(3);
    fixture.deploy(&deferring(Workload::prepared("witness", 1)));
    fixture.pod("witness-0").on_post(draining());

    // The API server checks this after the mutating webhooks.
    fixture
        .patch(
            "db",
            &json!({"spec": {"replicas": 1, "minReadySeconds": -1}}),
        )
        .fails_with("spec.minReadySeconds");

    // A drain that was asked for later is well under way, so this one has had its chance.
    fixture.scale("witness", 0).succeeds().warns(DEFERRED);
    assert_draining(&fixture, &["witness-0"]);
    fixture.pod("witness-0").on_post(Reply::ok());
    fixture.assert_untouched("db", 3);
    fixture.wait_until_idle();
    fixture.assert_untouched("db", 3);
}

#[test]
fn a_rejected_change_of_target_leaves_the_accepted_drain_as_it_was() {
    let fixture = setup().flag("-downscale.grace=6s").start();
    fixture.deploy(&deferring(Workload::prepared("db", 4)));
    fixture.pods_of("db").on_post(draining());
    fixture.scale("db", 1).succeeds().warns(DEFERRED);

    fixture
        .patch(
            "db",
            &json!({"spec": {"replicas": 3, "minReadySeconds": -1}}),
        )
        .fails_with("spec.minReadySeconds");

    assert_draining(&fixture, &["db-1", "db-2", "db-3"]);
    fixture.pods_of("db").on_post(Reply::ok());
    fixture.wait_for_size("db", 1);
    assert_eq!(fixture.pods_of("db").deleted(), NOBODY);
}

#[test]
fn the_count_is_lowered_although_some_pod_is_always_due_to_be_asked_again() {
    let fixture = setup().flag("-pods.concurrency=1").start();
    fixture.deploy(&deferring(Workload::prepared("db", 5)));
    fixture
        .pods_of("db")
        .on_post(draining().after(std::time::Duration::from_millis(600)));
    fixture.pod("db-4").on_post(Reply::ok());

    fixture.scale("db", 0).succeeds().warns(DEFERRED);

    fixture.wait_for_size("db", 4);
    fixture.pods_of("db").on_post(Reply::ok());
    fixture.wait_for_size("db", 0);
}
