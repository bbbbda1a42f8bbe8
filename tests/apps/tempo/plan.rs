//! The built-in plan `tempo-live-store`, on sets that have no other setting of stepdown's.

use super::deployment::{DISTRIBUTOR, PREPARE_PATH, Tempo};
use crate::harness::Workload;

const SETS: [&str; 2] = ["live-store-a", "live-store-b"];
/// Tempo's default is 13 hours, and the plan waits for that long.
const FORGET_SOON: &str = "-live-store.partition-ring.delete-inactive-partition-after=10s";
/// With this many, every active partition is all but certain to get some.
const TRACES: u64 = 100;

#[test]
fn two_zones_shrink_and_grow_on_the_plan_alone_and_lose_no_trace() {
    // The block-builder reads only the partitions in the ring, and spends ten seconds on each. It must get round twice.
    let tempo = deploy(&["a", "b"], &[FORGET_SOON], |set| with_plan(set, "75s"));
    tempo.deploy_read_path();
    let mut ids = tempo.send_traces(TRACES).unwrap();
    tempo.wait_until_readable(&ids, "at the start");

    // These traces are as young as any can be when their partition is given up.
    ids.extend(tempo.send_traces(TRACES).unwrap());
    scale(&tempo, &SETS, 2);
    tempo.wait_until_readable(&ids, "when the pods have gone");
    tempo.wait_for_writes_to(&[0, 1], "at 2 replicas");
    ids.extend(tempo.send_traces(TRACES).unwrap());
    tempo.wait_until_readable(&ids, "at 2 replicas");
    tempo.fixture().assert_one_zone_down_at_a_time(&SETS);

    scale(&tempo, &SETS, 3);
    tempo.wait_for_writes_to(&[0, 1, 2], "back at 3 replicas");
    ids.extend(tempo.send_traces(TRACES).unwrap());
    tempo.wait_until_readable(&ids, "back at 3 replicas");
    tempo.site.wait_until_none_is_prepared(&SETS, PREPARE_PATH);
}

/// Zone b keeps the inactive partition in the ring, so nothing but the plan's `resume` can make it active again.
#[test]
fn the_plan_activates_a_partition_when_one_zone_takes_its_ordinal_back() {
    let tempo = deploy(&["a", "b"], &[FORGET_SOON], |set| with_plan(set, "5s"));

    scale(&tempo, &["live-store-a"], 2);
    tempo.wait_for_writes_to(&[0, 1], "with zone a at 2");

    scale(&tempo, &["live-store-a"], 3);
    tempo.wait_for_writes_to(&[0, 1, 2], "with zone a back at 3");
    assert!(tempo.fixture().outages(&["live-store-b"]).is_empty());
}

#[test]
fn the_plan_waits_as_long_as_tempo_remembers_a_partition_and_a_cancel_activates_it() {
    let tempo = deploy(&["a"], &[], |set| with_plan(set, "5s"));
    let fixture = tempo.fixture();

    fixture.scale("live-store-a", 2).succeeds();
    tempo.wait_for_writes_to(&[0, 1], "during the wait");
    tempo.site.wait_for_progress("s of 13h0m0s");

    fixture.scale("live-store-a", 3).succeeds();
    tempo.wait_for_writes_to(&[0, 1, 2], "after the cancel");
    assert!(fixture.outages(&["live-store-a"]).is_empty());
}

#[test]
fn the_doctor_finds_a_partition_that_was_made_inactive_by_hand() {
    let tempo = deploy(&["a"], &[], |set| with_plan(set, "5s"));
    let path = "/live-store/prepare-partition-downscale";
    tempo
        .site
        .assert_the_doctor_finds_a_post("live-store-a-1", path);
}

/// This shows that the first test would notice the damage, and that the plan is what prevents it.
#[test]
fn without_the_plan_the_same_scale_down_makes_every_query_fail() {
    let tempo = deploy(&["a", "b"], &[FORGET_SOON], |set| set);
    tempo.deploy_read_path();
    let mut ids = tempo.send_traces(TRACES).unwrap();
    tempo.wait_until_readable(&ids, "at the start");

    ids.extend(tempo.send_traces(TRACES).unwrap());
    scale(&tempo, &SETS, 2);
    ids.extend(tempo.send_traces(TRACES).unwrap());

    let failures = tempo.failed_reads(&ids);
    let active = tempo.site.active_partitions(DISTRIBUTOR).unwrap();
    println!(
        "at 2 replicas: active partitions {active:?}; of {} acknowledged traces, {} cannot be read: {:?}",
        ids.len(),
        failures.len(),
        failures.last()
    );
    assert_eq!(active, [0, 1, 2]);
    assert_eq!(failures.len(), ids.len());
}

fn with_plan(set: Workload, delay: &str) -> Workload {
    set.annotation("stepdown.dev/drain-plan", "tempo-live-store")
        .annotation("stepdown.dev/drain-plan.delay", delay)
}

/// Returns once all three partitions take writes.
fn deploy(zones: &[&str], flags: &[&str], opt_in: impl Fn(Workload) -> Workload) -> Tempo {
    let tempo = Tempo::without_live_stores();
    let sets: Vec<_> = zones
        .iter()
        .map(|zone| opt_in(tempo.live_stores(zone, flags).without_endpoint()))
        .collect();
    tempo.fixture().deploy_all(&sets);
    tempo.wait_for_writes_to(&[0, 1, 2], "at the start");
    tempo
}

fn scale(tempo: &Tempo, sets: &[&str], count: i32) {
    for set in sets {
        tempo.fixture().scale(set, count).succeeds();
    }
    for set in sets {
        tempo.site.wait_for_replicas(set, count.into());
    }
}
