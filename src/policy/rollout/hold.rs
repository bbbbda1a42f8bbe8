//! Why a rollout deletes nothing although it should.

use std::time::Duration;

use crate::{
    model::{duration::Go, names::counted, settings::Invalid},
    policy::{refusal::Refusal, restart::Wait},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error("its update strategy is not OnDelete, so stepdown cannot roll its group")]
    NotOnDelete,
    #[error(transparent)]
    Setting(#[from] Invalid),
    #[error("its controller has not caught up with its spec")]
    CatchingUp,
    #[error("it is paused")]
    Paused,
    #[error(
        "it is paused while it has unavailable pods, so no other zone may roll. Repair or resume it"
    )]
    PausedUnavailable,
    #[error("several zones have unavailable pods: {0}")]
    SeveralUnavailable(String),
    #[error("{}", describe_unavailable(*missing, *unready))]
    Unavailable { missing: u32, unready: u32 },
    #[error("{after} has rolled, and must stay up for {} more", Go(Duration::from_secs(left.as_secs())))]
    Soaking { after: String, left: Duration },
    #[error("its pods may not be deleted because {0}")]
    Refused(Refusal),
    #[error(transparent)]
    Plan(Wait),
    #[error("{pod} has yet to finish the step {step} of its drain plan")]
    Resuming { pod: String, step: String },
}

/// Every step of a healthy rollout passes through this wait, so the words raise no alarm.
fn describe_unavailable(missing: u32, unready: u32) -> String {
    let to_create = format!("{} to be created", counted(missing, "pod"));
    let to_start = format!("{} to become available", counted(unready, "pod"));
    match (missing, unready) {
        (0, 0) => "none of its pods is due to be replaced yet".to_owned(),
        (_, 0) => format!("it is waiting for {to_create}"),
        (0, _) => format!("it is waiting for {to_start}"),
        _ => format!("it is waiting for {to_create}, and for {to_start}"),
    }
}

impl From<Refusal> for Hold {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Restart(wait) => Self::Plan(wait),
            other => Self::Refused(other),
        }
    }
}

impl Hold {
    pub fn label(&self) -> &'static str {
        match self {
            Self::NotOnDelete => "not-on-delete",
            Self::Setting(_) => "invalid-setting",
            Self::CatchingUp => "catching-up",
            Self::Paused => "paused",
            Self::PausedUnavailable => "paused-unavailable",
            Self::SeveralUnavailable(_) => "several-zones-unavailable",
            Self::Unavailable { missing: 0, .. } => "pods-unavailable",
            Self::Unavailable { .. } => "pods-missing",
            Self::Soaking { .. } => "soaking",
            Self::Plan(wait) => wait.label(),
            Self::Resuming { .. } => "plan-running",
            Self::Refused(_) => "disruption-refused",
        }
    }

    /// Whether only a change of configuration ends it.
    pub fn is_error(&self) -> bool {
        match self {
            Self::NotOnDelete | Self::Setting(_) => true,
            Self::Refused(refusal) => !refusal.is_temporary(),
            _ => false,
        }
    }

    /// Whether somebody asked for this wait, so that it is no stall however long it lasts.
    pub fn is_intended(&self) -> bool {
        matches!(self, Self::Paused | Self::Soaking { .. })
    }

    /// Whether a rollout in which nothing is wrong meets this wait too.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::CatchingUp
                | Self::Unavailable { .. }
                | Self::Resuming { .. }
                | Self::Plan(Wait::AtStep { .. })
        )
    }

    /// Says why the rollout has stalled at this set, once the wait has lasted too long.
    pub fn describe_stall(&self) -> String {
        match self {
            Self::Unavailable { .. } => {
                format!("{self}. See the Events of the set and of its pods")
            }
            _ => self.to_string(),
        }
    }

    /// How long it lasts, if time alone ends it.
    pub fn ends_in(&self) -> Option<Duration> {
        match self {
            Self::Soaking { left, .. } => Some(*left),
            Self::Refused(Refusal::BudgetSpent { clears_in, .. }) => *clears_in,
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_pods_names_only_the_counts_that_are_not_zero() {
        for (missing, unready, expected) in [
            (0, 1, "it is waiting for 1 pod to become available"),
            (2, 0, "it is waiting for 2 pods to be created"),
            (
                1,
                3,
                "it is waiting for 1 pod to be created, and for 3 pods to become available",
            ),
            (0, 0, "none of its pods is due to be replaced yet"),
        ] {
            assert_eq!(Hold::Unavailable { missing, unready }.to_string(), expected);
        }
    }

    #[test]
    fn only_a_stall_sends_the_reader_to_the_events() {
        assert_eq!(
            Hold::Unavailable {
                missing: 1,
                unready: 0
            }
            .describe_stall(),
            "it is waiting for 1 pod to be created. See the Events of the set and of its pods"
        );
    }
}
