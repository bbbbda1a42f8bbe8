//! Records what a batch of attempts means for their disruptions, and what people should hear of it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    calls::{self, Direction, OwedStep},
    meaning::{Case, Meaning, POLL},
    pacing::Pacing,
    removal, restart_replies, stuck, window,
};
use crate::{
    model::{
        ledger::{Cause, Disruption, DisruptionEvent, Now, Phase, SetRecord, Timing, UndoReason},
        names::first_few_of,
        ordinals::Ordinal,
        plan::{Plan, Stage},
        pod::Pods,
        settings::UNREACHABLE,
        workload::Key,
    },
    policy::step::{Attempt, Finding},
};

/// How soon a pod that the override has excused is tried again.
const SKIPPED_POLL: Duration = Duration::from_secs(10);
const FAILURES_SPELT_OUT: usize = 3;

/// A finished batch of attempts for the pods of one set.
#[derive(Clone, Debug)]
pub struct Batch {
    pub namespace: String,
    pub key: Key,
    /// Each step with its attempt, or with `None` if none was made.
    pub attempts: Vec<(OwedStep, Option<Attempt>)>,
    /// The pods as they were after the calls. An answer counts only for a pod that is unchanged.
    pub pods_after: Pods,
    /// What the set's settings compile into now, if they are valid.
    pub current_plan: Option<Plan>,
}

impl Batch {
    /// Whether the pod has restarted, moved or been replaced in a way that voids the attempt.
    fn has_changed(&self, disruption: &Disruption, owed_step: &OwedStep) -> bool {
        let pod_after = self.pods_after.get(&owed_step.ordinal);
        if disruption.must_go_on() {
            false
        } else if owed_step.pod.started {
            pod_after.is_none_or(|pod| pod.incarnation() != owed_step.pod.incarnation())
        } else {
            pod_after.is_some_and(|pod| pod.started)
        }
    }
}

/// Applies a batch, unless another driver has taken the record over since.
pub fn apply(
    record: &mut SetRecord,
    batch: &Batch,
    pacing: &mut Pacing,
    timing: &Timing,
    now: &Now,
) -> Vec<DisruptionEvent> {
    if !pacing.holds_window(record) {
        return Vec::new();
    }
    let mut tally = Tally::default();
    for (owed_step, attempt) in &batch.attempts {
        let Some(before) = record.disruptions.get(owed_step.cause, owed_step.ordinal) else {
            continue;
        };
        let mut after = before.clone();
        if owed_step.direction == Direction::Forward {
            note_effects(&mut after, owed_step, attempt.as_ref());
        }
        // The disruption may have turned around, or the plan changed, while the call was in flight.
        let is_still_meant = calls::next_call(&after, record.plan_of(owed_step.cause))
            == Some((&owed_step.step, owed_step.direction));
        match attempt {
            Some(_) if batch.has_changed(before, owed_step) => {
                pacing.poll_after(owed_step, POLL, now);
            }
            Some(attempt) if is_still_meant => {
                let case = Case {
                    record,
                    disruption: before,
                    owed_step,
                    attempt,
                };
                let meaning = case.meaning(batch.current_plan.as_ref(), timing, now);
                match meaning {
                    Meaning::NotYet(wait) => pacing.poll_after(owed_step, wait, now),
                    Meaning::Excused if !record.plan.is_named() => {
                        pacing.poll_after(owed_step, SKIPPED_POLL, now);
                    }
                    Meaning::Retry(wait) => pacing.back_off(owed_step, wait, now),
                    Meaning::Done if before.phase == Phase::Queued && before.restart.is_none() => {
                        pacing.poll_after(owed_step, timing.notice_interval, now);
                    }
                    _ => pacing.forget(owed_step),
                }
                record_meaning(&mut after, case, &meaning, now);
                if after.restart.is_some() {
                    tally.events.extend(restart_replies::note(
                        &mut after, case, &meaning, batch, now,
                    ));
                } else {
                    tally.note(case, &meaning, &after, batch, now);
                }
            }
            _ => {}
        }
        record.disruptions.insert(after);
    }
    let events = tally.conclude(record, now);
    pacing.prune(record);
    window::keep_or_close(record, pacing, timing, now);
    events
}

