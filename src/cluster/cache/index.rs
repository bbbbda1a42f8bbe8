//! One namespace's objects, indexed for the questions that decisions ask.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    cluster::watch::Update,
    model::{
        ordinals::{Ordinal, ordinal_in},
        pod::Pod,
        slice::{self, Listing, Slice},
        workload::{Key, Kind, Workload},
    },
    policy::checks::Peer,
};

#[derive(Default)]
pub struct Index {
    pub sets: BTreeMap<Key, Arc<Workload>>,
    sets_by_group: BTreeMap<String, BTreeSet<Key>>,
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// By the uid of their controller.
    ready_pods: BTreeMap<String, u32>,
    slices: BTreeMap<String, Slice>,
}

impl Index {
    pub(super) fn is_empty(&self) -> bool {
        self.sets.is_empty() && self.pods.is_empty() && self.slices.is_empty()
    }

    /// The pods that bear the set's name, whoever controls them, in no useful order.
    pub fn pods_named<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (Ordinal, &'a Arc<Pod>)> {
        // `:` follows `9`, so this leaves out the pods of sets whose names merely start with this one's.
        let named = self.pods.range(format!("{}-0", key.name)..format!("{}-:", key.name));
        named.filter_map(|(name, pod)| Some((ordinal_in(name, &key.name)?, pod)))
    }

    pub fn group(&self, group: &str) -> impl Iterator<Item = &Arc<Workload>> {
        self.sets_by_group.get(group).into_iter().flatten().filter_map(|key| self.sets.get(key))
    }

    /// The other sets of this set's group.
    pub fn peers(&self, set: &Workload) -> Vec<Peer> {
        let others =
            set.settings.group().into_iter().flat_map(|group| self.group(group)).filter(|it| it.key != set.key);
        let peer = |peer: &Arc<Workload>| Peer {
            set: peer.clone(),
            ready_pods: self.ready_pods.get(&peer.uid).copied().unwrap_or(0),
            zone: self.zone(peer, self.pods_named(&peer.key).next().map(|(_, pod)| &**pod)),
        };
        others.map(peer).collect()
    }

    pub fn listing(&self, service: &str, pod: &Pod) -> Listing {
        slice::listing(self.slices.values().filter(|slice| slice.service == service), pod)
    }

    /// By the pod's endpoint, or else its own label, or else its set's. Nodes are never read.
    pub fn zone(&self, set: &Workload, pod: Option<&Pod>) -> Option<String> {
        let listed = pod.and_then(|pod| self.listing(&set.service_name, pod).zone);
        listed.or_else(|| pod.and_then(Pod::labelled_zone).or(set.settings.zone()).map(str::to_owned))
    }

    /// The pod with its zone, and with the Service's port names before its containers' own.
    pub fn locate(&self, set: &Workload, pod: &Pod) -> Arc<Pod> {
        let mut ports = self.listing(&set.service_name, pod).ports;
        ports.extend(pod.ports.iter().cloned());
        Arc::new(Pod { zone: self.zone(set, Some(pod)), ports, ..pod.clone() })
    }

    pub fn update_sets(&mut self, kind: Kind, update: Update<Workload>) {
        match update {
            Update::Replace(sets) => {
                let old: Vec<_> = self.sets.keys().filter(|key| key.kind == kind).cloned().collect();
                for key in &old {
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

    pub fn update_pods(&mut self, update: Update<Pod>) {
        match update {
            Update::Replace(pods) => {
                (self.pods, self.ready_pods) = Default::default();
                for pod in pods {
                    self.put_pod(pod);
                }
            }
            Update::Apply(pod) => self.put_pod(pod),
            Update::Delete(pod) => self.remove_pod(&pod.name),
        }
    }

    pub fn update_slices(&mut self, update: Update<Slice>) {
        update.apply_to(&mut self.slices, |slice| slice.name.clone());
    }

    fn put_set(&mut self, set: Workload) {
        self.remove_set(&set.key);
        if let Some(group) = set.settings.group() {
            self.sets_by_group.entry(group.to_owned()).or_default().insert(set.key.clone());
        }
        self.sets.insert(set.key.clone(), Arc::new(set));
    }

    fn remove_set(&mut self, key: &Key) {
        if let Some(old) = self.sets.remove(key)
            && let Some(group) = old.settings.group()
            && let Some(members) = self.sets_by_group.get_mut(group)
            && members.remove(key)
            && members.is_empty()
        {
            self.sets_by_group.remove(group);
        }
    }

    fn put_pod(&mut self, pod: Pod) {
        self.remove_pod(&pod.name);
        if let Some(owner) = pod.owner.as_ref().filter(|_| pod.ready) {
            *self.ready_pods.entry(owner.clone()).or_default() += 1;
        }
        self.pods.insert(pod.name.clone(), Arc::new(pod));
    }

    fn remove_pod(&mut self, name: &str) {
        if let Some(old) = self.pods.remove(name)
            && let Some(owner) = old.owner.as_ref().filter(|_| old.ready)
            && let Some(count) = self.ready_pods.get_mut(owner)
        {
            *count -= 1;
            if *count == 0 {
                self.ready_pods.remove(owner);
            }
        }
    }
}
