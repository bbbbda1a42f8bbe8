//! Hands the events of a ledger's edit to a [`Reporter`], once that edit is stored. The server's
//! reporter is the [`Announcer`](super::announcer::Announcer).

use std::{sync::Arc, time::Duration};

use super::{RecordId, Services};
use crate::{
    model::{
        ledger::{DisruptionEvent, Ledger, Now, Requester},
        workload::Workload,
    },
    policy::refusal::Refusal,
};

/// The set that something happened to, and at whose request.
#[derive(Clone, Debug)]
pub struct Subject {
    pub id: RecordId,
    /// The set's uid.
    pub uid: String,
    pub requester: Requester,
}

impl Subject {
    pub fn of(set: &Workload, requester: &Requester) -> Self {
        Self {
            id: RecordId::of(set),
            uid: set.uid.clone(),
            requester: requester.clone(),
        }
    }
}

pub trait Reporter: Send + Sync {
    /// This must not block.
    fn report(&self, subject: &Subject, event: &DisruptionEvent);

    /// One pod has acknowledged, this long after its drain began.
    fn prepared_after(&self, _: Duration) {}
}

/// Edits the subject's ledger, and reports the edit's events once it is stored.
pub(super) async fn edit_and_report<T: Send + 'static>(
    services: &Services,
    reporter: &Arc<dyn Reporter>,
    subject: Subject,
    mut change: impl FnMut(&mut Ledger, &Now) -> (T, Vec<DisruptionEvent>) + Send + 'static,
) -> Result<T, Refusal> {
    let handle = services
        .ledgers
        .of(&subject.id.namespace, &subject.id.ledger)?;
    let reporter = reporter.clone();
    let report = Arc::new(move |event: &DisruptionEvent| reporter.report(&subject, event));
    let report_early = report.clone();
    let mut reported = Vec::new();
    let change = move |ledger: &mut Ledger, now: &Now| {
        let (result, mut events) = change(ledger, now);
        // A debt that is dropped is reported first. After the write, a crash would leave nobody who
        // knows of it.
        for dropped in
            events.extract_if(.., |event| matches!(event, DisruptionEvent::CannotUndo(..)))
        {
            if !reported.contains(&dropped) {
                report_early(&dropped);
                reported.push(dropped);
            }
        }
        (result, events)
    };
    let when_stored =
        move |(_, events): &(T, Vec<DisruptionEvent>)| events.iter().for_each(&*report);
    Ok(handle.edit_then(change, when_stored).await?.0)
}
