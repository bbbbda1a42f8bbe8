//! What the process tells its operators: logs, metrics and traces.

mod budgets;
mod certificates;
pub mod groups;
pub mod labels;
pub mod logs;
pub mod metrics;
pub mod mismatches;
#[cfg(test)]
mod shipped;
pub mod state;
pub mod traces;
