//! All that the ledger holds about one set: its disruptions, the scale-down that is asked of it, and
//! what earlier scale-downs have left behind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Cause, Disruption, DisruptionEvent, Disruptions, Now, Phase, RemovedMember, Timer, WriteSeq,
    is_default,
};
use crate::model::{
    Timestamp,
    ordinals::{Ordinal, Ordinals, Shape},
    plan::{Plan, Stage, UnknownFields},
    target::TARGET,
    text::excerpt,
    workload::{Key, Workload},
};

const FAILURE_BYTES: usize = 1800;
const PROBLEM_BYTES: usize = 600;

/// Who asked for a scale-down, for logs and traces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requester {
    /// The uid of the AdmissionReview.
    pub uid: String,
    pub user: String,
}

impl Requester {
    pub fn new(uid: &str, user: &str) -> Self {
        Self {
            uid: within(uid, 64),
            user: within(user, 256),
        }
    }

    pub fn scaling_controller() -> Self {
        Self::new("", "stepdown's scaling controller")
    }

    /// A target does not say who asked for it.
    pub fn target() -> Self {
        Self::new("", TARGET)
    }
}

/// What asks for a deferred scale-down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    /// Nothing but a ledger of format 1. The count is not lowered until the leader has stored the
    /// target on the set.
    #[default]
    Ledger,
    /// The set's stored target.
    Target,
    /// The set or the object that it follows.
    Source,
    /// Nothing any more, but some of its pods have passed the point of no return.
    Removal,
}

/// A scale-down that has had its turn, and that stepdown carries out itself as the pods finish.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deferral {
    /// The set's count when it was last seen. A higher one cancels the scale-down.
    pub from: u32,
    pub to: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub basis: Basis,
    /// Only format 1 wrote this, while it had yet to see the update that asked for `to` stored. It is
    /// the number that makes that update's receipt unique.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unconfirmed: Option<u64>,
    /// The target that was accepted before. It stands if the unconfirmed update was not stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Option<u32>,
}

impl Deferral {
    pub fn new(set: &Workload, to: u32, basis: Basis) -> Self {
        Self {
            from: set.shape.replicas,
            to,
            basis,
            unconfirmed: None,
            earlier: None,
        }
    }
}

/// Why the latest scale-down was given up. It is kept for a moment, so that requests that wait on
/// other replicas can give the reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Failure {
    pub at: WriteSeq,
    pub reason: String,
    /// The set's target has yet to be marked as failed. Until then this is kept, and the target is
    /// not tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fails_target: bool,
}

/// When a follower first saw the set that it follows at a lower count. A followed set that has not
/// opted in leaves no other trace of its scale-down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noticed {
    pub replicas: u32,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, each stored by its name"
)]
pub struct SetRecord {
    /// The uid of the set that the scale-down is about.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    /// The latest generation of the set that the disruptions reflect, or 0 if that is not known.
    #[serde(skip_serializing_if = "is_default")]
    pub generation: i64,
    /// The plan of its scale-downs.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Plan,
    /// The plan of its evictions and rollouts.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_plan: Plan,
    #[serde(skip_serializing_if = "is_default")]
    pub disruptions: Disruptions,
    /// The call window. While it runs, only the driver that opened it may call the set's pods.
    #[serde(skip_serializing_if = "is_default")]
    pub window: Option<Timer>,

    #[serde(skip_serializing_if = "is_default")]
    pub requester: Requester,
    /// The write of the latest request for the scale-down.
    #[serde(skip_serializing_if = "is_default")]
    pub asked: WriteSeq,
    /// When the scale-down was first asked for. The drain timeout runs from here.
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub deferred: Option<Deferral>,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_unreachable: bool,
    /// The scale-down did not wait for its turn, since none of its pods had started.
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_turn: bool,
    /// Kruise was judged to count from 0, whatever `ordinals.start` says.
    #[serde(skip_serializing_if = "is_default")]
    pub ignores_start: bool,
    /// The scale-down takes back a scale-up whose pods did not all start, and goes to this count.
    #[serde(skip_serializing_if = "is_default")]
    pub reverts_to: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// What went wrong in a call that is being retried.
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<String>,
    /// The latest write that saw a scale-down stored, or one of its pods gone.
    #[serde(skip_serializing_if = "is_default")]
    pub progressed: WriteSeq,
    /// It has been reported that nothing has progressed for a grace.
    #[serde(skip_serializing_if = "is_default")]
    pub stalled: bool,

