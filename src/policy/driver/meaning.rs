//! What one attempt at a step means for the pod that it was made for.

use std::time::Duration;

use serde::Deserialize;

use super::calls::{Direction, OwedStep};
use crate::{
    model::{
        Timestamp,
        call::Reply,
        duration::Go,
        following::DELAY_URL,
        ledger::{Disruption, Now, Phase, SetRecord, Timing, UndoReason},
        names::InZone,
        plan::{Plan, Stage, Until},
    },
    policy::{
        plan_change,
        step::{Attempt, Finding, is_unknown_path},
    },
};

/// How soon a pod that is at work is asked again, if neither it nor its step says.
pub(super) const POLL: Duration = Duration::from_secs(1);
const DEFERRED_POLL: Duration = Duration::from_secs(5);
const LONGEST_POLL: Duration = Duration::from_mins(5);
/// A step's start is stored in whole seconds, so its wait could end this much too early.
const ROUNDING: Duration = Duration::from_secs(1);
/// How often an undo may fail at an endpoint that the set no longer names.
const OLD_ENDPOINT_TRIES: u8 = 3;
/// How often an undo that is only a precaution may fail. That takes about ten minutes.
const PRECAUTION_TRIES: u8 = 40;
/// How often `isLeader` may go unanswered. It only orders a rollout, so it must not stop one.
const LEADER_TRIES: u8 = 3;

pub(super) enum Meaning {
    Done,
    /// `isLeader` holds for the pod.
    Leads,
    /// The step is at work, and is tried again after this long.
    NotYet(Duration),
    /// The pod cannot be reached, and the override excuses it.
    Excused,
    /// The `cleanUp` or `resume` step needs a value that the pod left without saving, so it can never run.
    LeftOut,
    /// The attempt failed, and is made again: after this long, if the pod said when.
    Retry(Option<Duration>),
    /// The step has failed, which ends the scale-down or the restart.
    Refused,
    Undone,
    /// The undo will not be tried again, for this reason.
    CannotUndo(String),
}

/// One attempt, with all that bears on it.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub record: &'a SetRecord,
    pub disruption: &'a Disruption,
    pub owed_step: &'a OwedStep,
    pub attempt: &'a Attempt,
}

