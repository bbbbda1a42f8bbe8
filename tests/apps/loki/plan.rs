//! The built-in plan `loki-ingester`, on sets that have no other setting of stepdown's, while lines keep coming.
//!
//! `disruptions.rs` has the same scale-down of sets that have not opted in.

use super::deployment::{DISTRIBUTOR, INGESTERS, Loki, PREPARE_PATH};
use super::lines::Writer;
use crate::harness::Workload;

#[test]
fn three_zones_shrink_and_grow_on_the_plan_alone_and_lose_no_line() {
    let loki = Loki::deploy_with(with_plan);
    let writer = Writer::start(&loki);

    // The lines are counted before the ordinals return, since a returning ingester would replay its log.
    scale_all_at_once(&loki, 1);
    writer.assert_nothing_is_missing("after the scale-down");
    assert_eq!(loki.fixture().outages(&INGESTERS).len(), INGESTERS.len());
    loki.fixture().assert_one_zone_down_at_a_time(&INGESTERS);

    scale_all_at_once(&loki, 2);
    writer.assert_nothing_is_missing("after the scale-up");
    loki.site
        .wait_until_none_is_prepared(&INGESTERS, PREPARE_PATH);
}

#[test]
fn on_kafka_the_plan_gives_a_partition_up_and_takes_it_back_and_loses_no_line() {
    let loki = Loki::deploy_on_kafka(&["-querier.query-ingesters-within=10s"], |set| {
        with_plan(set).annotation("stepdown.dev/drain-plan.delay", "10s")
    });
    let writer = Writer::start(&loki);

    scale_all_at_once(&loki, 1);
    loki.site.wait_for_active_partitions(DISTRIBUTOR, &[0]);
    writer.assert_nothing_is_missing("after the scale-down");
    loki.fixture().assert_one_zone_down_at_a_time(&INGESTERS);

    scale_all_at_once(&loki, 2);
    loki.site.wait_for_active_partitions(DISTRIBUTOR, &[0, 1]);
    writer.assert_nothing_is_missing("after the scale-up");

    // A zone that went to 0 would make every partition inactive, for the other zones too.
    loki.fixture().scale("ingester-a", 0).succeeds();
    loki.site
        .wait_for_progress("at least one ingester must stay");
    assert_eq!(loki.site.active_partitions(DISTRIBUTOR), Ok(vec![0, 1]));
}

#[test]
fn the_doctor_finds_a_marker_that_was_set_by_hand() {
    let loki = Loki::deploy_with(with_plan);
    let path = format!("/{PREPARE_PATH}");
    loki.site
        .assert_the_doctor_finds_a_post("ingester-a-1", &path);
}

fn with_plan(set: Workload) -> Workload {
    set.without_endpoint()
        .annotation("stepdown.dev/drain-plan", "loki-ingester")
}

fn scale_all_at_once(loki: &Loki, count: i32) {
    for set in INGESTERS {
        loki.fixture().scale(set, count).succeeds();
    }
    for set in INGESTERS {
        loki.site.wait_for_replicas(set, count.into());
    }
    loki.wait_until_ring_matches_pods();
}
