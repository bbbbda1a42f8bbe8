//! The gate's rules for a scale-down: the other zones must be at rest, whole and up to date.

use std::collections::BTreeMap;

use super::{View, absent, own_pods};
use crate::{
    model::{
        Timestamp,
        ledger::{Cause, Disruption, SetRecord},
        plan::{Catalog, Plan, Stage},
        settings::{Invalid, LAST_DOWNSCALE},
        workload::{Key, Workload},
    },
    policy::{departure::Departure, driver::exits, refusal::Refusal},
};

/// The time of each set's last scale-down as the zone tracker has it, by the set's name.
pub type Tracked = BTreeMap<String, Timestamp>;

pub(super) fn check(
    view: View<'_>,
    set: &Workload,
    departure: Option<&Departure>,
    tracked: &Tracked,
) -> Result<(), Refusal> {
    view.ledgers_are_usable(set, None)?;
    view.sets_are_decodable(set, None)?;
    // Taking away ordinals that never held data disrupts nothing, unless they count in a quorum. A
    // removal cannot be given up, so two zones that began theirs would wait for each other for ever.
    let removes_members = || {
        let plan = Plan::of(set, &Catalog::of(view.index, &set.key));
        plan.is_ok_and(|plan| plan.has_stage(Stage::Remove))
    };
    if departure.is_some_and(|departure| takes_no_data(view, set, departure)) && !removes_members()
    {
        return Ok(());
    }
    let mut group = std::iter::once(set).chain(view.index.peers(set).map(|peer| &**peer));
    if let Some(message) = group.find_map(|member| unclean_exits(view, member)) {
        return Err(Refusal::UncleanExit(message));
    }
    for peer in view.index.peers(set) {
        spacing(view, peer, tracked)?;
    }

    let is_shrinking = |key: &Key| Refusal::GroupBusy {
        set: key.name.clone(),
        zone: view.zone_name(key),
    };
    let busy_zones = view.busy_zones(set, None);
    if let Some(busy) = busy_zones
        .iter()
        .find(|busy| busy.cause == Cause::ScaleDown)
    {
        return Err(is_shrinking(busy.set));
    }
    let under_way = view
        .ledger
        .sets
        .get(&set.key)
        .filter(|record| record.is_open());
    for peer in view.index.peers(set) {
        is_healthy(view, peer, departure, under_way)?;
    }
    absent::check_scale_down(view, set)?;
    if let Some(peer) = view.shrinking_peer(set) {
        return Err(is_shrinking(peer));
    }
    for busy in busy_zones {
        if let Some(pod) = busy.reserved_pod() {
            let set = busy.set.name.clone();
            return Err(Refusal::GroupReserved { set, pod });
        }
    }
    own_pods::restarts_have_ended(view, set, departure)?;
    departure.map_or(Ok(()), |departure| {
        own_pods::other_zones_are_whole(view, set, departure)
    })
}

/// Whether none of the departing ordinals holds data. A pod that is being replaced is missing only for
/// a moment, and is taken to hold some.
pub fn takes_no_data(view: View<'_>, set: &Workload, departure: &Departure) -> bool {
    let records = view.records(&set.key);
    let mut reservations = records.flat_map(|record| record.disruptions.reservations());
    let is_coming_back = |reservation: &Disruption| {
        let is_hopeless = view
            .index
            .pod_of(set, reservation.ordinal)
            .is_some_and(|pod| pod.stuck);
        departure.ordinals.contains(reservation.ordinal) && reservation.holds_zone() && !is_hopeless
    };
    departure.has_no_data() && !reservations.any(is_coming_back)
}

/// Says which of the set's pods did not exit cleanly and what to do, unless a person accepted that.
pub fn unclean_exits(view: View<'_>, set: &Workload) -> Option<String> {
    let held: Vec<_> = view
        .records(&set.key)
        .flat_map(|record| exits::unaccepted(record, set))
        .collect();
    exits::describe(&set.namespace, &set.key, &held)
}

