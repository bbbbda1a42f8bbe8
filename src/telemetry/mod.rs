//! What the process tells its operators: logs and metrics.

mod budgets;
mod certificates;
pub mod labels;
pub mod logs;
pub mod metrics;
