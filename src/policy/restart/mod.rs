//! What asking for an eviction or a rollout does when the pod's set has a drain plan.
//!
//! Asking calls nobody. The first request opens a reservation, whose steps the driver then takes.
//! Later requests keep it alive, and the first one that finds the steps done is allowed.

mod wait;

use std::{collections::BTreeSet, time::Duration};

pub use self::wait::Wait;
use super::{driver::stuck::OVERDUE_AFTER, gate::Member, refusal::Refusal};
use crate::model::{
    index::Index,
    ledger::{Cause, Disruption, Now, Phase, Restart, SetRecord},
    plan::{Catalog, Plan, Stage},
    pod::Pod,
    settings::{GUARD_DELETE, SKIP_CHECKS},
    workload::Workload,
};

/// For how long the plan's checks and its hand-over vouch for a restart. It outlasts the pauses of clients that retry.
pub const CHECKS_HOLD_FOR: Duration = Duration::from_secs(15);

/// One request for a pod that has passed the gate.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub member: Member<'a>,
    pub cause: Cause,
    /// The pod's budget selects sets of other ledgers too.
    pub spans_ledgers: bool,
    /// The pod's group wants no other pod.
    pub is_alone: bool,
    pub grace: Duration,
    pub now: &'a Now,
}

pub fn plan_of(index: &Index, set: &Workload) -> Result<Plan, Wait> {
    Plan::for_restart(set, &Catalog::for_record(index, None)).map_err(Wait::Unusable)
}

/// Makes `plan` the record's, unless a pod is in the middle of an earlier one. Returns whether it is.
pub fn adopt_when_free(record: &mut SetRecord, plan: &Plan) -> bool {
    let is_midway = |pod: &Disruption| pod.phase == Phase::Draining || !pod.owed.is_empty();
    if record.restart_plan != *plan && !record.disruptions.reservations().any(is_midway) {
        record.restart_plan = plan.clone();
    }
    record.restart_plan == *plan
}

/// Returns `Ok` if the pod may be stopped now. `new` is its reservation, in case it has none yet, and
/// `plan` is what the set's settings compile into, if they are valid.
pub fn ask(
    record: &mut SetRecord,
    ask: Ask<'_>,
    new: Disruption,
    plan: Option<&Plan>,
) -> Result<(), Refusal> {
    let Member { set, ordinal, pod } = ask.member;
    let is_plan_current = plan.is_some_and(|plan| adopt_when_free(record, plan));
    let plan = &record.restart_plan;
    let earlier = record.disruptions.get(ask.cause, ordinal);

    // A pod that is down goes for free, unless its own hand-over took it down.
    let is_its_own_doing = |any: &Disruption| is_handing_over(any, plan, pod, ask.now);
    if !pod.ready
        && !record
            .disruptions
            .reservations_of(ordinal)
            .any(is_its_own_doing)
    {
        let own = earlier.filter(|own| own.holds_zone()).cloned();
        record
            .disruptions
            .insert(cleared(own.unwrap_or(new), plan, ask));
        return Ok(());
    }
    let is_in_the_way = |other: &&Disruption| {
        let is_own = other.cause == ask.cause && other.is_about(pod);
        other.holds_zone() && (!is_own || other.phase == Phase::Undoing)
    };
    if let Some(other) = record
        .disruptions
        .reservations_of(ordinal)
        .find(is_in_the_way)
    {
        let earlier = Wait::Earlier(pod.name.clone());
        return Err(given_up(set, pod, other).unwrap_or(earlier).into());
    }

    let own = earlier.filter(|own| own.is_about(pod) && own.phase != Phase::Lapsed);
    let zone = new.zone.clone();
    let mut reservation = match own {
        Some(own) if own.phase == Phase::Cleared && !may_go(own, plan, pod, ask.now) => {
            return Err(Refusal::Yielding(pod.name.clone()));
        }
        Some(own) if own.phase == Phase::Cleared || is_plan_current => own.clone(),
        None if is_plan_current => Disruption {
            phase: Phase::Queued,
            ..new
        },
        _ => return Err(Wait::PlanChanging.into()),
    };
    let is_new = own.is_none();
    let has_led = renew(&mut reservation, plan, ask);
    let has_passed = reservation
        .first_not_done(plan.stage(Stage::Check))
        .is_none();
    if reservation.phase == Phase::Queued && (is_new || has_led || has_passed) {
        // The checks are made again, now that no other zone can begin.
        reservation.enter(Phase::Draining, ask.now);
        reservation.zone = zone;
        reservation.restart.get_or_insert_default().unconfirmed = ask.spans_ledgers;
    }
    if reservation.is_open() && may_go(&reservation, plan, pod, ask.now) {
        record.disruptions.insert(cleared(reservation, plan, ask));
        return Ok(());
    }
    let wait = waiting(&reservation, plan, ask);
    record.disruptions.insert(reservation);
    Err(wait.into())
}

