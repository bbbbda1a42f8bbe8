//! Whether the cost of one pod's change depends on sets that have nothing to do with it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Fixture, Workload};
use crate::reviews::realistic;
use crate::server::{Program, Server};
use crate::table::Table;
use crate::{Bench, ROUNDS};

const FOLLOWERS: usize = 1000;
const FOLLOWERS_PER_GROUP: usize = 2;
/// A round is as long as the peer's `-reconcile.interval`, within which it gathers changes.
const EVENTS: u32 = 250;
const GAP: Duration = Duration::from_millis(20);

/// Each server has a namespace with followers, and one without.
pub fn run(bench: &Bench) {
    let cases = [
        (0, "no other set"),
        (FOLLOWERS, "1,000 unrelated followers"),
    ];
    let contenders: Vec<_> = bench
        .programs()
        .flat_map(|program| cases.map(|(count, case)| (prepare(bench, program, count), case)))
        .collect();
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        for ((server, fixture), case) in &contenders {
            let row = format!("CPU for one pod event, with {case}, µs");
            table.add(&row, server.name, cost_of_event(server, fixture));
        }
    }
    table.print();
}

fn prepare(bench: &Bench, program: &Program, followers: usize) -> (Server, Fixture) {
    let fixture = program.install(&bench.cluster);
    for group in (0..followers / FOLLOWERS_PER_GROUP).map(|number| format!("other{number}")) {
        let followed = Workload::zone(&group, "first", 0);
        fixture.create(followed.json());
        for zone in 0..FOLLOWERS_PER_GROUP {
            let follower = Workload::zone(&group, &zone.to_string(), 0)
                .annotation("grafana.com/rollout-downscale-leader", followed.name());
            fixture.create(follower.json());
        }
    }
    let server = program.serve(&fixture);
    fixture.deploy_all(&["a", "b", "c"].map(|zone| realistic(zone, 3)));
    // A warm-up, in which the control plane also finishes with the new sets.
    cost_of_event(&server, &fixture);
    (server, fixture)
}

/// A pod turns unready and ready by turns. The cost includes the change of its set's status that follows.
fn cost_of_event(server: &Server, fixture: &Fixture) -> f64 {
    let path = fixture.path("v1", "pods/ingester-a-0/status");
    let (before, started) = (server.cpu(), Instant::now());
    for (status, number) in ["False", "True"].into_iter().cycle().zip(1..=EVENTS) {
        let conditions = json!([{"type": "Ready", "status": status}]);
        fixture
            .api()
            .patch(&path, &json!({"status": {"conditions": conditions}}));
        sleep((GAP * number).saturating_sub(started.elapsed()));
    }
    (server.cpu().saturating_sub(before) / EVENTS).as_secs_f64() * 1e6
}
