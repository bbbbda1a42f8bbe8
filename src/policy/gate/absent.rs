//! The gate's rules for a zone whose set is absent while its pods run on.

use super::View;
use crate::{
    model::{
        index::{AbsentZone, Coverage},
        workload::Workload,
    },
    policy::refusal::{Down, Refusal},
};

/// Refuses a scale-down while a zone of the set's group is absent. That zone's minimum time and its
/// unclean exits went with its set, so nothing shows that the next zone may shrink.
pub(super) fn check_scale_down(view: View<'_>, set: &Workload) -> Result<(), Refusal> {
    match view.index.absent_zones(set.settings.group(), None).first() {
        Some(zone) => Err(refusal(zone)),
        None => Ok(()),
    }
}

/// Refuses an eviction or a rollout while an absent zone of the set's group, or of `budget`, has a
/// pod down.
pub(super) fn check_replacement(
    view: View<'_>,
    set: &Workload,
    budget: Option<&Coverage>,
) -> Result<(), Refusal> {
    let zones = view.index.absent_zones(set.settings.group(), budget);
    match zones.iter().find(|zone| down_in(zone).total() > 0) {
        Some(zone) => Err(refusal(zone)),
        None => Ok(()),
    }
}

fn down_in(zone: &AbsentZone<'_>) -> Down {
    let unready = zone.pods.iter().filter(|pod| !pod.ready).count();
    Down {
        not_ready: unready.try_into().unwrap_or(u32::MAX),
        unknown: zone.missing,
        ..Down::default()
    }
}

fn refusal(zone: &AbsentZone<'_>) -> Refusal {
    let down = down_in(zone);
    Refusal::PeerAbsent {
        set: zone.name.to_owned(),
        down: (down.total() > 0).then_some(down),
    }
}
