//! An eviction, which the API server commits once we have allowed it.
//!
//! A refusal comes from the caches alone. An allowance under a budget or a drain plan is written to the
//! ledger first, and so is the request that sets the plan's steps going.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    Services,
    reservation::{confirm_across_ledgers, knows_budgets, read_pod},
};
use crate::{
    cluster::objects::OrdinaryBudget,
    model::{
        index::{Index, possible_sets},
        ledger::{Cause, Ledger, LedgerName, Now},
        names::first_few,
        pod::Pod,
    },
    policy::{
        deletion,
        gate::View,
        refusal::Refusal,
        reservations::{self, Grant},
    },
};

/// What the pod must still be, for the API server to delete it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    uid: Option<String>,
    resource_version: Option<String>,
}

/// Refuses, as the API server would, an eviction that is meant for another pod of this name, or for an
/// older version of it. Otherwise the pod that has the name now would be reserved for nothing.
pub async fn check_preconditions(
    services: &Services,
    namespace: &str,
    name: &str,
    wanted: &Preconditions,
) -> Result<(), Refusal> {
    let cached_uid = services.cache.read(namespace, |index| {
        let pod = index.pods.get(name)?;
        reservations::is_guarded(index, pod).then(|| pod.uid.clone())
    });
    let Some(cached_uid) = cached_uid else {
        return Ok(());
    };
    let differs = |wanted: &Option<String>, found: &str| {
        wanted.as_ref().is_some_and(|wanted| wanted != found)
    };
    if !differs(&wanted.uid, &cached_uid) && wanted.resource_version.is_none() {
        return Ok(());
    }
    let live = services.api.pod_identity(namespace, name).await;
    match live.map_err(|error| Refusal::unreadable("the pod", error))? {
        Some((uid, _)) if differs(&wanted.uid, &uid) => Err(Refusal::Precondition("uid")),
        Some((_, version)) if differs(&wanted.resource_version, &version) => {
            Err(Refusal::Precondition("resourceVersion"))
        }
        Some((uid, _)) if uid != cached_uid => Err(Refusal::Behind),
        _ => Ok(()),
    }
}

/// Judges an eviction, and reserves the pod if it must. Returns `None` if the pod is gone, which the
/// API server will tell the client itself.
pub async fn evict(
    services: &Services,
    namespace: &str,
    name: &str,
    dry_run: bool,
) -> Result<Option<Grant>, Refusal> {
    judge(services, namespace, name, dry_run, OrdinaryBudgets::Unread).await
}

/// Whether the pod's PodDisruptionBudgets have been read for this request already.
#[derive(Clone, Copy, PartialEq)]
enum OrdinaryBudgets {
    Unread,
    HaveRoom,
}

async fn judge(
    services: &Services,
    namespace: &str,
    name: &str,
    dry_run: bool,
    ordinary_budgets: OrdinaryBudgets,
) -> Result<Option<Grant>, Refusal> {
    if let Err(doubt) = knows_budgets(services, namespace) {
        return allow_if_of_no_set(services, namespace, name, doubt).await;
    }
    let cached = services.cache.read(namespace, |index| {
        let pod = index.pods.get(name)?;
        Some((pod.clone(), ledger_of(index, pod)))
    });
    let Some((pod, ledger)) = cached else {
        if !services
            .cache
            .read(namespace, |index| may_be_guarded(index, name))
        {
            return Ok(Some(Grant::NoBudget));
        }
        return judge_uncached(services, namespace, name).await;
    };
    let grant = services.view(namespace, &ledger, |view| {
        reservations::check_eviction(view, &pod)
    })?;
    // A pod that is down goes for free. But if the cache is behind, the name may belong to its
    // healthy replacement.
    if pod.undecodable || (grant != Grant::NoBudget && !pod.ready) {
        let live = read_pod(services, namespace, name).await;
        let Some(live) = live.map_err(|error| Refusal::unreadable("the pod", error))? else {
            return Ok(None);
        };
        if live.ready || live.uid != pod.uid {
            return Err(Refusal::Behind);
        }
    }
    if grant != Grant::Reserved {
        return Ok(Some(grant));
    }

    if pod.ready && ordinary_budgets == OrdinaryBudgets::Unread {
        // The API server asks the PodDisruptionBudgets only after us. If they will plainly refuse, we
        // do, so that the pod is not reserved for nothing. To allow it unreserved would be a race. If
        // they cannot be read, the reservation lapses by itself.
        let budgets = services.api.ordinary_budgets(namespace, &pod.labels).await;
        has_room_in(&budgets.unwrap_or_default())?;
    }

    let grace = services.ledgers.timing.grace;
    let judged = pod.clone();
    let reserve = move |index: &Index, ledger: &mut Ledger, now: &Now| {
        // The pod or its set may have changed while this waited for the writer.
        let is_as_judged = |current: &&Arc<Pod>| {
            current.uid == judged.uid
                && (judged.ready || !current.ready)
                && ledger_of(index, current) == ledger.name
        };
        let current = index
            .pods
            .get(&judged.name)
            .filter(is_as_judged)
            .ok_or(Refusal::Behind)?;
        reservations::evict(index, ledger, current, grace, now)
    };
    if dry_run {
        return match services.rehearse(namespace, &ledger, reserve) {
            // A dry run takes no step, so it would be refused for ever.
            Err(refusal) if refusal.is_under_way() => Ok(Some(Grant::AfterSteps)),
            other => other.map(Some),
        };
    }
    let verdict = services.decide(namespace, &ledger, reserve).await?;
    if verdict.as_ref().err().is_none_or(Refusal::is_at_step) {
        confirm_across_ledgers(services, namespace, &ledger, &pod, Cause::Eviction).await?;
    }
    verdict.map(Some)
}