/// Whether this attempt ends the scale-down, so that the rest of the batch need not be called.
pub fn is_refusal(record: &SetRecord, owed_step: &OwedStep, attempt: &Attempt, now: &Now) -> bool {
    let disruption = record.disruptions.get(Cause::ScaleDown, owed_step.ordinal);
    let case = disruption.map(|disruption| Case {
        record,
        disruption,
        owed_step,
        attempt,
    });
    owed_step.cause == Cause::ScaleDown
        && owed_step.direction == Direction::Forward
        && case.is_some_and(|case| matches!(case.after_step(now), Meaning::Refused))
}

/// Notes what the step's undo must know, even if the pod has turned around or restarted meanwhile.
fn note_effects(disruption: &mut Disruption, owed_step: &OwedStep, attempt: Option<&Attempt>) {
    if !owed_step.was_owed && !attempt.is_some_and(|attempt| attempt.may_have_acted) {
        disruption.owed.remove(&owed_step.step.name);
    }
    if let Some(Finding::Done(saved)) = attempt.map(|attempt| &attempt.finding) {
        disruption.saved.extend(saved.clone());
    }
}

/// Marks the step as done, undone or failing in the pod's disruption.
fn record_meaning(disruption: &mut Disruption, case: Case<'_>, meaning: &Meaning, now: &Now) {
    let Case {
        owed_step, attempt, ..
    } = case;
    let plan = case.plan();
    let step = &owed_step.step;
    disruption.failing = matches!(meaning, Meaning::Retry(_));
    let is_over = !matches!(meaning, Meaning::NotYet(_) | Meaning::Retry(_));
    if is_over {
        disruption.step = None;
    } else if let (Some(state), Finding::NotYet(progress)) =
        (&mut disruption.step, &attempt.finding)
    {
        state.progress.clone_from(progress);
    }
    if owed_step.direction == Direction::Back {
        if let Finding::Done(saved) = &attempt.finding {
            disruption.saved.extend(saved.clone());
        }
        if is_over {
            disruption.owed.remove(&step.name);
        }
        return;
    }

    // A DrainPlan goes on to its next step, which may call another pod. A lone preparation is tried
    // again instead, since the pod may come back while others drain.
    let is_excused = matches!(meaning, Meaning::Excused);
    disruption.skipped = is_excused || (disruption.skipped && plan.is_named());
    if matches!(meaning, Meaning::Done | Meaning::LeftOut) || (is_excused && plan.is_named()) {
        disruption.done.insert(step.name.clone());
        if step.stage == Stage::Check && plan.has_stage(Stage::Remove) {
            disruption.checked_at.get_or_insert(now.stamp());
        }
        removal::repeat_checks(disruption, plan, step.stage != Stage::Check, now);
    } else {
        disruption.done.remove(&step.name);
    }
    let has_answers =
        disruption.skipped || !disruption.done.is_empty() || disruption.step.is_some();
    if !disruption.is_removed() {
        disruption.incarnation = has_answers.then(|| owed_step.pod.incarnation());
    }
}

/// What a batch's attempts add up to.
#[derive(Default)]
struct Tally {
    /// The pods that have finished each step of a DrainPlan.
    steps: BTreeMap<String, Vec<Ordinal>>,
    prepared: Vec<Ordinal>,
    undone: Vec<Ordinal>,
    refusals: Vec<String>,
    /// What to do about the refusals, if there is better advice than to read the pods' logs.
    advice: Option<String>,
    /// The first step that has begun to fail, and is retried.
    new_problem: Option<String>,
    /// The latest failure of the first step that was failing already.
    old_problem: Option<String>,
    events: Vec<DisruptionEvent>,
}

