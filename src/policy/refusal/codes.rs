//! Sorts the refusals for the programs that read them: each has a status code, a metric label and
//! perhaps a retry hint.

use std::time::Duration;

use super::{BudgetProblem, Refusal};
use crate::{model::duration::seconds_left, policy::restart::Wait};

/// Clients sleep for a hint ten times over, so a longer wait goes in the message alone.
const LONGEST_HINT: Duration = Duration::from_secs(5);

impl Refusal {
    /// The HTTP status. Whatever is temporary is a 429, which is the one code that `kubectl drain` retries.
    pub fn code(&self) -> u16 {
        match self {
            Self::NoDownscale
            | Self::Setting(_)
            | Self::CannotDelay
            | Self::DelayShortened
            | Self::OptsInTooLate
            | Self::NeedsTarget
            | Self::TooFewReplicas { .. }
            | Self::SeveralZones { .. }
            | Self::HasPods { .. }
            | Self::WouldDropOrphans { .. }
            | Self::OldKruiseVersion
            | Self::PeerSetting { .. }
            | Self::Budget(BudgetProblem::Zero(_)) => 403,
            Self::Budget(BudgetProblem::NoSet(_)) | Self::OrdinaryBudgetsOverlap(_) => 500,
            Self::Budget(_) => 400,
            Self::Precondition(_) => 409,
            _ => 429,
        }
    }

    /// Whether the same request may succeed later with nobody changing a setting.
    pub fn is_temporary(&self) -> bool {
        self.code() == 429
    }

    /// Whether a scale-down is refused for the state or the spacing of other zones.
    pub fn is_for_other_zones(&self) -> bool {
        matches!(
            self.label(),
            "too-soon" | "zone-unhealthy" | "group-busy" | "unclean-exit"
        )
    }

    /// Whether the pod's drain plan is at work, so that asking again will get further.
    pub fn is_at_step(&self) -> bool {
        matches!(self, Self::Restart(wait) if wait.is_at_step())
    }

    /// Whether the pod's drain plan is at a step that has not failed, so that the refusal will soon
    /// end by itself.
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Restart(Wait::AtStep { .. }))
    }

    /// After how many seconds the client of a scale-down should resend it by itself.
    pub fn retry_after(&self) -> Option<u64> {
        match self {
            Self::PeerChanging { .. } | Self::Stale | Self::EndpointChanged => Some(1),
            Self::Draining { .. }
            | Self::Unreadable { .. }
            | Self::CacheUntrusted(_)
            | Self::OutOfTime
            | Self::Stopping
            | Self::RecordMoving
            | Self::LedgerUnavailable(_) => Some(2),
            _ => self
                .wait()
                .filter(|left| *left <= LONGEST_HINT)
                .map(seconds_left),
        }
    }

    /// The `reason` label of the metrics. Those that only evictions meet are rollout-operator's.
    pub fn label(&self) -> &'static str {
        match self {
            Self::NoDownscale => "no-downscale",
            Self::Setting(_)
            | Self::PeerSetting { .. }
            | Self::CannotDelay
            | Self::DelayShortened => "invalid-setting",
            Self::NotHeld(_) | Self::OptsInTooLate | Self::NeedsTarget => "not-held",
            Self::TooFewReplicas { .. } => "too-few-replicas",
            Self::SeveralZones { .. } => "several-zones",
            Self::HasPods { .. } => "has-pods",
            Self::Restart(wait) => wait.label(),
            Self::WouldDropOrphans { .. } => "orphans",
            Self::OldKruiseVersion => "old-version",
            Self::TooSoon { .. } => "too-soon",
            Self::PeerUnhealthy { .. }
            | Self::PeerChanging { .. }
            | Self::PeerAbsent { .. }
            | Self::TooManyDown { .. } => "zone-unhealthy",
            Self::GroupBusy { .. } | Self::GroupReserved { .. } => "group-busy",
            Self::UncleanExit(_) => "unclean-exit",
            Self::Stranded { .. } | Self::Unaddressed { .. } => "pod-missing",
            Self::Failed(_) => "prepare-failed",
            Self::Draining { .. } | Self::StillLeaving { .. } | Self::StillUndoing { .. } => {
                "draining"
            }
            Self::Superseded | Self::Stale | Self::EndpointChanged | Self::Behind => "changed",
            Self::Unreadable { .. } => "read-failed",
            Self::CacheUntrusted(_) => "cache-untrusted",
            Self::OutOfTime => "out-of-time",
            Self::Stopping => "stopping",
            Self::NotPermitted(_) | Self::ClaimsHidden => "not-permitted",
            Self::StartUnknown => "start-unknown",
            Self::LedgerUnavailable(_)
            | Self::LedgerUnreadable(_)
            | Self::LedgerRecovering { .. }
            | Self::RecordMoving
            | Self::LedgerFull => "ledger",
            Self::Budget(BudgetProblem::Invalid { .. } | BudgetProblem::Overlap(_)) => {
                "cfg-not-found"
            }
            Self::Budget(BudgetProblem::NoSet(_)) => "sts-no-found",
            Self::Budget(BudgetProblem::Zero(_)) => "max-unavailable-0",
            Self::Budget(BudgetProblem::TooFewSets(_)) => "min-sts-not-found",
            Self::Budget(BudgetProblem::NoPartition(_)) => "partition-not-identified",
            Self::BudgetSpent { .. }
            | Self::OtherZoneDown { .. }
            | Self::OnlyCopy { .. }
            | Self::Departing
            | Self::Orphaned
            | Self::OrdinaryBudget(_)
            | Self::OrdinaryBudgetsOverlap(_)
            | Self::Precondition(_)
            | Self::StillPrepared { .. }
            | Self::ZoneBusy { .. }
            | Self::Yielding(_) => "denied",
        }
    }

    /// The `reason` label of a refused eviction. rollout-operator has one label for all that it
    /// cannot tell.
    pub fn eviction_label(&self) -> &'static str {
        if matches!(self, Self::Budget(_) | Self::Restart(_)) || self.label() == "denied" {
            self.label()
        } else if matches!(self, Self::PeerAbsent { .. } | Self::TooManyDown { .. }) {
            "denied"
        } else {
            "err: sts-pod-status-not-determined"
        }
    }
}
