//! One look at one set, and the change of its count.

use std::{sync::Arc, time::Duration};

use super::{Again, Growth, Memory, Scaling};
use crate::{
    cluster::{client, events::Event},
    disruption::{Services, report::Subject, scale_down::Request},
    model::{
        following::Source,
        ledger::{Basis, Deferral, DisruptionEvent, LedgerName, Now, Requester, SetRecord},
        names::counted,
        ordinals::Ordinals,
        settings::Invalid,
        target::{Annotations, OptIn, PENDING},
        workload::Workload,
    },
    policy::{
        admit::{self, Progress, Purpose},
        delay,
        gate::View,
        refusal::Refusal,
        scaling::{self, Turn},
    },
};

/// The time that the cache needs to show what made a pinned patch conflict.
pub(super) const AFTER_CONFLICT: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Setting(#[from] Invalid),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}: {1}")]
    Api(String, client::Error),
}

pub(super) struct Pass<'a> {
    pub(super) scaling: &'a Scaling,
    pub(super) services: &'a Services,
    pub(super) memory: &'a mut Memory,
    pub(super) set: Arc<Workload>,
    pub(super) ledger: LedgerName,
    /// This pass has found that a delayed downscale may go on, so a failure must not undo it. That
    /// would start its delay again.
    pub(super) keeps_queue: bool,
    /// The ordinals that this pass has found to be subject to the delay.
    pub(super) delayed: Ordinals,
    /// When to repeat the undos of other zones' notices, if this pass has found that needed.
    pub(super) next_repair: Again,
    /// The count that the set's source is taking it to, if this pass has found that out.
    pub(super) heading: Option<u32>,
    /// This pass has changed the set, so the version that it holds is out of date.
    pub(super) has_written: bool,
}

impl<'a> Pass<'a> {
    pub(super) fn new(scaling: &'a Scaling, set: Arc<Workload>, memory: &'a mut Memory) -> Self {
        let services = &scaling.scale_downs.services;
        Self {
            scaling,
            services,
            memory,
            ledger: LedgerName::of(&set),
            set,
            keeps_queue: false,
            delayed: Ordinals::default(),
            next_repair: Again::default(),
            heading: None,
            has_written: false,
        }
    }

    pub(super) async fn run(mut self) -> Again {
        let mut result = self.scale().await;
        if !self.keeps_queue {
            let emptied = self.empty_queue().await;
            result = result.and_then(|again| emptied.map(|()| again));
        }
        let again = self.after(result).or(self.next_tick()).or(self.next_repair);
        match self.tidy().await {
            Ok(None) => again,
            Ok(Some(retry)) => again.or(retry),
            Err(error) => {
                tracing::warn!(namespace = self.set.namespace, set = self.set.key.name, %error, "cannot tidy a set");
                again.or(Again::after(self.scaling.interval))
            }
        }
    }

    async fn scale(&mut self) -> Result<Again, Error> {
        // Until we know where the set is to go, a delayed downscale is left as it is.
        self.keeps_queue = true;
        if let Some(again) = self.keep_target().await? {
            return Ok(again);
        }
        self.keeps_queue = false;
        match self.scaling.scale_downs.rules.source(&self.set)? {
            Some(Source::Mirror(reference)) => self.mirror(&reference).await,
            Some(Source::Set(name)) => self.follow(&name).await,
            None => self.pursue_target().await,
        }
    }

    /// Shows on the set where its source is taking it, and gives up any claim to its count.
    async fn tidy(&mut self) -> Result<Option<Again>, Error> {
        let set = &self.set;
        let pending = self.heading.filter(|count| *count < set.shape.replicas);
        let pending = pending.map(|count| count.to_string());
        let mut changes = Annotations::new();
        if pending.as_ref() != set.settings.annotations.get(PENDING) {
            changes.insert(PENDING, pending);
        }
        // A receipt must not be dropped before what it says is in the annotations.
        if self.has_written || set.receipt.is_some() || (changes.is_empty() && !set.is_count_ours) {
            return Ok(None);
        }
        self.annotate(&changes).await.map(Some)
    }

