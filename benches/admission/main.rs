//! `make bench`: the server's CPU time for each review, and its memory, behind a real API server.
//!
//! CPU time is the kernel's count for the server's process, so the load generator and the control plane are not in it.

#![allow(clippy::expect_used, reason = "a benchmark that cannot measure must stop")]

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod server;
mod workloads;

use harness::{Cluster, Network, Setup};
use server::Server;
use workloads::Workload;

const ROUNDS: usize = 7;
/// Enough for the kernel's 10 ms accounting tick to be under 3% of a round.
const REVIEWS_PER_ROUND: u32 = 20_000;
/// One at a time, the server sleeps and wakes for every review. With several connections it need not.
const CONNECTIONS: [u32; 2] = [1, 8];

fn main() {
    // `cargo test --all-targets` runs benchmarks too, unoptimised and without this argument.
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("The benchmark runs only under `make bench`.");
        return;
    }
    let cluster = Cluster::start(Network::Loopback);
    let fixture = Setup::new(&cluster, env!("CARGO_BIN_EXE_stepdown")).flag("-log.level=info").start();
    let workloads = workloads::all(&fixture);

    let mut replica = fixture.replica(0);
    let stepdown = Server::new("stepdown", replica.process.id(), replica.address("https"), &fixture.ca_file());
    report(&stepdown, &workloads);
}

fn report(server: &Server, workloads: &[Workload]) {
    println!("{}: {:.1} MiB resident when idle\n", server.name, server.resident_mib());
    println!("CPU per review, over HTTP/1.1 and TLS with keep-alive; {ROUNDS} rounds of {REVIEWS_PER_ROUND}\n");
    println!("| Review | Bytes | Connections | Median µs | Least | Most |\n|---|--:|--:|--:|--:|--:|");
    for workload in workloads {
        for connections in CONNECTIONS {
            // A warm-up, which is not counted.
            server.cpu_per_review(workload, connections, REVIEWS_PER_ROUND / 10);
            let mut rounds = [(); ROUNDS].map(|()| server.cpu_per_review(workload, connections, REVIEWS_PER_ROUND));
            rounds.sort();
            let [median, least, most] = [ROUNDS / 2, 0, ROUNDS - 1].map(|rank| rounds[rank].as_micros());
            println!("| {} | {} | {connections} | {median} | {least} | {most} |", workload.name, workload.body.len());
        }
    }
    println!("\n{}: {:.1} MiB resident after the load", server.name, server.resident_mib());
}
