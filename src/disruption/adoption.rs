//! The reads on which an adoption is decided. It is never a disruption of ours, so nothing is recorded.

use std::sync::Arc;

use super::Services;
use crate::{
    model::{
        index::possible_sets,
        ledger::LedgerName,
        ordinals::{Ordinals, ordinal_in},
        pod::{Pod, Pods},
        workload::{Kind, Workload},
    },
    policy::{adoption, refusal::Refusal},
};

/// Judges a set that is about to be created. If it passes unchecked, the result is a warning.
pub async fn check_creation(
    services: &Services,
    set: &Workload,
) -> Result<Option<String>, Refusal> {
    let Services { cache, api, .. } = services;
    let has_no_pods = cache.read(&set.namespace, |index| {
        index.pods_named(&set.key).next().is_none()
    });
    if has_no_pods && cache.trust(&set.namespace).is_ok() {
        return Ok(None);
    }
    // The cache may not show yet that the pods have been orphaned.
    let all = Ordinals::all();
    let pods = api.pods(&set.namespace, &set.key, Some(&set.selector), &all);
    match pods.await {
        Ok(pods) => check(services, set, &pods).map(|()| None),
        // A first install must work even if stepdown's permissions are still on their way.
        Err(error) if has_no_pods => Ok(Some(format!(
            "stepdown has not checked whether this set adopts pods: {error}"
        ))),
        Err(error) => Err(Refusal::unreadable("its pods", error)),
    }
}

/// Judges a pod that is about to get its owner.
pub async fn check_pod(services: &Services, namespace: &str, pod: Arc<Pod>) -> Result<(), Refusal> {
    for key in possible_sets(&pod.name) {
        let set = match services.api.workload(namespace, &key).await {
            Ok(set) => set.filter(|set| pod.owner.as_ref() == Some(&set.uid)),
            // Kruise's sets are not guarded without the permission to read them.
            Err(error) if error.is_denial() && key.kind == Kind::AdvancedStatefulSet => None,
            Err(error) => return Err(Refusal::unreadable("its set", error)),
        };
        if let Some((set, ordinal)) = set.zip(ordinal_in(&pod.name, &key.name)) {
            let orphan = Pod {
                owner: None,
                ..Pod::clone(&pod)
            };
            return check(services, &set, &Pods::from([(ordinal, Arc::new(orphan))]));
        }
    }
    Ok(())
}

fn check(services: &Services, set: &Workload, pods: &Pods) -> Result<(), Refusal> {
    services.view(&set.namespace, &LedgerName::of(set), |view| {
        adoption::check(view, set, pods)
    })
}
