//! One namespace's objects and ledgers, indexed for the questions that decisions ask.
//!
//! This file has the questions. `updates.rs` keeps the answers current as the watches report.

mod orphans;
mod recent;
mod updates;

pub use self::orphans::AbsentZone;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::recent::Recent;
use super::{
    budget::{Budget, Partitions},
    change::Topic,
    drain_plan::DrainPlans,
    labels::Labels,
    ledger::{LedgerCopies, LedgerName},
    ordinals::{Ordinal, Ordinals, ordinal_in},
    pod::Pod,
    slice::{self, Listing, Slice},
    workload::{Key, Kind, Workload},
};

/// The pods that one set controls, counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub pods: u32,
    pub ready: u32,
    /// Pods that their set no longer wants. They must not make up for one that it wants and lacks.
    pub surplus: u32,
}

impl Counts {
    pub fn missing(self, set: &Workload) -> u32 {
        let lacking = set
            .shape
            .replicas
            .saturating_sub(self.pods.saturating_sub(self.surplus));
        lacking.max(set.expected_pods().saturating_sub(self.pods))
    }

    pub fn unready(self) -> u32 {
        self.pods - self.ready
    }

    pub fn unavailable(self, set: &Workload) -> u32 {
        self.missing(set).saturating_add(self.unready())
    }
}

/// A budget, and the sets that it selects. Their partitions are empty in zone mode.
pub struct Coverage {
    pub budget: Budget,
    pub sets: BTreeMap<Key, Partitions>,
}

