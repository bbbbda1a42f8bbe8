//! Tells people what a disruption did: each event gets a log line, a metric and a Kubernetes Event.

use std::{sync::Arc, time::Duration};

use super::{
    RecordId, event_text,
    report::{Reporter, Subject},
};
use crate::{
    cluster::{
        cache::Cache,
        events::{Event, Recorder},
    },
    model::{
        ledger::{DisruptionEvent, Requester},
        names::first_few,
        ordinals::Ordinal,
        workload::Key,
    },
    telemetry::metrics::Metrics,
};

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
