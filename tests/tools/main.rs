//! The scripts, manifests and commands around the server, used as a user uses them.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "all of this is test code"
)]

#[path = "../harness/mod.rs"]
mod harness;

mod alerts;
mod apps;
mod chart;
mod claims;
mod demo;
mod doctor;
mod get_tools;
mod install;
mod shell;
mod tutorial;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
