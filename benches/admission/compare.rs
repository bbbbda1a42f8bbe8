//! The work that both servers do. Each has a namespace of its own, and they take turns round by round.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Fixture, Reply, Workload};
use crate::reviews::{Review, realistic};
use crate::server::{Program, Server};
use crate::table::Table;
use crate::{Bench, ROUNDS};

/// In an empty namespace, with the certificate in files.
pub fn start(bench: &Bench) {
    let mut table = Table::default();
    for _ in 0..ROUNDS {
        for program in bench.programs() {
            let fixture = program.install(&bench.cluster);
            // The control plane is still digesting the new namespace, and in the first round its own start.
            std::thread::sleep(Duration::from_secs(1));
            let server = program.serve(&fixture);
            table.add(
                "Start to ready, ms",
                server.name,
                server.start_to_ready.as_secs_f64() * 1e3,
            );
            server.wait_until_idle();
            table.add(
                "Resident memory, idle, MiB",
                server.name,
                server.resident_mib(),
            );
            table.add(
                "The part of that which is not mapped from files, MiB",
                server.name,
                server.anonymous_mib(),
            );
        }
    }
    table.print();
}

/// Three zones of 100 pods, one of which is unready.
pub fn reviews(bench: &Bench) {
    let prepare = |program: &Program| {
        let fixture = program.install(&bench.cluster);
        let server = program.serve(&fixture);
        fixture.deploy_all(&["a", "b", "c"].map(|zone| realistic(zone, 100)));
        let reviews = Review::that_take_no_pod(&fixture);
        for review in &reviews {
            server.wait_for_verdict(review);
            // A warm-up, which is not counted.
            server.load(review, 1);
        }
        server.wait_until_idle();
        (server, reviews, fixture)
    };
    let (contenders, mut table) = (
        bench.programs().map(prepare).collect::<Vec<_>>(),
        Table::default(),
    );
    let size = contenders[0].1[0].body_size.saturating_add(500) / 1000;
    // CPU time varies most from one round to the next.
    for _ in 0..3 * ROUNDS {
        for (server, [update, scale, eviction], _) in &contenders {
            // One at a time, the server sleeps and wakes for every review. With several connections it need not.
            for connections in [1, 8] {
                let row = format!(
                    "CPU per {size} KB review that removes no pod, {connections} at a time, µs"
                );
                table.add(&row, server.name, server.load(update, connections).cpu);
                let row = format!(
                    "CPU per `/scale` refused by no-downscale, {connections} at a time, µs"
                );
                table.add(&row, server.name, server.load(scale, connections).cpu);
            }
            table.add(
                "Latency of a refused eviction, 300 pods, µs",
                server.name,
                server.load(eviction, 1).latency,
            );
            table.add(
                "Resident memory with 300 pods, after load, MiB",
                server.name,
                server.resident_mib(),
            );
            table.add(
                "The part of that which is not mapped from files, MiB",
                server.name,
                server.anonymous_mib(),
            );
        }
    }
    table.print();
}

/// One PATCH of `/scale`, from 101 replicas to 1. The fixture asserts that every pod had acknowledged.
pub fn scale(bench: &Bench) {
    let prepare = |program: &Program| -> (Server, Fixture) {
        let fixture = program.install(&bench.cluster);
        let server = program.serve(&fixture);
        let spec = json!({"clusterIP": "None", "selector": {"app": "db"}});
        fixture
            .create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db-headless"}, "spec": spec}));
        fixture
            .pods_of("db")
            .on_post(Reply::ok().after(Duration::from_millis(200)));
        fixture.deploy(&Workload::prepared("db", 1));
        (server, fixture)
    };
    let (contenders, mut table) = (
        bench.programs().map(prepare).collect::<Vec<_>>(),
        Table::default(),
    );
    for _ in 0..ROUNDS {
        for (server, fixture) in &contenders {
            let scale_to = |replicas| {
                let started = Instant::now();
                let (response, took) = (fixture.request_scale("db", replicas), started.elapsed());
                assert!(response.is_success(), "{}: {}", server.name, response.body);
                fixture.settle("db");
                took
            };
            scale_to(101);
            fixture.serve_dns_from_memory("db-headless", 101);
            server.wait_until_idle();
            let row = "`/scale` through the API server, 100 pods that take 200 ms each, ms";
            table.add(row, server.name, scale_to(1).as_secs_f64() * 1e3);
        }
    }
    table.print();
}
