//! Works out a group's report, with the server's own decisions. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    report::{Budget, Group, PodState, Rollout, ScaleDown, Set, State, Wait, WaitKind},
    steps,
};
use crate::{
    commands::{layout::clean, observe::spell_set, queue::Queued},
    model::{
        duration::seconds_left,
        following::Source,
        index::{AbsentZone, Coverage, Index},
        ledger::{Basis, Disruption, Phase, SetRecord},
        names::{counted, first_few},
        ordinals::Ordinal,
        pod::Pod,
        target::{TARGET, Target},
        workload::Workload,
    },
    policy::{
        budget_status,
        gate::{self, Tracked, View},
        leaders,
        opt_in::Rules,
        queue,
        refusal::Refusal,
        rollout::{self, Hold, ZoneCount},
        scaling::{self, Move},
    },
};

pub const MOST_DRAWN: u64 = 20;

/// The sets by their group's name. One that is in no group stands alone, as `sts/NAME`.
pub fn groups(index: &Index) -> BTreeMap<String, Vec<Arc<Workload>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for set in index.sets.values() {
        let name = set
            .settings
            .group()
            .map_or_else(|| spell_set(&set.key), str::to_owned);
        groups.entry(name).or_default().push(set.clone());
    }
    groups
}

/// Whether stepdown ever has anything to do for the set.
pub fn is_managed(index: &Index, set: &Workload) -> bool {
    set.settings.group().is_some()
        || set.settings.prepares() != Ok(false)
        || set.spans_zones()
        || Target::of(set) != Ok(None)
        || index
            .budgets
            .values()
            .any(|coverage| coverage.sets.contains_key(&set.key))
}

pub struct Survey<'a> {
    pub view: View<'a>,
    pub tracked: &'a Tracked,
    pub rules: Rules,
    /// Which of the server's parts are on.
    pub rollouts: bool,
    pub evictions: bool,
    /// Whether the user may read the DrainPlans.
    pub sees_drain_plans: bool,
}

