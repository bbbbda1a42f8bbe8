//! Applies what the watches report to the index, and notes which topics that touches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Coverage, Index, possible_sets};
use crate::model::{
    budget::Budget,
    change::Topic,
    drain_plan::DrainPlan,
    ledger::{LedgerCopy, LedgerName},
    ordinals::Ordinals,
    plan::{Catalog, Plan},
    pod::Pod,
    slice::Slice,
    update::Update,
    workload::{Key, Kind, Workload},
};

impl Coverage {
    /// Adds the set if the budget selects it, and removes it otherwise.
    fn consider(&mut self, set: &Workload) {
        if set.settings.labels.contains_all(&self.budget.selector) {
            let rule = self.budget.rule.as_ref().ok();
            let partitioner = rule.and_then(|rule| rule.partitioner.as_ref());
            let partitions = partitioner.map(|partitioner| partitioner.partitions(set));
            self.sets
                .insert(set.key.clone(), partitions.unwrap_or_default());
        } else {
            self.sets.remove(&set.key);
        }
    }
}

impl Index {
    /// What has changed since the last call.
    pub fn take_touched(&mut self) -> BTreeSet<Topic> {
        std::mem::take(&mut self.touched)
    }

    /// Forgets the recent past, as far as it lies before the last call.
    pub fn age(&mut self) {
        self.gone.age();
        self.gained.age();
        self.former_ledgers.age();
        self.forget_deleted_sets();
    }

    /// Forgets a gain that the set's record now has, unless the set has gained more since.
    pub fn gain_is_recorded(&mut self, key: &Key, recorded: &Ordinals) {
        if self.gained.get(key) == Some(recorded) {
            self.gained.remove(key);
        }
    }

    pub fn update_sets(&mut self, kind: Kind, update: Update<Workload>) {
        match update {
            Update::Replace(sets) => {
                let listed: BTreeSet<_> = sets.iter().map(|set| &set.key).collect();
                let is_gone = |key: &&Key| key.kind == kind && !listed.contains(key);
                let gone: Vec<_> = self.sets.keys().filter(is_gone).cloned().collect();
                for key in &gone {
                    self.remove_set(key);
                }
                for set in sets {
                    self.put_set(set);
                }
            }
            Update::Apply(set) => self.put_set(set),
            Update::Delete(set) => self.remove_set(&set.key),
        }
    }

    pub fn update_pods(&mut self, update: Update<impl Into<Arc<Pod>>>) {
        match update {
            Update::Replace(pods) => {
                self.counts.clear();
                self.orphans.clear();
                let before = std::mem::take(&mut self.pods);
                for pod in pods {
                    self.put_pod(pod.into());
                }
                for (name, pod) in before {
                    if !self.pods.contains_key(&name) {
                        self.remember_gone(pod);
                    }
                }
                self.touched.insert(Topic::Everything);
            }
            Update::Apply(pod) => {
                let pod = pod.into();
                // Much of what changes in a pod is nothing that we read.
                if self.pods.get(&pod.name) != Some(&pod) {
                    self.touch_set_of(&pod);
                    self.put_pod(pod);
                }
            }
            Update::Delete(pod) => {
                let pod = pod.into();
                self.touch_set_of(&pod);
                self.remove_pod(&pod.name);
                self.remember_gone(pod);
            }
        }
    }

    pub fn update_slices(&mut self, update: Update<Slice>) {
        update.apply_to(&mut self.slices, |slice| slice.name.clone());
        self.touched.insert(Topic::Addresses);
    }

    pub fn update_listed_zones(&mut self, update: Update<Slice>) {
        let mut forget = |slice: &Slice| {
            self.listed_zones.retain(|(_, name), _| *name != slice.name);
        };
        let slices = match update {
            Update::Replace(slices) => {
                self.listed_zones.clear();
                slices
            }
            Update::Apply(slice) => {
                forget(&slice);
                vec![slice]
            }
            Update::Delete(slice) => {
                forget(&slice);
                Vec::new()
            }
        };
        for slice in slices {
            for endpoint in slice.endpoints {
                let zone = endpoint.zone.filter(|zone| !zone.is_empty());
                if let Some((uid, zone)) = endpoint.pod_uid.zip(zone) {
                    self.listed_zones.insert((uid, slice.name.clone()), zone);
                }
            }
        }
        let spanning = self.sets.values().filter(|set| set.spans_zones());
        for key in spanning.map(|set| set.key.clone()).collect::<Vec<_>>() {
            self.touch(&key);
        }
    }

