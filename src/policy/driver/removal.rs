//! The point of no return. A pod whose `remove` steps have begun is no member of its cluster any
//! more, so it goes, whatever becomes of the scale-down that asked for that.

use std::{sync::Arc, time::Duration};

use super::Facts;
use crate::model::{
    ledger::{Basis, Cause, Deferral, Disruption, DisruptionEvent, Now, Phase, SetRecord},
    ordinals::Ordinal,
    plan::{Plan, Stage},
    pod::Pod,
    workload::Workload,
};

/// For how long the plan's checks vouch for a removal. It may have to wait for another zone, or
/// for stepdown to come back.
const CHECKS_HOLD_FOR: Duration = Duration::from_mins(1);

/// The pod that may pass the point of no return now, if the gate agrees. A count can only take the
/// highest ordinals away, so pods pass it from the top down.
pub fn next_to_remove(record: &SetRecord, now: &Now) -> Option<Ordinal> {
    let mut open = record.disruptions.scale_downs();
    let highest = open.rfind(|disruption| disruption.is_open() && !disruption.is_removed())?;
    (awaits_removal(highest, &record.plan) && !has_stale_checks(highest, now))
        .then_some(highest.ordinal)
}

/// Takes this ordinal's pod past the point of no return, if it still is the next one.
pub fn begin(record: &mut SetRecord, ordinal: Ordinal, now: &Now) -> Option<DisruptionEvent> {
    next_to_remove(record, now).filter(|next| *next == ordinal)?;
    let disruption = record.disruptions.get_mut(Cause::ScaleDown, ordinal)?;
    disruption.removed_at = Some(now.stamp());
    // Nothing is undone from here on.
    disruption.owed.clear();
    // The next pod's checks must see the cluster with this one on its way out.
    for other in record.disruptions.scale_downs_mut() {
        repeat_checks(other, &record.plan, true, now);
    }
    Some(DisruptionEvent::Removing(ordinal))
}

fn awaits_removal(disruption: &Disruption, plan: &Plan) -> bool {
    let next = disruption.first_not_done(plan.before_leaving());
    disruption.is_open()
        && !disruption.is_removed()
        && next.is_some_and(|step| step.stage == Stage::Remove)
}

fn has_stale_checks(disruption: &Disruption, now: &Now) -> bool {
    disruption.checks_hold_for(CHECKS_HOLD_FOR, now) == Some(Duration::ZERO)
}

/// Has the checks made again if the pod has come to its removal, and they were made too long ago or
/// before a step that may have changed what they found.
pub(super) fn repeat_checks(disruption: &mut Disruption, plan: &Plan, has_acted: bool, now: &Now) {
    if awaits_removal(disruption, plan) && (has_acted || has_stale_checks(disruption, now)) {
        disruption.forget_checks(plan);
    }
}

/// Sees to it that the removed pods go, even though the scale-down has been cancelled.
pub(super) fn see_through(
    record: &mut SetRecord,
    set: &Workload,
    now: &Now,
) -> Vec<DisruptionEvent> {
    let removed: Vec<_> = record.past_no_return().collect();
    if removed.is_empty() {
        record
            .deferred
            .take_if(|deferral| deferral.basis == Basis::Removal);
        return Vec::new();
    }
    let wanted = record.wanted_in(&set.shape);
    let at_the_top: Vec<_> = wanted
        .iter()
        .rev()
        .take_while(|ordinal| removed.contains(ordinal))
        .collect();
    let mut events = Vec::new();
    if record.deferred.is_none() {
        let going = u32::try_from(at_the_top.len()).unwrap_or(u32::MAX);
        let to = set.shape.replicas.saturating_sub(going);
        record.deferred = Some(Deferral::new(set, to, Basis::Removal));
        if going > 0 {
            events.push(DisruptionEvent::StillGoing(at_the_top.clone(), to));
        }
    }
    // The set has grown above these, so no count can take them away. We delete them instead.
    for disruption in record.disruptions.scale_downs_mut() {
        let is_below_others =
            removed.contains(&disruption.ordinal) && !at_the_top.contains(&disruption.ordinal);
        if is_below_others && disruption.is_prepared(&record.plan) {
            disruption.enter(Phase::Stopping, now);
            record.progressed = now.write;
            events.push(DisruptionEvent::Replacing(disruption.ordinal));
        }
    }
    events
}

/// For a set that may have been lowered past these removed pods and scaled up again, unseen. It keeps
/// its count, as after any scale-up, and the pods are deleted instead.
pub(super) fn replace_those_let_go(record: &mut SetRecord, now: &Now) -> Vec<DisruptionEvent> {
    let mut events = Vec::new();
    for disruption in record.disruptions.scale_downs_mut() {
        if disruption.phase == Phase::Cleared && disruption.is_removed() {
            disruption.enter(Phase::Stopping, now);
            record.progressed = now.write;
            events.push(DisruptionEvent::Replacing(disruption.ordinal));
        }
    }
    events
}

/// A set that was created again keeps its count and its own pods. A removal goes on only for a pod
/// that has outlived the earlier set.
pub(super) fn leave_to_new_set(record: &mut SetRecord, facts: Facts<'_>, now: &Now) {
    for disruption in record.disruptions.scale_downs_mut() {
        let pod = facts.pods.get(&disruption.ordinal);
        let has_outlived = pod.is_some_and(|pod| disruption.is_about(pod) && !pod.terminating);
        if disruption.is_open() && disruption.is_removed() && !has_outlived {
            disruption.enter(Phase::CleaningUp, now);
            disruption.cleared = None;
        }
    }
}

/// A removed pod that the set's controller will never delete, because the set wants its ordinal.
pub(super) fn pod_to_replace(record: &SetRecord, facts: Facts<'_>) -> Option<Arc<Pod>> {
    let wanted = record.wanted_in(&facts.set?.shape);
    record.disruptions.scale_downs().find_map(|disruption| {
        let pod = facts.pod(record, disruption.ordinal)?;
        let is_due = disruption.is_removed()
            && disruption.phase == Phase::Stopping
            && wanted.contains(disruption.ordinal);
        (is_due && disruption.is_about(pod) && !pod.terminating).then(|| pod.clone())
    })
}
