//! Which pods are owed a call, and for which step of their plan.

use std::sync::Arc;

use super::{Facts, pacing::Pacing};
use crate::model::{
    ledger::{Cause, Disruption, Phase, SetRecord, UndoReason, WriteSeq},
    ordinals::Ordinal,
    plan::{Action, Plan, Stage, Step},
    pod::Pod,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The pod is on its way out.
    Forward,
    /// The pod stays or has returned, and gets an undo or a `resume` step.
    Back,
}

/// One try of a step that is owed for a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct OwedStep {
    pub cause: Cause,
    pub ordinal: Ordinal,
    /// The pod that the step is about, which need not be the one that is called.
    pub pod: Arc<Pod>,
    pub step: Arc<Step>,
    pub direction: Direction,
    /// The write that began the phase in which the call is made.
    pub since: WriteSeq,
    /// Whether the step's undo was owed before this call.
    pub was_owed: bool,
    /// How many tries in a row have failed.
    pub failures: u8,
}

impl OwedStep {
    pub fn is_undo(&self) -> bool {
        self.direction == Direction::Back && self.step.undo.is_some()
    }

    pub fn action(&self) -> &Action {
        action_of(&self.step, self.direction)
    }
}

fn action_of(step: &Step, direction: Direction) -> &Action {
    let undo = step.undo.as_ref().filter(|_| direction == Direction::Back);
    undo.unwrap_or(&step.action)
}

/// The plan's next step for this pod: forward while it is to go, and backward while it is undone.
pub fn next_call<'a>(
    disruption: &Disruption,
    plan: &'a Plan,
) -> Option<(&'a Arc<Step>, Direction)> {
    let before_leaving = || {
        let next = disruption.first_not_done(plan.before_leaving());
        next.filter(|step| step.stage != Stage::Remove || disruption.is_removed())
    };
    let restart = disruption.restart.as_ref();
    let forward = match disruption.phase {
        _ if restart.is_some_and(|restart| restart.leads) => None,
        Phase::Draining if restart.is_some_and(|restart| restart.unconfirmed) => None,
        Phase::Queued if restart.is_some() => disruption.first_not_done(plan.stage(Stage::Check)),
        Phase::Cleared if disruption.cause != Cause::ScaleDown => None,
        Phase::Resuming => disruption.first_not_done(plan.stage(Stage::Resume)),
        // The notice is repeated until the pod's turn comes, since anyone may undo it meanwhile.
        Phase::Queued => disruption
            .first_not_done(plan.stage(Stage::Notice))
            .or_else(|| plan.stage(Stage::Notice).next_back()),
        // While others drain, a pod that could not be reached may come back.
        Phase::Draining => before_leaving(),
        Phase::Cleared | Phase::Stopping if !disruption.skipped => before_leaving(),
        Phase::CleaningUp => disruption.first_not_done(plan.stage(Stage::CleanUp)),
        Phase::Undoing if disruption.cleared.is_none() => {
            return next_step_back(disruption, plan).map(|step| (step, Direction::Back));
        }
        _ => None,
    };
    forward.map(|step| (step, Direction::Forward))
}

/// The undos come in reverse order, and the `resume` steps after them. A pod that goes back to the
/// queue keeps its notice.
pub(super) fn next_step_back<'a>(disruption: &Disruption, plan: &'a Plan) -> Option<&'a Arc<Step>> {
    let undos = plan.steps.iter().rev().filter(|step| step.undo.is_some());
    undos
        .filter(|step| !(disruption.delayed && step.stage == Stage::Notice))
        .chain(plan.stage(Stage::Resume))
        .find(|step| disruption.owed.contains(&step.name))
}

/// The draining pods that may take steps now, under the plan's `maxConcurrent`.
pub struct Turns(Option<Vec<Ordinal>>);

impl Turns {
    /// Pods that cannot turn back keep their places until they have gone and been cleaned up after.
    /// The places that are left go to the highest ordinals.
    pub fn of(record: &SetRecord) -> Self {
        let Some(most) = record.plan.max_concurrent() else {
            return Self(None);
        };
        let on_their_way = record.disruptions.scale_downs().rev();
        let on_their_way =
            on_their_way.filter(|pod| pod.holds_zone() && pod.phase != Phase::Undoing);
        let (waiting, going): (Vec<_>, Vec<_>) = on_their_way.partition(|pod| pod.can_turn_back());
        let admitted = waiting.iter().take(most.saturating_sub(going.len()));
        Self(Some(
            admitted.chain(&going).map(|pod| pod.ordinal).collect(),
        ))
    }