/// Notes that the pod is still wanted, and how. Returns whether it had been left for last as a leader.
fn renew(reservation: &mut Disruption, plan: &Plan, ask: Ask<'_>) -> bool {
    let now = ask.now;
    let restart = reservation.restart.get_or_insert_with(|| Restart {
        asked: now.write,
        ..Restart::default()
    });
    let has_led = std::mem::take(&mut restart.leads);
    if has_led || now.is_past(restart.asked, renewal(ask.grace)) {
        restart.asked = now.write;
    }
    let mut left_out = left_out(plan, ask);
    if has_led || restart.left_out.contains(&Stage::IsLeader) {
        left_out.insert(Stage::IsLeader);
    }
    if restart.left_out != left_out {
        restart.left_out = left_out;
        restart.problem = None;
    }
    has_led
}

/// The stages that this request does without.
fn left_out(plan: &Plan, ask: Ask<'_>) -> BTreeSet<Stage> {
    let set = ask.member.set;
    // A group's only pod has no peer to ask or to hand over to, however long it waits.
    let impossible = plan
        .steps
        .iter()
        .filter(|step| ask.is_alone && step.calls_a_peer());
    let mut stages: BTreeSet<_> = impossible.map(|step| step.stage).collect();
    if ask.cause == Cause::Eviction {
        stages.insert(Stage::IsLeader);
    } else if set.settings.unchecked_revision() == Some(&set.status.update_revision) {
        stages.insert(Stage::Check);
    }
    stages
}

/// How often a request that is repeated is written down.
pub fn renewal(grace: Duration) -> Duration {
    grace / 4
}

fn cleared(mut reservation: Disruption, plan: &Plan, ask: Ask<'_>) -> Disruption {
    let Ask {
        member: Member { pod, .. },
        now,
        ..
    } = ask;
    if !reservation.is_about(pod) {
        // The replacement of an earlier restart is replaced in turn. What is owed for that stays.
        reservation.pod = Some(pod.id());
        reservation.since = now.write;
        reservation.forget_answers();
        reservation.restart.get_or_insert_default().awaits_resume = true;
    }
    reservation.enter(Phase::Cleared, now);
    reservation.cleared = Some(now.write);
    reservation.drained |= pod.ready;
    if plan.is_named() {
        let restart = reservation.restart.get_or_insert_default();
        restart.asked = now.write;
        restart.left_out.extend(left_out(plan, ask));
        restart.problem = None;
    } else {
        reservation.restart = None;
    }
    reservation
}

/// Whether this very life of the pod has finished its steps, and its checks still vouch for it.
fn may_go(reservation: &Disruption, plan: &Plan, pod: &Pod, now: &Now) -> bool {
    reservation.is_prepared(plan)
        && reservation
            .incarnation
            .is_none_or(|life| life == pod.incarnation())
        && checks_hold_for(reservation, now) != Some(Duration::ZERO)
}

/// How much longer the latest check or the finished hand-over counts, if there has been one.
pub fn checks_hold_for(reservation: &Disruption, now: &Now) -> Option<Duration> {
    reservation.checks_hold_for(CHECKS_HOLD_FOR, now)
}

