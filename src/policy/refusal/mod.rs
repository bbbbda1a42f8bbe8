//! Every reason to refuse a disruption, with its message. `codes.rs` gives each its status code, retry
//! hint and metric label.

mod codes;
mod down;

use std::{fmt, time::Duration};

pub use self::down::Down;
use super::restart::Wait;
use crate::model::{
    Timestamp,
    duration::{Go, seconds_left},
    following::DELAY,
    names::InZone,
    settings::{
        DRAIN_PLAN, GUARD_DELETE, Invalid, KRUISE_START, MODE, NO_DOWNSCALE, PREPARE, UNREACHABLE,
    },
};

/// Each text completes "… is not allowed because". Users' scripts match the opening phrases.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    // The set's own settings.
    #[error(
        "it has the label '{NO_DOWNSCALE}=true'. Remove the label first if the scale-down is intended."
    )]
    NoDownscale,
    #[error(transparent)]
    Setting(#[from] Invalid),

    #[error(
        "it {0}, so stepdown lowers its count when that is due, and the mutating webhook did not \
         hold this change. Register /admission/mutate-downscale as the first mutating webhook, or \
         retry if it is that already."
    )]
    NotHeld(String),
    #[error(
        "it has a delayed downscale, and only a lower count can wait for that. To change its \
         ordinals, remove {DELAY} and its URL first."
    )]
    CannotDelay,
    #[error(
        "the same change removes or shortens its {DELAY}, so its pods would not get their delay. If \
         that is intended, change the delay first, and then the count."
    )]
    DelayShortened,
    #[error(
        "it gets the label {PREPARE} with this very change, and pods are only called at an endpoint \
         that is stored. Add the label first, and then remove the pods."
    )]
    OptsInTooLate,
    #[error(
        "it has a drain plan, which runs only for a lower count that is stored as its target. \
         Lower the count alone, or remove {DRAIN_PLAN} first."
    )]
    NeedsTarget,
    #[error(
        "its drain plan {plan} needs at least {least} of its pods to stay. To stop more of them \
         without running the plan, as for a pause, remove {DRAIN_PLAN} first."
    )]
    TooFewReplicas { plan: String, least: u32 },
    #[error(
        "the set would adopt and then delete {pods}, unprepared. Give it enough replicas for \
         all of its pods, and then scale it down."
    )]
    WouldDropOrphans { pods: String },
    #[error(
        "apps.kruise.io/v1alpha1 would drop its ordinals and reserveOrdinals, which decide what \
         pods it has. Use apps.kruise.io/v1beta1."
    )]
    OldKruiseVersion,

    #[error(
        "it would stop pods of several zones at once. Scale to {least} first, or annotate the set \
         with {MODE}=deferred, which lowers the count zone by zone."
    )]
    SeveralZones { least: u32 },

    #[error(
        "it has the label {GUARD_DELETE}, and its pods would all stop at once, unprepared. Run \
         `kubectl scale {target} --replicas=0` if its other settings allow that, and delete it when \
         they have gone. To keep them running, delete it with --cascade=orphan. To delete it \
         regardless, first run `kubectl label {target} {GUARD_DELETE}-`."
    )]
    HasPods { target: String },

    // The other zones, as a scale-down meets them.
    #[error("on statefulset {set} of the same rollout group, {problem}")]
    PeerSetting { set: String, problem: Invalid },
    #[error(
        "statefulset {set} was downscaled at {at} and is labelled to wait {} between zone \
         downscales{zone}.",
        Go(*.wait)
    )]
    TooSoon {
        set: String,
        zone: InZone,
        at: Timestamp,
        wait: Duration,
        left: Duration,
    },
    #[error(
        "statefulset {set} has {outdated} non-updated replicas and {unready} non-ready \
         replicas{zone}. Retry when all of its pods are updated and ready."
    )]
    PeerUnhealthy {
        set: String,
        zone: InZone,
        outdated: u32,
        unready: u32,
    },
    #[error(
        "statefulset {set} has just changed, and its state is not yet clear. Retry in a moment."
    )]
    PeerChanging { set: String },
    #[error(
        "statefulset {set} is already in process of updating replicas{zone}. Retry when that \
         scale-down has ended."
    )]
    GroupBusy { set: String, zone: InZone },
    #[error(
        "a pod of statefulset {set} is being evicted or rolled: {pod} is reserved. Retry when its \
         replacement is ready."
    )]
    GroupReserved { set: String, pod: String },
    #[error(
        "statefulset {set} has been deleted without its pods{}. Retry when it has been created \
         again, or when all of its pods have been deleted.",
        down.as_ref().map(|down| format!(", and has {down}")).unwrap_or_default()
    )]
    PeerAbsent { set: String, down: Option<Down> },
    #[error("{0}")]
    UncleanExit(String),

    // The departing pods.
    #[error(
        "{pods} cannot be asked to prepare: no pod is running, but a bound volume claim may hold \
         data. Retry when the pod runs, or annotate the set with {UNREACHABLE}=skip."
    )]
    Stranded { pods: String },
    #[error(
        "one or more pods failed to prepare for shutdown. These have no address: {pods}. \
         Retry when they run, or annotate the set with {UNREACHABLE}=skip."
    )]
    Unaddressed { pods: String },
    #[error(
        "a departing ordinal has no running pod, and stepdown may not list persistentvolumeclaims \
         to see whether it has data. Grant that, or annotate the set with {UNREACHABLE}=skip."
    )]
    ClaimsHidden,
    #[error(
        "the pods do not show whether Kruise honours ordinals.start, which depends on its \
         StatefulSetStartOrdinal feature gate. Retry when they have settled, or annotate the set \
         with {KRUISE_START}=honored or ignored."
    )]
    StartUnknown,
    #[error(
        "{pods} of an earlier scale-down must finish leaving first. Retry when that has ended."
    )]
    StillLeaving { pods: String },
    #[error(
        "{pod} is still owed the undos of an earlier plan. Retry when they are done, or give them up \
         with {command}."
    )]
    StillUndoing { pod: String, command: String },
    /// The scale-down was given up while the request waited.
    #[error("{0}")]
    Failed(String),
    #[error(
        "these pods are still preparing for shutdown: {pods}. They carry on meanwhile; retry in a \
         moment."
    )]
    Draining { pods: String },
    #[error("a request with another target took its place. Retry if this one is still wanted.")]
    Superseded,
    #[error("the set has changed since the request was made. Retry in a moment.")]
    Stale,
    #[error(
        "an earlier scale-down is still being undone at the previous endpoint. Retry in a moment."
    )]
    EndpointChanged,

    // An eviction, or a rollout's deletion.
    #[error(transparent)]
    Budget(#[from] BudgetProblem),
    #[error("the budget {budget} is spent: {down} in {place}. {}", down.when_to_retry())]
    BudgetSpent {
        budget: String,
        down: Down,
        place: String,
        clears_in: Option<Duration>,
    },
    #[error(
        "the budget {budget} lets only one zone have pods down: {down} in {place}. {}",
        down.when_to_retry()
    )]
    OtherZoneDown {
        budget: String,
        down: Down,
        place: String,
    },
    #[error("{place} has {down}, and {rule}. {}", down.when_to_retry())]
    TooManyDown {
        down: Down,
        place: String,
        rule: String,
    },
    #[error(transparent)]
    Restart(#[from] Wait),
    #[error(
        "{pod} is the only pod of its partition. Scale the zones to the same count, or accept the \
         outage with `kubectl delete pod -n {namespace} {pod}`."
    )]
    OnlyCopy { namespace: String, pod: String },
    #[error("it is being prepared for a scale-down. Retry when that has ended.")]
    Departing,
    #[error(
        "{pod} is still prepared for a scale-down, and would leave for good if it were stopped. \
         Retry when it has answered its DELETE, or give that up with {command}."
    )]
    StillPrepared { pod: String, command: String },
    #[error(
        "{zone} is being disrupted by a scale-down or a rollout{}. Retry when that has ended.",
        reserved.as_ref().map(|pod| format!(": {pod} is reserved")).unwrap_or_default()
    )]
    ZoneBusy {
        zone: String,
        reserved: Option<String>,
    },
    #[error(
        "an earlier eviction of {0} was allowed but did not happen, as when a PodDisruptionBudget \
         refuses it. The other zones get their turn; retry within a minute."
    )]
    Yielding(String),
    #[error(
        "no StatefulSet controls it at the moment, so nothing would replace it. Retry when its set \
         has been created again."
    )]
    Orphaned,
    #[error(
        "it would violate the pod's disruption budget: the PodDisruptionBudget {0} has no room for \
         it. Retry when it has."
    )]
    OrdinaryBudget(String),
    #[error(
        "it has more than one PodDisruptionBudget, which the API server does not support: {0}. \
         Make only one of them select it."
    )]
    OrdinaryBudgetsOverlap(String),
    #[error(
        "its precondition failed: the pod's {0} is not the one that the eviction names. The pod may \
         have been replaced."
    )]
    Precondition(&'static str),
    #[error("stepdown's view of it is behind. Retry in a moment.")]
    Behind,

    // stepdown cannot tell.
    #[error("this replica of stepdown is shutting down. Retry in a moment.")]
    Stopping,
    #[error("{what} cannot be read: {error}. Retry in a moment.")]
    Unreadable { what: String, error: String },
    #[error("this replica of stepdown has lost its watch on {0}. Retry in a moment.")]
    CacheUntrusted(&'static str),
    #[error("stepdown ran out of time before it could decide. Retry in a moment.")]
    OutOfTime,
    #[error("stepdown is not permitted to {0}. Grant that to its service account, then retry.")]
    NotPermitted(String),
    #[error("the ledger cannot be written: {0}. Retry in a moment.")]
    LedgerUnavailable(String),
    #[error(
        "the ledger in {0}. If a later release wrote it, run that release. If it is damaged, delete \
         that Lease. To go on without it, annotate the set with {UNREACHABLE}=skip."
    )]
    LedgerUnreadable(String),
    #[error("the ledger was lost and has been rebuilt.")]
    LedgerRecovering { left: Duration },
    #[error("the set's record is being moved to the ledger of its group. Retry in a moment.")]
    RecordMoving,
    #[error(
        "the ledger has no room for it. Remove fewer pods at once, or retry when other scale-downs \
         have ended."
    )]
    LedgerFull,
}

