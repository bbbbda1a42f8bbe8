//! One batch of the driver's calls, inside a window that the ledger records.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::sleep};

use super::driver::{Driver, Error};
use crate::{
    drain::Job,
    model::{
        index::Index,
        ledger::{Cause, DisruptionEvent, Now, SetRecord},
        plan::{Plan, Stage},
        pod::Pods,
        workload::Workload,
    },
    policy::{
        driver::{
            calls::OwedStep,
            replies::{self, Batch},
            window,
        },
        step::{Attempt, Finding, Group},
    },
};

/// Replies that cannot be recorded cost another call to each pod, so a brief outage is sat out.
const RECORD_TRIES: u32 = 3;
const RECORD_PAUSE: Duration = Duration::from_secs(1);

impl Driver<'_> {
    /// Opens a window, makes the attempts, reads their pods again, and records the answers.
    pub(super) async fn call(
        &mut self,
        set: Option<&Workload>,
        owed_steps: Vec<OwedStep>,
    ) -> Result<(), Error> {
        let process = &self.services.process;
        let timing = self.services.ledgers.timing;
        // The pods were read just now. Even in a long window, no call goes to an address read long ago.
        let addresses_hold_until = process.uptime() + timing.shortest_window;
        let Some(window_until) = self.open_window(&owed_steps).await? else {
            return Ok(());
        };

        let runner = &self.scale_downs.runner;
        let until = window_until.min(addresses_hold_until);
        let pods_before: Pods = owed_steps
            .iter()
            .map(|owed_step| (owed_step.ordinal, owed_step.pod.clone()))
            .collect();
        let cause = owed_steps
            .first()
            .map_or(Cause::ScaleDown, |owed_step| owed_step.cause);
        let plan = self.record.plan_of(cause);
        let group = set.filter(|_| plan.is_named()).map(|set| {
            let group = |index: &Index| Group::of(index, set, &self.record);
            self.services.cache.read(&self.id.namespace, group)
        });
        let job = Job {
            namespace: &self.id.namespace,
            key: &self.id.key,
            set,
            record: &self.record,
            plan,
            group: group.unwrap_or_default(),
            now: self.now(),
            evaluating: Mutex::default(),
        };
        let attempts = runner.run(&job, owed_steps, until).await;
        self.memory
            .pacing
            .note_attempts(&attempts, &timing, process.uptime());

        // A poll that goes on settles nothing, so it does not matter whether its pod has changed since.
        let is_only_polls = attempts.iter().all(|(owed_step, attempt)| {
            let is_at_work = |attempt: &Attempt| matches!(attempt.finding, Finding::NotYet(_));
            owed_step.action().call.is_some()
                && owed_step.step.stage != Stage::Notice
                && attempt.as_ref().is_none_or(is_at_work)
        });
        let pods_after = if is_only_polls {
            pods_before
        } else {
            let ordinals = pods_before.keys().copied().collect();
            let selector = set.map(|set| &set.selector);
            let read =
                self.services
                    .api
                    .pods(&self.id.namespace, &self.id.key, selector, &ordinals);
            // If this fails, no answer can be matched with its pod, and all are asked again.
            read.await.unwrap_or_default()
        };
        let current_plan = set.and_then(|set| Plan::of(set, &self.services.catalog(set)).ok());
        let batch = Batch {
            namespace: self.id.namespace.clone(),
            key: self.id.key.clone(),
            attempts,
            pods_after,
            current_plan,
        };
        self.record_replies(Arc::new(batch)).await
    }

    /// Returns the last uptime at which a call may begin, or `None` if the record has changed since
    /// the steps were picked.
    async fn open_window(&mut self, owed_steps: &[OwedStep]) -> Result<Option<Duration>, Error> {
        let before = self.record.clone();
        let owed_steps = owed_steps.to_vec();
        let pacing = self.memory.pacing.clone();
        let timing = self.services.ledgers.timing;
        let open = self.amend(move |record, now| {
            let mut pacing = pacing.clone();
            let opened = record.is_in_step_with(&before).then(|| {
                window::open(record, &owed_steps, &mut pacing, &timing, now);
                (pacing, record.clone())
            });
            (opened, Vec::new())
        });
        let Some((pacing, record)) = open.await? else {
            return Ok(None);
        };
        self.memory.pacing = pacing;
        self.record = record;
        Ok(self.memory.pacing.window.map(|window| window.calls_until))
    }

    async fn record_replies(&mut self, batch: Arc<Batch>) -> Result<(), Error> {
        let timing = self.services.ledgers.timing;
        let mut tries = 1;
        let (pacing, times) = loop {
            let batch = batch.clone();
            let pacing = self.memory.pacing.clone();
            let record = self.amend(move |record, now| {
                let mut pacing = pacing.clone();
                let events = replies::apply(record, &batch, &mut pacing, &timing, now);
                ((pacing, times_to_prepare(record, &events, now)), events)
            });
            match record.await {
                Err(_) if tries < RECORD_TRIES => sleep(RECORD_PAUSE).await,
                recorded => break recorded?,
            }
            tries += 1;
        };
        self.memory.pacing = pacing;
        for took in times {
            self.scale_downs.reporter.prepared_after(took);
        }
        Ok(())
    }
}

/// How long each pod that has just been prepared took, from when its drain began.
fn times_to_prepare(record: &SetRecord, events: &[DisruptionEvent], now: &Now) -> Vec<Duration> {
    let prepared = events.iter().filter_map(|event| match event {
        DisruptionEvent::Prepared(ordinals) => Some(ordinals),
        _ => None,
    });
    let disruptions = prepared
        .flatten()
        .filter_map(|ordinal| record.disruptions.get(Cause::ScaleDown, *ordinal));
    disruptions
        .map(|disruption| now.age(disruption.since))
        .collect()
}
