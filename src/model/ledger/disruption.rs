//! The record of one pod being taken away, whatever the cause.
//!
//! ```text
//!  Queued --> Draining --> Cleared --> Stopping --> (CleaningUp) --> gone for good, or Failed
//!    ^           |           |           |                                                |
//!    +------- Undoing <------+-----------+------------------------ the ordinal returns ---+
//! ```
//!
//! That is a scale-down. The disruption of an eviction or a rollout is called a reservation. Without a
//! DrainPlan, it begins as Cleared.
//!
//! ```text
//!  Queued <-> Draining --> Cleared --> (Resuming) --> over
//!                |           |
//!                +-----------+--> (Undoing) --> Lapsed
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Now, Restart, Saved, StepState, WriteSeq, is_default};
use crate::model::{
    Timestamp,
    ordinals::Ordinal,
    plan::{Plan, Stage, Step, UnknownFields},
    pod::{Incarnation, Pod, PodId},
    workload::Key,
};

/// Why a pod is taken away. The cause decides how the disruption is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// It is committed when the API server stores an update that we admitted.
    ScaleDown,
    /// It is committed when the API server carries out an eviction that we allowed.
    Eviction,
    /// It is committed by our own deletion of the pod.
    Rollout,
}

/// The pods that may be down together. Each set is a zone, unless it spans several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone(String);

impl Zone {
    pub fn of(set: &Key) -> Self {
        Self(set.to_string())
    }

    /// The set's pods that are in the topology zone of this name.
    pub fn within(set: &Key, name: &str) -> Self {
        Self(format!("{set}@{name}"))
    }

    /// The name of the topology zone, if this is a part of a set.
    pub fn name(&self) -> Option<&str> {
        Some(self.0.split_once('@')?.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The pod is to go later. It gets the plan's notice steps, and holds nobody up. A
    /// reservation waits here while a check fails, or because its pod leads.
    Queued,
    /// It is the zone's turn, and the pod gets the steps that it must finish before it goes.
    Draining,
    /// We have allowed the pod to go, which may happen at any moment. An evicted or rolled pod
    /// stays in this phase until its replacement is ready.
    Cleared,
    /// The stored set no longer wants the pod, and it has yet to go.
    Stopping,
    /// The pod has gone, and the plan's `cleanUp` steps run on others.
    CleaningUp,
    /// An evicted or rolled pod's replacement is ready, and gets the plan's `resume` steps.
    Resuming,
    /// The pod did not exit cleanly. The group's scale-downs wait for the ordinal or for a person.
    Failed,
    /// The pod stays, and gets the undos that it is owed.
    Undoing,
    /// An eviction or a rollout was cleared and never touched the pod. It counts as up again, and
    /// its zone gives way to the others for a moment.
    Lapsed,
}

/// Why a pod is owed undos, which decides how hard we try.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UndoReason {
    /// It was prepared, and has not left. It is an alarm if this cannot be undone.
    #[default]
    Cancelled,
    /// An earlier pod of its ordinal was prepared and left. What that pod did may outlive it, such
    /// as an inactive partition in a ring.
    Returned,
    /// We know of no preparation, but someone else may have made one. Nothing waits for this.
    Precaution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UncleanExit {
    pub code: i32,
    /// When we saw it. A person accepts the exit by naming this time.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, each stored by its name"
)]
pub struct Disruption {
    pub ordinal: Ordinal,
    pub cause: Cause,
    pub zone: Zone,
    pub phase: Phase,
    /// The write that began this phase.
    pub since: WriteSeq,
    /// The pod that is taken away, if the ordinal has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: Option<PodId>,
    /// The latest write that allowed the pod to go, unless a fence has voided it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: Option<WriteSeq>,
    /// The pod had finished its DrainPlan's steps when it was allowed to go. `done` no longer shows
    /// that after a restart, or after a cancel that came too late.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// The steps that the pod has finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: BTreeSet<String>,
    /// The steps that may have been delivered, so that their undos are owed if the pod stays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owed: BTreeSet<String>,
    /// The step of a DrainPlan that is under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<StepState>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub saved: Saved,
    /// When the first of the checks passed that are to vouch for the pod's removal. In a restart, it
    /// is when the latest one passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checked_at: Option<Timestamp>,
    /// When the pod passed the point of no return, so that its `remove` steps could begin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed_at: Option<Timestamp>,
    /// The life of the pod for which `done` and `skipped` hold. For a removed pod, it stays the
    /// life in which that was removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Option<Incarnation>,
    /// The pod cannot be reached, and the set's override lets it go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: bool,
    /// The latest call in this phase failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failing: bool,
    /// A delayed downscale wants the pod to go. If its drain is given up, it keeps its notice and
    /// goes back to the queue.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delayed: bool,
    /// The pod had waited out its delay when its drain began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo_reason: UndoReason,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit: Option<UncleanExit>,
    /// Only a reservation under a DrainPlan has this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<Restart>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Disruption {
    pub fn new(set: &Key, ordinal: Ordinal, cause: Cause, phase: Phase, since: WriteSeq) -> Self {
        Self {
            ordinal,
            cause,
            zone: Zone::of(set),
            phase,
            since,
            pod: None,
            cleared: None,
            drained: false,
            done: BTreeSet::new(),
            owed: BTreeSet::new(),
            step: None,
            saved: Saved::new(),
            checked_at: None,
            removed_at: None,
            incarnation: None,
            skipped: false,
            failing: false,
            delayed: false,
            waited: false,
            undo_reason: UndoReason::default(),
            exit: None,
            restart: None,
            unknown: UnknownFields::new(),
        }
    }

