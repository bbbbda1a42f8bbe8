//! What the process tells its operators: logs and metrics.

pub mod labels;
pub mod logs;
pub mod metrics;
