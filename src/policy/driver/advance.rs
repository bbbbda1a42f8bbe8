//! The transitions that need no call: those that the facts show, and those that time brings.

use std::time::Duration;

use super::{Facts, endings, phases, removal, restarts, returns, volumes};
use crate::{
    model::{
        ledger::{
            Basis, Cause, Deferral, DisruptionEvent, Now, Phase, SetRecord, Timing, UndoReason,
        },
        plan::Plan,
        settings::{MIN_TIME, RECEIPT},
        target::Target,
        workload::Workload,
    },
    policy::{delay, plan_change},
};

/// Ample for a request that waits on another replica to see the failure in its own copy.
const FAILURE_KEPT: Duration = Duration::from_secs(10);

/// Brings the record up to date with the set, its pods and the time.
pub fn advance(
    record: &mut SetRecord,
    facts: Facts<'_>,
    timing: &Timing,
    now: &Now,
) -> Vec<DisruptionEvent> {
    let mut events = restarts::advance(record, facts, timing, now);
    if record.has_scale_down() {
        events.extend(follow_set(record, facts, timing, now));
        if let Some(set) = facts.set {
            let catalog = &facts.watched.catalog;
            events.extend(endings::end_if_out_of_turn(record, facts, now));
            events.extend(endings::end_if_due(record, set, catalog, timing, now));
            events.extend(removal::see_through(record, set, now));
            if let Ok(plan) = Plan::of(set, catalog) {
                plan_change::adopt_when_free(record, &plan, now);
            }
            // Nobody repeats the request for a deferred scale-down, and the override is usually set
            // only when that is stuck.
            if record.deferred.is_some() {
                record.skip_unreachable = set.settings.skips_unreachable() == Ok(true);
            }
            // This frees a debt even under a plan that the set no longer has.
            if record.plan.is_named() && set.settings.has_undo() == Ok(false) {
                record.plan.drop_undos();
            }
        }
    }
    returns::begin_undos(record, facts, now);
    volumes::forget_those_that_joined(record, facts, now);
    events.extend(phases::advance_scale_downs(record, facts, timing, now));

    record.window.take_if(|window| window.left(now).is_zero());
    let has_set = facts.set.is_some_and(|set| set.uid == record.uid);
    record.failure.take_if(|failure| {
        now.is_past(failure.at, FAILURE_KEPT) && !(failure.fails_target && has_set)
    });
    if !record
        .disruptions
        .scale_downs()
        .any(|disruption| disruption.failing)
    {
        record.problem = None;
    }
    record.tidy();
    events
}

/// The times after which [`advance`] may have more to do, although nothing has changed.
pub(super) fn timers(
    record: &SetRecord,
    facts: Facts<'_>,
    timing: &Timing,
    now: &Now,
) -> Vec<Duration> {
    let mut timers = Vec::new();
    timers.extend(record.window.map(|window| window.left(now)));
    timers.extend(
        record
            .failure
            .as_ref()
            .map(|failure| now.left(failure.at, FAILURE_KEPT)),
    );
    if record.is_open() {
        timers.push(now.left(record.asked, timing.grace));
        timers.extend(
            facts
                .set
                .map(|set| now.left_on_wall(record.started_at, endings::drain_timeout(set))),
        );
    }
    for disruption in record.disruptions.scale_downs() {
        let is_stopping = disruption.phase == Phase::Stopping;
        timers.push(now.left(
            if is_stopping {
                record.progressed
            } else {
                disruption.since
            },
            timing.grace,
        ));
    }
    let stopping = phases::stopping_pods(record, facts);
    timers.extend(stopping.filter_map(|(_, pod)| phases::overdue_in(pod?, timing, now)));
    timers.extend(restarts::timers(record, facts, timing, now));
    timers
}

