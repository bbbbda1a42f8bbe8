//! Where a set that follows another set should go, and when.

use std::time::Duration;

use super::{
    gate::{self, Tracked, View},
    queue,
    refusal::Refusal,
};
use crate::model::{
    following::{self, ONLY_WHEN_READY},
    ledger::Noticed,
    settings::{Invalid, LAST_DOWNSCALE, MIN_TIME},
    workload::Workload,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    Stay,
    /// Go to this count at once. It is a scale-up, or a follower's forced count.
    Set(u32),
    /// Go to this count as soon as the gate allows.
    Shrink(u32),
    /// The followed set has shrunk, and the follower goes after this long.
    Wait(Duration),
    /// The followed set has shrunk, and the time of that is about to be stored.
    AwaitStamp,
}

/// A wait for the rest of the group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// When to look again even if nothing has changed.
    pub at_most: Option<Duration>,
}

/// Returns `None` unless the refusal only says that it is not this set's turn.
pub fn turn(refusal: &Refusal) -> Option<Turn> {
    let at_most = match refusal {
        Refusal::TooSoon { .. } | Refusal::LedgerRecovering { .. } => refusal.wait(),
        Refusal::PeerChanging { .. } | Refusal::RecordMoving => {
            refusal.retry_after().map(Duration::from_secs)
        }
        Refusal::GroupBusy { .. }
        | Refusal::GroupReserved { .. }
        | Refusal::PeerUnhealthy { .. }
        | Refusal::PeerAbsent { .. }
        | Refusal::UncleanExit(_) => None,
        _ => return None,
    };
    Some(Turn { at_most })
}

/// The count at which a follower will come to rest, as far as the set that it follows shows.
pub fn destination(set: &Workload, followed: &Workload) -> u32 {
    following::forced(set).unwrap_or_else(|| queue::heading(followed).min(followed.shape.replicas))
}

/// The follower's next move, and the note that its record must now hold.
pub fn follow(
    view: View<'_>,
    set: &Workload,
    followed: &Workload,
    tracked: &Tracked,
) -> Result<(Move, Option<Noticed>), Invalid> {
    let current = set.shape.replicas;
    let target = followed.shape.replicas;
    if let Some(forced) = following::forced(set) {
        return Ok((
            if forced == current {
                Move::Stay
            } else {
                Move::Set(forced)
            },
            None,
        ));
    }
    if target >= current {
        let is_ready = !followed.controller_lags() && followed.status.ready_replicas == target;
        let may_grow = target > current && (is_ready || !set.settings.switch(ONLY_WHEN_READY)?);
        return Ok((
            if may_grow {
                Move::Set(target)
            } else {
                Move::Stay
            },
            None,
        ));
    }

    let mut newest = None;
    let mut is_stamped = false;
    for peer in view.index.peers(set) {
        newest = newest.max(gate::last_downscale(view, peer, tracked)?);
        is_stamped |= peer.settings.last_downscale()?.is_some();
    }
    let Some(wait) = set.settings.min_time()? else {
        return if is_stamped {
            Err(Invalid::MissingLabel(MIN_TIME))
        } else {
            Ok((Move::Shrink(target), None))
        };
    };
    if let Some(at) = newest.filter(|at| view.now.is_far_ahead(*at) && !wait.is_zero()) {
        let why = "another zone gives this time, which lies in the future";
        return Err(Invalid::value(LAST_DOWNSCALE, &at.to_string(), why));
    }
    let mut noticed = None;
    if followed.settings.prepares() != Ok(true) {
        let earlier = view.records(&set.key).find_map(|record| record.noticed);
        let at = earlier
            .filter(|earlier| earlier.replicas <= target)
            .map_or(view.now.wall, |earlier| earlier.at);
        newest = newest.max(Some(at));
        noticed = Some(Noticed {
            replicas: target,
            at,
        });
    } else if view
        .records(&followed.key)
        .any(|record| record.has_scale_down() && record.generation < followed.generation)
    {
        return Ok((Move::AwaitStamp, None));
    }
    let left = newest.map_or(Duration::ZERO, |at| view.now.left_on_wall(at, wait));
    Ok((
        if left.is_zero() {
            Move::Shrink(target)
        } else {
            Move::Wait(left)
        },
        noticed,
    ))
}
