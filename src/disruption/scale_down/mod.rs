//! A scale-down, which the API server commits by storing an update that we have admitted.
//!
//! A request only writes to the ledger and waits on it. The driver calls the pods.

mod gather;
mod hold;
mod request;
mod wind_down;

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio_util::task::TaskTracker;

pub use self::{
    hold::Held,
    request::{DRY_RUN, Request},
};
use super::{
    RecordId, Services,
    report::{self, Reporter, Subject},
};
use crate::{
    drain::Runner,
    model::{
        change::{Change, Topic},
        index::Index,
        ledger::{DisruptionEvent, Ledger, Now, Phase},
    },
    policy::{opt_in::Rules, refusal::Refusal},
    process::lock,
};

/// Takes requests for scale-downs, and holds what the drivers of this replica share.
pub struct ScaleDowns {
    pub services: Services,
    pub runner: Arc<Runner>,
    /// The name of the ConfigMap that takes the place of the `last-downscale` annotation.
    pub zone_tracker: Option<String>,
    pub rules: Rules,
    pub reporter: Arc<dyn Reporter>,
    /// Counts the drivers that hold a call window.
    pub(super) open_windows: TaskTracker,
    /// The records that this replica was asked for, and drives even if it does not lead.
    asked_for: Mutex<BTreeSet<RecordId>>,
    stopping: Arc<AtomicBool>,
}

impl ScaleDowns {
    pub fn new(
        services: Services,
        runner: Runner,
        reporter: Arc<dyn Reporter>,
        zone_tracker: Option<String>,
        rules: Rules,
    ) -> Arc<Self> {
        Arc::new(Self {
            services,
            runner: Arc::new(runner),
            zone_tracker,
            rules,
            reporter,
            open_windows: TaskTracker::new(),
            asked_for: Mutex::default(),
            stopping: Arc::default(),
        })
    }

    /// Whether this replica drives the record.
    ///
    /// The leader drives them all. So that a blocking request does not depend on there being a
    /// leader, the replica that was asked drives its record too, until only long waits are left.
    pub fn drives(&self, id: &RecordId) -> bool {
        // The record is read under the lock, or a request could join just after we have looked.
        let mut asked_for = lock(&self.asked_for);
        if asked_for.contains(id) && !self.is_awaited(id) {
            asked_for.remove(id);
        }
        self.services.process.is_leader() || id.ledger.is_spare() || asked_for.contains(id)
    }

    /// Whether a client of a blocking scale-down may still be waiting on this record.
    fn is_awaited(&self, id: &RecordId) -> bool {
        self.services.view(&id.namespace, &id.ledger, |view| {
            let Some(record) = view.ledger.sets.get(&id.key) else {
                return false;
            };
            let mut disruptions = record.disruptions.scale_downs();
            let is_under_way = disruptions
                .any(|disruption| !matches!(disruption.phase, Phase::Queued | Phase::Failed));
            record.deferred.is_none()
                && (is_under_way || record.stamp_owed || record.failure.is_some())
        })
    }

    fn start_driving(&self, id: &RecordId) {
        lock(&self.asked_for).insert(id.clone());
        let change = Change::In(id.namespace.clone(), Topic::Set(id.key.clone()));
        self.services.process.announce(&change);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Makes a decision about the subject's record, and reports its events once it is stored.
    pub async fn decide<T: Send + 'static>(
        &self,
        subject: Subject,
        mut decide: impl FnMut(&Index, &mut Ledger, &Now) -> Result<(T, Vec<DisruptionEvent>), Refusal>
        + Send
        + 'static,
    ) -> Result<T, Refusal> {
        let cache = self.services.cache.clone();
        let namespace = subject.id.namespace.clone();
        let change = move |ledger: &mut Ledger, now: &Now| match cache
            .read(&namespace, |index| decide(index, ledger, now))
        {
            Ok((decision, events)) => (Ok(decision), events),
            Err(refusal) => (Err(refusal), Vec::new()),
        };
        report::edit_and_report(&self.services, &self.reporter, subject, change).await?
    }
}
