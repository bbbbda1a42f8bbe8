//! Loops that run beside the webhooks.

pub mod gauges;
pub mod settle;