impl<'a> Case<'a> {
    pub fn plan(self) -> &'a Plan {
        self.record.plan_of(self.disruption.cause)
    }

    fn is_restart(self) -> bool {
        self.disruption.restart.is_some()
    }

    /// `current_plan` is what the set's settings compile into now, if they are valid.
    pub fn meaning(self, current_plan: Option<&Plan>, timing: &Timing, now: &Now) -> Meaning {
        match (self.owed_step.direction, &self.owed_step.action().until) {
            (Direction::Back, _) => self.after_undo(current_plan, now),
            (Direction::Forward, Until::SecondsAfterTimestamp(seconds)) => {
                self.after_notice(Duration::from_secs(*seconds), timing, now)
            }
            _ if self.owed_step.step.stage == Stage::IsLeader => self.after_leader_question(),
            (Direction::Forward, _) => self.after_step(now),
        }
    }

    /// Whether the call got an answer, with whatever status.
    pub fn is_answered(self) -> bool {
        matches!(self.attempt.reply(), Some(Reply::Answered { .. }))
    }

    fn after_leader_question(self) -> Meaning {
        match self.attempt.finding {
            Finding::Done(_) => Meaning::Leads,
            _ if self.is_answered()
                || self.owed_step.failures.saturating_add(1) >= LEADER_TRIES =>
            {
                Meaning::Done
            }
            _ => Meaning::Retry(None),
        }
    }

    pub fn after_step(self, now: &Now) -> Meaning {
        let meaning = match &self.attempt.finding {
            Finding::Done(_) => Meaning::Done,
            Finding::NotYet(_) => self.pause(now).map_or(Meaning::Done, Meaning::NotYet),
            Finding::Unexpected => self.after_unexpected_reply(),
            Finding::Unsaved(_) if self.has_left_undrained() => Meaning::LeftOut,
            Finding::Problem(_) | Finding::Unsaved(_) => Meaning::Retry(None),
            Finding::GivenUp(_) => Meaning::Refused,
        };
        let meaning = match meaning {
            Meaning::NotYet(_) | Meaning::Retry(_) if self.has_timed_out(now) => Meaning::Refused,
            other => other,
        };
        match meaning {
            // Nothing can be given up any more, so there is nothing to refuse.
            Meaning::Refused if !self.disruption.can_turn_back() => Meaning::Retry(None),
            // A check only reads, so a restart can wait for it for as long as somebody asks.
            Meaning::Refused if self.is_restart() && self.owed_step.step.stage == Stage::Check => {
                Meaning::Retry(None)
            }
            other => other,
        }
    }

    /// Whether the pod has gone without some of its steps. It may have been excused from them, or
    /// the count was lowered in mid-drain, as it can be while the webhooks are not registered. A pod
    /// that was broken is replaced without any.
    fn has_left_undrained(self) -> bool {
        let disruption = self.disruption;
        let has_finished = disruption.drained || disruption.is_removed();
        disruption.phase == Phase::Resuming
            || (disruption.phase == Phase::CleaningUp && (disruption.skipped || !has_finished))
    }

    fn after_unexpected_reply(self) -> Meaning {
        if self.is_unreachable() && !self.is_restart() {
            if self.has_exited_after_removal() {
                return Meaning::Done;
            }
            let has_no_data = self.record.plan.is_named() && self.disruption.skipped;
            if self.record.skip_unreachable || has_no_data {
                return Meaning::Excused;
            }
        }
        match self.attempt.reply() {
            _ if self.record.deferred.is_none() && !self.is_restart() => Meaning::Refused,
            Some(reply) if is_unknown_path(reply) => Meaning::Refused,
            // Hours of draining are not thrown away because a pod is busy or restarting for a moment.
            // The drain timeout bounds this.
            Some(Reply::Answered {
                status: 408 | 429 | 500..,
                retry_after,
                ..
            }) => Meaning::Retry(retry_after.map(bounded)),
            Some(Reply::Answered { .. }) => Meaning::Refused,
            _ => Meaning::Retry(None),
        }
    }

    /// A member may exit as soon as it has been removed, and then has nothing left to be told. That a
    /// connection fails does not show this by itself, so the kubelet must have seen the pod end too.
    fn has_exited_after_removal(self) -> bool {
        let mut removals = self.record.plan.stage(Stage::Remove);
        let life_at_removal = self.disruption.incarnation;
        life_at_removal.is_some_and(|life| life != self.owed_step.pod.incarnation())
            && removals.any(|step| self.disruption.done.contains(&step.name))
    }

    fn after_notice(self, delay: Duration, timing: &Timing, now: &Now) -> Meaning {
        let since = self
            .attempt
            .reply()
            .map(|reply| told_since(reply, now).ok());
        match since.flatten().map(|since| now.left_on_wall(since, delay)) {
            Some(Duration::ZERO) => Meaning::Done,
            Some(left) => Meaning::NotYet(left.min(timing.notice_interval)),
            None if self.record.skip_unreachable && self.is_unreachable() => Meaning::Excused,
            None => Meaning::Retry(Some(timing.notice_interval)),
        }
    }

    fn after_undo(self, current_plan: Option<&Plan>, now: &Now) -> Meaning {
        let tries = self.owed_step.failures.saturating_add(1);
        // A DrainPlan is edited for many reasons, so an edit is no sign that its undos are wrong.
        let is_old_endpoint = !self.plan().is_named()
            && current_plan.is_some_and(|plan| !plan.keeps(&self.owed_step.step));
        let is_precaution = self.disruption.undo_reason == UndoReason::Precaution;
        let give_up = || Meaning::CannotUndo(self.describe(now));
        match &self.attempt.finding {
            Finding::Done(_) => Meaning::Undone,
            _ if self.has_timed_out(now) => give_up(),
            Finding::NotYet(_) => self.pause(now).map_or(Meaning::Undone, Meaning::NotYet),
            // The answer that held the value was lost, and no later step will save it.
            Finding::GivenUp(_) | Finding::Unsaved(_) => give_up(),
            _ if self.is_unknown_path() || (is_precaution && tries >= PRECAUTION_TRIES) => {
                give_up()
            }
            _ if is_old_endpoint && self.owed_step.pod.ready && tries >= OLD_ENDPOINT_TRIES => {
                Meaning::CannotUndo(format!("{}. {}", plan_change::GIVEN_UP, self.describe(now)))
            }
            _ => Meaning::Retry(None),
        }
    }

    /// How long until an unfinished step is tried again, or `None` if it is a wait that is over.
    fn pause(self, now: &Now) -> Option<Duration> {
        let action = self.owed_step.action();
        if action.call.is_none() {
            let left = self.time_left(action.wait, now);
            return (!left.is_zero()).then_some(left);
        }
        let asked_for = match self.attempt.reply() {
            Some(Reply::Answered { retry_after, .. }) => retry_after.map(bounded),
            _ => None,
        };
        let is_awaited = self.record.deferred.is_none() && !self.plan().is_named();
        let default = if is_awaited { POLL } else { DEFERRED_POLL };
        let pause = action.interval.or(asked_for).unwrap_or(default);
        let until_timeout = action.timeout.map(|timeout| self.time_left(timeout, now));
        Some(pause.min(until_timeout.unwrap_or(pause)).max(POLL))
    }

    /// What is left of `span`, counted from the step's first try.
    fn time_left(self, span: Duration, now: &Now) -> Duration {
        let since = self.disruption.step.as_ref().map(|step| step.since);
        now.left_on_wall(since.unwrap_or(now.wall), span.saturating_add(ROUNDING))
    }

    fn has_timed_out(self, now: &Now) -> bool {
        let timeout = self.owed_step.action().timeout;
        timeout.is_some_and(|timeout| self.time_left(timeout, now).is_zero())
    }

    pub fn is_unknown_path(self) -> bool {
        self.attempt.finding == Finding::Unexpected
            && self.attempt.reply().is_some_and(is_unknown_path)
    }

    /// Whether the step calls the departing pod, and cannot reach its application. A mesh's sidecar
    /// accepts the connection in its place and answers with a gateway's error. A live application
    /// may answer the same, so that counts only while the kubelet says that the container with the
    /// port is not running.
    pub fn is_unreachable(self) -> bool {
        let pod = &self.owed_step.pod;
        let Some(endpoint) = self.owed_step.action().own_endpoint() else {
            return false;
        };
        match self.attempt.reply() {
            Some(Reply::Unreachable(_)) => true,
            Some(Reply::Answered {
                status: 502..=504, ..
            }) => {
                let port = endpoint.port.on(pod);
                port.is_some_and(|port| pod.stopped_ports.contains(&port))
            }
            _ => false,
        }
    }

    /// What has gone wrong, with the step's name if a DrainPlan gave it one.
    pub fn describe(self, now: &Now) -> String {
        let mut text = self.attempt.describe();
        if let Some(timeout) = self.owed_step.action().timeout
            && self.has_timed_out(now)
        {
            text = format!("it is not done after {}, and {text}", Go(timeout));
        }
        let step = &self.owed_step.step;
        if !self.plan().is_named() {
            text
        } else if self.owed_step.is_undo() {
            format!("the undo of step {}: {text}", step.name)
        } else {
            format!("step {}: {text}", step.name)
        }
    }

    /// What has gone wrong, with the name of the pod that it happened to.
    pub fn problem(self, now: &Now) -> String {
        let OwedStep { pod, step, .. } = self.owed_step;
        let is_notice = step.stage == Stage::Notice && !self.owed_step.is_undo();
        let what = self.describe(now);
        match self.attempt.reply().map(|reply| told_since(reply, now)) {
            Some(Err(why)) if is_notice => {
                format!(
                    "{} is not prepared at {DELAY_URL}, as {why}: {what}",
                    pod.name
                )
            }
            _ => format!("{}{}: {what}", pod.name, InZone(pod.zone.clone())),
        }
    }
}

fn bounded(wait: Duration) -> Duration {
    wait.clamp(POLL, LONGEST_POLL)
}

/// When a pod says that it was first told of a delayed downscale.
pub fn told_since(reply: &Reply, now: &Now) -> Result<Timestamp, &'static str> {
    #[derive(Deserialize)]
    struct Body {
        timestamp: i64,
    }
    let Reply::Answered {
        status: 200..=299,
        body,
        ..
    } = reply
    else {
        return Err(if is_unknown_path(reply) {
            "it does not know that path"
        } else {
            "it did not accept the call"
        });
    };
    let body: Body = serde_json::from_str(body)
        .or(Err(r#"its answer is not like {"timestamp": 1767366245}"#))?;
    match Timestamp::from_second(body.timestamp) {
        Ok(since) if now.is_far_ahead(since) => Err("its timestamp lies in the future"),
        Ok(since) if body.timestamp > 0 => Ok(since),
        _ => Err("its timestamp is 0 or less, or out of range"),
    }
}
