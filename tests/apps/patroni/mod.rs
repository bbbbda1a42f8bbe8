//! Real Patroni has its primary scaled away under a steady writer, and keeps every committed row.
//!
//! A primary that gets SIGTERM sends its last WAL to the replicas that are connected, and gives up its lock. So
//! a healthy cluster loses nothing even without stepdown. One whose replicas have stopped streaming does.

mod deployment;
mod rows;

use serde_json::json;

use deployment::{Patroni, SET};
use rows::Writer;

#[test]
fn the_primary_hands_over_before_it_is_scaled_away() {
    let patroni = Patroni::deploy_with_plan(3);
    patroni.site.fixture.probes_say(&[]);
    let writer = Writer::start(&patroni);

    patroni.scale(2);
    patroni.site.wait_for_slow_replicas(SET, 2);

    assert_eq!(writer.finish(&patroni, "with stepdown"), 0);
    assert_eq!(patroni.switchovers_from("db-2"), 1);
}

/// Patroni accepts only the synchronous standby as a candidate, and here that one leaves too.
#[test]
fn in_synchronous_mode_the_role_passes_through_a_departing_standby_to_the_pod_that_stays() {
    let patroni = Patroni::deploy_with_plan(3);
    patroni.make_db_1_synchronous();
    let earlier = patroni.switchovers_from("db-1");
    let writer = Writer::start(&patroni);

    patroni.configure(&json!({"synchronous_mode_strict": true}));
    patroni.scale(1);
    patroni
        .site
        .wait_for_report(SET, "synchronous_mode_strict needs two pods");
    patroni.configure(&json!({"synchronous_mode_strict": false}));
    patroni.site.wait_for_slow_replicas(SET, 1);

    assert_eq!(writer.finish(&patroni, "with stepdown, synchronous"), 0);
    assert_eq!(patroni.switchovers_from("db-2"), 1);
    assert_eq!(patroni.switchovers_from("db-1"), earlier + 1);
}

#[test]
fn the_primary_stays_until_a_replica_streams_again() {
    let patroni = Patroni::deploy_with_plan(2);
    let writer = Writer::start(&patroni);
    patroni.break_replication();
    writer.wait_for_more_commits();

    patroni.scale(1);
    // Which step waits depends on Patroni's version. Both begin with these words.
    patroni.site.wait_for_report(SET, "no pod that stays");
    writer.wait_for_more_commits();
    assert_eq!(patroni.site.fixture.replicas_of(SET), 2);
    patroni.repair_replication();
    patroni.site.wait_for_slow_replicas(SET, 1);

    assert_eq!(
        writer.finish(&patroni, "with stepdown, replication broken"),
        0
    );
}

#[test]
fn without_stepdown_a_healthy_cluster_fails_over_and_loses_nothing() {
    let patroni = Patroni::deploy_without_stepdown(3);
    let writer = Writer::start(&patroni);

    patroni.scale(2);
    patroni.site.wait_for_slow_replicas(SET, 2);

    assert_eq!(writer.finish(&patroni, "without stepdown"), 0);
    assert_eq!(patroni.switchovers_from("db-2"), 0);
}

#[test]
fn without_stepdown_a_replica_that_does_not_stream_is_promoted_and_rows_are_lost() {
    let patroni = Patroni::deploy_without_stepdown(2);
    let writer = Writer::start(&patroni);
    patroni.break_replication();
    writer.wait_for_more_commits();

    patroni.scale(1);
    patroni.site.wait_for_slow_replicas(SET, 1);

    assert!(writer.finish(&patroni, "without stepdown, replication broken") > 0);
}

#[test]
fn the_primary_switches_over_before_it_is_evicted_and_is_rolled_last() {
    let patroni = Patroni::deploy_with_plan(3);
    let fixture = &patroni.site.fixture;
    let writer = Writer::start(&patroni);

    let refusals = patroni.site.evict("db-2");
    assert!(
        refusals
            .iter()
            .any(|refusal| refusal.contains("at the step switch-over")),
        "{refusals:?}"
    );
    // The allowance has only just been given, so this did not come from the pod's stop.
    assert_eq!(patroni.switchovers_from("db-2"), 1);
    assert_ne!(patroni.holder_of("leader"), Ok("db-2".to_owned()));
    patroni.site.wait_until_no_drain_is_open(SET);
    assert_eq!(writer.finish(&patroni, "with stepdown, evicted"), 0);

    let primary = patroni.holder_of("leader").unwrap();
    let earlier = patroni.switchovers_from(&primary);
    patroni.site.roll(SET);
    patroni.site.wait_until_rolled(SET);
    assert_eq!(fixture.outages(&[SET]).last().unwrap().pod, primary);
    assert_eq!(patroni.switchovers_from(&primary), earlier + 1);
}
