//! What a request for a scale-down does to the ledger. It passes the gate, joins the set's record,
//! and is admitted once every departing pod has finished its drain steps.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    delay,
    departure::Departure,
    driver::removal,
    gate::{self, Proposal, Tracked, View},
    opt_in::PrepareConfig,
    plan_change,
    refusal::Refusal,
    zones,
};
use crate::model::{
    Timestamp,
    index::Index,
    ledger::{
        Basis, Cause, Deferral, DisruptionEvent, Ledger, Now, Phase, Requester, SetRecord, WriteSeq,
    },
    names::first_few,
    ordinals::{Ordinal, Ordinals},
    pod::Pod,
    workload::{Key, Workload},
};

/// Why a scale-down is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A blocking update waits for the answer. It replaces any earlier target.
    Block,
    /// stepdown is to bring the set to the count, as its pods finish.
    Defer(Basis),
    /// This is stepdown's own step toward a deferred target. The ordinals below go on draining.
    Lower,
    /// This is stepdown's own step too, but the count stays for now. The lowest departing pod is to
    /// pass the point of no return, which disrupts the zone as much as if it were stopped.
    Remove,
}

/// One request, with everything that was read for it.
#[derive(Clone, Debug)]
pub struct Ask {
    pub set: Arc<Workload>,
    pub config: PrepareConfig,
    pub departure: Departure,
    pub tracked: Tracked,
    /// The ordinals whose pods must have waited out the set's delay.
    pub delayed: Ordinals,
    pub purpose: Purpose,
    pub requester: Requester,
    /// The `last-downscale` that the update itself sets.
    pub carried_stamp: Option<Timestamp>,
    /// When this request first joined, if it has been waiting.
    pub joined: Option<Joined>,
}

/// A request that waits for pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Joined {
    pub at: WriteSeq,
    pub waiting_for: Vec<Ordinal>,
}

/// How far a request has come that was not refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// The change may go ahead. These ordinals go without having acknowledged.
    Admitted { skipped: Vec<Ordinal> },
    /// The drain has begun, and the driver will lower the count.
    Deferred,
    /// Some pods have steps left. The request must ask again when they have finished.
    Waiting(Joined),
}

/// Decides a request. A refusal leaves the ledger as it was, so it needs no write.
pub fn ask(
    index: &Index,
    ledger: &mut Ledger,
    ask: &Ask,
    grace: Duration,
    now: &Now,
) -> Result<(Progress, Vec<DisruptionEvent>), Refusal> {
    let set = &*ask.set;
    // A request that waits may yet be denied, and a plan's steps can go past undoing.
    if ask.purpose == Purpose::Block && ask.config.plan.is_named() {
        return Err(Refusal::NeedsTarget);
    }
    if let Some(joined) = &ask.joined {
        still_waiting(ledger, &set.key, joined)?;
    }
    let proposal = Proposal::ScaleDown {
        set,
        departure: Some(&ask.departure),
        tracked: &ask.tracked,
    };
    let view = View {
        index,
        ledger,
        now,
        grace,
    };
    gate::check(view, proposal)?;
    let to = ask.departure.replicas;
    stops_one_zone(view, ask)?;

    // The record is a copy, which is put back only if nothing below refuses.
    let mut record = ledger.record(&set.key);
    let mut events = catch_up(&mut record, set, now)?;
    // A scale-down that takes no data has passed the gate without waiting for its zone's turn.
    record.out_of_turn =
        (record.out_of_turn || !record.is_open()) && gate::takes_no_data(view, set, &ask.departure);
    let is_superseded = match ask.purpose {
        Purpose::Block => false,
        Purpose::Lower | Purpose::Remove => record.deferred.is_none_or(|deferral| to < deferral.to),
        Purpose::Defer(_) => record.target_failure().is_some(),
    };
    if is_superseded {
        return Err(Refusal::Superseded);
    }
    earlier_pods_have_left(&record, ask)?;
    events.extend(plan_change::adopt_now(
        &mut record,
        set,
        &ask.config.plan,
        now,
    )?);
    // A pod may have started since the controller found that none had a delay left.
    let must_wait = |ordinal: &Ordinal| {
        ask.delayed.contains(*ordinal) && !delay::is_due(&record, &ask.departure, *ordinal)
    };
    if ask.departure.pods.keys().any(must_wait) {
        return Err(Refusal::Stale);
    }
    let progress = if let Purpose::Defer(basis) = ask.purpose {
        if !is_on_its_way(&record, set, to, basis) {
            join(&mut record, ask, now);
            record.deferred = Some(Deferral::new(set, to, basis));
            events.push(DisruptionEvent::Deferred(to));
        }
        Progress::Deferred
    } else if ask.purpose == Purpose::Remove {
        join(&mut record, ask, now);
        let lowest = ask.departure.ordinals.iter().next();
        events.extend(lowest.and_then(|ordinal| removal::begin(&mut record, ordinal, now)));
        Progress::Deferred
    } else {
        join(&mut record, ask, now);
        admit(&mut record, ask, now)
    };
    if let Progress::Admitted { skipped } = &progress {
        events.extend(DisruptionEvent::about(
            DisruptionEvent::Skipped,
            skipped.clone(),
        ));
    }
    if !ledger.has_room_for(&set.key, &record) {
        return Err(Refusal::LedgerFull);
    }
    ledger.put(&set.key, record);
    Ok((progress, events))
}

