//! Whether a ZoneAwarePodDisruptionBudget has room for one more pod.
//!
//! Unless a set spans several zones, nothing here walks its pods, so a decision costs the same at any
//! size.

use std::{collections::BTreeSet, time::Duration};

use super::{Member, View, down_in, loads};
use crate::{
    model::{
        budget::{MOST_PARTITIONED_PODS, Rule},
        index::{Coverage, Index},
        ledger::{Cause, LedgerName},
        names::first_few,
        pod::Pod,
        workload::Workload,
    },
    policy::{
        refusal::{BudgetProblem, Down, Refusal},
        zones,
    },
};

/// The one budget that selects the pod.
pub fn budget_of<'a>(index: &'a Index, pod: &Pod) -> Result<Option<&'a Coverage>, BudgetProblem> {
    match index.budgets_of(&pod.labels).as_slice() {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        several => {
            let names = several.iter().map(|coverage| &coverage.budget.name);
            Err(BudgetProblem::Overlap(first_few(names)))
        }
    }
}

/// The ledgers of the sets that the pod's budget selects.
pub fn ledgers_of_budget(index: &Index, pod: &Pod) -> BTreeSet<LedgerName> {
    let coverage = budget_of(index, pod).ok().flatten();
    let sets = coverage
        .into_iter()
        .flat_map(|coverage| index.covered(coverage));
    sets.map(|set| LedgerName::of(set)).collect()
}

/// Whether a rollout must leave this ready pod alone, because no other zone serves its partition.
pub fn is_only_copy(view: View<'_>, member: Member<'_>) -> bool {
    let Ok(Some(coverage)) = budget_of(view.index, member.pod) else {
        return false;
    };
    let Ok(allowance) = Allowance::of(view.index, coverage, member, Cause::Rollout) else {
        return false;
    };
    member.pod.ready && matches!(allowance.check(view, member), Err(Refusal::OnlyCopy { .. }))
}

/// A valid budget, as it applies to one pod.
pub(super) struct Allowance<'a> {
    coverage: &'a Coverage,
    rule: &'a Rule,
    cause: Cause,
    partition: Option<&'a str>,
}

impl<'a> Allowance<'a> {
    pub fn of(
        index: &Index,
        coverage: &'a Coverage,
        member: Member<'a>,
        cause: Cause,
    ) -> Result<Self, BudgetProblem> {
        let budget = || coverage.budget.name.clone();
        let invalid = |problem: &String| BudgetProblem::Invalid {
            budget: budget(),
            problem: problem.clone(),
        };
        let rule = coverage.budget.rule.as_ref().map_err(invalid)?;
        // A budget of 0 forbids only evictions.
        if cause == Cause::Eviction && rule.limit(member.set, member.set.shape.replicas) == 0 {
            return Err(BudgetProblem::Zero(budget()));
        }
        if !index.has_several_zones(coverage) {
            return Err(BudgetProblem::TooFewSets(budget()));
        }
        let partition = rule.partitioner.as_ref().map(|partitioner| {
            partitioner
                .partition_of(&member.pod.name)
                .ok_or_else(|| BudgetProblem::NoPartition(budget()))
        });
        Ok(Self {
            coverage,
            rule,
            cause,
            partition: partition.transpose()?,
        })
    }

    pub fn check(&self, view: View<'_>, member: Member<'_>) -> Result<(), Refusal> {
        match self.partition {
            Some(partition) => self.check_partition(view, member, partition),
            None => self.check_zones(view, member),
        }
    }

    /// How many pods may be down: of a zone of this size, or else of a partition.
    fn limit(&self, set: &Workload, zone_size: u32) -> u32 {
        match self.rule.limit(set, zone_size) {
            0 if self.partition.is_some() => 1,
            0 => set.max_unavailable(zone_size),
            limit => limit,
        }
    }

