//! `/admission/guard-delete`: judges the deletion of a set or a pod that has opted in by its label.
//!
//! The shipped registration keeps every request that must always pass from reaching us, so that it
//! passes while we are down too. The same are let through here, for registrations written by hand.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    envelope::{Admission, Route},
    pod_eviction::Evictions,
    verdict::Verdict,
};
use crate::{
    cluster::objects,
    disruption::eviction::{self, check_preconditions},
    model::{
        names::is_object_name,
        settings::GUARD_DELETE,
        workload::{Kind, Workload},
    },
    policy::deletion,
};

/// A client resends its request ten times by itself, which is enough for most hand-overs.
const RESEND_AFTER_SECONDS: u64 = 2;

pub struct GuardDelete(pub Arc<Evictions>);

/// The set or the pod that is to be deleted.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Deleted {
    metadata: objects::Meta,
}

impl Route for GuardDelete {
    const NAME: &'static str = "guard-delete";
    const REFUSED: &'static str = "deletion refused";
    type Object = Deleted;

    async fn decide(&self, admission: &Admission<'_, Deleted>) -> Verdict {
        self.judge(admission)
            .await
            .unwrap_or_else(|verdict| verdict)
    }
}

impl GuardDelete {
    /// The error is the verdict on a review that cannot be read.
    async fn judge(&self, admission: &Admission<'_, Deleted>) -> Result<Verdict, Verdict> {
        let request = admission.request;
        // A request that deletes a whole collection has no name, so the object's own is used.
        let Some(Deleted { metadata }) = request
            .old_object
            .as_ref()
            .filter(|_| request.operation == "DELETE")
        else {
            return Ok(Verdict::allow("other-kind"));
        };
        if metadata.labels.get(GUARD_DELETE) != Some("true") || !is_object_name(&metadata.name) {
            return Ok(Verdict::allow("not-opted-in"));
        }
        if metadata.deletion_timestamp.is_some()
            || deletion::is_kubernetes(&request.user_info.username)
        {
            return Ok(Verdict::allow("exempt"));
        }
        match Kind::of_resource(&request.resource.group, &request.resource.plural) {
            Some(kind) if kind.is_stateful() => {
                let object = admission.parse_as::<objects::Workload>()?.old_object;
                let mut set = object.unwrap_or_default().into_model(kind);
                set.namespace.clone_from(&request.namespace);
                Ok(self.judge_set(&set, request.options.orphans()))
            }
            None if request.resource.plural == "pods" => self.judge_pod(admission).await,
            _ => Ok(Verdict::allow("other-kind")),
        }
    }

    fn judge_set(&self, set: &Workload, orphans: bool) -> Verdict {
        let Workload { namespace, key, .. } = set;
        let cache = &self.0.services.cache;
        match cache.read(namespace, |index| deletion::check_set(index, set, orphans)) {
            Ok(()) => Verdict::allow("no-pod-departs"),
            Err(refusal) => Verdict::refuse(
                &format!("deletion of statefulset {} in {namespace}", key.name),
                &refusal,
            ),
        }
    }

    async fn judge_pod(&self, admission: &Admission<'_, Deleted>) -> Result<Verdict, Verdict> {
        let services = &self.0.services;
        let namespace = &admission.request.namespace;
        if let Some(verdict) = self.0.if_turned_off(namespace) {
            return Ok(verdict);
        }
        let object = admission.parse_as::<objects::Pod>()?.old_object;
        let pod = object.unwrap_or_default().into_model();
        let dry_run = admission.request.dry_run;
        let decision = async {
            check_preconditions(
                services,
                namespace,
                &pod.name,
                &admission.request.options.preconditions,
            )
            .await?;
            eviction::delete(services, namespace, &pod, dry_run).await
        };
        let name = &pod.name;
        Ok(match decision.await {
            Ok(grant) => Evictions::allow(grant, namespace, name, dry_run),
            Err(refusal) => {
                let mut message =
                    refusal.denying(&format!("deletion of pod {name} in {namespace}"));
                let unlabel = format!("`kubectl label -n {namespace} pod/{name} {GUARD_DELETE}-`");
                // The refusal of a failing step gives this way out itself.
                if !message.contains(&unlabel) {
                    message = format!("{message} To delete it regardless, first run {unlabel}.");
                }
                let resend = refusal.is_under_way().then_some(RESEND_AFTER_SECONDS);
                Verdict::deny(refusal.label(), refusal.code(), message, resend)
            }
        })
    }
}
