//! The gate: the one function that says whether a disruption may begin, or go on.
//!
//! The webhooks, rollouts, the scaling controller, `plan` and a budget's status all ask [`check`].
//! It judges by the index, the group's ledger and the time, and changes nothing.

mod absent;
mod budget;
mod load;
mod own_limits;
mod own_pods;
mod replacement;
mod scale_down;
mod view;

pub use self::{
    budget::{budget_of, is_only_copy, ledgers_of_budget},
    load::{down_in, loads},
    scale_down::{Tracked, confirm, last_downscale, spacing, takes_no_data, unclean_exits},
    view::View,
};
use super::{departure::Departure, refusal::Refusal};
use crate::model::{ledger::Cause, ordinals::Ordinal, pod::Pod, workload::Workload};

/// A pod, with the set that controls it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub set: &'a Workload,
    pub ordinal: Ordinal,
    pub pod: &'a Pod,
}

/// The disruption that somebody wants.
#[derive(Clone, Copy)]
pub enum Proposal<'a> {
    ScaleDown {
        set: &'a Workload,
        /// What it takes away. Until that has been read, it is assumed to be pods with data.
        departure: Option<&'a Departure>,
        tracked: &'a Tracked,
    },
    Eviction(Member<'a>),
    Rollout(Member<'a>),
}

/// Refuses if this set is known only by its metadata.
pub fn is_decodable(set: &Workload) -> Result<(), Refusal> {
    match &set.why_undecodable {
        Some(why) => Err(Refusal::unreadable(
            format!("statefulset {}", set.key.name),
            why,
        )),
        None => Ok(()),
    }
}

/// Refuses the disruption unless it may begin, or go on, now.
pub fn check(view: View<'_>, proposal: Proposal<'_>) -> Result<(), Refusal> {
    match proposal {
        Proposal::ScaleDown {
            set,
            departure,
            tracked,
        } => scale_down::check(view, set, departure, tracked),
        Proposal::Eviction(member) => replacement::check(view, member, Cause::Eviction),
        Proposal::Rollout(member) => replacement::check(view, member, Cause::Rollout),
    }
}