    pub fn update_budgets(&mut self, update: Update<Budget>) {
        match update {
            // Most updates are of a budget's status, which no decision reads.
            Update::Apply(budget) if self.has_spec_of(&budget) => return,
            Update::Apply(budget) => self.put_budget(budget),
            Update::Replace(budgets) => {
                self.budgets.clear();
                for budget in budgets {
                    self.put_budget(budget);
                }
            }
            Update::Delete(budget) => drop(self.budgets.remove(&budget.name)),
        }
        self.budgets_by_value.clear();
        for (name, coverage) in &self.budgets {
            let (_, value) = coverage.budget.selector.iter().last().unwrap_or_default();
            self.budgets_by_value
                .entry(value.to_owned())
                .or_default()
                .push(name.clone());
        }
        self.touched.insert(Topic::Everything);
    }

    pub fn update_drain_plans(&mut self, update: Update<Arc<DrainPlan>>) {
        let before = self.drain_plans.clone();
        update.apply_to(Arc::make_mut(&mut self.drain_plans), |plan| {
            plan.name.clone()
        });
        let has_changed = |name: &str| before.get(name) != self.drain_plans.get(name);
        let concerned: Vec<_> = self
            .sets
            .values()
            .filter(|set| set.settings.drain_plan().is_some_and(has_changed))
            .map(|set| set.key.clone())
            .collect();
        for key in &concerned {
            self.touch(key);
        }
    }

    /// Replaces our copy of a ledger, or removes it.
    pub fn update_ledger(&mut self, name: &LedgerName, copy: Option<LedgerCopy>) {
        let new = copy.clone().unwrap_or_default();
        let old = self.ledgers.put(name, copy).unwrap_or_default();
        self.touched.insert(Topic::Ledger(name.clone()));
        if old.unreadable != new.unreadable || old.ledger.recovered != new.ledger.recovered {
            self.touched.insert(Topic::Everything);
        }
        let is_new = |key: &&Key| !old.ledger.sets.contains_key(*key);
        let added = new.ledger.sets.keys().filter(is_new);
        for key in old.ledger.sets.keys().chain(added) {
            if old.ledger.sets.get(key) != new.ledger.sets.get(key) {
                self.touch(key);
                // A set that has been deleted may have held its group until now.
                if !self.sets.contains_key(key) && !new.ledger.sets.contains_key(key) {
                    self.touched.insert(Topic::Everything);
                }
            }
        }
    }

    fn touch(&mut self, key: &Key) {
        if let Some(group) = self.sets.get(key).and_then(|set| set.settings.group()) {
            self.touched.insert(Topic::Group(group.to_owned()));
        }
        self.touched.insert(Topic::Set(key.clone()));
    }

    /// Goes by the pod's name, since an orphan matters to the record of the set that it came from.
    fn touch_set_of(&mut self, pod: &Pod) {
        if pod.is_orphan() {
            // Without its set, nothing says which group may be waiting for it.
            self.touched.insert(Topic::Everything);
        }
        for key in possible_sets(&pod.name) {
            if self.sets.contains_key(&key) || self.ledgers.records(&key).next().is_some() {
                self.touch(&key);
            }
        }
    }

    fn remember_gone(&mut self, pod: Arc<Pod>) {
        if pod.stateful && !pod.containers.is_empty() {
            self.gone.insert(pod.name.clone(), pod);
        }
    }

    fn has_spec_of(&self, budget: &Budget) -> bool {
        self.budgets.get(&budget.name).is_some_and(|known| {
            known.budget.uid == budget.uid && known.budget.generation == budget.generation
        })
    }

    fn put_budget(&mut self, budget: Budget) {
        let mut coverage = Coverage {
            budget,
            sets: BTreeMap::new(),
        };
        for set in self.sets.values() {
            coverage.consider(set);
        }
        self.budgets.insert(coverage.budget.name.clone(), coverage);
    }

    /// Whether a Kruise set has a pod that only an ignored `ordinals.start` explains, and none that
    /// only an honoured one does. If its pods say neither, the earlier judgement stands.
    fn seems_to_ignore_start(&self, set: &Workload) -> bool {
        let if_honoured = set.shape.wanted();
        let if_ignored = set.shape.without_start().wanted();
        let has_pod_in = |ordinals: Ordinals| {
            self.pods_of(set)
                .any(|(ordinal, pod)| !pod.terminating && ordinals.contains(ordinal))
        };
        let looks_honoured = has_pod_in(if_honoured.without(&if_ignored));
        let looks_ignored = has_pod_in(if_ignored.without(&if_honoured));
        if looks_honoured == looks_ignored {
            self.sets
                .get(&set.key)
                .is_some_and(|old| old.seems_to_ignore_start)
        } else {
            looks_ignored
        }
    }

