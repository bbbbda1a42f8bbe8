//! Loops that run beside the webhooks.

pub mod budgets;
pub mod certificates;
pub mod gauges;
pub mod members;
pub mod reservations;
pub mod settle;
