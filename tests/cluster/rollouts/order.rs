//! Which pods go, and when.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    FAILURES, NEW, PASSES, SETS, STALLED, group_metric, setup, taken_down, wait_for_stall, zones,
};
use crate::harness::{VERBATIM, Workload, budget, items, text, wait_until};
use crate::support::NOBODY;

const MAX_UNAVAILABLE: &str = "rollout-max-unavailable";
const TIMED: &str = "rollout_operator_group_reconcile_duration_seconds_count";
const LAST_SUCCESS: &str = "rollout_operator_last_successful_group_reconcile_timestamp_seconds";

#[test]
fn zones_roll_in_turn_within_max_unavailable_by_reserved_deletions_that_name_the_uid() {
    let started = Timestamp::now().as_second();
    let fixture = setup().namespace(VERBATIM[0]).start();
    let [a, b, c] = zones(4);
    fixture.deploy_all(&[
        a.annotation(MAX_UNAVAILABLE, "60%"),
        b.annotation(MAX_UNAVAILABLE, "3"),
        c,
    ]);
    for set in SETS {
        fixture.pods_of(set).pending(true);
    }

    fixture.release(&SETS, NEW);

    for (turn, (set, at_once)) in SETS.into_iter().zip([2, 3, 1]).enumerate() {
        wait_for_stall(
            &fixture,
            set,
            "pods-unavailable",
            &format!("it is waiting for {at_once} pod"),
        );
        let lowest: Vec<_> = (0..at_once)
            .map(|ordinal| format!("{set}-{ordinal}"))
            .collect();
        assert_eq!(taken_down(&fixture, &SETS[turn..]), lowest);
        let disruptions = fixture.record_of(set)["disruptions"].clone();
        let reserved: Vec<_> = items(&disruptions, "")
            .iter()
            .map(|reservation| format!("{set}-{}", reservation["ordinal"]))
            .collect();
        assert_eq!(reserved, lowest, "{disruptions}");
        let status = &fixture.set(set)["status"];
        assert_ne!(status["currentRevision"], status["updateRevision"]);
        fixture.pods_of(set).pending(false);
        fixture.wait_until_rolled(&[set]);
    }

    fixture.assert_one_zone_down_at_a_time(&SETS);
    let replaced: BTreeSet<_> = fixture
        .outages(&SETS)
        .into_iter()
        .map(|outage| outage.uid)
        .collect();
    let deletions = fixture
        .api_requests()
        .into_iter()
        .filter(|it| it.verb == "delete" && it.resource == "pods");
    let named: BTreeSet<_> = deletions
        .map(|it| text(&it.body, "/preconditions/uid").to_owned())
        .collect();
    assert_eq!((replaced.len(), &named), (12, &replaced));
    assert!(
        SETS.iter()
            .all(|set| fixture.pods_of(set).calls().is_empty()),
        "a rollout prepares nobody"
    );

    wait_until("the stall to end", || {
        group_metric(&fixture, STALLED).is_none()
    });
    assert_eq!(group_metric(&fixture, FAILURES), Some(0.0));
    assert!(
        group_metric(&fixture, PASSES) >= Some(8.0) && group_metric(&fixture, TIMED) >= Some(8.0)
    );
    let last_success =
        Duration::from_secs_f64(group_metric(&fixture, LAST_SUCCESS).unwrap()).as_secs();
    assert!((started..=Timestamp::now().as_second()).contains(&last_success.cast_signed()));
    for set in SETS {
        fixture.api().delete(&fixture.set_path(set));
    }
    wait_until("the group's series to vanish", || {
        !fixture
            .replica(0)
            .metrics()
            .contains("rollout_group=\"db\"")
    });
}

#[test]
fn two_applications_that_share_name_labels_neither_touch_nor_hold_up_each_other() {
    let fixture = setup().start();
    let application = |group| {
        ["a", "b"].map(|zone| {
            Workload::zone(group, zone, 2).pod_label("name", &format!("ingester-{zone}"))
        })
    };
    fixture.deploy_all(&[application("db"), application("logs")].concat());
    fixture.pod("logs-b-0").ready(false);
    fixture.settle_with_unready("logs-b", 1);

    fixture.release(&SETS[..2], NEW);

    fixture.wait_until_rolled(&SETS[..2]);
    assert_eq!(
        taken_down(&fixture, &SETS),
        ["db-a-0", "db-a-1", "db-b-0", "db-b-1"]
    );
    assert_eq!(taken_down(&fixture, &["logs-a", "logs-b"]), ["logs-b-0"]);
    assert_eq!(
        fixture
            .logged("outdated pod deleted")
            .iter()
            .filter(|it| it.raw.contains("logs-"))
            .count(),
        0
    );
}