/// The latest time that the ledger, the zone tracker or the set's annotation gives.
pub fn last_downscale(
    view: View<'_>,
    set: &Workload,
    tracked: &Tracked,
) -> Result<Option<Timestamp>, Invalid> {
    // A time in the future must not hold the group until it comes. The leader corrects the ledger's.
    let recorded = view
        .records(&set.key)
        .filter_map(|record| record.last_downscale)
        .max();
    let recorded = recorded.map(|at| {
        if view.now.is_far_ahead(at) {
            view.now.stamp()
        } else {
            at
        }
    });
    Ok(recorded
        .max(tracked.get(&set.key.name).copied())
        .max(set.settings.last_downscale()?))
}

/// Refuses while `peer` has shrunk too recently. The wait is the one that `peer` asks for, since it
/// knows how long its data takes to settle.
pub fn spacing(view: View<'_>, peer: &Workload, tracked: &Tracked) -> Result<(), Refusal> {
    let invalid = |problem: Invalid| Refusal::PeerSetting {
        set: peer.key.name.clone(),
        problem,
    };
    let Some(at) = last_downscale(view, peer, tracked).map_err(invalid)? else {
        return Ok(());
    };
    let Some(wait) = peer.settings.min_time().map_err(invalid)? else {
        return Ok(());
    };
    let left = view.now.left_on_wall(at, wait);
    if left.is_zero() {
        return Ok(());
    }
    if view.now.is_far_ahead(at) {
        let why = if peer.settings.last_downscale() == Ok(Some(at)) {
            let command = peer
                .key
                .annotate_command(&peer.namespace, &format!("{LAST_DOWNSCALE}-"));
            format!("it lies in the future, and {command} removes it")
        } else {
            "it lies in the future, and comes from the zone tracker's ConfigMap".to_owned()
        };
        return Err(invalid(Invalid::value(
            LAST_DOWNSCALE,
            &at.to_string(),
            why,
        )));
    }
    Err(Refusal::TooSoon {
        set: peer.key.name.clone(),
        zone: view.zone_name(&peer.key),
        at,
        wait,
        left,
    })
}

/// Refuses while `peer` has pods that are unready or outdated. `under_way` is the record of the
/// scale-down that asks, if that has had its turn already.
fn is_healthy(
    view: View<'_>,
    peer: &Workload,
    departure: Option<&Departure>,
    under_way: Option<&SetRecord>,
) -> Result<(), Refusal> {
    // After a runaway scale-up every zone has pods that never started. If those counted, no zone
    // could be the first to go back.
    let reverts_to = departure
        .and_then(Departure::reverts_to)
        .or(under_way.and_then(|record| record.reverts_to));
    let never_started = reverts_to.map_or(0, |count| {
        let claims = departure.map_or(&[][..], Departure::claims_that_count);
        let mut extra = Departure::cached(view.index, peer, &peer.shape.with_replicas(count));
        extra.note_bound_claims(peer, claims.to_vec());
        extra.without_data()
    });
    let unready = view
        .index
        .counts(peer)
        .unavailable(peer)
        .saturating_sub(never_started.try_into().unwrap_or(u32::MAX));

    // No other zone can roll while this one drains, so a release that came since must not hold it.
    let outdated = peer
        .status
        .replicas
        .saturating_sub(peer.status.updated_replicas);
    let set = peer.key.name.clone();
    if unready > 0 || (outdated > 0 && under_way.is_none() && reverts_to.is_none()) {
        Err(Refusal::PeerUnhealthy {
            set,
            zone: view.zone_name(&peer.key),
            outdated,
            unready,
        })
    } else if peer.controller_lags() {
        Err(Refusal::PeerChanging { set })
    } else {
        Ok(())
    }
}

/// A stalled watch takes half a minute to notice, so a zone that passed the gate is also read live.
/// It must be no worse than the cache showed it, with `unavailable` pods.
pub fn confirm(
    cached: &Workload,
    unavailable: u32,
    live: Option<&Workload>,
) -> Result<(), Refusal> {
    let agrees = live.is_some_and(|live| {
        live.generation == cached.generation
            && live.status.ready_replicas.saturating_add(unavailable) >= live.expected_pods()
    });
    if agrees {
        Ok(())
    } else {
        Err(Refusal::PeerChanging {
            set: cached.key.name.clone(),
        })
    }
}
