//! Keeps the gauges in step with the ledgers and with leadership, on every replica.

use std::sync::Arc;

use crate::{downscale::Downscaler, telemetry::metrics::Metrics};

pub async fn run(downscaler: Arc<Downscaler>, metrics: Arc<Metrics>) {
    let (process, journals) = (&downscaler.parts.process, &downscaler.parts.journals);
    loop {
        let changed = process.changed();
        metrics.set_leader(process.is_leader());
        for journal in journals.all() {
            let entries = &journal.view().ledger.scale_downs;
            let open = entries.values().filter(|entry| entry.deferred.is_some() || !entry.pods.is_empty()).count();
            metrics.set_ledger(&journal.namespace, open, entries.values().map(|entry| entry.debtors().count()).sum());
        }
        changed.await;
    }
}
