//! The zones whose set is absent while its pods run on, as after `kubectl delete --cascade=orphan`.

use std::collections::BTreeMap;

use super::{Coverage, Index};
use crate::model::{labels::Labels, pod::Pod, settings::GROUP};

pub struct AbsentZone<'a> {
    /// The name that its set had.
    pub name: &'a str,
    pub pods: Vec<&'a Pod>,
    /// How many of its pods have gone. This is 0 unless this process has seen the set.
    pub missing: u32,
}

impl Index {
    /// The absent zones that belong to this group or to this budget, going by their set or their pods.
    pub fn absent_zones(
        &self,
        group: Option<&str>,
        budget: Option<&Coverage>,
    ) -> Vec<AbsentZone<'_>> {
        let belongs = |its_group: Option<&str>, labels: &Labels| {
            (group.is_some() && its_group == group)
                || budget.is_some_and(|coverage| labels.contains_all(&coverage.budget.selector))
        };
        let mut by_name = BTreeMap::<&str, Vec<&Pod>>::new();
        for pod in self.orphans.iter().filter_map(|name| self.pods.get(name)) {
            let has_set = super::possible_sets(&pod.name).any(|key| self.sets.contains_key(&key));
            if let Some((name, _)) = pod.name.rsplit_once('-').filter(|_| !has_set) {
                by_name.entry(name).or_default().push(pod);
            }
        }
        let mut zones = Vec::new();
        for (name, pods) in by_name {
            let former = self.deleted_sets.get(name);
            if former.is_some_and(|set| belongs(set.settings.group(), &set.settings.labels))
                || pods
                    .iter()
                    .any(|pod| belongs(pod.labels.get(GROUP), &pod.labels))
            {
                let expected = former.map_or(0, |set| set.shape.replicas);
                let missing = expected.saturating_sub(pods.len().try_into().unwrap_or(u32::MAX));
                zones.push(AbsentZone {
                    name,
                    pods,
                    missing,
                });
            }
        }
        zones
    }

    pub fn absent_zones_of(&self, coverage: &Coverage) -> Vec<AbsentZone<'_>> {
        self.absent_zones(None, Some(coverage))
    }

    /// Whether a budget has at least two zones to weigh. One whose set is absent still counts.
    pub fn has_several_zones(&self, coverage: &Coverage) -> bool {
        // A partition's copies are looked for in other sets.
        let counts_zones = coverage
            .budget
            .rule
            .as_ref()
            .is_ok_and(|rule| rule.partitioner.is_none());
        coverage.sets.len() + self.absent_zones_of(coverage).len() >= 2
            || (counts_zones && self.covered(coverage).any(|set| set.spans_zones()))
    }

    /// Forgets each deleted set that is back, or whose pods have all gone.
    pub(super) fn forget_deleted_sets(&mut self) {
        let mut deleted = std::mem::take(&mut self.deleted_sets);
        deleted.retain(|_, set| {
            !self.sets.contains_key(&set.key) && self.pods_named(&set.key).next().is_some()
        });
        self.deleted_sets = deleted;
    }
}
