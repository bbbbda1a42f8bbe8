//! What a scale-down must wait for among the pods of its own set.

use super::View;
use crate::{
    model::{
        ledger::{Disruption, Phase},
        ordinals::Ordinal,
        workload::Workload,
    },
    policy::{
        departure::Departure,
        refusal::{Down, Refusal},
        zones::{self, Place},
    },
};

/// Refuses while a pod is being restarted under the set's drain plan. Otherwise each of the two
/// could go on a check that was made before the other.
pub(super) fn restarts_have_ended(
    view: View<'_>,
    set: &Workload,
    departure: Option<&Departure>,
) -> Result<(), Refusal> {
    let is_awaited = |reservation: &&Disruption| {
        let ordinal = reservation.ordinal;
        let pod = view.index.pod_of(set, ordinal);
        // A scale-down may be the very way to be rid of a pod that never gets ready, or to make room
        // for one that fits on no node.
        let is_broken = reservation.phase == Phase::Cleared
            && (!reservation.drained || pod.is_some_and(|pod| pod.stuck));
        let is_excused = pod.is_none_or(|pod| !pod.ready)
            && (is_broken || is_departing(view, set, departure, ordinal));
        reservation.restart.is_some() && reservation.holds_zone() && !is_excused
    };
    let records = view.records(&set.key);
    match records
        .flat_map(|record| record.disruptions.reservations())
        .find(is_awaited)
    {
        Some(reservation) => Err(Refusal::GroupReserved {
            set: set.key.name.clone(),
            pod: set.key.pod(reservation.ordinal),
        }),
        None => Ok(()),
    }
}

/// Whether this or an earlier scale-down takes the pod. Until the departure has been read, any pod may
/// be a part of it.
fn is_departing(
    view: View<'_>,
    set: &Workload,
    departure: Option<&Departure>,
    ordinal: Ordinal,
) -> bool {
    departure.is_none_or(|departure| departure.ordinals.contains(ordinal))
        || view
            .scale_down_of(&set.key, ordinal)
            .is_some_and(Disruption::is_scaled_away)
}

/// In a set that spans several zones, refuses to stop a ready pod while another zone has one down.
/// Pods that are to go anyway do not count while they are merely unready.
pub(super) fn other_zones_are_whole(
    view: View<'_>,
    set: &Workload,
    departure: &Departure,
) -> Result<(), Refusal> {
    if !set.spans_zones() {
        return Ok(());
    }
    let Some((highest, _)) = departure.pods.iter().rfind(|(_, pod)| pod.ready) else {
        return Ok(());
    };
    let own_place = zones::place_of(view, set, *highest);
    let wanted = set.wanted();
    for (place, part) in zones::parts(view, set) {
        // Pods that have never run were in no zone.
        if place == own_place || place == Place::Unplaced {
            continue;
        }
        let mut down = Down {
            unknown: part.missing,
            ..Down::default()
        };
        for (ordinal, pod) in &part.pods {
            let scale_down = view.scale_down_of(&set.key, *ordinal);
            if !wanted.contains(*ordinal)
                || scale_down.is_some_and(|pod| pod.phase == Phase::Stopping)
            {
                down.not_ready += 1;
            } else if !pod.stuck && view.is_reserved(&set.key, *ordinal) {
                down.reserved.push(pod.name.clone());
            } else if !pod.ready && !is_departing(view, set, Some(departure), *ordinal) {
                down.not_ready += 1;
            }
        }
        if down.total() > 0 {
            return Err(Refusal::TooManyDown {
                down,
                place: place.describe(view, &set.key),
                rule: super::own_limits::ONE_ZONE.into(),
            });
        }
    }
    Ok(())
}
