//! Counts the pods that are down, in a set and in each of its zones.

use std::collections::BTreeSet;

use super::View;
use crate::{
    model::{ledger::Disruption, ordinals::Ordinal, workload::Workload},
    policy::{
        refusal::Down,
        zones::{self, Place},
    },
};

/// One zone of a set, and its pods that are down.
pub struct Load {
    pub place: Place,
    pub size: u32,
    pub down: Down,
}

/// The set's pods that are down, not counting `except`. This does not walk the pods.
pub fn down_in(view: View<'_>, set: &Workload, except: Option<Ordinal>) -> Down {
    let counts = view.index.counts(set);
    let reservations = view
        .records(&set.key)
        .flat_map(|record| record.disruptions.reservations());
    let held = reservations.filter(|reservation| reservation.holds_zone());
    Down {
        not_ready: counts.unready(),
        settling: 0,
        reserved: still_shown_ready(view, set, held, except),
        unknown: counts.missing(set),
    }
}

/// The set's pods that are down, and those that a scale-down has been allowed to stop or to remove.
pub fn down_or_going_in(view: View<'_>, set: &Workload, except: Option<Ordinal>) -> Down {
    let disruptions = view
        .records(&set.key)
        .flat_map(|record| record.disruptions.all());
    Down {
        reserved: still_shown_ready(view, set, disruptions.filter(|pod| is_going(pod)), except),
        ..down_in(view, set, except)
    }
}

fn is_going(disruption: &Disruption) -> bool {
    let is_allowed = disruption.cleared.is_some() || disruption.is_removed();
    disruption.holds_zone() && (is_allowed || disruption.restart.is_some())
}

/// The names of the pods that are going although the cache shows them ready. They count as down,
/// because the cache may be behind.
fn still_shown_ready<'a>(
    view: View<'_>,
    set: &Workload,
    going: impl Iterator<Item = &'a Disruption>,
    except: Option<Ordinal>,
) -> Vec<String> {
    let is_ready = |ordinal| view.index.pod_of(set, ordinal).is_some_and(|pod| pod.ready);
    let ordinals: BTreeSet<_> = going
        .map(|disruption| disruption.ordinal)
        .filter(|ordinal| Some(*ordinal) != except && is_ready(*ordinal))
        .collect();
    let names = ordinals.into_iter().map(|ordinal| set.key.pod(ordinal));
    names.collect()
}

/// Each of the set's zones, not counting `except` as down. Only a set that spans several has its
/// pods walked.
pub fn loads(view: View<'_>, set: &Workload, except: Option<Ordinal>) -> Vec<Load> {
    if !set.spans_zones() {
        return vec![Load {
            place: Place::Set,
            size: set.shape.replicas,
            down: down_in(view, set, except),
        }];
    }
    let mut loads = Vec::new();
    for (place, part) in zones::parts(view, set) {
        let mut down = Down {
            unknown: part.missing,
            ..Down::default()
        };
        for (ordinal, pod) in part
            .pods
            .iter()
            .filter(|(ordinal, _)| Some(*ordinal) != except)
        {
            let is_scaled_away = view.scale_down_of(&set.key, *ordinal).is_some_and(is_going);
            if !pod.ready {
                down.not_ready += 1;
            } else if is_scaled_away || view.is_reserved(&set.key, *ordinal) {
                down.reserved.push(pod.name.clone());
            }
        }
        loads.push(Load {
            place,
            size: part.size,
            down,
        });
    }
    loads
}
