//! The call window: the time during which only one driver may call the pods of a set.
//!
//! A late POST must never follow the DELETE that undoes it. So before any call, the driver records
//! in the ledger how long calls may be in flight. Nobody else calls the set's pods until it closes
//! that window, or the window runs out. A driver that polls keeps its window open, so that a poll
//! that changes nothing needs no write.

use std::time::Duration;

use super::{
    calls::{Direction, OwedStep, next_call},
    pacing::{HeldWindow, Pacing},
};
use crate::model::ledger::{Disruption, Now, Phase, SetRecord, StepState, Timing};

/// A window is used for a batch only if calls may begin in it for this much longer.
const MARGIN: Duration = Duration::from_secs(1);

/// Records, before they are made, that these calls may be in flight. If they only repeat earlier
/// calls, in a window that we hold, that changes nothing.
pub fn open(
    record: &mut SetRecord,
    owed_steps: &[OwedStep],
    pacing: &mut Pacing,
    timing: &Timing,
    now: &Now,
) {
    for OwedStep {
        cause,
        ordinal,
        pod,
        step,
        direction,
        ..
    } in owed_steps
    {
        let plan = record.plan_of(*cause);
        let (is_named, leaves_debt) = (plan.is_named(), plan.leaves_debt(step));
        let Some(disruption) = record.disruptions.get_mut(*cause, *ordinal) else {
            continue;
        };
        if *direction == Direction::Forward && leaves_debt {
            disruption.owed.insert(step.name.clone());
        }
        if disruption.is_removed() {
            disruption.incarnation.get_or_insert(pod.incarnation());
        }
        let is_first_try = (disruption.step.as_ref()).is_none_or(|state| state.name != step.name);
        if is_named && is_first_try {
            disruption.step = Some(StepState {
                name: step.name.clone(),
                since: now.stamp(),
                progress: None,
                overdue: false,
            });
        }
    }
    if !covers(record, pacing, now.uptime) {
        hold(record, pacing, timing.shortest_window, timing, now);
    }
}

/// After a batch, keeps the window open for the next poll, or else closes it.
pub(super) fn keep_or_close(
    record: &mut SetRecord,
    pacing: &mut Pacing,
    timing: &Timing,
    now: &Now,
) {
    let polled = record
        .disruptions
        .all()
        .filter(|disruption| next_call(disruption, record.plan_of(disruption.cause)).is_some());
    let polls: Vec<_> = polled
        .filter_map(|disruption| Some((disruption, pacing.next_poll(disruption)?)))
        .collect();
    if let Some(next_poll) = polls
        .iter()
        .map(|(_, due)| *due)
        .min()
        .filter(|_| pacing.may_hold_window)
    {
        if covers(record, pacing, next_poll.max(now.uptime)) {
            return;
        }
        // If we die, a successor waits the window out. A client may be waiting for a blocking drain
        // or for an undo, so there the window grows only with the time that has been spent on it.
        let patience = |disruption: &Disruption| {
            let is_awaited = record.deferred.is_none() && disruption.phase != Phase::Queued;
            if is_awaited {
                now.age(disruption.since)
            } else {
                timing.longest_window
            }
        };
        let patience = polls
            .iter()
            .map(|(disruption, _)| patience(disruption))
            .min()
            .unwrap_or_default();
        let needed = next_poll.saturating_sub(now.uptime) + 2 * MARGIN;
        if needed <= timing.longest_window {
            let length = patience
                .max(needed)
                .clamp(timing.shortest_window, timing.longest_window);
            return hold(record, pacing, length, timing, now);
        }
    }
    close(record, pacing, now);
}

/// Gives up the window that we hold, except for the time in which an unanswered call may still land.
pub fn close(record: &mut SetRecord, pacing: &mut Pacing, now: &Now) {
    if pacing.holds_window(record) {
        let quiet_for = pacing.quiet_for(now);
        record.window = (!quiet_for.is_zero()).then(|| now.timer(quiet_for));
    }
    pacing.window = None;
}

/// Whether we hold a window in which a batch may begin at this uptime.
fn covers(record: &SetRecord, pacing: &Pacing, uptime: Duration) -> bool {
    pacing.holds_window(record)
        && pacing
            .window
            .is_some_and(|held| uptime + MARGIN <= held.calls_until)
}

/// Records a window of ours, in which calls may begin for `length` from now.
fn hold(record: &mut SetRecord, pacing: &mut Pacing, length: Duration, timing: &Timing, now: &Now) {
    record.window = Some(now.timer(length + timing.window_tail));
    // Others count the window from when they see this write, which is later than now.
    pacing.window = Some(HeldWindow {
        write: now.write,
        calls_until: now.uptime + length,
    });
}