    /// When the set last shrank.
    #[serde(skip_serializing_if = "is_default")]
    pub last_downscale: Option<Timestamp>,
    /// `last_downscale` has yet to be written to the annotation or the zone tracker.
    #[serde(skip_serializing_if = "is_default")]
    pub stamp_owed: bool,
    /// The `last-downscale` annotation that the admitted update sets itself.
    #[serde(skip_serializing_if = "is_default")]
    pub carried_stamp: Option<Timestamp>,
    /// Ordinals whose pods were prepared and have left. Each is owed the undos if it returns.
    #[serde(skip_serializing_if = "is_default")]
    pub departed: Ordinals,
    /// Ordinals that the set has gained, and whose pods have yet to turn ready. Someone else may
    /// have scaled them away before, so they get the undos too.
    #[serde(skip_serializing_if = "is_default")]
    pub gained: Ordinals,
    /// Ordinals whose pods were removed from their cluster, and whose volumes cannot rejoin it.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: BTreeMap<Ordinal, RemovedMember>,
    #[serde(skip_serializing_if = "is_default")]
    pub noticed: Option<Noticed>,
    /// Where each pod last ran, by the zone's name, if the set spans several zones.
    #[serde(skip_serializing_if = "is_default")]
    pub zones: BTreeMap<String, Ordinals>,
    /// The write that last copied the record here from another ledger. It tells a record that has
    /// come back from the one that was copied out, and is about to be removed.
    #[serde(skip_serializing_if = "is_default")]
    pub moved_in: WriteSeq,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Clean text that takes about `bytes` at most as JSON, so that a record's size has a bound.
pub(super) fn within(text: &str, bytes: usize) -> String {
    let mut size = 0;
    let fits = |character: &char| {
        size += character.len_utf8() + usize::from(matches!(character, '"' | '\\'));
        size <= bytes
    };
    excerpt(text, bytes).chars().take_while(fits).collect()
}

impl SetRecord {
    pub fn plan_of(&self, cause: Cause) -> &Plan {
        match cause {
            Cause::ScaleDown => &self.plan,
            Cause::Eviction | Cause::Rollout => &self.restart_plan,
        }
    }

    /// Whether a scale-down has had its zone's turn, and is still wanted.
    pub fn is_open(&self) -> bool {
        self.deferred.is_some() || self.disruptions.scale_downs().any(Disruption::is_open)
    }

    /// Whether a scale-down is open, and giving it up would change anything.
    pub fn can_be_given_up(&self) -> bool {
        let is_wanted = |deferral: Deferral| deferral.basis != Basis::Removal;
        let mut disruptions = self.disruptions.scale_downs();
        self.deferred.is_some_and(is_wanted) || disruptions.any(Disruption::can_turn_back)
    }

    /// Whether the scale-down that is open is a blocking one.
    pub fn is_blocking(&self) -> bool {
        self.can_be_given_up() && self.deferred.is_none()
    }

    /// Whether pods are on their way through a DrainPlan, which then holds until they have gone.
    pub fn keeps_its_plan(&self) -> bool {
        let is_going = |disruption: &Disruption| {
            // A pod's `cleanUp` steps run once its unclean exit has been accepted.
            matches!(disruption.phase, Phase::Stopping | Phase::CleaningUp)
                || (disruption.phase == Phase::Failed && self.plan.has_stage(Stage::CleanUp))
        };
        self.plan.is_named() && (self.is_open() || self.disruptions.scale_downs().any(is_going))
    }

    /// The pods that have passed the point of no return, and that the set still wants.
    pub fn past_no_return(&self) -> impl Iterator<Item = Ordinal> + '_ {
        let disruptions = self.disruptions.scale_downs();
        disruptions
            .filter(|disruption| disruption.is_open() && disruption.is_removed())
            .map(|disruption| disruption.ordinal)
    }

    /// Whether any pod is still concerned with a scale-down, if only with its undo.
    pub fn has_scale_down(&self) -> bool {
        self.deferred.is_some() || self.disruptions.scale_downs().next().is_some()
    }

    /// Whether it holds only history, so that a driver has nothing to finish.
    pub fn is_idle(&self) -> bool {
        self.disruptions.is_empty()
            && self.deferred.is_none()
            && self.window.is_none()
            && self.failure.is_none()
            && !self.stamp_owed
    }

    /// Keeps only the history, once nothing is under way.
    pub fn tidy(&mut self) {
        if self.disruptions.reservations().next().is_none() {
            self.restart_plan = Plan::default();
        }
        if self.is_idle() {
            let old = std::mem::take(self);
            self.last_downscale = old.last_downscale;
            self.departed = old.departed;
            self.gained = old.gained;
            self.removed = old.removed;
            self.noticed = old.noticed;
            self.zones = old.zones;
            self.unknown = old.unknown;
            if !is_default(self) {
                self.moved_in = old.moved_in;
            }
        }
    }

