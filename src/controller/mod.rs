//! Loops that run beside the webhooks.

pub mod gauges;
pub mod members;
pub mod settle;