    /// Whether it has had its zone's turn, and is neither committed nor given up.
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Draining | Phase::Cleared)
    }

    /// Whether the set has been scaled down past this ordinal.
    pub fn is_committed(&self) -> bool {
        matches!(
            self.phase,
            Phase::Stopping | Phase::CleaningUp | Phase::Failed
        )
    }

    /// Whether a scale-down is taking the pod away, or has done so.
    pub fn is_scaled_away(&self) -> bool {
        self.is_open() || self.is_committed()
    }

    /// Whether the pod has passed the point of no return.
    pub fn is_removed(&self) -> bool {
        self.removed_at.is_some()
    }

    /// Whether the pod would stay if its scale-down were given up now.
    pub fn can_turn_back(&self) -> bool {
        self.is_open() && !self.is_removed()
    }

    /// Whether its remaining steps must be carried out, whatever becomes of the pod and its set.
    pub fn must_go_on(&self) -> bool {
        self.is_removed() || matches!(self.phase, Phase::CleaningUp | Phase::Resuming)
    }

    /// Whether the pod is down or may go at any moment, so that the other zones must wait.
    pub fn holds_zone(&self) -> bool {
        match self.phase {
            Phase::Draining
            | Phase::Cleared
            | Phase::Stopping
            | Phase::CleaningUp
            | Phase::Resuming => true,
            // Until it is fenced, the update that we admitted may still be stored. A pod whose
            // restart was given up may not be serving until its hand-over is undone.
            Phase::Undoing => self.cleared.is_some() || self.restart.is_some(),
            Phase::Queued | Phase::Failed | Phase::Lapsed => false,
        }
    }

    /// Whether the pod stays, and we know that it waits for an undo.
    pub fn is_debt(&self) -> bool {
        self.phase == Phase::Undoing
            && !self.owed.is_empty()
            && self.undo_reason != UndoReason::Precaution
    }

    pub fn first_not_done<'a>(
        &self,
        mut steps: impl Iterator<Item = &'a Arc<Step>>,
    ) -> Option<&'a Arc<Step>> {
        let is_left_out = |step: &Step| {
            self.restart
                .as_ref()
                .is_some_and(|restart| restart.left_out.contains(&step.stage))
        };
        steps.find(|step| !self.done.contains(&step.name) && !is_left_out(step))
    }

    /// Whether the pod has waited out the plan's delay, or the override excuses it.
    pub fn has_had_notice(&self, plan: &Plan) -> bool {
        self.skipped || self.first_not_done(plan.stage(Stage::Notice)).is_none()
    }

    /// Whether the pod has finished all that it must before it leaves. The override excuses it from a
    /// DrainPlan's steps one by one, since those that call other pods must still run.
    pub fn is_prepared(&self, plan: &Plan) -> bool {
        (self.skipped && !plan.is_named()) || self.first_not_done(plan.before_leaving()).is_none()
    }

    pub fn is_about(&self, pod: &Pod) -> bool {
        self.pod == Some(pod.id())
    }

    /// A pod that has passed the point of no return never enters Undoing.
    pub fn enter(&mut self, phase: Phase, now: &Now) {
        if self.phase == phase || (phase == Phase::Undoing && self.is_removed()) {
            return;
        }
        match self.phase {
            Phase::Queued => self.waited = self.skipped || !self.done.is_empty(),
            Phase::Undoing => self.waited = false,
            _ => {}
        }
        // What the pod answered to a notice says nothing of its drain, and an undo voids it all.
        if phase == Phase::Undoing || self.phase == Phase::Queued {
            self.forget_answers();
        }
        self.phase = phase;
        self.since = now.write;
        self.step = None;
        self.failing = false;
        self.exit = None;
        self.undo_reason = UndoReason::default();
    }

    /// Has the pod begin again from its first step. Its saved values stay, since its undos need them.
    pub fn forget_answers(&mut self) {
        self.done.clear();
        self.step = None;
        self.checked_at = None;
        self.skipped = false;
        self.incarnation = None;
    }

    /// How much of `span` is left since the plan's checks passed, if they have. A time that a wrong
    /// clock wrote says nothing of their age, so nothing is left then.
    pub fn checks_hold_for(&self, span: Duration, now: &Now) -> Option<Duration> {
        let checked_at = self.checked_at?;
        Some(if now.is_far_ahead(checked_at) {
            Duration::ZERO
        } else {
            now.left_on_wall(checked_at, span)
        })
    }

    /// Has the plan's checks made again.
    pub fn forget_checks(&mut self, plan: &Plan) {
        for check in plan.stage(Stage::Check) {
            self.done.remove(&check.name);
        }
        self.checked_at = None;
    }

    /// Takes note of the ordinal's current pod. If that has restarted, moved or been replaced since
    /// it answered, it will be asked again. A removed member is expected to crash, and is not.
    pub fn follow_pod(&mut self, pod: &Pod, now: &Now) {
        self.pod = Some(pod.id());
        let is_new_life = |life: Incarnation| life != pod.incarnation();
        if self.incarnation.is_some_and(is_new_life) && !self.is_removed() {
            self.forget_answers();
            if self.phase == Phase::Cleared {
                self.enter(Phase::Draining, now);
            }
        }
    }
}

