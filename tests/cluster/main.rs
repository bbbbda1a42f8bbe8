//! The built binary behind a real API server, driven by the real kubectl.
//!
//! The tests share one control plane and have a namespace each. Cargo runs them through `scripts/sealed`.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "all of this is test code"
)]

#[path = "../harness/mod.rs"]
mod harness;

mod addressing;
mod arrangements;
mod certificates;
mod commands;
mod connections;
mod cost;
mod definitions;
mod departures;
mod doctor;
mod drain_plan_schema;
mod drains;
mod dry_run;
mod endings;
mod endpoints;
mod evictions;
mod faults;
mod guard;
mod integrations;
mod leader_label;
mod no_downscale;
mod observations;
mod one_zone;
mod operations;
mod overrides;
mod plans;
mod prepare;
mod probes;
mod restarts;
mod rollouts;
mod scaling;
mod server;
mod settings;
mod simulation;
mod size;
mod stamps;
mod support;
mod targets;
mod undo;
mod zones;