impl Tally {
    /// Adds one attempt. `after` is its disruption, with the meaning recorded.
    fn note(
        &mut self,
        case: Case<'_>,
        meaning: &Meaning,
        after: &Disruption,
        batch: &Batch,
        now: &Now,
    ) {
        let Case {
            record: SetRecord { plan, .. },
            disruption,
            owed_step,
            ..
        } = case;
        if plan.is_named() && matches!(meaning, Meaning::Done) {
            let pods = self.steps.entry(owed_step.step.name.clone()).or_default();
            pods.push(owed_step.ordinal);
        }
        match meaning {
            Meaning::Done
                if owed_step.step.stage.is_before_leaving() && after.is_prepared(plan) =>
            {
                self.prepared.push(owed_step.ordinal);
            }
            Meaning::LeftOut => {
                let step = owed_step.step.name.clone();
                self.events
                    .push(DisruptionEvent::StepLeftOut(owed_step.ordinal, step));
            }
            Meaning::Undone if disruption.is_debt() && calls::next_call(after, plan).is_none() => {
                self.undone.push(owed_step.ordinal);
            }
            Meaning::CannotUndo(why) if disruption.undo_reason != UndoReason::Precaution => {
                self.events
                    .push(DisruptionEvent::CannotUndo(owed_step.ordinal, why.clone()));
            }
            Meaning::Retry(_) if !disruption.failing => {
                let problem = case.problem(now);
                // Each pod has a command of its own, so each gets an Event.
                if let Some(event) =
                    stuck::report_failure(&batch.namespace, &batch.key, after, &problem)
                {
                    self.events.push(event);
                } else if disruption.is_open() && self.new_problem.is_none() {
                    let reason =
                        format!("a pod cannot drain now, and will be asked again. {problem}");
                    self.events.push(DisruptionEvent::Waiting(reason));
                }
                self.new_problem.get_or_insert(problem);
            }
            // A DrainPlan's step can fail for one reason after another, such as a missing permission
            // and then a missing label. Whoever has corrected the first must be shown the second.
            Meaning::Retry(_) if plan.is_named() => {
                self.old_problem.get_or_insert_with(|| case.problem(now));
            }
            Meaning::Refused => {
                self.refusals.push(case.problem(now));
                self.advice = advice(case).or(self.advice.take());
            }
            _ => {}
        }
    }

    fn conclude(self, record: &mut SetRecord, now: &Now) -> Vec<DisruptionEvent> {
        let mut events = self.events;
        let steps = self.steps.into_iter();
        events.extend(steps.map(|(step, pods)| DisruptionEvent::StepDone(step, pods)));
        events.extend(DisruptionEvent::about(
            DisruptionEvent::Prepared,
            self.prepared,
        ));
        events.extend(DisruptionEvent::about(DisruptionEvent::Undone, self.undone));
        if let Some(problem) = self.new_problem.or(self.old_problem) {
            record.note_problem(&problem);
        }
        if !self.refusals.is_empty() {
            let refusals = first_few_of(self.refusals, FAILURES_SPELT_OUT, "; ");
            let advice = self
                .advice
                .as_deref()
                .unwrap_or("Check their logs, then retry.");
            let reason =
                format!("one or more pods failed to prepare for shutdown. {refusals}. {advice}");
            events.push(record.abandon(&reason, now));
        }
        events
    }
}

/// What to do about a refusal, if there is better advice than to read the pod's log.
fn advice(case: Case<'_>) -> Option<String> {
    if case.is_unknown_path() {
        let setting = case.owed_step.step.path_setting();
        return Some(format!(
            "The path is wrong, so that call prepared nothing. Correct {setting}, then retry."
        ));
    }
    case.is_unreachable().then(|| {
        format!("Retry when they can be reached, or annotate the set with {UNREACHABLE}=skip.")
    })
}
