//! `make bench`: stepdown's costs behind a real API server, beside rollout-operator's if `PEER` names its binary.
//!
//! docs/performance.md has the method and the figures. The servers get the last core, and everything else the others.

#![allow(
    clippy::expect_used,
    clippy::panic,
    reason = "a benchmark that cannot measure must stop"
)]

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod calls;
mod compare;
mod connection;
mod disruptions;
mod faults;
mod feed;
mod following;
mod growth;
mod large_pods;
mod lists;
mod objects;
mod pod_events;
mod reviews;
mod server;
mod table;
mod training;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use harness::{Cluster, Network, allowed_cores};
use server::Program;

const ROUNDS: usize = 5;

type Part = (&'static str, fn(&Bench));
const PARTS: [Part; 13] = [
    ("start", compare::start),
    ("reviews", compare::reviews),
    ("scale", compare::scale),
    ("ledger", disruptions::ledger),
    ("rollout", disruptions::rollout),
    ("following", following::run),
    ("growth", growth::run),
    ("largest", growth::largest),
    ("faults", faults::run),
    ("events", pod_events::run),
    ("large-pods", large_pods::run),
    ("lists", lists::run),
    ("calls", calls::run),
];

struct Bench {
    cluster: Arc<Cluster>,
    stepdown: Program,
    peer: Option<Program>,
}

impl Bench {
    fn programs(&self) -> impl Iterator<Item = &Program> {
        std::iter::once(&self.stepdown).chain(&self.peer)
    }
}

fn main() {
    let (flags, only): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` runs benchmarks too, without this argument.
    if !flags.iter().any(|flag| flag == "--bench") {
        println!("The benchmark runs only under `make bench`.");
        return;
    }
    let names = PARTS.map(|(name, _)| name);
    assert!(
        only.iter().all(|name| names.contains(&name.as_str())),
        "the parts are {names:?}, not {only:?}"
    );

    let (binary, peer) = (
        binary_in("BINARY").expect("BINARY must name stepdown's binary"),
        binary_in("PEER"),
    );
    let mut cores = allowed_cores();
    let core = cores.pop();
    if flags.iter().any(|flag| flag == "--train") {
        return training::run(&Program {
            binary,
            core,
            is_peer: false,
        });
    }
    keep_to(&cores);
    let bench = Bench {
        cluster: Cluster::start(Network::Sealed),
        stepdown: Program {
            binary,
            core,
            is_peer: false,
        },
        peer: peer.map(|binary| Program {
            binary,
            core,
            is_peer: true,
        }),
    };
    bench.cluster.install_budgets();
    println!("Each figure is a median, with the least and the most in brackets.");
    for (name, part) in PARTS
        .into_iter()
        .filter(|(name, _)| only.is_empty() || only.iter().any(|it| it == name))
    {
        println!("\n## {name}\n");
        let started = Instant::now();
        part(&bench);
        println!("\nThis part took {:.0?}.", started.elapsed());
    }
}

fn binary_in(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable).filter(|path| !path.is_empty())?);
    Some(
        path.canonicalize()
            .unwrap_or_else(|error| panic!("{variable}={}: {error}", path.display())),
    )
}

/// Moves this process, and so the control plane that it starts, to these cores.
fn keep_to(cores: &[u32]) {
    assert!(!cores.is_empty(), "the benchmark needs two cores or more");
    let cores = cores
        .iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(",");
    let mut taskset = Command::new("taskset");
    taskset.args([
        "--all-tasks",
        "--cpu-list",
        "--pid",
        &cores,
        &std::process::id().to_string(),
    ]);
    assert!(
        taskset
            .stdout(Stdio::null())
            .status()
            .expect("run taskset, of util-linux")
            .success()
    );
}
