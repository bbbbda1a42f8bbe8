//! `/admission/pod-eviction`: holds evictions to their zone-aware budget and their drain plan.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    envelope::{Admission, Route},
    verdict::Verdict,
};
use crate::{
    cluster::{
        events::{Event, Recorder},
        objects::nullable,
        paths::BUDGETS,
    },
    disruption::{
        Services,
        eviction::{Preconditions, check_preconditions, evict},
    },
    model::names::is_object_name,
    policy::{refusal::Refusal, reservations::Grant},
    telemetry::metrics::Metrics,
};

/// What evictions share with the deletions that are judged as evictions.
pub struct Evictions {
    pub services: Services,
    pub metrics: Arc<Metrics>,
    pub events: Recorder,
}

impl Evictions {
    /// The verdict on every pod, if the server runs without evictions.
    pub fn if_turned_off(&self, namespace: &str) -> Option<Verdict> {
        let cache = &self.services.cache;
        let is_off = cache.trust(namespace).is_ok() && cache.feed(namespace, BUDGETS).is_none();
        is_off.then(|| {
            Verdict::allow("pod-not-in-scope")
                .warn(["stepdown runs with -evictions.enabled=false".to_owned()])
        })
    }

    /// The verdict on a pod that may go. `grant` is `None` if the pod is gone already.
    pub fn allow(grant: Option<Grant>, namespace: &str, pod: &str, dry_run: bool) -> Verdict {
        match grant {
            None => Verdict::allow("pod-not-found"),
            Some(Grant::NoBudget) => Verdict::allow("pod-not-in-scope"),
            Some(Grant::NotRunning) => {
                Verdict::allow("pod-not-ready").warn(["pod is not ready".to_owned()])
            }
            Some(Grant::AfterSteps) => Verdict::allow("allowed").warn([format!(
                "{pod} would first go through the steps of its drain plan, which a dry run does \
                 not take"
            )]),
            Some(Grant::Reserved) => {
                tracing::info!(namespace, pod, dry_run, "eviction allowed");
                Verdict::allow("allowed")
            }
        }
    }

    /// Leaves the reason on the pod, since some node autoscalers do not show it.
    fn note_refusal(&self, namespace: &str, name: &str, refusal: &Refusal) {
        let pod = self
            .services
            .cache
            .read(namespace, |index| index.pods.get(name).cloned());
        if let Some(pod) = pod {
            self.events
                .record_now_and_then(&pod.uid, refusal.label(), || {
                    let message = format!("Not evicted because {refusal}");
                    Event::on_pod(namespace, &pod, "EvictionRefused", message)
                });
        }
    }
}

pub struct PodEviction(pub Arc<Evictions>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Eviction {
    #[serde(deserialize_with = "nullable")]
    delete_options: DeleteOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    #[serde(deserialize_with = "nullable")]
    dry_run: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    preconditions: Preconditions,
}

impl Route for PodEviction {
    const NAME: &'static str = "pod-eviction";
    const REFUSED: &'static str = "eviction refused";
    type Object = Eviction;

    async fn decide(&self, admission: &Admission<'_, Eviction>) -> Verdict {
        let metrics = &self.0.metrics.budgets;
        let _in_flight = metrics.evicting();
        let verdict = judge(&self.0, admission).await;
        metrics.eviction(
            verdict.reason,
            verdict.denial.as_ref().map_or(200, |denial| denial.code),
        );
        verdict
    }
}

async fn judge(evictions: &Evictions, admission: &Admission<'_, Eviction>) -> Verdict {
    let services = &evictions.services;
    let request = admission.request;
    let namespace = &request.namespace;
    let name = &request.name;
    if request.operation != "CREATE" || request.sub_resource != "eviction" || name.is_empty() {
        return Verdict::deny(
            "invalid-request",
            400,
            "the request is not the creation of a named pod's eviction".into(),
            None,
        );
    }
    if !is_object_name(name) {
        // No pod can have this name, which the API server will tell the client itself.
        return Verdict::allow("pod-not-found");
    }
    if let Some(verdict) = evictions.if_turned_off(namespace) {
        return verdict;
    }
    let no_options = DeleteOptions::default();
    let eviction = request.object.as_ref();
    let options = eviction.map_or(&no_options, |eviction| &eviction.delete_options);
    // `kubectl drain --dry-run=server` says so only in the Eviction.
    let dry_run = request.dry_run || !options.dry_run.is_empty();
    let decision = async {
        check_preconditions(services, namespace, name, &options.preconditions).await?;
        evict(services, namespace, name, dry_run).await
    };
    match decision.await {
        Ok(grant) => Evictions::allow(grant, namespace, name, dry_run),
        // The answer has no Retry-After. A drain retries by itself, and other clients would hold
        // their connection for ten rounds.
        Err(refusal) => {
            if !dry_run {
                evictions.note_refusal(namespace, name, &refusal);
            }
            let message = refusal.denying(&format!("eviction of pod {name} in {namespace}"));
            Verdict::deny(refusal.eviction_label(), refusal.code(), message, None)
        }
    }
}
