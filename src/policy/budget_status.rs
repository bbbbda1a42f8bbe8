//! What a budget's status says.

use serde::Serialize;

use super::eviction::{self, Denial, View};
use crate::model::{index::Coverage, names::first_few};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub zones: usize,
    pub unavailable_pods: u32,
    /// The most evictions that one zone could have now. In partition mode, the partitions that could have one.
    pub disruptions_allowed: u32,
    /// Why evictions are refused whatever the pods' health.
    pub problem: Option<String>,
}

/// Another budget that selects one of the same sets.
pub fn overlaps<'a>(view: View<'a>, coverage: &'a Coverage) -> impl Iterator<Item = &'a String> {
    let shares = |other: &Coverage| other.sets.keys().any(|key| coverage.sets.contains_key(key));
    view.index
        .budgets
        .iter()
        .filter(move |(name, other)| **name != coverage.budget.name && shares(other))
        .map(|(name, _)| name)
}

pub fn status(view: View<'_>, coverage: &Coverage) -> Status {
    let sets = || view.index.covered(coverage);
    let problem = match (&coverage.budget.rule, first_few(overlaps(view, coverage))) {
        (Err(problem), _) => Some(problem.clone()),
        (_, others) if !others.is_empty() => Some(format!("overlaps with {others}")),
        _ if coverage.sets.len() < 2 => Some("selects fewer than two sets".into()),
        _ => None,
    };
    let allowed = coverage.budget.rule.iter().filter(|_| problem.is_none()).flat_map(|rule| {
        sets().map(|set| {
            let may_go = |ordinal| -> Result<(), Denial> {
                let pod = view
                    .index
                    .pod_of(set, ordinal)
                    .filter(|pod| pod.ready && !view.ledger.is_reserved(&set.key, ordinal));
                eviction::judge(
                    view,
                    coverage,
                    eviction::Member { set, ordinal, pod: pod.ok_or(Denial::Behind)? },
                    None,
                )
            };
            let mut free = view.index.pods_named(&set.key).filter(|(ordinal, _)| may_go(*ordinal).is_ok());
            if rule.partitioner.is_some() {
                return u32::try_from(free.count()).unwrap_or(u32::MAX);
            }
            let left =
                rule.limit(set).min(set.expected_pods()).saturating_sub(eviction::down_in(view, set, None).total());
            if left > 0 && free.next().is_some() { left } else { 0 }
        })
    });
    Status {
        observed_generation: coverage.budget.generation,
        zones: coverage.sets.len(),
        unavailable_pods: sets().fold(0, |sum, set| sum.saturating_add(eviction::down_in(view, set, None).total())),
        disruptions_allowed: allowed.max().unwrap_or(0),
        problem,
    }
}