/// Whether this life of the pod has been sent a step of its hand-over.
pub fn has_begun_hand_over(reservation: &Disruption, plan: &Plan) -> bool {
    let under_way = reservation.step.as_ref().map(|step| &step.name);
    plan.stage(Stage::HandOver)
        .any(|step| reservation.done.contains(&step.name) || under_way == Some(&step.name))
}

/// Whether the hand-over has begun, and has steps left.
pub fn is_in_hand_over(reservation: &Disruption, plan: &Plan) -> bool {
    has_begun_hand_over(reservation, plan)
        && reservation
            .first_not_done(plan.stage(Stage::HandOver))
            .is_some()
}

/// Whether an unready pod is in a hand-over that is getting on. If not, it is taken for broken.
fn is_handing_over(reservation: &Disruption, plan: &Plan, pod: &Pod, now: &Now) -> bool {
    let step = reservation.step.as_ref();
    let is_overdue = step.is_some_and(|step| now.left_on_wall(step.since, OVERDUE_AFTER).is_zero());
    reservation.phase == Phase::Draining
        && reservation.is_about(pod)
        && reservation
            .incarnation
            .is_none_or(|life| life == pod.incarnation())
        && is_in_hand_over(reservation, plan)
        && !(reservation.failing || is_overdue || pod.stuck)
}

fn waiting(reservation: &Disruption, plan: &Plan, ask: Ask<'_>) -> Wait {
    let Member { set, pod, .. } = ask.member;
    let deletion = deletion(set, pod);
    let pod = pod.name.clone();
    // If all are done, they are about to be repeated.
    let step = reservation.first_not_done(plan.before_leaving());
    let step = step
        .or_else(|| plan.stage(Stage::Check).next())
        .or(plan.steps.first());
    let is_check = step.is_some_and(|step| step.stage == Stage::Check);
    let restart = reservation.restart.as_ref();
    match restart.and_then(|restart| restart.problem.clone()) {
        Some(problem) if is_check => {
            let way_out = if ask.cause == Cause::Rollout {
                let assignment = format!("{SKIP_CHECKS}={}", set.status.update_revision);
                set.key.annotate_command(&set.namespace, &assignment)
            } else {
                deletion
            };
            Wait::CheckFailing {
                pod,
                problem,
                way_out,
            }
        }
        Some(problem) => Wait::StepFailing {
            pod,
            problem,
            way_out: deletion,
        },
        None => Wait::AtStep {
            pod,
            step: step.map(|step| step.name.clone()).unwrap_or_default(),
            progress: reservation
                .step
                .as_ref()
                .and_then(|step| step.progress.clone()),
        },
    }
}

/// The commands that stop a pod without its plan.
fn deletion(set: &Workload, pod: &Pod) -> String {
    let (namespace, name) = (&set.namespace, &pod.name);
    let delete = format!("`kubectl delete pod -n {namespace} {name}`");
    if pod.labels.get(GUARD_DELETE).is_some() {
        format!("`kubectl label -n {namespace} pod/{name} {GUARD_DELETE}-` and then {delete}")
    } else {
        delete
    }
}

fn given_up(set: &Workload, pod: &Pod, reservation: &Disruption) -> Option<Wait> {
    let problem = reservation.restart.as_ref()?.problem.clone()?;
    matches!(reservation.phase, Phase::Undoing | Phase::Lapsed).then(|| Wait::GivenUp {
        pod: pod.name.clone(),
        problem,
        way_out: deletion(set, pod),
    })
}

/// Why a set gives way to the other zones after this reservation has come to nothing.
pub fn yielding(index: &Index, set: &Workload, reservation: &Disruption) -> Refusal {
    let pod = index.pod_of(set, reservation.ordinal);
    match pod.and_then(|pod| given_up(set, pod, reservation)) {
        Some(wait) => wait.into(),
        None => Refusal::Yielding(set.key.pod(reservation.ordinal)),
    }
}
