//! Tells people what a disruption did: each event gets a log line, a metric and a Kubernetes Event.

use std::{sync::Arc, time::Duration};

use super::{RecordId, Services, event_text};
use crate::{
    cluster::{
        cache::Cache,
        events::{Event, Recorder},
    },
    model::{
        ledger::{DisruptionEvent, Ledger, Now, Requester},
        names::first_few,
        ordinals::Ordinal,
        workload::{Key, Workload},
    },
    policy::refusal::Refusal,
    telemetry::metrics::Metrics,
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

/// The server's reporter.
pub struct Announcer {
    pub metrics: Arc<Metrics>,
    pub events: Recorder,
    pub cache: Arc<Cache>,
}

impl Reporter for Announcer {
    fn prepared_after(&self, took: Duration) {
        self.metrics.prepared(took);
    }

    fn report(&self, subject: &Subject, event: &DisruptionEvent) {
        let RecordId { namespace, key, .. } = &subject.id;
        let Requester { uid, user } = &subject.requester;
        // At this level the span is kept whatever `-log.level` is, so a warning has its fields too.
        let _span =
            tracing::error_span!(parent: None, "downscale", namespace, set = key.name, uid, user)
                .entered();
        log(key, event);
        let (label, reason, warning) = classify(event);
        self.metrics.downscale_event(label);
        self.events.record(Event {
            namespace: namespace.clone(),
            about: key.into(),
            uid: subject.uid.clone(),
            warning,
            reason,
            message: event_text::describe(namespace, key, event, |ordinal| {
                self.cache.describe_pod(namespace, key, ordinal)
            }),
        });
    }
}

/// The metric's label, the Kubernetes Event's reason, and whether that Event is a warning.
fn classify(event: &DisruptionEvent) -> (&'static str, &'static str, bool) {
    match event {
        DisruptionEvent::Prepared(_) => ("prepared", "DownscalePrepared", false),
        DisruptionEvent::StepDone(..) => ("step-done", "PlanStepDone", false),
        DisruptionEvent::StepStuck(_) => ("step-stuck", "PlanStepStuck", true),
        DisruptionEvent::StepSkipped(..) | DisruptionEvent::StepLeftOut(..) => {
            ("step-skipped", "PlanStepSkipped", true)
        }
        DisruptionEvent::LeaderGoesLast(_) => ("leader-last", "RolloutLeaderLast", false),
        DisruptionEvent::LeaderUnknown(..) => ("leader-unknown", "RolloutLeaderUnknown", true),
        DisruptionEvent::RestartWaiting(..) => ("restart-waiting", "RestartWaiting", true),
        DisruptionEvent::RestartGivenUp(..) => ("restart-given-up", "RestartGivenUp", true),
        DisruptionEvent::HandOverUndone(_) => ("hand-over-undone", "HandOverUndone", false),
        DisruptionEvent::Removing(_) => ("removing", "DownscaleRemoving", false),
        DisruptionEvent::StillGoing(..) | DisruptionEvent::Replacing(_) => {
            ("past-no-return", "DownscalePastNoReturn", true)
        }
        DisruptionEvent::VolumeLeft(_) => ("volume-left", "DownscaleVolumeLeft", false),
        DisruptionEvent::ReturnedOnOldVolume(_) => ("old-volume", "DownscaleOldVolume", true),
        DisruptionEvent::Skipped(_) => ("skipped", "DownscaleSkipped", true),
        DisruptionEvent::Refused(_) => ("refused", "DownscaleRefused", true),
        DisruptionEvent::Abandoned(_) => ("abandoned", "DownscaleRefused", true),
        DisruptionEvent::Queued(_) => ("queued", "DownscaleQueued", false),
        DisruptionEvent::Cancelled(_) => ("cancelled", "DownscaleCancelled", false),
        DisruptionEvent::Deferred(_) => ("deferred", "DownscaleDeferred", false),
        DisruptionEvent::Waiting(_) => ("waiting", "DownscaleWaiting", false),
        DisruptionEvent::Committed(_) => ("committed", "DownscaleCommitted", false),
        DisruptionEvent::Stalled(_) | DisruptionEvent::StuckTerminating(_) => {
            ("stalled", "DownscaleStalled", true)
        }
        DisruptionEvent::UncleanExits(_) => ("unclean-exit", "DownscaleUncleanExit", true),
        DisruptionEvent::ExitUnknown(_) => ("exit-unknown", "DownscaleExitUnknown", false),
        DisruptionEvent::Undone(_) => ("undone", "DownscaleUndone", false),
        DisruptionEvent::CannotUndo(..) => ("cannot-undo", "DownscaleCannotUndo", true),
    }
}

fn log(key: &Key, event: &DisruptionEvent) {
    let names = |ordinals: &[Ordinal]| first_few(ordinals.iter().map(|ordinal| key.pod(*ordinal)));
    match event {
        DisruptionEvent::Prepared(ordinals) => {
            for ordinal in ordinals {
                tracing::info!(pod = key.pod(*ordinal), "pod prepared");
            }
        }
        DisruptionEvent::StepDone(step, pods) => {
            tracing::info!(step, pods = names(pods), "step done");
        }
        DisruptionEvent::StepStuck(reason) => tracing::warn!(reason, "step is stuck"),
        DisruptionEvent::StepSkipped(ordinal, step)
        | DisruptionEvent::StepLeftOut(ordinal, step) => {
            tracing::warn!(step, pod = key.pod(*ordinal), "step skipped");
        }
        DisruptionEvent::LeaderGoesLast(ordinal) => {
            tracing::info!(pod = key.pod(*ordinal), "leader is rolled last");
        }
        DisruptionEvent::LeaderUnknown(ordinal, reason) => {
            tracing::warn!(
                pod = key.pod(*ordinal),
                reason,
                "cannot tell whether pod leads"
            );
        }
        DisruptionEvent::RestartWaiting(ordinal, reason) => {
            tracing::warn!(pod = key.pod(*ordinal), reason, "restart waits");
        }
        DisruptionEvent::RestartGivenUp(ordinal, reason) => {
            tracing::warn!(pod = key.pod(*ordinal), reason, "restart given up");
        }
        DisruptionEvent::HandOverUndone(ordinal) => {
            tracing::info!(pod = key.pod(*ordinal), "hand-over undone");
        }
        DisruptionEvent::Removing(ordinal) => {
            tracing::info!(
                pod = key.pod(*ordinal),
                "pod is past the point of no return"
            );
        }
        DisruptionEvent::StillGoing(pods, replicas) => {
            tracing::warn!(pods = names(pods), replicas, "removed pods still go");
        }
        DisruptionEvent::Replacing(ordinal) => {
            tracing::warn!(pod = key.pod(*ordinal), "removed pod is replaced");
        }
        DisruptionEvent::VolumeLeft(advice) => tracing::info!(advice, "removed pod has gone"),
        DisruptionEvent::ReturnedOnOldVolume(advice) => {
            tracing::warn!(advice, "pod is on a removed member's volume");
        }
        DisruptionEvent::Undone(ordinals) => {
            for ordinal in ordinals {
                tracing::info!(pod = key.pod(*ordinal), "preparation undone");
            }
        }
        DisruptionEvent::UncleanExits(exits) => {
            for (ordinal, exit) in exits {
                tracing::error!(
                    pod = key.pod(*ordinal),
                    code = exit.code,
                    "pod did not exit cleanly"
                );
            }
        }
        DisruptionEvent::ExitUnknown(pods) => {
            tracing::info!(pods = names(pods), "pods have gone unobserved");
        }
        DisruptionEvent::Skipped(pods) => tracing::warn!(pods = names(pods), "pods go unprepared"),
        // The webhook logs every refusal as it answers.
        DisruptionEvent::Refused(_) => {}
        DisruptionEvent::Queued(reason) => tracing::info!(reason, "downscale queued"),
        DisruptionEvent::Cancelled(reason) => tracing::info!(reason, "downscale cancelled"),
        DisruptionEvent::Deferred(replicas) => tracing::info!(replicas, "downscale deferred"),
        DisruptionEvent::Waiting(reason) => tracing::info!(reason, "deferred downscale waits"),
        DisruptionEvent::Abandoned(reason) => tracing::warn!(reason, "downscale abandoned"),
        DisruptionEvent::Committed(pods) => {
            tracing::info!(pods = names(pods), "downscale committed");
        }
        DisruptionEvent::Stalled(pods) => {
            tracing::warn!(pods = names(pods), "departing pods are not being deleted");
        }
        DisruptionEvent::StuckTerminating(pods) => {
            tracing::warn!(pods = names(pods), "departing pods are stuck terminating");
        }
        DisruptionEvent::CannotUndo(ordinal, reason) => {
            tracing::error!(pod = key.pod(*ordinal), reason, "cannot undo preparation");
        }
    }
}