/// Follows the set through its deletion, its re-creation, a new generation or a raised target.
fn follow_set(
    record: &mut SetRecord,
    facts: Facts<'_>,
    timing: &Timing,
    now: &Now,
) -> Vec<DisruptionEvent> {
    let mut events = Vec::new();
    if facts.set.is_none_or(|set| set.uid != record.uid) {
        if record.can_be_given_up() {
            events.push(record.cancel("the set was deleted.", now));
        }
        record.deferred = None;
        record.stamp_owed = false;
        for disruption in record.disruptions.scale_downs_mut() {
            // No admission can be stored on an object that is gone. One may have been stored just
            // before, unseen, so the other zones wait as if it had.
            if disruption.cleared.take().is_some() && !disruption.is_committed() {
                record.last_downscale = Some(now.stamp());
            }
            if facts.set.is_none() {
                delay::withdraw(disruption, now);
                let pod = facts.pods.get(&disruption.ordinal);
                if pod.is_some_and(|pod| pod.owner.is_none() && !pod.terminating) {
                    disruption.enter(Phase::Undoing, now);
                }
            }
        }
    }
    let Some(set) = facts.set else { return events };
    if set.uid != record.uid {
        // The shutdown marker is on the pod's volume, which a re-created set reuses. So the pending
        // undos are kept.
        record.uid.clone_from(&set.uid);
        record.generation = 0;
        removal::leave_to_new_set(record, facts, now);
    }
    events.extend(follow_generation(record, set, now));
    if let Some(deferral) = record.deferred
        && deferral.basis == Basis::Target
        && let Some(target) = Target::wanted_by(set).filter(|target| target.to > deferral.to)
    {
        aim_at(record, set, target.to, now);
        events.push(DisruptionEvent::Deferred(target.to));
    }
    if let Some((deferral, receipt)) = record.deferred.zip(record.awaited_receipt()) {
        if set.settings.annotations.get(RECEIPT) == Some(&receipt) {
            aim_at(record, set, deferral.to, now);
            events.push(DisruptionEvent::Deferred(deferral.to));
        } else if let Some(earlier) = deferral
            .earlier
            .filter(|_| now.is_past(record.asked, timing.grace))
        {
            aim_at(record, set, earlier, now);
        }
    }
    events
}

/// Makes `to` the count at which a deferred scale-down ends, and undoes the pods that it keeps.
fn aim_at(record: &mut SetRecord, set: &Workload, to: u32, now: &Now) {
    record.deferred = record
        .deferred
        .map(|deferral| Deferral::new(set, to, deferral.basis));
    let kept = record.wanted_in(&set.shape.with_replicas(to));
    for disruption in record.disruptions.scale_downs_mut() {
        if disruption.is_open() && kept.contains(disruption.ordinal) {
            disruption.enter(Phase::Undoing, now);
        }
    }
}

/// Whether this version of the set shows that an admitted scale-down was stored, which the record
/// does not know yet. That holds however old the version is by now.
pub fn shows_commit(record: &SetRecord, set: &Workload) -> bool {
    let wanted = record.wanted_in(&set.shape);
    let mut disruptions = record.disruptions.scale_downs();
    set.uid == record.uid
        && set.generation > record.generation
        && disruptions.any(|pod| pod.phase == Phase::Cleared && !wanted.contains(pod.ordinal))
}

/// Follows a later generation of the set. The ordinals that it no longer wants are committed.
pub fn follow_generation(
    record: &mut SetRecord,
    set: &Workload,
    now: &Now,
) -> Vec<DisruptionEvent> {
    if set.generation <= record.generation {
        return Vec::new();
    }
    let has_missed_one = record.generation > 0 && set.generation > record.generation + 1;
    record.generation = set.generation;
    let wanted = record.wanted_in(&set.shape);

    let mut admitted = Vec::new();
    record.disruptions.retain(|disruption| {
        if disruption.cause != Cause::ScaleDown
            || disruption.is_committed()
            || wanted.contains(disruption.ordinal)
        {
            return true;
        }
        let is_precaution = disruption.undo_reason == UndoReason::Precaution;
        admitted.extend(disruption.cleared.map(|_| disruption.ordinal));
        disruption.delayed = false;
        disruption.enter(Phase::Stopping, now);
        record.progressed = now.write;
        record.stalled = false;
        !is_precaution
    });
    if !admitted.is_empty() {
        let carried = record.carried_stamp.take();
        let is_stamped = carried.is_some() && set.settings.last_downscale() == Ok(carried);
        let needs_stamp = record.plan.prepares() || set.settings.has(MIN_TIME);
        record.last_downscale = Some(now.stamp());
        record.stamp_owed = needs_stamp && !is_stamped;
    }

    let mut events = Vec::from_iter(DisruptionEvent::about(DisruptionEvent::Committed, admitted));
    if has_missed_one {
        events.extend(removal::replace_those_let_go(record, now));
    }
    let Some(deferral) = record.deferred else {
        return events;
    };
    // A stored target shows by itself whether somebody else has changed the count.
    let has_lost_step = has_missed_one
        && deferral.basis != Basis::Target
        && record
            .disruptions
            .scale_downs()
            .any(|disruption| disruption.phase == Phase::Cleared);
    if deferral.basis == Basis::Removal {
        // What is left of it is worked out again for a new count.
        record
            .deferred
            .take_if(|_| set.shape.replicas != deferral.from);
    } else if set.shape.replicas > deferral.from {
        events.push(record.cancel("the set was scaled up.", now));
    } else if has_lost_step {
        events.push(record.cancel(
            "the set may have been scaled up just after its count was lowered.",
            now,
        ));
    } else if set.shape.replicas <= deferral.to {
        record.deferred = None;
    } else {
        record.deferred = Some(Deferral {
            from: set.shape.replicas,
            ..deferral
        });
    }
    events
}