/// Judges a pod's deletion as its eviction. `pod` is the stored object that the review is about.
pub async fn delete(
    services: &Services,
    namespace: &str,
    pod: &Pod,
    dry_run: bool,
) -> Result<Option<Grant>, Refusal> {
    let ledger = services
        .cache
        .read(namespace, |index| ledger_of(index, pod));
    if services.view(namespace, &ledger, |view| deletion::is_due(view, pod)) {
        return Ok(Some(Grant::Reserved));
    }
    let ordinary_budgets = if pod.ready {
        // The API server holds an eviction to the PodDisruptionBudgets, but not a deletion.
        let budgets = services.api.ordinary_budgets(namespace, &pod.labels).await;
        has_room_in(
            &budgets.map_err(|error| Refusal::unreadable("its PodDisruptionBudgets", error))?,
        )?;
        OrdinaryBudgets::HaveRoom
    } else {
        OrdinaryBudgets::Unread
    };
    judge(services, namespace, &pod.name, dry_run, ordinary_budgets).await
}

/// Whether a pod that the cache does not show could have a budget, a drain plan or an undo owed.
fn may_be_guarded(index: &Index, pod_name: &str) -> bool {
    let mut sets = possible_sets(pod_name).filter_map(|key| index.sets.get(&key));
    !index.budgets.is_empty()
        || sets.any(|set| {
            set.settings.drain_plan().is_some() || index.ledgers.records(&set.key).next().is_some()
        })
}

/// Where the caches are in doubt, lets a pod pass that has nothing to do with a set. Any other is
/// refused for the `doubt`.
async fn allow_if_of_no_set(
    services: &Services,
    namespace: &str,
    name: &str,
    doubt: Refusal,
) -> Result<Option<Grant>, Refusal> {
    match read_pod(services, namespace, name).await {
        Ok(None) => Ok(None),
        Ok(Some(pod)) if !pod.stateful && !pod.is_orphan() => Ok(Some(Grant::NoBudget)),
        _ => Err(doubt),
    }
}

/// Judges a pod that the cache does not show, by a live read.
async fn judge_uncached(
    services: &Services,
    namespace: &str,
    name: &str,
) -> Result<Option<Grant>, Refusal> {
    let Some(pod) = read_pod(services, namespace, name)
        .await
        .or(Err(Refusal::Behind))?
    else {
        return Ok(None);
    };
    let check = |view: View<'_>| reservations::check_uncached_eviction(view, &pod);
    services
        .view(namespace, &LedgerName::default(), check)
        .map(Some)
}

fn has_room_in(budgets: &[OrdinaryBudget]) -> Result<(), Refusal> {
    match budgets {
        [] => Ok(()),
        [only] if only.has_room() => Ok(()),
        [only] => Err(Refusal::OrdinaryBudget(only.metadata.name.clone())),
        several => {
            let names = several.iter().map(|budget| &budget.metadata.name);
            Err(Refusal::OrdinaryBudgetsOverlap(first_few(names)))
        }
    }
}

/// The ledger of the pod's set. A pod that has none is never reserved, so any ledger will do.
pub fn ledger_of(index: &Index, pod: &Pod) -> LedgerName {
    index
        .set_of(pod)
        .map(|(set, _)| LedgerName::of(set))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{
        fixtures,
        simulation::{Simulation, Without},
    };

    #[tokio::test(start_paused = true)]
    async fn a_deletion_reads_the_ordinary_budgets_once() {
        let sets = vec![fixtures::set("a", 2), fixtures::set("b", 2)];
        let pod = fixtures::pod(&sets[0], 0);
        let simulation = Simulation::new(1, sets, Without::Nothing);
        let replica = simulation.start_replica();

        let grant = delete(replica.services(), "ns", &pod, true).await;

        assert_eq!(grant, Ok(Some(Grant::Reserved)));
        assert_eq!(simulation.world().counts["read"], 1);
    }
}
