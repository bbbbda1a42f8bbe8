//! What the driver does next for one set's record, whoever opened it and whatever became of them.
//!
//! [`next`] picks one [`Action`]. Transitions that need no I/O are in `advance.rs`, and what an
//! attempt at a step means is in `meaning.rs`.

mod advance;
pub mod calls;
mod endings;
pub mod exits;
mod facts;
pub mod meaning;
mod ordered;
pub mod pacing;
mod phases;
pub mod removal;
pub mod replies;
mod restart_replies;
mod restarts;
mod returns;
pub mod stuck;
pub mod volumes;
pub mod window;

use std::{sync::Arc, time::Duration};

pub use self::{
    advance::{advance, follow_generation, shows_commit},
    endings::STARTED_SINCE,
    facts::{Facts, Watched},
};
use self::{calls::OwedStep, pacing::Pacing};
use crate::model::{
    Timestamp,
    ledger::{Basis, Cause, Disruption, Now, Phase, SetRecord, Timing},
    ordinals::Ordinal,
    pod::{Pod, PodId},
    target,
};

/// One window covers at most this many calls, so that their answers are recorded as they come.
const LARGEST_BATCH: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// [`advance`] has something to record.
    Advance,
    Call(Vec<OwedStep>),
    /// Give up our call window, since no further call is due in it.
    CloseWindow,
    /// Void the admissions of the ordinals that are being undone.
    Fence,
    /// Write this time of the last scale-down to the set or the zone tracker.
    Stamp(Timestamp),
    /// Bring a deferred scale-down to this count.
    Lower(u32),
    /// Take the lowest pod that this count leaves out past the point of no return.
    Remove(u32),
    /// See whether these pods have returned on the volumes of removed members.
    InspectVolumes(Vec<(Ordinal, PodId)>),
    /// Delete a departing pod that the set's controller never will.
    Delete(Arc<Pod>),
    /// Do nothing until something changes, or for this long at most.
    Wait(Option<Duration>),
}

/// Picks the driver's next action. Whatever the facts and the time show is recorded before any call.
pub fn next(
    record: &SetRecord,
    facts: Facts<'_>,
    pacing: &Pacing,
    timing: &Timing,
    now: &Now,
) -> Action {
    let mut advanced = record.clone();
    advance(&mut advanced, facts, timing, now);
    if advanced != *record {
        return Action::Advance;
    }

    let mut owed_steps = calls::owed_steps(record, facts, pacing);
    let holds_window = pacing.holds_window(record);
    if holds_window && owed_steps.is_empty() && pacing.quiet_for(now).is_zero() {
        return Action::CloseWindow;
    }
    let waits: Vec<_> = owed_steps
        .iter()
        .map(|owed_step| pacing.wait_for(owed_step, now))
        .collect();
    owed_steps.retain(|owed_step| pacing.wait_for(owed_step, now).is_zero());
    let may_call = (holds_window || record.window.is_none()) && !owed_steps.is_empty();

    // Calls and writes take turns: with many pods draining, some call is always due.
    let write = due_write(record, facts, pacing, now);
    match write {
        Some(write) if pacing.called_last || !may_call => write,
        _ if may_call => {
            // Those that have waited longest go first, or pods that keep answering 202 would starve
            // the rest.
            owed_steps.sort_by_cached_key(|owed_step| pacing.due_at(owed_step));
            // A batch follows one plan, and has each pod once.
            let cause = owed_steps.first().map(|owed_step| owed_step.cause);
            owed_steps.retain(|owed_step| Some(owed_step.cause) == cause);
            owed_steps.truncate(LARGEST_BATCH);
            Action::Call(owed_steps)
        }
        _ => {
            let timers = advance::timers(record, facts, timing, now);
            let own = [pacing.quiet_for(now), pacing.lower_in(now)];
            Action::Wait(
                timers
                    .into_iter()
                    .chain(waits)
                    .chain(own)
                    .filter(|left| !left.is_zero())
                    .min(),
            )
        }
    }
}