    fn is_surplus(&self, pod: &Pod) -> bool {
        self.set_of(pod)
            .is_some_and(|(set, ordinal)| !set.wanted().contains(ordinal))
    }

    fn put_set(&mut self, mut set: Workload) {
        set.seems_to_ignore_start = set.has_doubtful_start() && self.seems_to_ignore_start(&set);
        let wanted = set.wanted();
        let old = self
            .sets
            .get(&set.key)
            .filter(|old| old.uid == set.uid)
            .cloned();
        // Most updates are of a set's status, and this goes through all of its pods.
        let is_as_before = old.as_ref().is_some_and(|old| {
            old.settings.labels == set.settings.labels && old.wanted() == wanted
        });
        if !is_as_before {
            let surplus = self
                .pods_of(&set)
                .filter(|(ordinal, _)| !wanted.contains(*ordinal))
                .count();
            if let Some(counts) = self.counts.get_mut(&set.uid) {
                counts.surplus = surplus.try_into().unwrap_or(u32::MAX);
            }
            for coverage in self.budgets.values_mut() {
                coverage.consider(&set);
            }
        }
        if let Some(old) = &old
            && old.settings.group() != set.settings.group()
        {
            let mut former = self.former_ledgers.remove(&set.key).unwrap_or_default();
            former.insert(LedgerName::of(old));
            self.former_ledgers.insert(set.key.clone(), former);
        }
        let is_known = |set: &Workload| set.why_undecodable.is_none();
        if let Some(old) =
            old.filter(|old| old.shape != set.shape && is_known(old) && is_known(&set))
        {
            self.note_gain(&set, &wanted.without(&old.wanted()));
        }
        self.unlist_set(&set.key);
        if let Some(group) = set.settings.group() {
            self.groups
                .entry(group.to_owned())
                .or_default()
                .insert(set.key.clone());
        }
        let key = set.key.clone();
        self.sets.insert(key.clone(), Arc::new(set));
        self.touch(&key);
    }

    fn note_gain(&mut self, set: &Workload, gain: &Ordinals) {
        let has_undos = !gain.is_empty() && {
            let catalog = Catalog::of(self, &set.key);
            let is_owed = |plan: Plan| plan.owed_on_return().next().is_some();
            catalog.is_in_doubt_for(set) || Plan::of(set, &catalog).is_ok_and(is_owed)
        };
        if has_undos {
            let earlier = self.gained.remove(&set.key).unwrap_or_default();
            self.gained.insert(set.key.clone(), earlier.with(gain));
        }
    }

    fn remove_set(&mut self, key: &Key) {
        for coverage in self.budgets.values_mut() {
            coverage.sets.remove(key);
        }
        if let Some(set) = self.sets.get(key).cloned() {
            self.deleted_sets.insert(key.name.clone(), set);
        }
        self.unlist_set(key);
    }

    fn unlist_set(&mut self, key: &Key) {
        self.touch(key);
        if let Some(old) = self.sets.remove(key)
            && let Some(name) = old.settings.group()
            && let Some(group) = self.groups.get_mut(name)
            && group.remove(key)
            && group.is_empty()
        {
            self.groups.remove(name);
        }
    }

    fn put_pod(&mut self, pod: Arc<Pod>) {
        self.remove_pod(&pod.name);
        let is_surplus = self.is_surplus(&pod);
        let set = self.set_of(&pod).map(|(set, _)| set.clone());
        if let Some(owner) = &pod.owner {
            let counts = self.counts.entry(owner.clone()).or_default();
            counts.pods += 1;
            counts.ready += u32::from(pod.ready);
            counts.surplus += u32::from(is_surplus);
        }
        if pod.is_orphan() {
            self.orphans.insert(pod.name.clone());
        }
        self.pods.insert(pod.name.clone(), pod);
        // The new pod may show how Kruise reads the set's start.
        if let Some(set) = set.filter(|set| set.has_doubtful_start()) {
            self.put_set(Workload::clone(&set));
        }
    }

    fn remove_pod(&mut self, name: &str) {
        let Some(old) = self.pods.remove(name) else {
            return;
        };
        self.orphans.remove(name);
        let was_surplus = self.is_surplus(&old);
        if let Some(owner) = &old.owner
            && let Some(counts) = self.counts.get_mut(owner)
        {
            counts.pods -= 1;
            counts.ready -= u32::from(old.ready);
            counts.surplus = counts.surplus.saturating_sub(was_surplus.into());
            if counts.pods == 0 {
                self.counts.remove(owner);
            }
        }
    }
}
