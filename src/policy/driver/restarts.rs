//! Moves the reservations of evictions and rollouts from one phase to the next, as their pods and the
//! time allow. Only a request, in `policy::restart`, gives one its turn or clears it.

use std::{sync::Arc, time::Duration};

use super::{Facts, calls, stuck};
use crate::{
    model::{
        duration::Go,
        ledger::{Cause, Disruption, DisruptionEvent, Now, Phase, SetRecord, Timing},
        ordinals::{Ordinal, Ordinals},
        plan::{Plan, Stage},
        pod::Pod,
        settings::UNDO,
    },
    policy::{
        reservations::{self, Fate, is_untouched},
        restart,
    },
};

pub(super) fn advance(
    record: &mut SetRecord,
    facts: Facts<'_>,
    timing: &Timing,
    now: &Now,
) -> Vec<DisruptionEvent> {
    // While the set's plan is invalid or unknown, the stored one holds.
    let current = facts.set.filter(|_| record.restart_plan.is_named());
    let current = current.and_then(|set| Plan::for_restart(set, &facts.watched.catalog).ok());
    let scale_downs = record.disruptions.scale_downs();
    let scaled_away = scale_downs.filter(|pod| pod.is_scaled_away());
    let mut pass = Pass {
        facts,
        plan: &record.restart_plan,
        has_plan_changed: current
            .as_ref()
            .is_some_and(|plan| *plan != record.restart_plan),
        scaled_away: scaled_away.map(|pod| pod.ordinal).collect(),
        timing,
        now,
        events: Vec::new(),
    };
    record
        .disruptions
        .retain(|disruption| disruption.cause == Cause::ScaleDown || pass.advance(disruption));
    let events = pass.events;
    // A plan that was removed stays, for the `resume` steps of the pods that have gone under it.
    if let Some(plan) = current.filter(Plan::is_named) {
        restart::adopt_when_free(record, &plan);
    }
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
    for reservation in record.disruptions.reservations() {
        match (reservation.phase, &reservation.restart) {
            (Phase::Queued | Phase::Draining, Some(restart)) => {
                timers.push(now.left(restart.asked, timing.grace));
                timers.extend(restart::checks_hold_for(reservation, now));
            }
            (Phase::Undoing | Phase::Resuming, _) => {
                timers.push(now.left(reservation.since, timing.grace));
            }
            _ => {
                if let Fate::Keep(Some(left)) = fate(reservation, facts, timing, now) {
                    timers.push(left);
                }
            }
        }
    }
    timers
}

fn fate(reservation: &Disruption, facts: Facts<'_>, timing: &Timing, now: &Now) -> Fate {
    let pod = facts.pods.get(&reservation.ordinal).map(Arc::as_ref);
    let at_the_read = Now {
        uptime: facts.read_at,
        ..now.clone()
    };
    reservations::fate(reservation, facts.set, pod, timing.grace, &at_the_read)
}

/// One pass over a set's reservations. Its methods return whether the reservation goes on.
struct Pass<'a> {
    facts: Facts<'a>,
    plan: &'a Plan,
    has_plan_changed: bool,
    scaled_away: Ordinals,
    timing: &'a Timing,
    now: &'a Now,
    events: Vec<DisruptionEvent>,
}

