//! The watched sets and pods, indexed for the questions that decisions ask.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

pub use super::watch::{Liveness, Update};
use super::{
    client::Client,
    objects,
    paths::{PODS, Resource},
    watch,
};
use crate::{
    model::{
        ordinals::Ordinal,
        pod::{Pod, Pods},
        workload::{Key, Kind, Workload},
    },
    policy::checks::Peer,
    process::{Process, lock},
};

pub struct Cache {
    process: Arc<Process>,
    by_namespace: Mutex<BTreeMap<String, Index>>,
    /// Each watch that feeds the cache, with the name of what it watches.
    feeds: Mutex<Vec<(&'static str, Arc<Liveness>)>>,
}

#[derive(Default)]
struct Index {
    sets: BTreeMap<Key, Arc<Workload>>,
    sets_by_group: BTreeMap<String, BTreeSet<Key>>,
    pods: BTreeMap<String, Arc<Pod>>,
    /// By the uid of their controller.
    ready_pods: BTreeMap<String, u32>,
}

impl Index {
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

impl Cache {
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, by_namespace: Mutex::default(), feeds: Mutex::default() }
    }

    pub fn add_feeds(&self, feeds: impl IntoIterator<Item = (&'static str, Arc<Liveness>)>) {
        lock(&self.feeds).extend(feeds);
    }

    /// The name of something whose cached state may be out of date, if there is any.
    pub fn doubt(&self) -> Option<&'static str> {
        let feeds = lock(&self.feeds);
        let stale = feeds.iter().find(|(_, liveness)| !liveness.is_live()).map(|(name, _)| *name);
        stale.or(feeds.is_empty().then_some("the cluster"))
    }

    fn read<T: Default>(&self, namespace: &str, look: impl FnOnce(&Index) -> T) -> T {
        lock(&self.by_namespace).get(namespace).map(look).unwrap_or_default()
    }

    /// One lock is held throughout, so nobody sees half of a relist.
    fn change(&self, namespace: &str, change: impl FnOnce(&mut Index)) {
        change(lock(&self.by_namespace).entry(namespace.to_owned()).or_default());
        self.process.announce_change();
    }

    pub fn set(&self, namespace: &str, key: &Key) -> Option<Arc<Workload>> {
        self.read(namespace, |index| index.sets.get(key).cloned())
    }

    /// The pods that bear these ordinals' names, whoever controls them.
    pub fn pods(&self, namespace: &str, key: &Key, ordinals: impl Iterator<Item = Ordinal>) -> Pods {
        self.read(namespace, |index| ordinals.filter_map(|n| Some((n, index.pods.get(&key.pod(n))?.clone()))).collect())
    }

    /// The other sets of this set's group.
    pub fn peers(&self, set: &Workload) -> Vec<Peer> {
        self.read(&set.namespace, |index| {
            let members = set.settings.group().and_then(|group| index.sets_by_group.get(group)).into_iter().flatten();
            let others = members.filter(|key| **key != set.key).filter_map(|key| index.sets.get(key));
            let ready_pods = |peer: &Workload| index.ready_pods.get(&peer.uid).copied().unwrap_or(0);
            others.map(|peer| Peer { set: peer.clone(), ready_pods: ready_pods(peer) }).collect()
        })
    }

    pub fn update_sets(&self, namespace: &str, kind: Kind, update: Update<Workload>) {
        self.change(namespace, |index| match update {
            Update::Replace(sets) => {
                let old: Vec<_> = index.sets.keys().filter(|key| key.kind == kind).cloned().collect();
                for key in &old {
                    index.remove_set(key);
                }
                for set in sets {
                    index.put_set(set);
                }
            }
            Update::Apply(set) => index.put_set(set),
            Update::Delete(set) => index.remove_set(&set.key),
        });
    }

    pub fn update_pods(&self, namespace: &str, update: Update<Pod>) {
        self.change(namespace, |index| match update {
            Update::Replace(pods) => {
                (index.pods, index.ready_pods) = Default::default();
                for pod in pods {
                    index.put_pod(pod);
                }
            }
            Update::Apply(pod) => index.put_pod(pod),
            Update::Delete(pod) => index.remove_pod(&pod.name),
        });
    }
}

/// Starts the watches that feed the cache, and returns when it is filled.
pub async fn fill(cache: &Arc<Cache>, client: &Client, namespace: &str) {
    let (into, name) = (cache.clone(), namespace.to_owned());
    let path = Resource::of(Kind::StatefulSet).collection(namespace);
    let convert = |set: objects::Workload| set.into_model(Kind::StatefulSet);
    let sets = watch::start(&cache.process, client, path, convert, move |update| {
        into.update_sets(&name, Kind::StatefulSet, update);
    });
    let (into, name) = (cache.clone(), namespace.to_owned());
    let pods =
        watch::start(&cache.process, client, PODS.collection(namespace), objects::Pod::into_model, move |update| {
            into.update_pods(&name, update);
        });
    cache.add_feeds([("statefulsets", sets), ("pods", pods)]);
    cache.process.until(|| cache.doubt().is_none().then_some(())).await;
}
