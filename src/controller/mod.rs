//! What runs beside the webhooks: the loops, and the gauges that a scrape reads.

pub mod budgets;
pub mod certificates;
mod each;
pub mod gauges;
pub mod members;
pub mod reservations;
pub mod rollouts;
pub mod scaling;
pub mod settle;
