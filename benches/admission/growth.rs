//! Whether costs grow with the cluster. The objects come from a [`Feed`], since no test cluster holds so many.

use std::thread::sleep;
use std::time::Duration;

use crate::feed::Feed;
use crate::harness::wait_until;
use crate::objects::{LARGEST, Models, Objects, Size};
use crate::reviews::Review;
use crate::table::Table;
use crate::{Bench, ROUNDS};

const SIZES: [Size; 3] = [
    Size {
        name: "300 pods, 4 sets",
        sets: 4,
        replicas: 75,
        other_pods: 0,
    },
    Size {
        name: "10,000 pods, 4 sets",
        sets: 4,
        replicas: 2500,
        other_pods: 0,
    },
    LARGEST,
];
/// In the largest cluster, this many pods of sets change each second.
const CHANGES: u32 = 500;
/// Longer than a watch lasts.
const IDLE: Duration = Duration::from_secs(35);

/// The largest cluster, for both servers. Each starts three times, since the peer is slow to.
pub fn largest(bench: &Bench) {
    const BUSY: Duration = Duration::from_secs(10);
    let mut table = Table::default();
    for program in bench.programs() {
        let fixture = program.install(&bench.cluster);
        let server = program.serve(&fixture);
        let models = Models::deploy(&fixture);
        drop(server);
        for _ in 0..3 {
            let feed = Feed::start(Objects::like(&models, LARGEST));
            let server = program.start(feed.launch(&fixture));
            let mut add = |row, sample| table.add(row, server.name, sample);
            add(
                "Start to ready, ms",
                server.start_to_ready.as_secs_f64() * 1e3,
            );
            add("CPU until ready, ms", server.cpu().as_secs_f64() * 1e3);
            let _changes = feed.change_pods(CHANGES);
            sleep(BUSY / 5);
            let before = server.cpu();
            sleep(BUSY);
            let share = server.cpu().saturating_sub(before).div_duration_f64(BUSY);
            add(
                "CPU while 500 pods change a second, ms a second",
                share * 1e3,
            );
            add("Peak memory, MiB", server.peak_mib());
        }
    }
    table.print();
}

pub fn run(bench: &Bench) {
    let fixture = bench.stepdown.install(&bench.cluster);
    let models = Models::deploy(&fixture);
    println!(
        "A set is {} bytes, and a pod {}.\n",
        models.set.to_string().len(),
        models.pod.to_string().len()
    );

    let mut table = Table::default();
    let servers = SIZES.map(|size| {
        let feed = Feed::start(Objects::like(&models, size));
        (size.name, bench.stepdown.start(feed.launch(&fixture)), feed)
    });
    let keep_busy = |feed: &Feed| {
        let is_largest = feed.objects().size.name == LARGEST.name;
        is_largest.then(|| feed.change_pods(CHANGES))
    };

    let eviction = Review::eviction(
        fixture.namespace(),
        "ingester-0-zone-1-0",
        Some("1 pod not ready in ingester-0"),
    );
    for _ in 0..ROUNDS {
        for (size, server, feed) in &servers {
            let set = serde_json::from_str(&feed.objects().set(1)).expect("a set");
            let (update, scale) = (Review::scale_up(&set), Review::refused_scale(&set));
            let changes = keep_busy(feed);
            server.wait_for_verdict(&eviction);
            let refusal = server.load(&eviction, 1);
            table.add("Latency of a refused eviction, µs", size, refusal.latency);
            // The CPU that the changes take would be counted as the reviews'.
            drop(changes);
            let refusal = server.load(&eviction, 1);
            table.add("CPU per refused eviction, µs", size, refusal.cpu);
            table.add(
                "CPU per refused `/scale`, µs",
                size,
                server.load(&scale, 1).cpu,
            );
            table.add(
                "CPU per review that removes no pod, µs",
                size,
                server.load(&update, 1).cpu,
            );
        }
    }

    let before = servers.each_ref().map(|(_, server, feed)| {
        server.wait_until_idle();
        feed.calls().clear();
        server.cpu()
    });
    sleep(IDLE);
    let idle_calls = servers[2].2.calls().clone();
    for ((size, server, _), before) in servers.iter().zip(before) {
        let share = server.cpu().saturating_sub(before).as_secs_f64() / IDLE.as_secs_f64();
        table.add("CPU when idle, once, ms a second", size, share * 1e3);
        table.add(
            "Resident memory before any relist, once, MiB",
            size,
            server.resident_mib(),
        );
    }

    for (size, server, feed) in &servers {
        let _changes = keep_busy(feed);
        for _ in 0..ROUNDS {
            feed.calls().clear();
            feed.expire_watches();
            wait_until("the relist", || {
                ["list pods", "watch pods"]
                    .iter()
                    .all(|it| feed.calls().contains_key(*it))
            });
            server.wait_for_verdict(&eviction);
            table.add(
                "Resident memory after a relist, MiB",
                size,
                server.resident_mib(),
            );
        }
        table.add(
            "Peak memory, relists included, MiB",
            size,
            server.peak_mib(),
        );
    }
    table.print();

    println!("\nThe API calls of the largest in {IDLE:?} of idleness:\n");
    for (call, count) in idle_calls {
        println!("- {count} × {call}");
    }
}