/// The write to the set or its pods that is due, if any.
fn due_write(record: &SetRecord, facts: Facts<'_>, pacing: &Pacing, now: &Now) -> Option<Action> {
    let set = facts.set?;
    // A controller that has not seen a scale-up may still delete the pod, which must then be
    // prepared. So the undo, which waits for the fence, waits for the controller too.
    if !set.controller_lags() && record.disruptions.scale_downs().any(needs_fence) {
        return Some(Action::Fence);
    }
    let stamp = record
        .last_downscale
        .filter(|_| record.stamp_owed && !pacing.can_note_stamp_later(record))
        .map(Action::Stamp);
    let to_delete =
        || ordered::pod_to_delete(record, facts).or_else(|| removal::pod_to_replace(record, facts));
    let to_inspect = || Some(volumes::to_inspect(record, facts)).filter(|pods| !pods.is_empty());
    stamp
        .or_else(|| to_delete().map(Action::Delete))
        .or_else(|| to_inspect().map(Action::InspectVolumes))
        .or_else(|| next_step_down(record, facts, now).filter(|_| pacing.lower_in(now).is_zero()))
}

/// What takes a deferred scale-down further, if it is still asked for. It must pass the gate.
fn next_step_down(record: &SetRecord, facts: Facts<'_>, now: &Now) -> Option<Action> {
    let deferral = record.deferred?;
    let set = facts
        .set
        .filter(|set| set.generation == record.generation)?;
    let is_asked_for = match deferral.basis {
        Basis::Ledger => false,
        Basis::Target => {
            target::Target::wanted_by(set).is_some_and(|target| target.is_fresh(set, now))
        }
        Basis::Source | Basis::Removal => true,
    };
    if !is_asked_for {
        return None;
    }
    let count_below =
        |ordinal| u32::try_from(record.wanted_in(&set.shape).count_below(ordinal)).ok();
    let kept = highest_draining(record, facts)
        .map_or(Some(0), |ordinal| count_below(ordinal.saturating_add(1)))?;
    let replicas = kept.max(deferral.to);
    if replicas < set.shape.replicas {
        return Some(Action::Lower(replicas));
    }
    let next = removal::next_to_remove(record, now)?;
    let has_turn = calls::Turns::of(record).includes(next);
    count_below(next).filter(|_| has_turn).map(Action::Remove)
}

/// The highest ordinal whose pod has steps left. A lower count may take away those above it.
fn highest_draining(record: &SetRecord, facts: Facts<'_>) -> Option<Ordinal> {
    let is_draining = |disruption: &&Disruption| {
        // A pod that was called and is now missing is being replaced, and will be asked again.
        let expects_answer = !disruption.owed.is_empty()
            || (record.plan.is_named() && (disruption.pod.is_some() || disruption.skipped))
            || facts
                .pod(record, disruption.ordinal)
                .is_some_and(|pod| pod.started);
        disruption.is_open() && !disruption.is_prepared(&record.plan) && expects_answer
    };
    let highest = record.disruptions.scale_downs().rfind(is_draining)?;
    Some(highest.ordinal)
}

/// Whether the pod stays after all, while an update that we admitted for it could still be stored.
fn needs_fence(disruption: &Disruption) -> bool {
    disruption.phase == Phase::Undoing && disruption.cleared.is_some()
}

/// Notes that the admissions that `before` was undoing can no longer be stored. Admissions that came
/// later are left alone.
pub fn note_fence(record: &mut SetRecord, before: &SetRecord) {
    for old in before
        .disruptions
        .scale_downs()
        .filter(|old| needs_fence(old))
    {
        if let Some(disruption) = record.disruptions.get_mut(Cause::ScaleDown, old.ordinal)
            && disruption.cleared == old.cleared
        {
            disruption.cleared = None;
            disruption.drained = false;
        }
    }
}

/// Notes that the set has been given this stamp, if any.
pub fn note_stamp(record: &mut SetRecord, at: Option<Timestamp>) {
    record.stamp_owed &= at.is_none() || record.last_downscale != at;
}

/// Whether the admissions that are being undone are older than any request can be. That stands in for
/// the fence when we may not write it.
pub fn fenced_by_time(record: &SetRecord, timing: &Timing, now: &Now) -> bool {
    let unfenced = record
        .disruptions
        .scale_downs()
        .filter(|disruption| needs_fence(disruption));
    unfenced
        .filter_map(|disruption| disruption.cleared)
        .all(|write| now.is_past(write, timing.grace))
}
