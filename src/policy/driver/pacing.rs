//! What a driver keeps in memory between its actions, so that waiting writes nothing.
//!
//! None of it is needed for safety once the driver is gone. A successor asks each pod at once, after
//! the call window has run out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::calls::OwedStep;
use crate::model::{
    Timestamp,
    ledger::{Cause, Disruption, Now, Phase, SetRecord, Timing, WriteSeq},
    ordinals::Ordinal,
    plan::Step,
    pod::Incarnation,
};
use crate::policy::step::Attempt;

/// Short enough that an undo follows within 20 s of a pod's recovery.
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);

/// All times in here are this process's uptime.
#[derive(Clone, Debug, Default)]
pub struct Pacing {
    /// The call window that this driver opened last.
    pub window: Option<HeldWindow>,
    /// Whether a window may be kept open between batches. A process that is stopping keeps none.
    pub may_hold_window: bool,
    /// Until then a call that we gave up on may still take effect, so no other is made.
    quiet_until: Duration,
    /// The gate has refused a deferred scale-down's next step, which is not tried again until then.
    pub lower_after: Duration,
    /// Whether the last action was a batch of calls.
    pub called_last: bool,
    /// A stamp that has been written to the set. The record learns of it when its pods have stopped,
    /// which saves a write.
    pub stamped: Option<Timestamp>,
    retries: BTreeMap<(Cause, Ordinal), Retry>,
}

#[derive(Clone, Copy, Debug)]
pub struct HeldWindow {
    pub write: WriteSeq,
    /// The last moment at which a call may begin in it.
    pub calls_until: Duration,
}

/// When one pod is called again. It holds only for one step in one phase, and for one life of the pod.
#[derive(Clone, Debug)]
struct Retry {
    step: Arc<Step>,
    since: WriteSeq,
    incarnation: Incarnation,
    due: Duration,
    /// How many calls in a row have failed.
    failures: u8,
}

impl Pacing {
    /// Whether the record owes a stamp that has been written, and will be written itself anyway.
    pub fn can_note_stamp_later(&self, record: &SetRecord) -> bool {
        let mut disruptions = record.disruptions.scale_downs();
        self.stamped == record.last_downscale
            && disruptions.any(|disruption| disruption.phase == Phase::Stopping)
    }

    pub fn holds_window(&self, record: &SetRecord) -> bool {
        self.window
            .zip(record.window)
            .is_some_and(|(held, stored)| held.write == stored.from)
    }

    /// Keeps quiet for a moment if one of these calls, which ended at `uptime`, may still land.
    pub fn note_attempts(
        &mut self,
        attempts: &[(OwedStep, Option<Attempt>)],
        timing: &Timing,
        uptime: Duration,
    ) {
        let mut made = attempts.iter().flat_map(|(_, attempt)| attempt);
        if made.any(|attempt| attempt.may_still_land) {
            self.quiet_until = uptime + timing.linger;
        }
    }

    pub fn quiet_for(&self, now: &Now) -> Duration {
        self.quiet_until.saturating_sub(now.uptime)
    }

    pub(super) fn lower_in(&self, now: &Now) -> Duration {
        self.lower_after.saturating_sub(now.uptime)
    }

    fn retry_of(&self, owed_step: &OwedStep) -> Option<&Retry> {
        let retry = self.retries.get(&(owed_step.cause, owed_step.ordinal))?;
        let is_same_step = retry.since == owed_step.since && retry.step.name == owed_step.step.name;
        (is_same_step && retry.incarnation == owed_step.pod.incarnation()).then_some(retry)
    }

    pub(super) fn due_at(&self, owed_step: &OwedStep) -> Duration {
        self.retry_of(owed_step)
            .map_or(Duration::ZERO, |retry| retry.due)
    }

    pub(super) fn wait_for(&self, owed_step: &OwedStep, now: &Now) -> Duration {
        self.due_at(owed_step)
            .max(self.quiet_until)
            .saturating_sub(now.uptime)
    }

    pub(super) fn next_poll(&self, disruption: &Disruption) -> Option<Duration> {
        let retry = self.retries.get(&(disruption.cause, disruption.ordinal))?;
        (retry.since == disruption.since).then_some(retry.due)
    }

    pub(super) fn failures(&self, owed_step: &OwedStep) -> u8 {
        self.retry_of(owed_step).map_or(0, |retry| retry.failures)
    }

    /// The pod has answered as it should, and is to be asked again after `wait`.
    pub(super) fn poll_after(&mut self, owed_step: &OwedStep, wait: Duration, now: &Now) {
        self.schedule(owed_step, now.uptime + wait, 0);
    }

    /// The call has failed. It is tried again after `wait`, or else after 1 s, doubling.
    pub(super) fn back_off(&mut self, owed_step: &OwedStep, wait: Option<Duration>, now: &Now) {
        let failures = self.failures(owed_step);
        let backoff = Duration::from_secs(1 << failures.min(8)).min(LONGEST_BACKOFF);
        self.schedule(
            owed_step,
            now.uptime + wait.unwrap_or(backoff),
            failures.saturating_add(1),
        );
    }

    /// The pod's next call, if there is one, is due at once.
    pub(super) fn forget(&mut self, owed_step: &OwedStep) {
        self.retries.remove(&(owed_step.cause, owed_step.ordinal));
    }

    /// Forgets the pods that the record no longer has.
    pub(super) fn prune(&mut self, record: &SetRecord) {
        self.retries
            .retain(|(cause, ordinal), _| record.disruptions.get(*cause, *ordinal).is_some());
    }

    fn schedule(&mut self, owed_step: &OwedStep, due: Duration, failures: u8) {
        let retry = Retry {
            step: owed_step.step.clone(),
            since: owed_step.since,
            incarnation: owed_step.pod.incarnation(),
            due,
            failures,
        };
        self.retries
            .insert((owed_step.cause, owed_step.ordinal), retry);
    }
}