impl Pass<'_> {
    fn advance(&mut self, reservation: &mut Disruption) -> bool {
        if let Some(set) = self.facts.set {
            let event = stuck::skip_or_report(reservation, self.plan, set, self.now);
            self.events.extend(event);
        }
        let pod = self.facts.pods.get(&reservation.ordinal).map(Arc::as_ref);
        let same_pod = pod.filter(|_| is_untouched(reservation, pod));
        let is_leaving = self.is_leaving(reservation.ordinal);
        match (reservation.phase, same_pod) {
            (Phase::Queued, Some(pod)) => self.queued(reservation, pod),
            (Phase::Queued, None) => false,
            (Phase::Draining | Phase::Undoing, None)
                if !is_leaving
                    && (reservation.phase == Phase::Draining
                        || self.plan.has_stage(Stage::Resume)) =>
            {
                // Somebody else has stopped the pod. It is down all the same, and gets its `resume`.
                reservation.enter(Phase::Cleared, self.now);
                reservation.cleared = Some(self.now.write);
                reservation.drained = true;
                true
            }
            (Phase::Draining, _) => self.draining(reservation, same_pod),
            (Phase::Undoing, _) => self.undoing(reservation, same_pod.is_some()),
            (Phase::Resuming, _) if is_leaving && pod.is_none_or(|pod| !pod.ready) => {
                self.take_back(reservation)
            }
            (Phase::Resuming, _) => {
                !self.is_abandoned(reservation)
                    && reservation
                        .first_not_done(self.plan.stage(Stage::Resume))
                        .is_some()
            }
            _ => self.cleared_or_lapsed(reservation, is_leaving),
        }
    }

    /// Whether no replacement is to come, or to stay.
    fn is_leaving(&self, ordinal: Ordinal) -> bool {
        self.scaled_away.contains(ordinal)
            || self
                .facts
                .set
                .is_none_or(|set| !reservations::may_want(set, ordinal))
    }

    /// With the set gone, there is nobody to carry out the remaining steps.
    fn is_abandoned(&self, reservation: &Disruption) -> bool {
        self.facts.set.is_none() && self.now.is_past(reservation.since, self.timing.grace)
    }

    fn is_unasked(&self, reservation: &Disruption) -> bool {
        let restart = reservation.restart.as_ref();
        restart.is_none_or(|restart| self.now.is_past(restart.asked, self.timing.grace))
    }

    fn queued(&self, reservation: &mut Disruption, pod: &Pod) -> bool {
        let leads = reservation
            .restart
            .as_ref()
            .is_some_and(|restart| restart.leads);
        // Nobody asks for a leader until the other pods have rolled.
        let is_wanted = match self.facts.set {
            Some(set) if leads => pod.revision() != Some(&set.status.update_revision),
            Some(_) => !self.is_unasked(reservation),
            None => false,
        };
        self.keep_answers_current(reservation, pod);
        is_wanted && !self.has_plan_changed
    }

    fn draining(&mut self, reservation: &mut Disruption, pod: Option<&Pod>) -> bool {
        let reason = match pod {
            None => "the pod has gone, and its set does not want another.".to_owned(),
            Some(_) if self.has_plan_changed => "the set's drain plan was changed.".to_owned(),
            Some(_) if self.is_unasked(reservation) => {
                format!("nobody has asked for it in {}.", Go(self.timing.grace))
            }
            Some(pod) => {
                self.keep_answers_current(reservation, pod);
                return true;
            }
        };
        if restart::has_begun_hand_over(reservation, self.plan) {
            self.events
                .push(DisruptionEvent::RestartGivenUp(reservation.ordinal, reason));
        }
        self.take_back(reservation)
    }

    /// Forgets the answers of an earlier life of the pod, and those that were given too long ago. A
    /// hand-over is not interrupted for that, since the checks are repeated after it.
    fn keep_answers_current(&self, reservation: &mut Disruption, pod: &Pod) {
        reservation.follow_pod(pod, self.now);
        let is_stale = restart::checks_hold_for(reservation, self.now) == Some(Duration::ZERO);
        if is_stale && !restart::is_in_hand_over(reservation, self.plan) {
            reservation.forget_checks(self.plan);
            // The role that was handed over may have come back since.
            let hand_over = self.plan.stage(Stage::HandOver);
            for step in hand_over.filter(|step| step.action.call.is_some()) {
                reservation.done.remove(&step.name);
            }
        }
    }

    /// Has the hand-over undone, if anything is owed for it.
    fn take_back(&self, reservation: &mut Disruption) -> bool {
        reservation.enter(Phase::Undoing, self.now);
        reservation.cleared = None;
        if let Some(restart) = &mut reservation.restart {
            restart.problem = None;
        }
        !reservation.owed.is_empty()
    }

    fn undoing(&mut self, reservation: &mut Disruption, has_pod: bool) -> bool {
        let given_up = if self.is_abandoned(reservation) {
            Some("the set is gone".to_owned())
        } else {
            let has_undo = self.facts.set.map(|set| set.settings.has_undo());
            (has_undo == Some(Ok(false))).then(|| format!("the set has {UNDO}=false"))
        };
        if let Some(why) = given_up.filter(|_| !reservation.owed.is_empty()) {
            reservation.owed.clear();
            self.events
                .push(DisruptionEvent::CannotUndo(reservation.ordinal, why));
        }
        // What a pod was told has gone with it.
        for step in self.plan.undoable().filter(|_| !has_pod) {
            if step
                .undo
                .as_ref()
                .is_some_and(|undo| undo.own_endpoint().is_some())
            {
                reservation.owed.remove(&step.name);
            }
        }
        if calls::next_step_back(reservation, self.plan).is_some() {
            return true;
        }
        // One that was allowed in vain, or has failed, would otherwise take the zone again at once.
        let has_failed = reservation
            .restart
            .as_ref()
            .is_some_and(|restart| restart.problem.is_some());
        reservation.enter(Phase::Lapsed, self.now);
        reservation.owed.clear();
        has_pod && (reservation.drained || has_failed)
    }

    fn cleared_or_lapsed(&self, reservation: &mut Disruption, is_leaving: bool) -> bool {
        let restart = reservation.restart.as_ref();
        let awaits_resume = restart.is_some_and(|restart| restart.awaits_resume);
        match fate(reservation, self.facts, self.timing, self.now) {
            Fate::Keep(_) => true,
            // The pod stays, so it is once more the replacement of the one before it.
            Fate::Lapse if awaits_resume => {
                reservation.pod = None;
                true
            }
            Fate::Lapse if reservation.owed.is_empty() => {
                reservation.enter(Phase::Lapsed, self.now);
                reservation.cleared = None;
                true
            }
            Fate::Lapse => self.take_back(reservation),
            Fate::End if reservation.phase == Phase::Lapsed || reservation.restart.is_none() => {
                false
            }
            // Without `resume` steps, only the undos can reset what the hand-over did elsewhere.
            Fate::End if is_leaving || !self.plan.has_stage(Stage::Resume) => {
                self.take_back(reservation)
            }
            Fate::End => {
                reservation.forget_answers();
                reservation.enter(Phase::Resuming, self.now);
                true
            }
        }
    }
}