#[test]
fn a_pod_that_its_budget_refuses_leaves_its_slot_to_the_next() {
    let fixture = setup().start();
    // Outside the group, so that only the budget minds its pods.
    let [a, b, _] = zones(3).map(|set| set.label("ring", "db").pod_label("ring", "db"));
    fixture.deploy_all(&[a, b.without("rollout-group")]);
    let selector = json!({"matchLabels": {"rollout-group": null, "ring": "db"}});
    let spec = json!({"selector": selector, "maxUnavailable": 1, "podNamePartitionRegex": "db-[a-z]-([0-9]+)"});
    fixture.enforce(&budget("db", "db", &spec));
    fixture.pod("db-b-0").ready(false);
    wait_until("the budget to be spent", || {
        fixture.evict_with("db-a-0", "?dryRun=All", &json!({})).code == 429
    });

    fixture.release(&["db-a"], NEW);

    wait_until("the others to go", || {
        taken_down(&fixture, &["db-a"]).len() >= 2
    });
    wait_for_stall(
        &fixture,
        "db-a",
        "disruption-refused",
        "the budget db is spent",
    );
    assert_eq!(taken_down(&fixture, &["db-a"]), ["db-a-1", "db-a-2"]);
    fixture.pod("db-b-0").ready(true);
    fixture.wait_until_rolled(&["db-a"]);
}

#[test]
fn min_ready_seconds_separates_pods_and_a_soak_separates_zones_across_a_restart() {
    let fixture = setup().start();
    let [a, b, _] = zones(2);
    fixture.deploy_all(&[
        a.spec("minReadySeconds", 2),
        b.annotation("stepdown.dev/rollout-soak", "7s"),
    ]);

    fixture.release(&SETS[..2], NEW);
    fixture.wait_until_rolled(&["db-a"]);
    fixture.replica(0).process.signal("TERM");
    assert!(fixture.replica(0).process.wait().success());
    fixture.restart_replica(0);

    fixture.wait_until_rolled(&SETS[..2]);
    let outages = fixture.outages(&SETS);
    assert_eq!(
        outages.iter().map(|it| &it.pod).collect::<Vec<_>>(),
        ["db-a-0", "db-a-1", "db-b-0", "db-b-1"]
    );
    let pause_after = |n: usize| outages[n + 1].from - outages[n].until.unwrap();
    // A pod's time of readiness is rounded down to the second.
    assert!(pause_after(0) >= Duration::from_secs(1), "{outages:?}");
    assert!(pause_after(1) >= Duration::from_secs(6), "{outages:?}");
}

#[test]
fn each_flag_turns_off_its_own_controller_and_leaves_the_other() {
    let fixture = setup().flag("-rollouts.enabled=false").start();
    let [a, b, _] = zones(1);
    fixture.deploy_all(&[
        a,
        b.annotation("grafana.com/rollout-downscale-leader", "db-a"),
    ]);

    fixture.release(&SETS[..2], NEW);
    fixture.scale("db-a", 2).succeeds();
    wait_until("the follower to grow", || fixture.replicas_of("db-b") == 2);
    fixture.settle("db-b");
    fixture.replica(0).process.signal("TERM");
    assert!(fixture.replica(0).process.wait().success());
    assert_eq!(taken_down(&fixture, &SETS), NOBODY);

    fixture.scale("db-a", 3).succeeds();
    fixture.restart_replica_as(
        0,
        &fixture
            .launch()
            .without("-rollouts.enabled")
            .flag("-scaling.enabled=false"),
    );
    fixture.wait_until_rolled(&SETS[..2]);
    assert_eq!(taken_down(&fixture, &SETS), ["db-a-0", "db-b-0"]);
    assert_eq!(fixture.replicas_of("db-b"), 2);
}

#[test]
fn an_explicit_interval_spaces_the_deletions() {
    let fixture = setup().flag("-reconcile.interval=3s").start();
    fixture.deploy_all(&zones(1));

    let released = std::time::Instant::now();
    fixture.release(&SETS, NEW);
    fixture.wait_until_rolled(&SETS);

    let last = fixture
        .outages(&SETS)
        .into_iter()
        .map(|outage| outage.from)
        .max()
        .unwrap();
    assert!(
        last - released >= Duration::from_secs(6),
        "three deletions need three passes"
    );
}
