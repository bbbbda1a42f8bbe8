use tokio::time::Instant;

use super::{simulation::Simulation, *};
use crate::{
    model::{
        fixtures,
        ledger::{Asker, Timing},
    },
    policy::{admit::Purpose, refusal::Refusal},
};

#[tokio::test(start_paused = true)]
async fn a_request_that_is_still_reading_at_sigterm_does_not_join_a_ledger_in_memory() {
    let (set, timing) = (fixtures::set("db", 2), Timing::new(Duration::from_secs(40), Duration::from_secs(5)));
    let simulation = Simulation::new(1, vec![set.clone()], timing, true);
    let parts = simulation.start_replica().downscaler.parts.clone();
    let journals = Journals::new(parts.process.clone(), timing);
    journals.keep_in_memory();
    let downscaler = Downscaler::new(Parts { journals, ..parts });
    let change = Change {
        shape: set.shape.with_replicas(1),
        set: Arc::new(set),
        purpose: Purpose::Block,
        asker: Asker::default(),
        carried_stamp: None,
        dry_run: false,
    };

    let request = downscaler.request(&change, Instant::now() + timing.grace);
    let (answer, ()) = tokio::join!(biased; request, downscaler.wind_down(timing.grace));

    assert_eq!(answer, Err(Refusal::Stopping));
    assert!(simulation.world().zones[0].marked.is_empty());
}