    pub fn includes(&self, ordinal: Ordinal) -> bool {
        self.0.as_ref().is_none_or(|turns| turns.contains(&ordinal))
    }
}

/// Every pod that is owed a step and can take one, now or after a pause.
pub(super) fn owed_steps(record: &SetRecord, facts: Facts<'_>, pacing: &Pacing) -> Vec<OwedStep> {
    let is_confirmed = record.awaited_receipt().is_none();
    let turns = Turns::of(record);
    let owed_step = |disruption: &Disruption| {
        let (step, direction) = next_call(disruption, record.plan_of(disruption.cause))?;
        let pod = if disruption.cause == Cause::ScaleDown {
            let has_turn =
                !disruption.is_open() || (is_confirmed && turns.includes(disruption.ordinal));
            // What is left of a restart must not come after the scale-down's steps, and undo them.
            let mut restarts = record.disruptions.reservations_of(disruption.ordinal);
            let is_free =
                !restarts.any(|pod| matches!(pod.phase, Phase::Undoing | Phase::Resuming));
            pod_for(record, disruption, action_of(step, direction), facts)
                .filter(|_| has_turn && is_free)
        } else {
            pod_for_restart(disruption, facts)
        };
        let mut owed_step = OwedStep {
            cause: disruption.cause,
            ordinal: disruption.ordinal,
            pod: pod?,
            step: step.clone(),
            direction,
            since: disruption.since,
            was_owed: disruption.owed.contains(&step.name),
            failures: 0,
        };
        owed_step.failures = pacing.failures(&owed_step);
        Some(owed_step)
    };
    record.disruptions.all().filter_map(owed_step).collect()
}

/// The pod that a reservation's next step is to be about, if the step can be taken now.
fn pod_for_restart(reservation: &Disruption, facts: Facts<'_>) -> Option<Arc<Pod>> {
    let running = facts
        .pods
        .get(&reservation.ordinal)
        .filter(|pod| pod.started)
        .cloned();
    match reservation.phase {
        Phase::Resuming => running.filter(|pod| pod.ready),
        // If the pod has gone, only the undos that call others are left.
        Phase::Undoing => {
            running.or_else(|| Some(Arc::new(Pod::absent(facts.key.pod(reservation.ordinal)))))
        }
        _ => running.filter(|pod| reservation.is_about(pod) && !pod.terminating),
    }
}

/// The pod that the action is to be about, if the action can be taken now.
fn pod_for(
    record: &SetRecord,
    disruption: &Disruption,
    action: &Action,
    facts: Facts<'_>,
) -> Option<Arc<Pod>> {
    let running = facts
        .pod(record, disruption.ordinal)
        .filter(|pod| pod.started);
    let can_take_it = |pod: &&Arc<Pod>| match disruption.phase {
        Phase::Draining | Phase::Cleared => true,
        // A pod that is going leaves its debt to its replacement. With the set gone, only an
        // orphan stays.
        Phase::Undoing => {
            let stays = !pod.terminating && (facts.set.is_some() || pod.owner.is_none());
            stays && (pod.ready || disruption.undo_reason == UndoReason::Cancelled)
        }
        // Another pod of that name may be one that the set wants again.
        Phase::Stopping => !pod.terminating && disruption.is_about(pod),
        Phase::CleaningUp => false,
        _ => !pod.terminating,
    };
    // Otherwise a drain waits for a pod that is being replaced, since that may come back with data.
    let can_do_without = match disruption.phase {
        Phase::Draining => disruption.is_removed() || disruption.skipped || record.skip_unreachable,
        Phase::Undoing => {
            running.is_none()
                && disruption.undo_reason == UndoReason::Cancelled
                && action.own_endpoint().is_none()
        }
        phase => phase == Phase::CleaningUp,
    };
    let absent = || Arc::new(Pod::absent(facts.key.pod(disruption.ordinal)));
    let may_be_absent = can_do_without && record.plan.is_named() && facts.set.is_some();
    running
        .filter(can_take_it)
        .cloned()
        .or_else(|| may_be_absent.then(absent))
}
