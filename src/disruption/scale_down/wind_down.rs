//! What a stopping process does about its scale-downs.
//!
//! It closes its call windows, so that a successor need not wait them out. And it undoes what only
//! its memory knows of, since no successor would learn of that.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::timeout;

use super::ScaleDowns;
use crate::{
    disruption::{
        RecordId,
        report::{self, Subject},
    },
    model::{
        change::Change,
        ledger::{DisruptionEvent, Ledger, Now, SetRecord},
    },
};

/// How long a stopping process stays to undo what only its memory knows of.
const UNDO_PATIENCE: Duration = Duration::from_secs(10);
const WINDOW_PATIENCE: Duration = Duration::from_secs(2);

impl ScaleDowns {
    /// Blocking scale-downs that are under way get `patience` to finish. The webhooks must still be
    /// served meanwhile, since the fence may have to pass them.
    pub async fn wind_down(&self, patience: Duration) {
        self.stopping.store(true, Ordering::Relaxed);
        self.services.process.announce(&Change::Everywhere);
        for (subject, _) in self.records_in_memory() {
            // This waits for an edit that has not seen `stopping`. Memory cannot fail to be written.
            let _ = self
                .services
                .decide(&subject.id.namespace, &subject.id.ledger, |_, _, _| ())
                .await;
        }
        self.wait_until_none(patience, SetRecord::is_blocking).await;
        for (subject, _) in self.records_in_memory() {
            let key = subject.id.key.clone();
            let cancel = move |ledger: &mut Ledger, now: &Now| {
                let record = ledger.sets.get_mut(&key);
                let event = record
                    .filter(|record| record.can_be_given_up())
                    .map(|record| record.cancel("stepdown is shutting down. Retry.", now));
                ((), Vec::from_iter(event))
            };
            let _ = report::edit_and_report(&self.services, &self.reporter, subject, cancel).await;
        }
        self.wait_until_none(UNDO_PATIENCE, |record| {
            record.debtors().next().is_some() || record.stamp_owed
        })
        .await;
        for (subject, record) in self.records_in_memory() {
            for ordinal in record.debtors() {
                let why = "stepdown is shutting down, and its ledger is in memory".into();
                self.reporter
                    .report(&subject, &DisruptionEvent::CannotUndo(ordinal, why));
            }
        }
        self.open_windows.close();
        let _ = timeout(WINDOW_PATIENCE, self.open_windows.wait()).await;
    }

    async fn wait_until_none(&self, patience: Duration, is_busy: impl Fn(&SetRecord) -> bool) {
        let is_quiet = || {
            !self
                .records_in_memory()
                .iter()
                .any(|(_, record)| is_busy(record))
        };
        let _ = timeout(
            patience,
            self.services.process.until(|| is_quiet().then_some(())),
        )
        .await;
    }

    fn records_in_memory(&self) -> Vec<(Subject, SetRecord)> {
        let mut records = Vec::new();
        for namespace in self.services.cache.namespaces() {
            self.services.cache.read(&namespace, |index| {
                let ledgers = index.ledgers.all().map(|copy| &copy.ledger);
                for ledger in
                    ledgers.filter(|ledger| !self.services.ledgers.is_durable(&ledger.name))
                {
                    for (key, record) in &ledger.sets {
                        let id = RecordId {
                            namespace: namespace.clone(),
                            ledger: ledger.name.clone(),
                            key: key.clone(),
                        };
                        let subject = Subject {
                            id,
                            uid: record.uid.clone(),
                            requester: record.requester.clone(),
                        };
                        records.push((subject, record.clone()));
                    }
                }
            });
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use crate::{
        disruption::scale_down::Request,
        ledger::Ledgers,
        model::ledger::Requester,
        policy::{admit::Purpose, refusal::Refusal},
        testing::{
            fixtures,
            simulation::{Simulation, Without},
        },
    };

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_still_reading_at_sigterm_does_not_join_a_ledger_in_memory() {
        let set = fixtures::set("db", 2);
        let simulation = Simulation::new(1, vec![set.clone()], Without::Nothing);
        let scale_downs = simulation
            .start_replica_with(Ledgers::keep_in_memory)
            .scale_downs;
        let grace = simulation.timing.grace;

        let request = Request::to_count(set.into(), 1, Purpose::Block, Requester::default());
        let asked = scale_downs.request(&request, Instant::now() + grace);
        let (answer, ()) = tokio::join!(biased; asked, scale_downs.wind_down(grace));

        assert_eq!(answer, Err(Refusal::Stopping));
        assert!(simulation.world().zones[0].marked.is_empty());
    }
}
