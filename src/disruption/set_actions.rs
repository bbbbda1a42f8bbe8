//! The driver's actions on the set itself: the fence, the stamp, a lower count, and a look at its claims.

use std::{sync::Arc, time::Duration};

use super::{
    driver::{CATCH_UP, Driver, Error},
    scale_down::Request,
};
use crate::{
    model::{
        Timestamp, ledger::DisruptionEvent, ordinals::Ordinal, pod::PodId, workload::Workload,
    },
    policy::{
        admit::{Progress, Purpose},
        driver::{self, volumes},
        refusal::Refusal,
        zones,
    },
};

/// The pause while a deferred scale-down waits for another zone.
const BLOCKED_PAUSE: Duration = Duration::from_secs(2);

impl Driver<'_> {
    /// Moves the set's resourceVersion, so that no admission that we are undoing can still be stored.
    pub(super) async fn fence(&self, set: &Workload) -> Result<(), Error> {
        let api = &self.services.api;
        // This is judged before the attempt, whose refusal then shows that the set was unchanged
        // after that time had passed.
        let has_outlived_requests =
            driver::fenced_by_time(&self.record, &self.services.ledgers.timing, &self.now());
        match api.fence(set).await {
            Ok(()) => {}
            // The scale-down may have won. The next look reads the set again.
            Err(error) if error.is_conflict() => return Ok(()),
            // Permissions, a policy or a webhook that is down stand in the way.
            Err(error) if error.code().is_some() && has_outlived_requests => {
                let current = api.workload(&set.namespace, &set.key).await?;
                if current.is_none_or(|current| current.generation != set.generation) {
                    return Ok(());
                }
                tracing::warn!(set = set.key.name, %error, "cannot write the fence; relying on the grace period instead");
            }
            Err(error) => return Err(error.into()),
        }
        let before = self.record.clone();
        let noted = self.amend_quietly(move |record, _| driver::note_fence(record, &before));
        Ok(noted.await?)
    }

    /// Writes the time of the last scale-down to the set, or to the zone tracker.
    pub(super) async fn stamp(&mut self, set: &Workload, at: Timestamp) -> Result<(), Error> {
        let api = &self.services.api;
        let written = match &self.scale_downs.zone_tracker {
            Some(tracker) => api.track(set, tracker, at).await,
            None if set.settings.last_downscale() == Ok(Some(at)) => Ok(()),
            None => api.stamp(set, at).await,
        };
        match written {
            Err(error) if error.is_denial() => {
                tracing::warn!(set = set.key.name, %error, "cannot write the last scale-down's time; only the ledger has it");
            }
            other => other?,
        }
        // A ledger in memory costs nothing to write, and a stopping process waits for its stamps.
        if self.services.ledgers.is_durable(&self.id.ledger) {
            self.memory.pacing.stamped = Some(at);
        }
        if self.memory.pacing.can_note_stamp_later(&self.record) {
            return Ok(());
        }
        let noted = self.amend_quietly(move |record, _| driver::note_stamp(record, Some(at)));
        Ok(noted.await?)
    }

    /// Takes one step of a deferred scale-down. It is admitted like anyone's, whether or not a
    /// webhook will see it.
    pub(super) async fn step_down(
        &mut self,
        set: Arc<Workload>,
        replicas: u32,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let replicas = if set.spans_zones() {
            self.services
                .view(&self.id.namespace, &self.id.ledger, |view| {
                    let started = view.index.pods_of(&set).filter(|(_, pod)| pod.started);
                    let with_pods = started.map(|(ordinal, _)| ordinal);
                    zones::count_within_one_zone(view, &set, replicas, with_pods)
                })
        } else {
            replicas
        };
        let requester = self.record.requester.clone();
        let request = Request::to_count(set.clone(), replicas, purpose, requester);
        match self.scale_downs.ask_once(&request, None).await {
            Ok(Progress::Admitted { .. }) => return self.write_count(&set, replicas).await,
            Ok(_) | Err(Refusal::Stale | Refusal::Superseded) => self.pause_for(CATCH_UP),
            // To wait with the scale-down open would hold up the zones whose turn it is.
            Err(refusal) if self.record.out_of_turn && refusal.is_for_other_zones() => {
                let cancel = self.amend_and_report(|record, now| {
                    let is_due = record.out_of_turn && record.can_be_given_up();
                    is_due.then(|| record.cancel(driver::STARTED_SINCE, now))
                });
                cancel.await?;
            }
            Err(refusal) => self.wait_because(refusal.label(), refusal.to_string()),
        }
        Ok(())
    }

    fn pause_for(&mut self, pause: Duration) {
        self.memory.pacing.lower_after = self.services.process.uptime() + pause;
    }

    /// Reports what the scale-down waits for, once for each kind of cause.
    fn wait_because(&mut self, label: &'static str, reason: String) {
        if self.memory.blocked_by.replace(label) != Some(label) {
            let event = DisruptionEvent::Waiting(reason);
            self.scale_downs.reporter.report(&self.subject(), &event);
        }
        self.pause_for(BLOCKED_PAUSE);
    }

    async fn write_count(&mut self, set: &Workload, replicas: u32) -> Result<(), Error> {
        match self.services.api.lower(set, replicas).await {
            Err(error) if error.is_denial() => {
                let reason = format!("lowering the count to {replicas} was denied: {error}");
                // Removed pods must go in the end, so for them this is tried until it is allowed.
                if !self.record.can_be_given_up() {
                    self.wait_because("denied", reason);
                    return Ok(());
                }
                let deferred = self.record.deferred;
                let abandon = self.amend_and_report(move |record, now| {
                    (record.deferred == deferred).then(|| record.abandon(&reason, now))
                });
                abandon.await?;
            }
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => self.memory.blocked_by = None,
        }
        Ok(())
    }

    pub(super) async fn inspect_volumes(
        &self,
        set: Arc<Workload>,
        pods: Vec<(Ordinal, PodId)>,
    ) -> Result<(), Error> {
        let claims = match self.services.api.claims(&set.namespace).await {
            Ok(claims) => Some(claims),
            Err(error) if error.is_denial() => None,
            Err(error) => return Err(error.into()),
        };
        let judge = self.amend_and_report(move |record, _| {
            volumes::judge(record, &set, &pods, claims.as_deref())
        });
        Ok(judge.await?)
    }
}