impl Coverage {
    pub fn ordinals(&self, key: &Key, partition: &str) -> &[Ordinal] {
        self.sets
            .get(key)
            .and_then(|partitions| partitions.get(partition))
            .map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub struct Index {
    pub sets: BTreeMap<Key, Arc<Workload>>,
    groups: BTreeMap<String, BTreeSet<Key>>,
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// The counts of pods, by the uid of their controller.
    counts: BTreeMap<String, Counts>,
    /// The names of the pods that a set has left behind.
    orphans: BTreeSet<String>,
    /// The last state of the deleted sets that still have pods, by name.
    deleted_sets: BTreeMap<String, Arc<Workload>>,
    slices: BTreeMap<String, Slice>,
    /// The zones that the slices of headless Services give, by the pod's uid and the slice's name.
    /// They are watched only once some set spans several zones.
    listed_zones: BTreeMap<(String, String), String>,
    pub budgets: BTreeMap<String, Coverage>,
    /// The budgets' names, by the value of their selector's last label, or by `""` if it has none.
    budgets_by_value: BTreeMap<String, Vec<String>>,
    pub drain_plans: Arc<DrainPlans>,
    /// Whether their watch has yet to list them, or is lost. The cache sets this for each reader.
    pub drain_plans_are_unknown: bool,
    pub ledgers: LedgerCopies,
    /// The last state of pods that have gone, by name. Only a watch ever sees how they ended.
    gone: Recent<String, Arc<Pod>>,
    /// The ordinals that sets were seen to gain, until their records say so.
    gained: Recent<Key, Ordinals>,
    /// The ledgers of the groups that sets have just left.
    former_ledgers: Recent<Key, BTreeSet<LedgerName>>,
    /// What has changed since this was last taken.
    touched: BTreeSet<Topic>,
}

/// The keys of the sets that a pod of this name could belong to.
pub fn possible_sets(pod_name: &str) -> impl Iterator<Item = Key> + '_ {
    let names = pod_name.rsplit_once('-').into_iter();
    names.flat_map(|(name, _)| keys_named(name))
}

/// The keys that a set of this name could have.
fn keys_named(name: &str) -> impl Iterator<Item = Key> + '_ {
    let kinds = [Kind::StatefulSet, Kind::AdvancedStatefulSet];
    kinds.into_iter().map(|kind| Key {
        kind,
        name: name.to_owned(),
    })
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
            && self.pods.is_empty()
            && self.slices.is_empty()
            && self.listed_zones.is_empty()
            && self.budgets.is_empty()
            && self.drain_plans.is_empty()
            && self.ledgers.is_empty()
    }

    /// Whether `drain_plans` is current. If not, a built-in plan must not be used, since a DrainPlan
    /// of its name may exist. Without the CRD or the permission, there are taken to be none.
    pub fn knows_drain_plans(&self) -> bool {
        !self.drain_plans_are_unknown
    }

    /// The pods that bear the set's name, whoever controls them, in no useful order.
    pub fn pods_named<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (Ordinal, &'a Arc<Pod>)> {
        // `:` follows `9`, so this leaves out the pods of sets whose names only start with this one.
        let named = self
            .pods
            .range(format!("{}-0", key.name)..format!("{}-:", key.name));
        named.filter_map(|(name, pod)| Some((ordinal_in(name, &key.name)?, pod)))
    }

    pub fn pods_of<'a>(
        &'a self,
        set: &'a Workload,
    ) -> impl Iterator<Item = (Ordinal, &'a Arc<Pod>)> {
        self.pods_named(&set.key)
            .filter(|(_, pod)| pod.owner.as_ref() == Some(&set.uid))
    }

    pub fn pod_of(&self, set: &Workload, ordinal: Ordinal) -> Option<&Pod> {
        let pod = self.pods.get(&set.key.pod(ordinal))?;
        (pod.owner.as_ref() == Some(&set.uid)).then_some(pod)
    }

    /// The last state of the pod that had this ordinal, if it was seen to end in the last minutes.
    pub fn gone_pod(&self, key: &Key, ordinal: Ordinal) -> Option<&Arc<Pod>> {
        self.gone.get(&key.pod(ordinal))
    }

    pub fn former_ledgers(&self, key: &Key) -> impl Iterator<Item = &LedgerName> {
        self.former_ledgers.get(key).into_iter().flatten()
    }

    pub fn gained_by(&self, key: &Key) -> Option<&Ordinals> {
        self.gained.get(key)
    }

    /// The set that controls the pod, and the pod's ordinal.
    pub fn set_of(&self, pod: &Pod) -> Option<(&Arc<Workload>, Ordinal)> {
        let mut named = possible_sets(&pod.name).filter_map(|key| self.sets.get(&key));
        let set = named.find(|set| pod.owner.as_ref() == Some(&set.uid))?;
        Some((set, ordinal_in(&pod.name, &set.key.name)?))
    }

    pub fn counts(&self, set: &Workload) -> Counts {
        self.counts.get(&set.uid).copied().unwrap_or_default()
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    pub fn group<'a>(&'a self, group: &str) -> impl Iterator<Item = &'a Arc<Workload>> + use<'a> {
        self.groups
            .get(group)
            .into_iter()
            .flatten()
            .filter_map(|key| self.sets.get(key))
    }

    /// The group's set of this name.
    pub fn member(&self, group: &str, name: &str) -> Option<&Arc<Workload>> {
        let members = self.groups.get(group)?;
        let key = keys_named(name).find(|key| members.contains(key))?;
        self.sets.get(&key)
    }

    /// The other sets of this set's group.
    pub fn peers<'a>(&'a self, set: &'a Workload) -> impl Iterator<Item = &'a Arc<Workload>> {
        let members = set
            .settings
            .group()
            .into_iter()
            .flat_map(|group| self.group(group));
        members.filter(|member| member.key != set.key)
    }

    /// The budgets that select these labels. Only those that ask for one of their values are tried.
    pub fn budgets_of(&self, labels: &Labels) -> Vec<&Coverage> {
        let values = labels.iter().map(|(_, value)| value).chain([""]);
        let names: BTreeSet<_> = values
            .filter_map(|value| self.budgets_by_value.get(value))
            .flatten()
            .collect();
        let candidates = names.into_iter().filter_map(|name| self.budgets.get(name));
        candidates
            .filter(|coverage| labels.contains_all(&coverage.budget.selector))
            .collect()
    }

    pub fn covered<'a>(
        &'a self,
        coverage: &'a Coverage,
    ) -> impl Iterator<Item = &'a Arc<Workload>> {
        coverage.sets.keys().filter_map(|key| self.sets.get(key))
    }

    pub fn listing(&self, service: &str, pod: &Pod) -> Listing {
        slice::listing(
            self.slices
                .values()
                .filter(|slice| slice.service == service),
            pod,
        )
    }

    /// The zone of a pod whose set spans several: by its label, or else by its endpoint.
    pub fn zone_of_pod<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        pod.labelled_zone().or_else(|| {
            let mut listed = self.listed_zones.range((pod.uid.clone(), String::new())..);
            let ((uid, _), zone) = listed.next()?;
            (*uid == pod.uid).then_some(zone.as_str())
        })
    }

    /// Whether a set spans several zones, and has a running pod whose label does not say which.
    pub fn needs_listed_zones(&self, set: &Workload) -> bool {
        let is_unlabelled =
            |(_, pod): (Ordinal, &Arc<Pod>)| pod.running && pod.labelled_zone().is_none();
        set.spans_zones() && self.pods_of(set).any(is_unlabelled)
    }

    pub fn zone_of_set(&self, set: &Workload) -> Option<String> {
        if set.spans_zones() {
            return None;
        }
        self.zone(set, self.pods_named(&set.key).next().map(|(_, pod)| &**pod))
    }

    /// The name of a pod's zone: by its endpoint, or else its own label, or else its set's. Nodes
    /// are never read.
    pub fn zone(&self, set: &Workload, pod: Option<&Pod>) -> Option<String> {
        if set.spans_zones() {
            return self.zone_of_pod(pod?).map(str::to_owned);
        }
        let listed = pod.and_then(|pod| self.listing(&set.service_name, pod).zone);
        listed.or_else(|| {
            pod.and_then(Pod::labelled_zone)
                .or(set.settings.zone())
                .map(str::to_owned)
        })
    }

    /// The pod with its zone, and with the Service's port names before its containers' own.
    pub fn locate(&self, set: &Workload, pod: &Pod) -> Arc<Pod> {
        let mut ports = self.listing(&set.service_name, pod).ports;
        ports.extend(pod.ports.iter().cloned());
        Arc::new(Pod {
            zone: self.zone(set, Some(pod)),
            ports,
            ..pod.clone()
        })
    }

    /// The copy that is held already, if the pod has not changed. A relist then takes little more
    /// memory.
    pub fn share(&self, pod: Pod) -> Arc<Pod> {
        let unchanged = self.pods.get(&pod.name).filter(|held| ***held == pod);
        unchanged.cloned().unwrap_or_else(|| Arc::new(pod))
    }
}