    /// Whether nothing but a repeat of the request lies between the two. Facts that were read for
    /// the earlier one then hold for this one.
    pub fn is_in_step_with(&self, earlier: &Self) -> bool {
        *self
            == Self {
                asked: self.asked,
                requester: self.requester.clone(),
                ..earlier.clone()
            }
    }

    /// What the stored set must bear in `stepdown.dev/deferred` for a drain from format 1 to begin.
    pub fn awaited_receipt(&self) -> Option<String> {
        let deferral = self.deferred?;
        let number = deferral.unconfirmed?;
        Some(format!(
            "{} replicas, asked at {} ({number})",
            deferral.to, self.started_at
        ))
    }

    /// The ordinals that a set of this shape wants, as this scale-down reads it.
    pub fn wanted_in(&self, shape: &Shape) -> Ordinals {
        if self.ignores_start {
            shape.without_start().wanted()
        } else {
            shape.wanted()
        }
    }

    /// The ordinals that stay and still wait for an undo.
    pub fn debtors(&self) -> impl Iterator<Item = Ordinal> + '_ {
        let debts = self
            .disruptions
            .scale_downs()
            .filter(|disruption| disruption.is_debt());
        debts.map(|debt| debt.ordinal)
    }

    /// Makes the record one about this set, unless an earlier scale-down is still being followed.
    pub fn bind_to(&mut self, set: &Workload, now: &Now) {
        if !self.has_scale_down() {
            self.uid.clone_from(&set.uid);
            self.generation = set.generation;
            self.started_at = now.stamp();
            self.ignores_start = set.wanted() != set.shape.wanted();
        }
    }

    /// The scale-down's disruption of this ordinal. A new one begins in `phase`, and takes over the
    /// undos that the ordinal is owed from an earlier departure.
    pub fn scale_down_of(
        &mut self,
        set: &Key,
        ordinal: Ordinal,
        phase: Phase,
        now: &Now,
    ) -> &mut Disruption {
        let new = Disruption::new(set, ordinal, Cause::ScaleDown, phase, now.write);
        let disruption = self.disruptions.get_or_insert(new);
        if self.departed.remove(ordinal) {
            disruption
                .owed
                .extend(self.plan.owed_on_return().map(|step| step.name.clone()));
        }
        disruption
    }

    /// Why the set's target was given up, if that has yet to be written on the set.
    pub fn target_failure(&self) -> Option<&str> {
        let failure = self.failure.as_ref()?;
        failure.fails_target.then_some(&failure.reason)
    }

    /// Ends the scale-down through no fault of its own. A target that the set still has gets another
    /// turn.
    pub fn cancel(&mut self, reason: &str, now: &Now) -> DisruptionEvent {
        self.deferred = None;
        self.abandon(reason, now)
    }

    /// Gives the scale-down up, for every pod that can still stay. A target fails with it.
    pub fn abandon(&mut self, reason: &str, now: &Now) -> DisruptionEvent {
        for disruption in self.disruptions.scale_downs_mut() {
            if disruption.is_open() {
                disruption.enter(Phase::Undoing, now);
            }
        }
        let deferral = self.deferred.take();
        let reason = within(reason, FAILURE_BYTES);
        self.failure = Some(Failure {
            at: now.write,
            reason: reason.clone(),
            fails_target: deferral.is_some_and(|deferral| deferral.basis == Basis::Target),
        });
        DisruptionEvent::Abandoned(reason)
    }

    pub fn note_problem(&mut self, problem: &str) {
        self.problem = Some(within(problem, PROBLEM_BYTES));
    }

    /// Every write whose age matters to this record.
    pub(super) fn writes(&self) -> impl Iterator<Item = WriteSeq> + '_ {
        let own = [
            Some(self.asked),
            Some(self.progressed),
            self.window.map(|window| window.from),
            self.failure.as_ref().map(|failure| failure.at),
        ];
        let disruptions = self.disruptions.all();
        let theirs = disruptions.flat_map(|disruption| {
            let asked = disruption.restart.as_ref().map(|restart| restart.asked);
            [Some(disruption.since), disruption.cleared, asked]
        });
        own.into_iter().chain(theirs).flatten()
    }

    /// Fits the record for another ledger, in which this one's write numbers mean nothing. The
    /// waits that they time begin again at `write`. Waits on the wall clock are not touched.
    pub(super) fn dated(mut self, write: WriteSeq) -> Self {
        self.asked = write;
        self.progressed = write;
        self.window = self.window.map(|window| Timer {
            from: write,
            ..window
        });
        self.failure = self.failure.map(|failure| Failure {
            at: write,
            ..failure
        });
        for disruption in self.disruptions.all_mut() {
            disruption.since = write;
            disruption.cleared = disruption.cleared.map(|_| write);
            if let Some(restart) = &mut disruption.restart {
                restart.asked = write;
            }
        }
        self
    }
}
