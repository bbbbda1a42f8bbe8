//! The leader rolls each group, and says why when one stalls.

use std::time::Duration;

use tokio::time::Instant;

use super::queue::Controller;
use crate::{
    cluster::events::{Event, Recorder},
    disruption::{Services, rollout},
    model::change::Topic,
    policy::rollout::Pass,
    process::Next,
    telemetry::groups::{Group, Groups},
};

/// An idle pass makes no API call. It keeps the time of the last success fresh for dashboards.
const IDLE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The least time between two passes of a group.
    pub gap: Duration,
    /// How long one wait may last before it is called a stall.
    pub stall_after: Duration,
}

pub struct Rollouts {
    pub services: Services,
    pub events: Recorder,
    pub metrics: Groups,
    pub options: Options,
}

/// What is remembered about one group.
#[derive(Default)]
pub struct Rollout {
    /// The group's series, which vanish when this is dropped.
    metrics: Option<Group>,
    /// Since when it has deleted nothing although it should have.
    waiting_since: Option<Instant>,
}

#[async_trait::async_trait]
impl Controller for Rollouts {
    /// The name of a rollout group.
    type Key = String;
    type State = Rollout;

    fn keys(&self, namespace: &str, topic: &Topic) -> Vec<String> {
        match topic {
            _ if !self.services.process.is_leader() => Vec::new(),
            Topic::Group(group) => vec![group.clone()],
            Topic::Everything => self.services.cache.read(namespace, |index| {
                index.groups().map(str::to_owned).collect()
            }),
            _ => Vec::new(),
        }
    }

    async fn reconcile(&self, namespace: &str, group: &String, state: &mut Rollout) -> Next {
        let Services { process, cache, .. } = &self.services;
        let first_set = cache.read(namespace, |index| index.group(group).next().cloned());
        let Some(first_set) = first_set.filter(|_| process.is_leader()) else {
            return Next::Forget;
        };
        let metrics = state
            .metrics
            .get_or_insert_with(|| self.metrics.group(namespace, group));

        let started = Instant::now();
        let (
            Pass {
                hold,
                is_rolling,
                recheck,
                ..
            },
            result,
        ) = rollout::pass(&self.services, namespace, group).await;
        let is_misconfigured = hold.as_ref().is_some_and(|(_, hold)| hold.is_error());
        let succeeded_at =
            (result.is_ok() && !is_misconfigured).then(|| process.wall().as_second());
        metrics.passed(started.elapsed(), succeeded_at);

        let obstacle = match &result {
            Err(error) => {
                tracing::warn!(namespace, group, %error, "a rollout pass failed");
                Some((first_set, "failed", error.to_string()))
            }
            Ok(()) => hold
                .filter(|(_, hold)| !hold.is_intended())
                .map(|(set, hold)| (set, hold.label(), hold.describe_stall())),
        };
        let obstacle = obstacle.filter(|_| is_rolling);
        state.waiting_since = obstacle
            .as_ref()
            .map(|_| state.waiting_since.unwrap_or_else(Instant::now));
        let waited = state.waiting_since.map(|since| since.elapsed());
        // Only a person can put a wrong configuration right, so that is a stall at once.
        let stall =
            obstacle.filter(|_| is_misconfigured || waited >= Some(self.options.stall_after));
        metrics.stalled(stall.as_ref().map(|(_, reason, _)| *reason));
        if let Some((set, _, why)) = &stall {
            let message = format!("The rollout has stalled at {}: {why}", set.key.name);
            self.events
                .complain(Event::warning(set, "RolloutStalled", message));
        }
        if result.is_err() {
            return Next::Retry;
        }
        let at_most = rest(
            recheck,
            waited.filter(|_| stall.is_none()),
            self.options.stall_after,
        );
        Next::OnChange {
            at_least: self.options.gap,
            at_most: Some(at_most),
        }
    }
}

/// How long to go without a pass if nothing changes. A wait that is not yet a stall is looked at
/// when it becomes one.
fn rest(recheck: Option<Duration>, waited: Option<Duration>, stall_after: Duration) -> Duration {
    let until_stall = waited.map_or(Duration::MAX, |waited| stall_after.saturating_sub(waited));
    recheck.unwrap_or(IDLE).min(until_stall)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_looked_at_when_it_becomes_a_stall_however_far_off_its_own_end_is() {
        for (recheck, waited, expected) in [
            (None, None, 300),
            (None, Some(20), 100),
            (Some(3600), Some(20), 100),
            (Some(5), Some(20), 5),
            (Some(3600), None, 3600),
            (None, Some(121), 0),
        ] {
            let [recheck, waited] =
                [recheck, waited].map(|seconds| seconds.map(Duration::from_secs));
            assert_eq!(
                rest(recheck, waited, Duration::from_mins(2)),
                Duration::from_secs(expected)
            );
        }
    }
}
