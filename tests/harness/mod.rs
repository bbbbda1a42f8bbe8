//! A real etcd, kube-apiserver and kube-controller-manager, with simulated pods and the built `stepdown` binary.
//!
//! A [`Cluster`] is the control plane and its kubelet. A [`Fixture`] is one namespace of it, guarded by its own stepdown
//! processes through the shipped manifests. Dropping a fixture asserts that no pod was removed unprepared and that none
//! was left prepared.
//!
//! Everything here blocks, so call it from ordinary threads. It knows stepdown only as a program, never as a library.

#![allow(
    dead_code,
    unused_imports,
    reason = "each program that includes the harness uses a part of it"
)]
#![allow(
    clippy::expect_used,
    clippy::panic,
    reason = "a harness that cannot do its job must fail the test"
)]

mod api;
mod audit;
mod balancer;
mod budgets;
mod cluster;
mod containers;
mod dns;
mod doctor;
mod drain_plans;
mod endpoint;
mod etcd;
mod fixture;
mod issuer;
mod kruise;
mod kubectl;
mod kubelet;
mod ledgers;
mod logs;
mod manifests;
mod mirrors;
mod network;
mod outages;
mod pki;
mod plain_http;
mod pods;
mod process;
mod programs;
mod promises;
mod proxy;
mod records;
mod relay;
mod releases;
mod replica;
mod script;
mod sets;
mod setup;
mod wait;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use api::{Api, Response};
pub use audit::{ApiRequest, VERBATIM};
pub use budgets::{BUDGET_VERSION, BUDGETS_OBSERVED, budget};
pub use cluster::Cluster;
pub use drain_plans::{DRAIN_PLAN_VERSION, drain_plan, plan_secret};
pub use etcd::{Etcd, EtcdMember, EtcdWriter};
pub use fixture::Fixture;
pub use issuer::Issuer;
pub use kruise::KRUISE;
pub use kubectl::{Kubectl, Outcome, Running};
pub use ledgers::ledger_in;
pub use logs::LogLine;
pub use manifests::Registration;
pub use mirrors::MIRROR;
pub use network::{Families, Network, claim, free_port};
pub use outages::Outage;
pub use pki::{Authority, Identity};
pub use plain_http::{Answer, call};
pub use pods::Pods;
pub use process::{Process, allowed_cores, cpu_time, isolated, status_field};
pub use programs::Container;
pub use proxy::Proxy;
pub use records::{Call, Change, Transition};
pub use relay::Relay;
pub use replica::{Launch, Replica};
pub use script::{Reply, Tls};
pub use sets::{POD_PATH, POD_PORT, Workload};
pub use setup::Setup;
pub use wait::{eventually, wait_for, wait_until, within};

/// Runs the kubelet, the pods' endpoints and the balancers behind the blocking interface.
static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("start a runtime")
});

/// Ignores poisoning, so that one failed test does not fail those that share its cluster.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The string at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a serde_json::Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(serde_json::Value::as_str)
        .unwrap_or_default()
}

/// The array at a JSON pointer, or an empty one.
pub fn items<'a>(object: &'a serde_json::Value, pointer: &str) -> &'a [serde_json::Value] {
    object
        .pointer(pointer)
        .and_then(serde_json::Value::as_array)
        .map_or(&[], Vec::as_slice)
}