impl Survey<'_> {
    pub fn group(&self, namespace: &str, name: &str, sets: &[Arc<Workload>]) -> Group {
        let zones: Vec<_> = sets
            .iter()
            .map(|set| ZoneCount::of(self.view, set))
            .collect();
        let debts = |set: &Arc<Workload>| {
            let debtors = self.view.records(&set.key).flat_map(SetRecord::debtors);
            debtors
                .map(|ordinal| set.key.pod(ordinal))
                .collect::<Vec<_>>()
        };
        let waits = sets.iter().flat_map(|set| {
            let spacing = self.spacing(set).filter(|_| sets.len() > 1);
            [
                self.unclean_exit(set),
                spacing,
                self.follower(set),
                self.delayed(set),
                self.failing_call(set),
                failed_target(set),
            ]
        });
        let covers = |coverage: &&Coverage| {
            self.evictions && sets.iter().any(|set| coverage.sets.contains_key(&set.key))
        };
        let budgets = self.view.index.budgets.values().filter(covers);
        let turns = sets
            .first()
            .map(|set| queue::turns(self.view, self.rules, set, None, self.tracked))
            .unwrap_or_default();
        let mut group = Group {
            namespace: namespace.to_owned(),
            name: clean(name),
            state: State::Busy,
            sets: zones.iter().map(|zone| self.set(zone)).collect(),
            scale_downs: sets.iter().filter_map(|set| self.scale_down(set)).collect(),
            steps: sets
                .iter()
                .flat_map(|set| steps::of(self.view, set))
                .collect(),
            queue: Queued::list(&turns, self.view.now.wall),
            undo_debts: sets.iter().flat_map(debts).collect(),
            rollout: self.rollout(&zones),
            waits: waits
                .flatten()
                .chain(sets.iter().flat_map(|set| self.plan_waits(set)))
                .chain(self.hold(&zones))
                .chain(self.absent_zones(name))
                .collect(),
            budgets: budgets.map(|coverage| self.budget(coverage)).collect(),
        };
        let is_whole = |set: &Set| {
            set.pods
                .iter()
                .all(|(state, count)| *state == PodState::Ready || *count == 0)
        };
        // These hold up only a scale-down that nobody has asked for yet, or one that is queued.
        let is_waiting = group
            .waits
            .iter()
            .any(|wait| !matches!(wait.kind, WaitKind::Spacing | WaitKind::PlanInvalid));
        if group.sets.iter().all(is_whole)
            && zones.iter().all(|zone| self.is_at_rest(zone))
            && !is_waiting
            && group.queue.is_empty()
        {
            group.state = State::Settled;
        }
        group
    }

    fn is_at_rest(
        &self,
        ZoneCount {
            set, unavailable, ..
        }: &ZoneCount,
    ) -> bool {
        let is_busy = |record: &SetRecord| {
            let mut disruptions = record.disruptions.scale_downs();
            let has_returned = !record.departed.within(&set.wanted()).is_empty();
            record.is_open()
                || has_returned
                || disruptions.any(|disruption| disruption.holds_zone() || disruption.is_debt())
        };
        *unavailable == 0 && !set.controller_lags() && !self.view.records(&set.key).any(is_busy)
    }

    fn set(&self, zone: &ZoneCount) -> Set {
        let set = &zone.set;
        let wanted = set.wanted();
        let state = |(ordinal, pod): (Ordinal, &Arc<Pod>)| {
            (
                ordinal,
                self.pod(zone, wanted.contains(ordinal), ordinal, pod),
            )
        };
        let mut states: BTreeMap<_, _> = self.view.index.pods_of(set).map(state).collect();
        let mut pods = BTreeMap::from(PodState::ALL.map(|state| (state, 0)));
        for state in states.values() {
            *pods.entry(*state).or_default() += 1;
        }
        // Missing pods are counted and not listed, since a set may want billions.
        let missing = wanted.len()
            - states
                .keys()
                .filter(|ordinal| wanted.contains(**ordinal))
                .count() as u64;
        pods.insert(PodState::Missing, missing);
        let each_pod = (pods.values().sum::<u64>() <= MOST_DRAWN).then(|| {
            for ordinal in wanted.iter() {
                states.entry(ordinal).or_insert(PodState::Missing);
            }
            states.into_values().collect()
        });
        Set {
            name: set.key.name.clone(),
            zone: self.view.index.zone_of_set(set).map(clean),
            replicas: set.shape.replicas,
            pods,
            each_pod,
            zones: if set.spans_zones() {
                super::zones::of(self.view, set, |ordinal, pod| {
                    self.pod(zone, wanted.contains(ordinal), ordinal, pod)
                })
            } else {
                Vec::new()
            },
        }
    }

    fn pod(&self, zone: &ZoneCount, is_wanted: bool, ordinal: Ordinal, pod: &Pod) -> PodState {
        let key = &zone.set.key;
        // A reservation outlasts its pod, until the replacement is ready.
        let mut reservations = self.view.reservations_of(key, ordinal);
        let reserved = reservations.find(|reservation| reservation.is_about(pod));
        let is_reserved = reserved.is_some_and(|reservation| reservation.phase == Phase::Cleared);
        let is_prepared = |disruption: &Disruption| {
            disruption.incarnation == Some(pod.incarnation())
                && self
                    .view
                    .records(key)
                    .any(|record| disruption.is_prepared(&record.plan))
        };
        match self.view.scale_down_of(key, ordinal) {
            _ if pod.terminating || !is_wanted || is_reserved => PodState::Leaving,
            Some(disruption) if disruption.is_open() && is_prepared(disruption) => {
                PodState::Prepared
            }
            Some(disruption) if disruption.is_open() => PodState::Draining,
            _ if reserved.is_some_and(Disruption::is_open) => PodState::Draining,
            _ if !pod.ready => PodState::Unready,
            _ if zone.is_outdated(ordinal) => PodState::Outdated,
            Some(disruption) if disruption.delayed => PodState::Draining,
            _ => PodState::Ready,
        }
    }

    fn scale_down(&self, set: &Workload) -> Option<ScaleDown> {
        let record = self
            .view
            .records(&set.key)
            .find(|record| record.has_scale_down())?;
        let going = record
            .disruptions
            .scale_downs()
            .filter(|disruption| disruption.is_open() || disruption.phase == Phase::Stopping);
        let prepared = going.clone().filter(|disruption| {
            disruption.phase != Phase::Draining || disruption.is_prepared(&record.plan)
        });
        let pods = going.count() as u64;
        let age = self.view.now.wall.duration_since(record.started_at);
        (record.deferred.is_some() || pods > 0).then(|| ScaleDown {
            set: set.key.name.clone(),
            deferred_to: record.deferred.map(|deferral| deferral.to),
            age_seconds: age.as_secs().try_into().unwrap_or(0),
            pods,
            prepared: prepared.count() as u64,
            only_removed: record
                .deferred
                .is_some_and(|deferral| deferral.basis == Basis::Removal),
        })
    }

    fn rollout(&self, zones: &[ZoneCount]) -> Option<Rollout> {
        let updated = |zone: &ZoneCount| {
            let wanted = zone.set.wanted();
            let pods = self.view.index.pods_of(&zone.set);
            pods.filter(|(ordinal, pod)| {
                pod.ready && wanted.contains(*ordinal) && !zone.is_outdated(*ordinal)
            })
            .count() as u64
        };
        let rollout = Rollout {
            pods: zones.iter().map(|zone| zone.set.wanted().len()).sum(),
            updated: zones.iter().map(updated).sum(),
        };
        let is_under_way = |ZoneCount { set, outdated, .. }: &ZoneCount| {
            !outdated.is_empty() || set.status.current_revision != set.status.update_revision
        };
        (rollout.updated < rollout.pods && zones.iter().any(is_under_way)).then_some(rollout)
    }

    fn hold(&self, zones: &[ZoneCount]) -> Option<Wait> {
        let View {
            index,
            ledger,
            now,
            grace,
        } = self.view;
        let group = zones
            .first()?
            .set
            .settings
            .group()
            .filter(|_| self.rollouts)?;
        let pass = rollout::pass(index, &mut ledger.clone(), group, grace, now);
        let (set, hold) = pass.hold.filter(|_| pass.is_rolling)?;
        // A set that has nothing to roll, and yet is waited for, does stand in the way.
        let mut own_zones = zones.iter().filter(|zone| zone.set.key == set.key);
        let is_rolling = own_zones.any(ZoneCount::is_rolling);
        let (reason, left) = match hold {
            Hold::Soaking { after, left } => {
                (format!("rolls when {after} has stayed up"), Some(left))
            }
            hold if hold.is_routine() && is_rolling => (format!("is being rolled: {hold}"), None),
            hold => (format!("holds the rollout: {hold}"), None),
        };
        Some(wait(&set, WaitKind::Rollout, reason, left))
    }

    fn absent_zones(&self, group: &str) -> Vec<Wait> {
        let zones = self.view.index.absent_zones(Some(group), None);
        let wait = |zone: AbsentZone<'_>| Wait {
            set: zone.name.to_owned(),
            kind: WaitKind::Absent,
            reason: "was deleted without its pods, so no zone may shrink until it is back".into(),
            seconds_left: None,
        };
        zones.into_iter().map(wait).collect()
    }

    fn failing_call(&self, set: &Workload) -> Option<Wait> {
        let is_failing = |disruption: &Disruption| disruption.failing && disruption.is_open();
        let mut records = self.view.records(&set.key);
        let record = records.find(|record| record.disruptions.scale_downs().any(is_failing))?;
        let reason = format!("cannot finish its drain: {}", record.problem.as_ref()?);
        Some(wait(set, WaitKind::CallFailing, reason, None))
    }

    fn unclean_exit(&self, set: &Workload) -> Option<Wait> {
        let message = gate::unclean_exits(self.view, set)?;
        Some(wait(
            set,
            WaitKind::UncleanExit,
            format_args!("holds the group: {message}"),
            None,
        ))
    }

    fn spacing(&self, set: &Workload) -> Option<Wait> {
        let (reason, left) = match gate::spacing(self.view, set, self.tracked).err()? {
            Refusal::PeerSetting { problem, .. } => {
                (format!("keeps other zones from shrinking: {problem}"), None)
            }
            refusal => (
                "has shrunk, so no other zone may".to_owned(),
                refusal.wait(),
            ),
        };
        Some(wait(set, WaitKind::Spacing, reason, left))
    }

    fn follower(&self, set: &Workload) -> Option<Wait> {
        let Some(Source::Set(name)) = self.rules.source(set).ok()? else {
            return None;
        };
        let next = leaders::followed(self.view.index, set, &name)
            .and_then(|followed| scaling::follow(self.view, set, followed, self.tracked));
        let (reason, left) = match next.map(|(next, _)| next) {
            Ok(Move::Stay) => return None,
            Ok(Move::Set(count) | Move::Shrink(count)) => (
                format!("is due to go to {}", counted(count, "replica")),
                None,
            ),
            Ok(Move::AwaitStamp) => (format!("will follow {name} down"), None),
            Ok(Move::Wait(left)) => (format!("will follow {name} down"), Some(left)),
            Err(invalid) => (format!("cannot follow {name}: {invalid}"), None),
        };
        Some(wait(set, WaitKind::Follower, reason, left))
    }

    /// It gives no time, since only the pods know when their delay began.
    fn delayed(&self, set: &Workload) -> Option<Wait> {
        let disruptions = self
            .view
            .records(&set.key)
            .flat_map(|record| record.disruptions.scale_downs());
        let delayed = disruptions.filter(|disruption| disruption.delayed);
        let pods = first_few(delayed.map(|disruption| set.key.pod(disruption.ordinal)));
        (!pods.is_empty()).then(|| {
            wait(
                set,
                WaitKind::Delayed,
                format_args!("has a delayed downscale of {pods}"),
                None,
            )
        })
    }

    fn budget(&self, coverage: &Coverage) -> Budget {
        let status =
            budget_status::status(self.view.index, coverage, self.view.grace, self.view.now);
        Budget {
            name: coverage.budget.name.clone(),
            disruptions_allowed: status.disruptions_allowed,
            problem: status.problem.map(clean),
        }
    }
}

fn failed_target(set: &Workload) -> Option<Wait> {
    let cancel = set
        .key
        .annotate_command(&set.namespace, &format!("{TARGET}-"));
    let reason = match Target::of(set) {
        Ok(target) => {
            let target = target.filter(|target| target.why_void(set).is_none())?;
            format!(
                "has given up its target of {} because {} Once that is repaired, ask for it \
                 again. Or drop it with {cancel}.",
                target.to, target.failed?
            )
        }
        Err(invalid) => format!("has a target that cannot be used: {invalid}"),
    };
    Some(wait(set, WaitKind::TargetFailed, reason, None))
}

pub(super) fn wait(
    set: &Workload,
    kind: WaitKind,
    reason: impl std::fmt::Display,
    left: Option<Duration>,
) -> Wait {
    Wait {
        set: set.key.name.clone(),
        kind,
        reason: clean(reason),
        seconds_left: left.map(seconds_left),
    }
}
