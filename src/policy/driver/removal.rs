//! The point of no return. A pod whose `remove` steps have begun is no member of its cluster any
//! more, so it goes, whatever becomes of the scale-down that asked for that.

use std::{sync::Arc, time::Duration};

use super::Facts;
use crate::model::{
    duration::Go,
    ledger::{Basis, Cause, Deferral, Disruption, DisruptionEvent, Now, Phase, SetRecord},
    ordinals::Ordinal,
    plan::{Plan, Stage, Step},
    pod::Pod,
    settings::SKIP_STEP,
    workload::{Key, Workload},
};

/// For how long the plan's checks vouch for a removal. It may have to wait for another zone, or
/// for stepdown to come back.
const CHECKS_HOLD_FOR: Duration = Duration::from_mins(1);

/// A step that cannot be given up is reported after this long, even if none of its calls fails.
pub const OVERDUE_AFTER: Duration = Duration::from_mins(5);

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

/// The value of the annotation that skips the pod's current step, if the step cannot be given up.
/// It holds the time at which the step began, so that it cannot skip a later drain's.
fn skip_value(key: &Key, disruption: &Disruption) -> Option<String> {
    let step = disruption.step.as_ref()?;
    let pod = key.pod(disruption.ordinal);
    let is_undoing_restart = disruption.restart.is_some() && disruption.phase == Phase::Undoing;
    (disruption.must_go_on() || is_undoing_restart)
        .then(|| format!("{pod}/{}@{}", step.name, step.since))
}

/// The command that skips that step.
pub fn skip_command(namespace: &str, key: &Key, disruption: &Disruption) -> Option<String> {
    let value = skip_value(key, disruption)?;
    Some(key.annotate_command(namespace, &format!("{SKIP_STEP}={value}")))
}

/// The event for a step that has begun to fail, if it is one that cannot be given up.
pub(super) fn stuck(
    namespace: &str,
    key: &Key,
    disruption: &Disruption,
    problem: &str,
) -> Option<DisruptionEvent> {
    let skip = skip_command(namespace, key, disruption)?;
    Some(DisruptionEvent::StepStuck(format!(
        "A step that cannot be given up fails, and is tried again. If you have done its work by \
         hand, skip it with {skip}. {problem}"
    )))
}

/// Takes the pod's current step for done, if a person has said so.
pub(super) fn skip_if_asked(
    disruption: &mut Disruption,
    set: &Workload,
) -> Option<DisruptionEvent> {
    let asked = set.settings.annotations.get(SKIP_STEP)?;
    skip_value(&set.key, disruption).filter(|value| value == asked.trim())?;
    let step = disruption.step.take()?.name;
    if disruption.phase == Phase::Undoing && !disruption.must_go_on() {
        disruption.owed.remove(&step);
    } else {
        disruption.done.insert(step.clone());
    }
    disruption.failing = false;
    Some(DisruptionEvent::StepSkipped(disruption.ordinal, step))
}

/// Says, once, that the group has long been waiting for the pod's current step, and how to free it.
pub(super) fn report_if_overdue(
    disruption: &mut Disruption,
    plan: &Plan,
    set: &Workload,
    now: &Now,
) -> Option<DisruptionEvent> {
    let skip = skip_command(&set.namespace, &set.key, disruption)?;
    let state = disruption.step.as_mut()?;
    let is_wait = |step: &Arc<Step>| step.name == state.name && step.action.call.is_none();
    let is_overdue = now.left_on_wall(state.since, OVERDUE_AFTER).is_zero();
    if state.overdue || !is_overdue || plan.steps.iter().any(is_wait) {
        return None;
    }
    state.overdue = true;
    Some(DisruptionEvent::StepStuck(format!(
        "The step {} of {} is not done after {}, and the group waits for it. If you have done its \
         work by hand, skip it with {skip}",
        state.name,
        set.key.pod(disruption.ordinal),
        Go(OVERDUE_AFTER)
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::ledger::StepState, testing::fixtures};

    #[test]
    fn a_removal_that_takes_long_is_reported_once_unless_it_is_a_wait() {
        let steps =
            json!([{"name": "leave", "http": {"path": "/"}}, {"name": "rest", "wait": "1h"}]);
        let plan = fixtures::named_plan(json!({"port": 80, "remove": steps}), &[]).unwrap();
        let set = fixtures::set("db", 3);
        let start = Now::default();
        let late = Now {
            wall: start.wall + OVERDUE_AFTER,
            ..Now::default()
        };
        let at_step = |name: &str| Disruption {
            removed_at: Some(start.wall),
            step: Some(StepState {
                name: name.into(),
                since: start.wall,
                progress: None,
                overdue: false,
            }),
            ..Disruption::new(&set.key, 2, Cause::ScaleDown, Phase::Draining, 1)
        };

        let mut leaving = at_step("leave");
        assert_eq!(report_if_overdue(&mut leaving, &plan, &set, &start), None);
        assert!(matches!(
            report_if_overdue(&mut leaving, &plan, &set, &late),
            Some(DisruptionEvent::StepStuck(text)) if text.contains("skip-step=db-2/leave@")
        ));
        assert_eq!(report_if_overdue(&mut leaving, &plan, &set, &late), None);
        assert_eq!(
            report_if_overdue(&mut at_step("rest"), &plan, &set, &late),
            None
        );
    }
}