/// In a set that spans several zones, refuses a count that would stop pods of more than one at once.
fn stops_one_zone(view: View<'_>, ask: &Ask) -> Result<(), Refusal> {
    let Ask { set, departure, .. } = ask;
    // An ordered set's controller stops one pod at a time by itself.
    if !set.spans_zones() || set.ordered {
        return Ok(());
    }
    let with_pods = departure.pods.keys().copied();
    let least = zones::count_within_one_zone(view, set, departure.replicas, with_pods);
    match ask.purpose {
        Purpose::Block if least > departure.replicas => Err(Refusal::SeveralZones { least }),
        // The driver chose this count by the cache, which is behind.
        Purpose::Lower if least > departure.replicas => Err(Refusal::Stale),
        _ => Ok(()),
    }
}

/// Refuses to begin an ordinal's plan again while its last pod has steps to come.
fn earlier_pods_have_left(record: &SetRecord, ask: &Ask) -> Result<(), Refusal> {
    let leaving = record.disruptions.scale_downs().filter(|disruption| {
        disruption.is_committed()
            && disruption.must_go_on()
            && ask.departure.ordinals.contains(disruption.ordinal)
    });
    match first_few(leaving.map(|disruption| ask.set.key.pod(disruption.ordinal))) {
        pods if pods.is_empty() => Ok(()),
        pods => Err(Refusal::StillLeaving { pods }),
    }
}

/// Brings the record up to this version of the set, and refuses if the record is ahead of it.
pub fn catch_up(
    record: &mut SetRecord,
    set: &Workload,
    now: &Now,
) -> Result<Vec<DisruptionEvent>, Refusal> {
    record.bind_to(set, now);
    if record.uid != set.uid || record.generation > set.generation {
        return Err(Refusal::Stale);
    }
    Ok(super::driver::follow_generation(record, set, now))
}

/// The ordinals that a waiting request still lacks an answer from, or why its wait is over.
pub fn still_waiting(ledger: &Ledger, key: &Key, joined: &Joined) -> Result<Vec<Ordinal>, Refusal> {
    let record = ledger
        .sets
        .get(key)
        .filter(|record| !record.is_idle())
        .ok_or(Refusal::Stale)?;
    if let Some(failure) = record
        .failure
        .as_ref()
        .filter(|failure| failure.at >= joined.at)
    {
        return Err(Refusal::Failed(failure.reason.clone()));
    }
    let mut unanswered = Vec::new();
    for ordinal in &joined.waiting_for {
        match record.disruptions.get(Cause::ScaleDown, *ordinal) {
            Some(disruption) if disruption.is_committed() => return Err(Refusal::Stale),
            Some(disruption) if disruption.is_open() => {
                if !disruption.is_prepared(&record.plan) {
                    unanswered.push(*ordinal);
                }
            }
            _ => return Err(Refusal::Superseded),
        }
    }
    Ok(unanswered)
}

