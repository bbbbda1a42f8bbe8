//! Frees an `OrderedReady` set whose departing pods turned unready when they were prepared.
//!
//! Its controller deletes from the highest ordinal down, but deletes an unready pod only if that is
//! the lowest unready one. So with two unready departing pods it waits for ever, and we delete the
//! highest in its place.

use std::sync::Arc;

use super::Facts;
use crate::model::{
    index::Index,
    ledger::{Cause, Phase, SetRecord},
    ordinals::Ordinal,
    pod::Pod,
    workload::Workload,
};

/// The pod that the controller should delete next and never will, as far as the cache shows.
pub(super) fn blocked_pod(
    index: &Index,
    set: &Workload,
    record: &SetRecord,
) -> Option<(Ordinal, Arc<Pod>)> {
    if !set.ordered {
        return None;
    }
    let wanted = record.wanted_in(&set.shape);
    let (staying, departing): (Vec<_>, Vec<_>) = index
        .pods_of(set)
        .partition(|(ordinal, _)| wanted.contains(*ordinal));
    // The controller also waits while a pod that stays is down. That is on purpose, and it ends.
    let is_whole = staying.iter().filter(|(_, pod)| pod.ready).count() as u64 == wanted.len();
    let is_progressing = departing.iter().any(|(_, pod)| pod.terminating);
    let unready = departing.iter().filter(|(_, pod)| !pod.ready).count();
    let (ordinal, highest) = departing.into_iter().max_by_key(|(ordinal, _)| *ordinal)?;
    (is_whole && !is_progressing && unready > 1 && !highest.ready)
        .then(|| (ordinal, highest.clone()))
}

/// The pod that [`blocked_pod`] found, if the facts agree and its scale-down was one that we admitted.
pub(super) fn pod_to_delete(record: &SetRecord, facts: Facts<'_>) -> Option<Arc<Pod>> {
    let (ordinal, cached) = facts.watched.blocked.as_ref()?;
    let set = facts.set.filter(|set| !set.controller_lags())?;
    let pod = facts
        .pod(record, *ordinal)
        .filter(|pod| pod.uid == cached.uid)?;
    let may_go = !pod.started
        || record
            .disruptions
            .get(Cause::ScaleDown, *ordinal)
            .is_some_and(|disruption| {
                disruption.phase == Phase::Stopping
                    && (disruption.cleared.is_some() || disruption.is_prepared(&record.plan))
            });
    let is_unwanted = !record.wanted_in(&set.shape).contains(*ordinal);
    (may_go && is_unwanted && !pod.ready && !pod.terminating).then(|| pod.clone())
}
