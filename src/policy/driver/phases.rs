//! Moves each pod of a scale-down from one phase to the next, as its own state allows.

use std::{sync::Arc, time::Duration};

use super::{
    Facts, calls,
    exits::{self, Outcome},
    facts::Sighting,
    removal, stuck, volumes,
};
use crate::model::{
    ledger::{
        Cause, Disruption, DisruptionEvent, Now, Phase, RemovedMember, SetRecord, Timing,
        UncleanExit, UndoReason,
    },
    ordinals::{Ordinal, Ordinals},
    plan::{Plan, Stage, Step},
    pod::Pod,
    settings::UNDO,
    workload::Workload,
};

/// One pass over a set's disruptions, and what it has found.
struct Pass<'a> {
    facts: Facts<'a>,
    plan: &'a Plan,
    wanted: Ordinals,
    timing: &'a Timing,
    now: &'a Now,
    /// Ordinals whose pods have left after being called.
    departed: Vec<Ordinal>,
    /// Ordinals whose pods have left after being removed from their cluster.
    removed: Vec<(Ordinal, RemovedMember)>,
    /// Whether a stopping pod has gone in this pass.
    has_progressed: bool,
    unclean: Vec<(Ordinal, UncleanExit)>,
    /// Ordinals whose pods have gone without our seeing how they ended.
    unknown: Vec<Ordinal>,
    events: Vec<DisruptionEvent>,
}

pub(super) fn advance_scale_downs(
    record: &mut SetRecord,
    facts: Facts<'_>,
    timing: &Timing,
    now: &Now,
) -> Vec<DisruptionEvent> {
    let mut disruptions = std::mem::take(&mut record.disruptions);
    let mut pass = Pass {
        facts,
        plan: &record.plan,
        wanted: facts
            .set
            .map(|set| record.wanted_in(&set.shape))
            .unwrap_or_default(),
        timing,
        now,
        departed: Vec::new(),
        removed: Vec::new(),
        has_progressed: false,
        unclean: Vec::new(),
        unknown: Vec::new(),
        events: Vec::new(),
    };
    disruptions.retain(|disruption| {
        let pod = facts.pod(record, disruption.ordinal).map(Arc::as_ref);
        disruption.cause != Cause::ScaleDown || pass.advance(disruption, pod)
    });
    let Pass {
        departed,
        removed,
        has_progressed,
        unclean,
        unknown,
        mut events,
        ..
    } = pass;
    record.disruptions = disruptions;
    record.departed = record.departed.with(&departed.into_iter().collect());
    record.removed.extend(removed);
    if has_progressed {
        record.progressed = now.write;
        record.stalled = false;
    }
    events.extend(DisruptionEvent::about(
        DisruptionEvent::UncleanExits,
        unclean,
    ));
    events.extend(DisruptionEvent::about(
        DisruptionEvent::ExitUnknown,
        unknown,
    ));
    events.extend(notice_stall(record, facts, timing, now));
    events
}

/// Reports, once, that no stopping pod has gone for a whole grace, unless one is still within its own
/// grace period.
fn notice_stall(
    record: &mut SetRecord,
    facts: Facts<'_>,
    timing: &Timing,
    now: &Now,
) -> Option<DisruptionEvent> {
    if record.stalled || !now.is_past(record.progressed, timing.grace) {
        return None;
    }
    let mut untouched = Vec::new();
    let mut overdue = Vec::new();
    for (ordinal, pod) in stopping_pods(record, facts) {
        let pod = pod?;
        if !pod.terminating {
            untouched.push(ordinal);
        } else if overdue_in(pod, timing, now)?.is_zero() {
            overdue.push(ordinal);
        } else {
            return None;
        }
    }
    let event = DisruptionEvent::about(DisruptionEvent::StuckTerminating, overdue)
        .or_else(|| DisruptionEvent::about(DisruptionEvent::Stalled, untouched));
    record.stalled = event.is_some();
    event
}

/// The ordinals that the stored set no longer wants, each with its pod unless that has gone.
pub(super) fn stopping_pods<'a>(
    record: &'a SetRecord,
    facts: Facts<'a>,
) -> impl Iterator<Item = (Ordinal, Option<&'a Arc<Pod>>)> {
    record
        .disruptions
        .scale_downs()
        .filter(|disruption| disruption.phase == Phase::Stopping)
        .map(move |disruption| (disruption.ordinal, facts.pod(record, disruption.ordinal)))
}

