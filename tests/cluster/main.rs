//! The built binary behind a real API server, driven by the real kubectl.
//!
//! All tests share one control plane and have a namespace each. Cargo runs them through `scripts/sealed`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "all of this is test code")]

#[path = "../harness/mod.rs"]
mod harness;

mod simulation;

use std::sync::{Arc, LazyLock};

use harness::{Cluster, Network, Setup};

/// Never dropped: it ends with the PID namespace.
static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| Cluster::start(Network::Sealed));

fn setup() -> Setup {
    Setup::new(&CLUSTER, env!("CARGO_BIN_EXE_stepdown"))
}
