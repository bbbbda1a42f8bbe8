//! What an allowed disruption costs, with the ledger on the real API server.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::connection::Connection;
use crate::harness::{Change, Fixture, Workload, budget, ledger_in, wait_until};
use crate::reviews::{Review, denial_in};
use crate::table::Table;
use crate::{Bench, ROUNDS};

const EVICTIONS: u16 = 500;

/// The reviews go straight to the webhook, so no pod goes, and each round's reservations pile up in an empty ledger.
pub fn ledger(bench: &Bench) {
    let fixture = bench.stepdown.install(&bench.cluster);
    let server = bench.stepdown.serve(&fixture);
    fixture.deploy_all(&["a", "b", "c"].map(|zone| Workload::zone("db", zone, 50)));
    // The simulated kubelet opens a connection for each pod that it starts at once, so steps are quicker.
    for replicas in (100..=EVICTIONS).step_by(50) {
        fixture.api().patch(
            &fixture.set_path("db-a"),
            &json!({"spec": {"replicas": replicas}}),
        );
        fixture.settle("db-a");
    }
    fixture.create(&budget("db", "db", &json!({"maxUnavailable": EVICTIONS})));
    drop(server);

    let one_zone: Vec<_> = (0..EVICTIONS).map(|n| ("a", n)).collect();
    let mix = |n| match n % 10 {
        1 => ("b", n / 10),
        2 => ("c", n / 10),
        _ => ("a", n),
    };
    let three_zones: Vec<_> = (0..EVICTIONS).map(mix).collect();
    let cases = [
        ("three zones, all at once", &three_zones, EVICTIONS),
        ("one zone, all at once", &one_zone, EVICTIONS),
        ("one zone, 20 at a time", &one_zone, 20),
        ("one zone, one at a time", &one_zone, 1),
    ];
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        for (case, pods, at_once) in cases {
            let (took, writes) = evict(bench, &fixture, pods, at_once.into());
            table.add(
                &format!("{EVICTIONS} evictions in {case}: ms"),
                "stepdown",
                took.as_secs_f64() * 1e3,
            );
            table.add(
                &format!("{EVICTIONS} evictions in {case}: ledger writes"),
                "stepdown",
                writes,
            );
        }
    }
    table.print();
}

/// Returns the time to the last verdict, and the number of ledger writes.
fn evict(
    bench: &Bench,
    fixture: &Fixture,
    pods: &[(&str, u16)],
    at_once: usize,
) -> (Duration, f64) {
    fixture
        .api()
        .delete(&fixture.path("coordination.k8s.io/v1", "leases"));
    let sequence = || -> f64 {
        let ledgers = fixture
            .ledger_leases()
            .into_iter()
            .map(|lease| ledger_in(&lease));
        ledgers
            .map(|ledger| ledger["sequence"].as_f64().expect("a count of writes"))
            .sum()
    };
    let server = bench.stepdown.serve(fixture);
    let review = |(zone, n): &(&str, u16)| {
        Review::eviction(fixture.namespace(), &format!("db-{zone}-{n}"), None)
    };
    let (reviews, mut connections) = (
        pods.iter().map(review).collect::<Vec<_>>(),
        server.connect(at_once),
    );

    let (before, started, mut replies) = (sequence(), Instant::now(), Vec::new());
    for batch in reviews.chunks(at_once) {
        for (connection, review) in connections.iter_mut().zip(batch) {
            connection.send(&review.request);
        }
        replies.extend(
            connections
                .iter_mut()
                .take(batch.len())
                .map(Connection::receive),
        );
    }
    let took = started.elapsed();

    // Whichever zone came first gets all of its evictions, and the others none.
    let denials: Vec<_> = replies
        .iter()
        .map(|reply| denial_in(reply).expect("a verdict"))
        .collect();
    let verdicts = || pods.iter().map(|(zone, _)| *zone).zip(&denials);
    let allowed: BTreeSet<_> = verdicts()
        .filter(|(_, denial)| denial.is_none())
        .map(|(zone, _)| zone)
        .collect();
    assert_eq!(
        allowed.len(),
        1,
        "evictions were allowed in the zones {allowed:?}"
    );
    for (zone, denial) in verdicts().filter_map(|(zone, denial)| Some((zone, denial.as_ref()?))) {
        assert!(
            !allowed.contains(zone) && denial.contains("only one zone"),
            "{denial}"
        );
    }
    (took, sequence() - before)
}

/// Three zones of ten pods under a budget, one pod at a time. The times are the simulated kubelet's.
pub fn rollout(bench: &Bench) {
    const PODS: usize = 30;
    let fixture = bench.stepdown.install(&bench.cluster);
    let _server = bench.stepdown.serve(&fixture);
    let sets = ["a", "b", "c"].map(|zone| Workload::zone("db", zone, 10));
    fixture.deploy_all(&sets);
    fixture.create(&budget("db", "db", &json!({"maxUnavailable": 1})));

    let earlier = fixture.history().len();
    let times = |change| -> Vec<_> {
        fixture.history()[earlier..]
            .iter()
            .filter(|step| step.change == change)
            .map(|step| step.at)
            .collect()
    };
    let update = json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}});
    for set in &sets {
        fixture.api().patch(&fixture.set_path(set.name()), &update);
    }
    wait_until("every pod to be replaced", || {
        times(Change::Up).len() == PODS
    });
    fixture.assert_one_zone_down_at_a_time(&sets.each_ref().map(Workload::name));

    let mut table = Table::default();
    for (ready, next) in times(Change::Up).into_iter().zip(&times(Change::Down)[1..]) {
        let gap = next
            .checked_duration_since(ready)
            .expect("one pod down at a time");
        table.add(
            "From a pod turning ready to the next deletion, ms",
            "stepdown",
            gap.as_secs_f64() * 1e3,
        );
    }
    table.print();
}