/// The disruptions of one set.
///
/// An ordinal can have one of each cause. For example, an unready pod may be evicted while its
/// ordinal is still owed the undo of a scale-down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Disruption>", into = "Vec<Disruption>")]
pub struct Disruptions(BTreeMap<(Cause, Ordinal), Disruption>);

impl Disruptions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, cause: Cause, ordinal: Ordinal) -> Option<&Disruption> {
        self.0.get(&(cause, ordinal))
    }

    pub fn get_mut(&mut self, cause: Cause, ordinal: Ordinal) -> Option<&mut Disruption> {
        self.0.get_mut(&(cause, ordinal))
    }

    pub fn insert(&mut self, disruption: Disruption) {
        self.0
            .insert((disruption.cause, disruption.ordinal), disruption);
    }

    /// Returns the disruption of that cause and ordinal, which is `new` if there was none.
    pub fn get_or_insert(&mut self, new: Disruption) -> &mut Disruption {
        self.0.entry((new.cause, new.ordinal)).or_insert(new)
    }

    pub fn remove(&mut self, cause: Cause, ordinal: Ordinal) {
        self.0.remove(&(cause, ordinal));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut Disruption) -> bool) {
        self.0.retain(|_, disruption| keep(disruption));
    }

    pub fn all(&self) -> impl Iterator<Item = &Disruption> {
        self.0.values()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Disruption> {
        self.0.values_mut()
    }

    /// The disruptions that scale-downs caused, by ascending ordinal.
    pub fn scale_downs(&self) -> impl DoubleEndedIterator<Item = &Disruption> + Clone {
        self.0
            .range(..(Cause::Eviction, 0))
            .map(|(_, disruption)| disruption)
    }

    pub fn scale_downs_mut(&mut self) -> impl Iterator<Item = &mut Disruption> {
        self.0
            .range_mut(..(Cause::Eviction, 0))
            .map(|(_, disruption)| disruption)
    }

    /// The disruptions that evictions and rollouts caused. Their pods are to be replaced.
    pub fn reservations(&self) -> impl Iterator<Item = &Disruption> {
        self.0
            .range((Cause::Eviction, 0)..)
            .map(|(_, disruption)| disruption)
    }

    /// The ordinal's reservations, of which there is one for each cause at most.
    pub fn reservations_of(&self, ordinal: Ordinal) -> impl Iterator<Item = &Disruption> {
        let causes = [Cause::Eviction, Cause::Rollout].into_iter();
        causes.filter_map(move |cause| self.get(cause, ordinal))
    }
}

impl From<Vec<Disruption>> for Disruptions {
    fn from(list: Vec<Disruption>) -> Self {
        let mut disruptions = Self::default();
        for disruption in list {
            disruptions.insert(disruption);
        }
        disruptions
    }
}

impl From<Disruptions> for Vec<Disruption> {
    fn from(disruptions: Disruptions) -> Self {
        disruptions.0.into_values().collect()
    }
}