/// How long a terminating pod has until it counts as stuck, as it would on a node that is lost.
pub(super) fn overdue_in(pod: &Pod, timing: &Timing, now: &Now) -> Option<Duration> {
    Some(now.left_on_wall(pod.gone_by?, timing.grace))
}

impl Pass<'_> {
    /// Returns whether the disruption goes on.
    fn advance(&mut self, disruption: &mut Disruption, pod: Option<&Pod>) -> bool {
        if let Some(set) = self.facts.set {
            let event = stuck::skip_or_report(disruption, self.plan, set, self.now);
            self.events.extend(event);
        }
        let is_abandoned = pod.is_none()
            && self.facts.set.is_none()
            && self.now.is_past(disruption.since, self.timing.grace);
        match disruption.phase {
            Phase::Stopping => self.stopping(disruption, pod),
            // With the set gone, there is nobody to carry out the remaining steps.
            _ if is_abandoned && disruption.must_go_on() => {
                self.remember_volume(disruption);
                false
            }
            Phase::CleaningUp => self.clean_up(disruption),
            Phase::Failed => self.failed(disruption, pod),
            Phase::Undoing => self.undoing(disruption, pod, is_abandoned),
            _ => {
                if let Some(pod) = pod.filter(|pod| pod.started && !pod.terminating) {
                    disruption.follow_pod(pod, self.now);
                }
                removal::repeat_checks(disruption, self.plan, false, self.now);
                true
            }
        }
    }

    /// Follows a pod that the set no longer wants until it has gone, and then judges its exit.
    fn stopping(&mut self, disruption: &mut Disruption, pod: Option<&Pod>) -> bool {
        let is_wanted = self.wanted.contains(disruption.ordinal);
        if let Some(pod) = pod {
            // A replacement that the set does not want either is to go in the first pod's place.
            let is_the_departing_pod = disruption.pod.is_none()
                || disruption.is_about(pod)
                || (!is_wanted && pod.started && !pod.terminating);
            if is_the_departing_pod && pod.terminating {
                disruption.pod = Some(pod.id());
                // A finalizer may keep the pod for long after its container has ended.
                if let Outcome::Unclean(code) =
                    exits::judge(disruption, self.plan, self.facts.set, Some(pod))
                {
                    self.fail(disruption, code);
                }
                return true;
            }
            if is_the_departing_pod && disruption.is_removed() {
                disruption.pod = Some(pod.id());
                return true;
            }
            if is_the_departing_pod && is_wanted {
                disruption.enter(Phase::Undoing, self.now);
                return true;
            }
            if is_the_departing_pod && pod.started {
                disruption.follow_pod(pod, self.now);
            }
            if !is_wanted {
                return true;
            }
        }
        // A controller that is behind may yet replace a pod that went for another reason, or delete
        // such a replacement.
        if self.facts.set.is_some_and(Workload::controller_lags) {
            return true;
        }
        let last_state = match self.facts.watched.stopping.get(&disruption.ordinal) {
            Some(Sighting::StillThere) => return true,
            Some(Sighting::Gone(pod)) => Some(&**pod),
            None => None,
        };
        self.has_progressed = true;
        match exits::judge(disruption, self.plan, self.facts.set, last_state) {
            Outcome::Unclean(code) => {
                self.fail(disruption, code);
                return true;
            }
            Outcome::Unknown => self.unknown.push(disruption.ordinal),
            Outcome::Fine => {}
        }
        self.clean_up(disruption)
    }

    fn fail(&mut self, disruption: &mut Disruption, code: i32) {
        let exit = UncleanExit {
            code,
            at: self.now.stamp(),
        };
        disruption.enter(Phase::Failed, self.now);
        disruption.cleared = None;
        disruption.exit = Some(exit);
        self.has_progressed = true;
        self.unclean.push((disruption.ordinal, exit));
    }

    /// Has the plan's `cleanUp` steps run for a pod that has left, and then ends its disruption.
    fn clean_up(&mut self, disruption: &mut Disruption) -> bool {
        // The `resume` steps that an ordinal is owed come from an earlier pod.
        let mut undoable = self.plan.undoable();
        let has_begun = disruption.drained
            || !disruption.done.is_empty()
            || undoable.any(|step| disruption.owed.contains(&step.name));
        let steps = self.plan.stage(Stage::CleanUp);
        if has_begun && disruption.first_not_done(steps).is_some() {
            disruption.enter(Phase::CleaningUp, self.now);
            disruption.cleared = None;
            return true;
        }
        let ordinal = disruption.ordinal;
        // The ordinal keeps what it is owed, in case it returns.
        let is_owed = |step: &Arc<Step>| {
            disruption.owed.contains(&step.name) || (has_begun && step.stage == Stage::Resume)
        };
        if self.plan.owed_on_return().any(is_owed) {
            self.departed.push(ordinal);
        }
        self.remember_volume(disruption);
        false
    }

    /// Notes that a removed pod may have left a volume. A deleted set may be created again on it.
    fn remember_volume(&mut self, disruption: &Disruption) {
        let set = self.facts.set;
        let may_have_claims = set.is_none_or(|set| !set.claim_templates.is_empty());
        let Some(at) = disruption.removed_at.filter(|_| may_have_claims) else {
            return;
        };
        let member = RemovedMember {
            at,
            returned_as: None,
        };
        self.removed.push((disruption.ordinal, member));
        let advice = set.map(|set| volumes::advice_on_leaving(set, disruption.ordinal));
        self.events.extend(advice.map(DisruptionEvent::VolumeLeft));
    }

    fn failed(&mut self, disruption: &mut Disruption, pod: Option<&Pod>) -> bool {
        if self.wanted.contains(disruption.ordinal) && pod.is_some_and(|pod| pod.ready) {
            // The ordinal is back with its volume, on which the failed pod has left its marker.
            disruption.enter(Phase::Undoing, self.now);
            self.owe_resume(disruption);
            return true;
        }
        match disruption.exit.zip(self.facts.set) {
            Some((exit, set)) if exits::is_accepted(exit, set) => self.clean_up(disruption),
            _ => true,
        }
    }

    fn owe_resume(&self, disruption: &mut Disruption) {
        let resume = self.plan.stage(Stage::Resume);
        disruption.owed.extend(resume.map(|step| step.name.clone()));
    }

    /// `is_abandoned` says that the set and the pod have been gone for a while.
    fn undoing(
        &mut self,
        disruption: &mut Disruption,
        pod: Option<&Pod>,
        is_abandoned: bool,
    ) -> bool {
        if disruption.cleared.is_some() {
            return true;
        }
        if is_abandoned {
            if !disruption.owed.is_empty() {
                self.cannot_undo(disruption, "the set and the pod are gone".into());
            }
            return false;
        }
        // The set may have been scaled down and up again between two of our reads.
        let has_stayed = pod.is_some_and(|pod| disruption.is_about(pod) && !pod.terminating);
        if disruption.pod.is_some() && !has_stayed && self.plan.has_stage(Stage::Resume) {
            disruption.pod = None;
            self.owe_resume(disruption);
        }
        let owed_before = disruption.owed.len();
        let possible = || self.plan.undoable().chain(self.plan.stage(Stage::Resume));
        disruption
            .owed
            .retain(|name| possible().any(|step| step.name == *name));
        if disruption.owed.len() < owed_before {
            self.cannot_undo(
                disruption,
                format!("the set has {UNDO}=false, or no longer has that endpoint"),
            );
        }
        let next = calls::next_step_back(disruption, self.plan);
        let is_resuming = next.is_some_and(|step| step.stage == Stage::Resume);
        if is_resuming && disruption.undo_reason == UndoReason::Cancelled {
            // Unlike the undos, these steps wait for a ready pod, and hold up no new drain.
            disruption.undo_reason = UndoReason::Returned;
        }
        let has_more = next.is_some();
        if !has_more && disruption.delayed {
            disruption.enter(Phase::Queued, self.now);
        }
        has_more || disruption.delayed
    }

    fn cannot_undo(&mut self, disruption: &Disruption, why: String) {
        if disruption.undo_reason == UndoReason::Cancelled {
            self.events
                .push(DisruptionEvent::CannotUndo(disruption.ordinal, why));
        }
    }
}
