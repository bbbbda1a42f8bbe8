//! What the answer to a step means for an eviction or a rollout, beyond the step being done or not.

use super::{
    calls::{self, Direction},
    meaning::{Case, Meaning},
    replies::Batch,
    stuck,
};
use crate::{
    model::{
        ledger::{Disruption, DisruptionEvent, Now, Phase},
        plan::Stage,
    },
    policy::{restart, step::Finding},
};

/// Moves the reservation on after an attempt, and returns what people should hear of that. `after` is
/// the reservation, with the step's own outcome recorded.
pub(super) fn note(
    after: &mut Disruption,
    case: Case<'_>,
    meaning: &Meaning,
    batch: &Batch,
    now: &Now,
) -> Option<DisruptionEvent> {
    let step = &case.owed_step.step;
    let ordinal = after.ordinal;
    let done = || Some(DisruptionEvent::StepDone(step.name.clone(), vec![ordinal]));
    if case.owed_step.direction == Direction::Back || step.stage == Stage::Resume {
        return match meaning {
            Meaning::Done => done(),
            Meaning::LeftOut => Some(DisruptionEvent::StepLeftOut(ordinal, step.name.clone())),
            Meaning::Undone if calls::next_call(after, case.plan()).is_none() => {
                Some(DisruptionEvent::HandOverUndone(ordinal))
            }
            Meaning::CannotUndo(why) => Some(DisruptionEvent::CannotUndo(ordinal, why.clone())),
            Meaning::Retry(_) if !case.disruption.failing => {
                stuck::report_failure(&batch.namespace, &batch.key, after, &case.problem(now))
            }
            _ => None,
        };
    }
    match (step.stage, meaning) {
        (Stage::IsLeader, Meaning::Leads) => {
            after.enter(Phase::Queued, now);
            after.restart.as_mut()?.leads = true;
            Some(DisruptionEvent::LeaderGoesLast(ordinal))
        }
        (Stage::IsLeader, Meaning::Done) => {
            let is_a_no = case.is_answered()
                && matches!(
                    case.attempt.finding,
                    Finding::NotYet(_) | Finding::Unexpected
                )
                && !case.is_unknown_path();
            (!is_a_no).then(|| DisruptionEvent::LeaderUnknown(ordinal, case.describe(now)))
        }
        (Stage::IsLeader, _) => None,
        (Stage::Check, Meaning::Done) => {
            after.checked_at = Some(now.stamp());
            if after
                .first_not_done(case.plan().stage(Stage::Check))
                .is_none()
            {
                after.restart.as_mut()?.problem = None;
            }
            None
        }
        (Stage::Check, _) => {
            // Nothing has been done to the pod, so it need not hold the other zones up. This is no
            // new beginning for the step, which keeps its pace and its progress.
            if after.owed.is_empty() && !restart::has_begun_hand_over(after, case.plan()) {
                after.phase = Phase::Queued;
            }
            note_problem(after, case, now)
        }
        (_, Meaning::Retry(_)) => note_problem(after, case, now),
        (_, Meaning::Refused) => {
            let problem = case.describe(now);
            after.enter(Phase::Undoing, now);
            after.restart.as_mut()?.note_problem(&problem);
            Some(DisruptionEvent::RestartGivenUp(ordinal, problem))
        }
        (_, meaning) => {
            after.restart.as_mut()?.problem = None;
            // The hand-over may have changed what the checks found.
            if after
                .first_not_done(case.plan().stage(Stage::HandOver))
                .is_none()
            {
                after.forget_checks(case.plan());
                after.checked_at = Some(now.stamp());
            }
            // One that its `if` has skipped is no news.
            done().filter(|_| matches!(meaning, Meaning::Done) && case.attempt.may_have_acted)
        }
    }
}

/// Returns an event only for the first of a run of problems.
fn note_problem(after: &mut Disruption, case: Case<'_>, now: &Now) -> Option<DisruptionEvent> {
    let problem = match &case.attempt.finding {
        Finding::NotYet(Some(progress)) => format!("step {}: {progress}", case.owed_step.step.name),
        _ => case.describe(now),
    };
    let restart = after.restart.as_mut()?;
    let is_news = restart.problem.is_none();
    restart.note_problem(&problem);
    is_news.then_some(DisruptionEvent::RestartWaiting(after.ordinal, problem))
}
