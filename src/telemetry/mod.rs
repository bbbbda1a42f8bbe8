//! What the process tells its operators: logs and metrics.

mod labels;
pub mod logs;
pub mod metrics;