/// Begins the drain of the departing pods. Any others that were draining are undone, unless this is
/// only a step on the way.
fn join(record: &mut SetRecord, ask: &Ask, now: &Now) {
    let keeps_others = matches!(ask.purpose, Purpose::Lower | Purpose::Remove);
    let departure = &ask.departure;
    if !record.is_open() {
        record.started_at = now.stamp();
        record.reverts_to = None;
    }
    record.asked = now.write;
    record.skip_unreachable = ask.config.skip_unreachable;
    record.ignores_start = departure.ignores_start.unwrap_or(record.ignores_start);
    if !keeps_others {
        record.requester = ask.requester.clone();
        record.deferred = None;
        record.reverts_to = departure.reverts_to().or(record.reverts_to);
    }
    for disruption in record.disruptions.scale_downs_mut() {
        if !keeps_others && disruption.is_open() && !departure.ordinals.contains(disruption.ordinal)
        {
            disruption.enter(Phase::Undoing, now);
        }
    }
    let is_named = record.plan.is_named();
    let to_prepare = to_prepare(record, ask);
    // If none is to be prepared, one stands in for them all, so that the driver still notices when
    // the change is stored.
    let stand_in = (departure.ordinals.iter().next_back()).filter(|_| to_prepare.is_empty());
    for ordinal in to_prepare.iter().copied().chain(stand_in) {
        let is_new = (record.disruptions.get(Cause::ScaleDown, ordinal))
            .is_none_or(|disruption| !disruption.is_open());
        let disruption = record.scale_down_of(&ask.set.key, ordinal, Phase::Draining, now);
        disruption.skipped &= ask.config.skip_unreachable || is_named;
        if let Some(pod) = departure.pods.get(&ordinal) {
            disruption.follow_pod(pod, now);
        } else if is_new && to_prepare.contains(&ordinal) {
            // There is nobody to call, but the steps on other pods must run.
            disruption.skipped = true;
            disruption.incarnation = Some(Pod::absent(ask.set.key.pod(ordinal)).incarnation());
        }
        if !disruption.is_open() {
            disruption.enter(Phase::Draining, now);
        }
    }
}

/// The departing ordinals that must go through the plan's steps.
fn to_prepare(record: &SetRecord, ask: &Ask) -> BTreeSet<Ordinal> {
    let shape = &ask.set.shape;
    let all = match record.deferred {
        Some(deferral) => shape.departing(&shape.with_replicas(deferral.to)),
        None => ask.departure.ordinals.clone(),
    };
    ask.departure.to_prepare(&record.plan, &all)
}

/// Clears the departing pods if all have finished their drain steps.
fn admit(record: &mut SetRecord, ask: &Ask, now: &Now) -> Progress {
    let departure = &ask.departure;
    let to_prepare = to_prepare(record, ask);
    let asked = || {
        let ordinals = to_prepare.iter();
        ordinals.filter_map(|ordinal| record.disruptions.get(Cause::ScaleDown, *ordinal))
    };
    if !asked().all(|disruption| disruption.is_prepared(&record.plan)) {
        return Progress::Waiting(Joined {
            at: ask.joined.as_ref().map_or(now.write, |joined| joined.at),
            waiting_for: to_prepare.iter().copied().collect(),
        });
    }
    let skipped = asked()
        .filter(|disruption| disruption.skipped && departure.pods.contains_key(&disruption.ordinal))
        .map(|disruption| disruption.ordinal);
    let skipped = skipped.chain(departure.stranded.iter().copied()).collect();
    // Ordinals whose pod has gone since are cleared too, or an undo would not know to fence them.
    for disruption in record.disruptions.scale_downs_mut() {
        if departure.ordinals.contains(disruption.ordinal) {
            disruption.enter(Phase::Cleared, now);
            disruption.cleared = Some(now.write);
            disruption.drained |=
                record.plan.is_named() && to_prepare.contains(&disruption.ordinal);
        }
    }
    record.carried_stamp = ask.carried_stamp;
    Progress::Admitted { skipped }
}

/// Whether the record has the set on its way to this count already, so that there is nothing to ask for.
pub fn is_on_its_way(record: &SetRecord, set: &Workload, to: u32, basis: Basis) -> bool {
    record.deferred.is_some_and(|deferral| {
        deferral.to == to && deferral.basis == basis && set.shape.replicas <= deferral.from
    })
}
