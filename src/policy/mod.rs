//! Decisions: facts and a time in, a verdict or an action out. Nothing here knows a client, a
//! runtime or a clock.
//!
//! [`gate`] says whether a disruption may begin or go on. [`admit`], [`delay`], [`reservations`] and
//! [`rollout`] begin them, and [`driver`] takes each to its end. A scale-down that is not to wait
//! in the webhook is kept back by [`hold`], and waits in its group's [`queue`].

pub mod admit;
pub mod adoption;
pub mod budget_status;
pub mod delay;
pub mod deletion;
pub mod departure;
pub mod driver;
pub mod gate;
pub mod hold;
pub mod housekeeping;
pub mod leaders;
pub mod members;
pub mod opt_in;
pub mod plan_change;
pub mod queue;
pub mod refusal;
pub mod reservations;
pub mod restart;
pub mod rollout;
pub mod rotation;
pub mod scaling;
pub mod start;
pub mod step;
pub mod target;
pub mod zones;
