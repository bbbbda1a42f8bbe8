//! What the process tells its operators: logs and metrics.

mod budgets;
pub mod labels;
pub mod logs;
pub mod metrics;
