//! Decisions: facts and a time in, a verdict or a plan out. Nothing here knows a client, a runtime or a clock.

pub mod admit;
pub mod budget_status;
pub mod calls;
pub mod checks;
pub mod departure;
pub mod eviction;
pub mod members;
pub mod refusal;
pub mod reservations;
pub mod rollout;
pub mod rotation;
pub mod scaling;
pub mod settle;
pub mod start;

#[cfg(test)]
mod tests;