/// What is wrong with a ZoneAwarePodDisruptionBudget. Only a person can put it right.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BudgetProblem {
    #[error("the ZoneAwarePodDisruptionBudget {budget} has an {problem}. Correct it.")]
    Invalid { budget: String, problem: String },
    #[error("several ZoneAwarePodDisruptionBudgets select it: {0}. Make their selectors disjoint.")]
    Overlap(String),
    #[error(
        "the budget {0} selects it, but no StatefulSet controls it. Narrow the budget's selector."
    )]
    NoSet(String),
    #[error("the budget {0} has max unavailable = 0. Raise it to allow evictions.")]
    Zero(String),
    #[error(
        "the budget {0} must select two sets or more: minimum number of StatefulSets not found."
    )]
    TooFewSets(String),
    #[error(
        "the podNamePartitionRegex of the budget {0} finds no partition in its name. Correct the \
         pattern."
    )]
    NoPartition(String),
}

impl Refusal {
    pub fn unreadable(what: impl Into<String>, error: impl fmt::Display) -> Self {
        Self::Unreadable {
            what: what.into(),
            error: error.to_string(),
        }
    }

    /// How long it lasts, if only time ends it.
    pub fn wait(&self) -> Option<Duration> {
        match self {
            Self::TooSoon { left, .. } | Self::LedgerRecovering { left } => Some(*left),
            _ => None,
        }
    }

    /// The text for the one who asked. Events leave the wait out, so that they do not count down.
    pub fn message(&self) -> String {
        match self.wait() {
            Some(left) => format!(
                "{self} Retry in {}.",
                Go(Duration::from_secs(seconds_left(left)))
            ),
            None => self.to_string(),
        }
    }

    /// The whole message of a denial. `what` names the request, as in "eviction of pod db-2 in ns".
    pub fn denying(&self, what: &str) -> String {
        format!("{what} is not allowed because {}", self.message())
    }
}
