//! `make demo` and `make dev`: stepdown behind a real API server, on loopback and without root.

#![allow(
    clippy::expect_used,
    reason = "like the harness that it stands on, it stops at the first failure"
)]

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod commands;
mod dev;
mod etcd;
mod stage;
mod store;
mod supervisor;
mod tour;

use std::env;
use std::process::ExitCode;

use harness::{Cluster, Network, Setup};

fn main() -> ExitCode {
    let run: fn(Setup) = match env::args().nth(1).as_deref() {
        None => tour::run,
        Some("dev") => dev::run,
        Some(_) => {
            eprintln!("usage: demo [dev]");
            return ExitCode::from(2);
        }
    };
    // Cargo builds examples one folder below the binaries.
    let own = env::current_exe().expect("this program's path");
    let stepdown = own
        .ancestors()
        .nth(2)
        .expect("cargo's output folder")
        .join("stepdown");
    if !stepdown.is_file() {
        eprintln!(
            "{} is missing: use `make demo`, which builds it",
            stepdown.display()
        );
        return ExitCode::FAILURE;
    }

    supervisor::contain(|| {
        println!(
            "Starting etcd, kube-apiserver, kube-controller-manager and stepdown. Only the kubelet and most pods are simulated."
        );
        let cluster = Cluster::start(Network::Loopback);
        cluster.install_budgets();
        cluster.install_drain_plans();
        run(Setup::new(&cluster, stepdown));
    })
}