    fn partition_of<'p>(&self, pod: &'p Pod) -> Option<&'p str> {
        self.rule.partitioner.as_ref()?.partition_of(&pod.name)
    }

    fn spent(&self, down: Down, place: String, clears_in: Option<Duration>) -> Refusal {
        Refusal::BudgetSpent {
            budget: self.coverage.budget.name.clone(),
            down,
            place,
            clears_in,
        }
    }

    fn other_zone_down(&self, down: Down, place: String) -> Refusal {
        Refusal::OtherZoneDown {
            budget: self.coverage.budget.name.clone(),
            down,
            place,
        }
    }

    /// No other zone may have a pod down, and the pod's own must have fewer than the limit.
    fn check_zones(&self, view: View<'_>, member: Member<'_>) -> Result<(), Refusal> {
        for other in view
            .index
            .covered(self.coverage)
            .filter(|set| set.key != member.set.key)
        {
            let down = down_in(view, other, None);
            if down.total() > 0 {
                return Err(self.other_zone_down(down, view.describe(&other.key)));
            }
        }
        let own_place = zones::place_of(view, member.set, member.ordinal);
        for load in loads(view, member.set, Some(member.ordinal)) {
            let place = || load.place.describe(view, &member.set.key);
            let is_own = load.place == own_place;
            if is_own && load.down.total() >= self.limit(member.set, load.size) {
                return Err(self.spent(load.down.clone(), place(), None));
            }
            if !is_own && load.down.total() > 0 {
                return Err(self.other_zone_down(load.down.clone(), place()));
            }
        }
        Ok(())
    }

    /// The other zones must have fewer pods of the partition down than the limit.
    fn check_partition(
        &self,
        view: View<'_>,
        member: Member<'_>,
        partition: &str,
    ) -> Result<(), Refusal> {
        let mut down = Down::default();
        let mut copies_up = 0_u32;
        let mut zones_without_copy = 0;
        let mut clears_in = None;
        let is_other_zone = |set: &Workload| set.key != member.set.key && set.shape.replicas > 0;
        for set in view
            .index
            .covered(self.coverage)
            .filter(|set| is_other_zone(set))
        {
            let ordinals = self.coverage.ordinals(&set.key, partition);
            if set.shape.replicas > MOST_PARTITIONED_PODS {
                down.unknown += 1;
            } else if ordinals.is_empty() {
                zones_without_copy += 1;
            }
            for ordinal in ordinals {
                let Some(pod) = view.index.pod_of(set, *ordinal) else {
                    down.unknown += 1;
                    continue;
                };
                let settling = pod.settling(self.rule.delay, view.now);
                if !pod.ready {
                    down.not_ready += 1;
                } else if view.is_reserved(&set.key, *ordinal) {
                    down.reserved.push(pod.name.clone());
                } else if settling.is_zero() {
                    copies_up += 1;
                } else {
                    down.settling += 1;
                }
                if pod.ready && !settling.is_zero() {
                    clears_in = clears_in.max(Some(settling));
                }
            }
        }
        // The gate has found already that the pods of absent zones are all ready.
        for zone in view.index.absent_zones_of(self.coverage) {
            let mut pods = zone.pods.iter();
            match pods.find(|pod| self.partition_of(pod) == Some(partition)) {
                Some(pod) if pod.settling(self.rule.delay, view.now).is_zero() => copies_up += 1,
                Some(_) => down.settling += 1,
                None => zones_without_copy += 1,
            }
        }
        let is_only_copy = copies_up == 0 && down.total() == 0;
        // Zones are scaled down hours apart, and a release need not wait for that while another
        // zone serves the partition.
        if self.cause == Cause::Eviction || copies_up == 0 {
            down.unknown += zones_without_copy;
        }
        if down.total() < self.limit(member.set, member.set.shape.replicas) {
            Ok(())
        } else if is_only_copy && self.cause == Cause::Rollout {
            Err(Refusal::OnlyCopy {
                namespace: member.set.namespace.clone(),
                pod: member.pod.name.clone(),
            })
        } else {
            Err(self.spent(down, format!("partition {partition}"), clears_in))
        }
    }
}