    /// The write is pinned to the version of the set that was judged, and brings the next pass.
    pub(super) async fn annotate(&mut self, changes: &Annotations) -> Result<Again, Error> {
        match self.services.api.annotate(&self.set, changes).await {
            Ok(()) => {
                self.has_written = true;
                Ok(Again::after(self.scaling.interval))
            }
            Err(error) if error.is_conflict() => Ok(Again::after(AFTER_CONFLICT)),
            Err(error) => Err(Error::Api("writing its annotations failed".into(), error)),
        }
    }

    /// When to come back after a pass with this result.
    fn after(&mut self, result: Result<Again, Error>) -> Again {
        result.unwrap_or_else(|error| {
            self.memory.asking = None;
            if let Error::Refused(refusal) = &error
                && let Some(seconds) = refusal.retry_after()
            {
                return Again::after(Duration::from_secs(seconds));
            }
            self.complain(&error.to_string());
            Again::after(self.scaling.interval)
        })
    }

    pub(super) fn complain(&self, why: &str) {
        let message = format!("The count cannot follow because {why}");
        self.scaling
            .events
            .complain(Event::warning(&self.set, "ScalingFailed", message));
    }

    pub(super) fn view<T>(&self, look: impl FnOnce(View<'_>) -> T) -> T {
        self.services.view(&self.set.namespace, &self.ledger, look)
    }

    pub(super) fn any_record(&self, has: impl Fn(&SetRecord) -> bool) -> bool {
        self.view(|view| view.records(&self.set.key).any(has))
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::of(&self.set, &Requester::scaling_controller())
    }

    /// Refuses unless the set's record can be changed: its ledger is readable, and has all of it.
    pub(super) fn record_is_usable(&self) -> Result<(), Refusal> {
        self.view(|view| match view.index.ledgers.unreadable(&self.ledger) {
            Some(why) => Err(Refusal::LedgerUnreadable(why.clone())),
            None if view.records_elsewhere(&self.set.key).next().is_some() => {
                Err(Refusal::RecordMoving)
            }
            None => Ok(()),
        })
    }

    async fn empty_queue(&self) -> Result<(), Error> {
        if self.any_record(delay::has_queue) {
            self.amend(|record, now| {
                delay::withdraw_all(record, now);
                None
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn forget_notice(&self) -> Result<(), Error> {
        if self.any_record(|record| record.noticed.is_some()) {
            self.amend(|record, _| {
                record.noticed = None;
                None
            })
            .await?;
        }
        Ok(())
    }

    /// Cancels a deferred scale-down that would go below what is now wanted.
    pub(super) async fn cancel_deferral_below(&self, target: u32) -> Result<(), Error> {
        let why = "the count that the set follows has gone up again.";
        self.cancel_deferral(why, move |deferral| deferral.to < target)
            .await
    }

    pub(super) async fn cancel_deferral(
        &self,
        why: &'static str,
        is_unwanted: impl Fn(Deferral) -> bool + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let has_one = move |record: &SetRecord| {
            record.can_be_given_up() && record.deferred.is_some_and(&is_unwanted)
        };
        if self.any_record(&has_one) {
            self.amend(move |record, now| has_one(record).then(|| record.cancel(why, now)))
                .await?;
        }
        Ok(())
    }

    /// Changes the set's record, and reports the event of that change.
    pub(super) async fn amend(
        &self,
        change: impl Fn(&mut SetRecord, &Now) -> Option<DisruptionEvent> + Send + 'static,
    ) -> Result<(), Error> {
        self.record_is_usable()?;
        let key = self.set.key.clone();
        let amended = self
            .scaling
            .scale_downs
            .decide(self.subject(), move |_, ledger, now| {
                let event = ledger.update(&key, |record| change(record, now));
                Ok(((), Vec::from_iter(event)))
            });
        Ok(amended.await?)
    }

    /// Whether the driver is bringing the set to this count already.
    pub(super) fn is_on_its_way(&self, replicas: u32, basis: Basis) -> bool {
        self.any_record(|record| admit::is_on_its_way(record, &self.set, replicas, basis))
    }

    pub(super) fn request(&self, replicas: u32, purpose: Purpose, requester: Requester) -> Request {
        Request {
            delayed: self.delayed.clone(),
            ..Request::to_count(self.set.clone(), replicas, purpose, requester)
        }
    }

    /// Asks for a scale-down to follow the set's source. It is judged like anyone's, whether or not a
    /// webhook will see the patch.
    pub(super) async fn shrink(&mut self, replicas: u32) -> Result<Again, Error> {
        if replicas >= self.set.shape.replicas || self.is_on_its_way(replicas, Basis::Source) {
            return Ok(Again::on_change(None));
        }
        let joined = self
            .memory
            .asking
            .take()
            .filter(|(count, _)| *count == replicas)
            .map(|(_, joined)| joined);
        let renewal = self.services.ledgers.timing.renewal();
        if let Some(joined) = &joined {
            let renew_in = self.view(|view| {
                let unanswered = admit::still_waiting(view.ledger, &self.set.key, joined)?;
                let record = view
                    .ledger
                    .sets
                    .get(&self.set.key)
                    .filter(|_| !unanswered.is_empty());
                Ok::<Duration, Refusal>(
                    record
                        .map(|record| view.now.left(record.asked, renewal))
                        .unwrap_or_default(),
                )
            })?;
            if !renew_in.is_zero() {
                self.memory.asking = Some((replicas, joined.clone()));
                return Ok(Again::on_change(Some(renew_in)));
            }
        }
        let is_deferred = self.scaling.scale_downs.rules.opt_in(&self.set)? == OptIn::Deferred;
        // Only the driver lowers a count zone by zone.
        let purpose = if is_deferred || self.set.spans_zones() {
            Purpose::Defer(Basis::Source)
        } else {
            Purpose::Block
        };
        let request = self.request(replicas, purpose, Requester::scaling_controller());
        match self.scaling.scale_downs.ask_once(&request, joined).await {
            Ok(Progress::Admitted { .. }) => self.resize(replicas).await,
            Ok(Progress::Deferred) => Ok(Again::on_change(None)),
            Ok(Progress::Waiting(joined)) => {
                self.memory.asking = Some((replicas, joined));
                Ok(Again::on_change(Some(renewal)))
            }
            Err(refusal) => self.wait_for_turn(replicas, refusal),
        }
    }

    /// A refusal that only says that it is another zone's turn is no failure.
    fn wait_for_turn(&self, replicas: u32, refusal: Refusal) -> Result<Again, Error> {
        let Some(Turn { at_most }) = scaling::turn(&refusal) else {
            return Err(refusal.into());
        };
        if at_most.is_none() {
            let message = format!("The count is not lowered to {replicas} yet because {refusal}");
            self.scaling
                .events
                .complain(Event::normal(&self.set, "ScalingWaits", message));
        }
        Ok(Again::on_change(at_most))
    }

    /// The patch is pinned to the version of the set that was judged.
    pub(super) async fn resize(&mut self, replicas: u32) -> Result<Again, Error> {
        let set = &self.set;
        match self.services.api.resize(set, replicas).await {
            Ok(()) => {
                self.has_written = true;
                self.memory.growth = Growth::default();
                let from = set.shape.replicas;
                tracing::info!(
                    namespace = set.namespace,
                    set = set.key.name,
                    from,
                    to = replicas,
                    "set scaled"
                );
                let message = format!("Scaled from {from} to {}", counted(replicas, "replica"));
                self.scaling
                    .events
                    .record(Event::normal(set, "Scaled", message));
                Ok(Again::after(self.scaling.interval))
            }
            Err(error) if error.is_conflict() => Ok(Again::after(AFTER_CONFLICT)),
            Err(error) => Err(Error::Api(
                format!("setting it to {replicas} failed"),
                error,
            )),
        }
    }
}
