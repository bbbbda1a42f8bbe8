//! `make test-apps`: real OpenSearch, Patroni, Prometheus, an OpenTelemetry collector, Loki, Tempo and OpenKruise,
//! with the built binary and a real API server.
//!
//! The stand-ins of the other tests agree with our own assumptions about these applications. These tests check
//! the assumptions. Each has a control plane of its own, and Cargo runs them through `scripts/sealed`.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "all of this is test code"
)]

#[path = "../harness/mod.rs"]
mod harness;

mod installed;
mod kafka;
mod kruise;
mod loki;
mod opensearch;
mod otel;
mod patroni;
mod programs;
mod prometheus;
mod site;
mod tempo;
