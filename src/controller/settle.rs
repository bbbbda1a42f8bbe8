//! The leader drives every open entry, so that none depends on the replica that opened it.

use std::sync::Arc;

use crate::downscale::Downscaler;

pub async fn run(downscaler: Arc<Downscaler>) {
    let (process, journals) = (&downscaler.parts.process, &downscaler.parts.journals);
    loop {
        let changed = process.changed();
        if process.is_leader() {
            for journal in journals.all() {
                for key in journal.view().ledger.scale_downs.keys() {
                    downscaler.drive(&journal, key);
                }
            }
        }
        changed.await;
    }
}
