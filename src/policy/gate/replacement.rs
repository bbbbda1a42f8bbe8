//! The gate's rules for an eviction or a rollout, which stop a pod so that it is replaced.

use super::{Member, View, absent, budget, own_limits, view::BusyZone};
use crate::{
    model::{
        index::Coverage,
        ledger::{Cause, Phase},
        settings::UNDO,
    },
    policy::{refusal::Refusal, reservations, restart},
};

pub(super) fn check(view: View<'_>, member: Member<'_>, cause: Cause) -> Result<(), Refusal> {
    let coverage = budget::budget_of(view.index, member.pod)?;
    let has_plan = member.set.settings.drain_plan().is_some();
    if coverage.is_none() && !has_plan && cause == Cause::Eviction {
        // Nobody has asked us to pace these evictions. We only guard what we have prepared.
        return owes_no_undo(view, member);
    }
    let allowance = coverage
        .map(|coverage| budget::Allowance::of(view.index, coverage, member, cause))
        .transpose()?;
    view.ledgers_are_usable(member.set, coverage)?;
    view.sets_are_decodable(member.set, coverage)?;
    is_not_draining(view, member, cause)?;
    if !member.pod.ready {
        // It is down already, so taking it costs no availability.
        return Ok(());
    }
    owes_no_undo(view, member)?;
    other_zones_are_at_rest(view, member, cause, coverage)?;
    absent::check_replacement(view, member.set, coverage)?;
    if let Some(stale) = reservations::stale_reservations(view, member.set).next() {
        return Err(restart::yielding(view.index, member.set, stale));
    }
    if let Some(allowance) = allowance {
        allowance.check(view, member)?;
    }
    let plan = restart::plan_of(view.index, member.set)?;
    own_limits::check(view, member, cause, &plan, coverage.is_some())
}

/// Refuses to replace a pod that a scale-down is preparing.
fn is_not_draining(view: View<'_>, member: Member<'_>, cause: Cause) -> Result<(), Refusal> {
    let Some(scale_down) = view.scale_down_of(&member.set.key, member.ordinal) else {
        return Ok(());
    };
    // A stuck pod cannot finish its drain, so the release that repairs it must not wait for that.
    let needs_repair = cause == Cause::Rollout
        && scale_down.phase == Phase::Draining
        && member.pod.stuck
        && !member.pod.ready;
    if scale_down.is_open() && !needs_repair {
        Err(Refusal::Departing)
    } else {
        Ok(())
    }
}

/// A prepared pod that is stopped hands over and leaves for good, although its set still wants it.
/// An unready pod may go all the same: its replacement may be what can answer the undo.
fn owes_no_undo(view: View<'_>, Member { set, ordinal, pod }: Member<'_>) -> Result<(), Refusal> {
    let is_owed = view.records(&set.key).any(|record| {
        let scale_down = record.disruptions.get(Cause::ScaleDown, ordinal);
        record.departed.contains(ordinal)
            || scale_down.is_some_and(|disruption| {
                disruption.is_debt() || (disruption.is_committed() && !disruption.owed.is_empty())
            })
    });
    if is_owed {
        super::is_decodable(set)?;
    }
    if is_owed
        && pod.ready
        && set.settings.has_undo() != Ok(false)
        && set.wanted().contains(ordinal)
    {
        let command = set
            .key
            .annotate_command(&set.namespace, &format!("{UNDO}=false"));
        return Err(Refusal::StillPrepared {
            pod: pod.name.clone(),
            command,
        });
    }
    Ok(())
}

fn other_zones_are_at_rest(
    view: View<'_>,
    member: Member<'_>,
    cause: Cause,
    coverage: Option<&Coverage>,
) -> Result<(), Refusal> {
    // A budget counts the reserved pods of its own sets, and may have room beside them.
    let is_counted = |key| coverage.is_some_and(|coverage| coverage.sets.contains_key(key));
    let mut busy_zones = view.busy_zones(member.set, coverage).into_iter();
    let busy = busy_zones.find(|busy| match busy.cause {
        // A drain of hours must not keep nodes from being drained. Its next step waits instead.
        Cause::ScaleDown => cause != Cause::Eviction || !view.is_only_draining(busy.set),
        _ => !is_counted(busy.set),
    });
    let reserved = busy.as_ref().and_then(BusyZone::reserved_pod);
    match busy
        .map(|busy| busy.set)
        .or_else(|| view.shrinking_peer(member.set))
    {
        Some(key) => Err(Refusal::ZoneBusy {
            zone: view.describe(key),
            reserved,
        }),
        None => Ok(()),
    }
}
