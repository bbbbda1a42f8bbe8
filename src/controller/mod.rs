//! Loops that run beside the webhooks.

pub mod budgets;
pub mod certificates;
mod each;
pub mod gauges;
pub mod members;
pub mod reservations;
pub mod rollouts;
pub mod scaling;
pub mod settle;
