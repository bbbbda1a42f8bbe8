//! Watches, reads and writes the ConfigMaps that hold member lists. What a list should contain is
//! decided in [`crate::policy::members`].

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use http::Method;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};

use super::{
    client::{Client, Error, JSON},
    feed::Feed,
    paths::CONFIG_MAPS,
    watch,
};
use crate::{
    model::{
        change::{Change, Topic},
        scope::Scope,
        workload::{Kind, Workload},
    },
    policy::members::Data,
    process::{Process, lock},
};

/// The key and the value of the label that marks a ConfigMap as a member list of ours.
const LABEL: (&str, &str) = ("stepdown.dev/members", "true");

/// The ConfigMap of one member list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct List(ConfigMap);

impl List {
    pub fn name(&self) -> &str {
        self.0.metadata.name.as_deref().unwrap_or_default()
    }

    /// Returns the uids of the sets that the list claims to have been made for. There are none if
    /// it lacks our label.
    pub fn owners(&self) -> Vec<String> {
        let metadata = &self.0.metadata;
        let mut labels = metadata.labels.iter().flatten();
        if !labels.any(|(key, value)| (key.as_str(), value.as_str()) == LABEL) {
            return Vec::new();
        }
        let owners = metadata.owner_references.iter().flatten();
        owners
            .filter(|owner| is_set(owner))
            .map(|owner| owner.uid.clone())
            .collect()
    }

    pub fn has_owner_of(&self, kind: Kind) -> bool {
        let mut owners = self.0.metadata.owner_references.iter().flatten();
        owners.any(|owner| owner.api_version == kind.api_version())
    }

    /// Returns a copy with this content, and with these sets as its owners. Whatever others have
    /// added to its metadata stays.
    pub fn filled(&self, name: &str, sets: &[Arc<Workload>], data: Data) -> Self {
        let mut map = ConfigMap {
            data: Some(data),
            ..self.0.clone()
        };
        map.metadata.name = Some(name.to_owned());
        map.metadata
            .labels
            .get_or_insert_default()
            .insert(LABEL.0.into(), LABEL.1.into());
        let owners = map.metadata.owner_references.get_or_insert_default();
        owners.retain(|owner| !is_set(owner));
        owners.extend(sets.iter().map(|set| OwnerReference {
            api_version: set.key.kind.api_version().into(),
            kind: set.key.kind.name().into(),
            name: set.key.name.clone(),
            uid: set.uid.clone(),
            ..OwnerReference::default()
        }));
        Self(map)
    }
}

fn is_set(owner: &OwnerReference) -> bool {
    owner.kind == Kind::StatefulSet.name()
}

/// A cache of the ConfigMaps that have our label, and the means to change them.
pub struct Lists {
    client: Client,
    feeds: Vec<Arc<Feed>>,
    by_namespace: Arc<Mutex<BTreeMap<String, BTreeMap<String, List>>>>,
}

impl Lists {
    pub fn watch(process: &Arc<Process>, client: &Client, scopes: &[Scope]) -> Self {
        let by_namespace = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let start = |scope| {
            let feed = Feed::new(CONFIG_MAPS, scope)
                .labelled(&format!("{}={}", LABEL.0, LABEL.1))
                .optional("member lists");
            let cache = by_namespace.clone();
            let signal = process.clone();
            watch::start(process, client, feed, List, move |namespace, update| {
                update.apply_to(
                    lock(&cache).entry(namespace.to_owned()).or_default(),
                    |list| list.name().to_owned(),
                );
                signal.announce(&Change::In(namespace.to_owned(), Topic::Addresses));
            })
        };
        Self {
            client: client.clone(),
            feeds: scopes.iter().map(start).collect(),
            by_namespace,
        }
    }

    pub fn feed(&self, namespace: &str) -> Option<&Arc<Feed>> {
        self.feeds.iter().find(|feed| feed.scope.covers(namespace))
    }

    pub fn has_any(&self, namespace: &str) -> bool {
        let by_namespace = lock(&self.by_namespace);
        by_namespace
            .get(namespace)
            .is_some_and(|lists| !lists.is_empty())
    }

    pub fn cached(&self, namespace: &str) -> BTreeMap<String, List> {
        lock(&self.by_namespace)
            .get(namespace)
            .cloned()
            .unwrap_or_default()
    }

    /// Reads a ConfigMap from the API server, whether or not it has our label.
    pub async fn read(&self, namespace: &str, name: &str) -> Result<Option<List>, Error> {
        let path = CONFIG_MAPS.object(namespace, name);
        Ok(self.client.get(&path).await?.map(List))
    }

    /// Creates the list, or replaces exactly the version that it was made from.
    pub async fn write(&self, namespace: &str, list: &List) -> Result<(), Error> {
        let (method, path) = match list.0.metadata.uid {
            Some(_) => (Method::PUT, CONFIG_MAPS.object(namespace, list.name())),
            None => (Method::POST, CONFIG_MAPS.collection(namespace)),
        };
        self.client
            .write::<serde::de::IgnoredAny>(method, &path, JSON, &list.0)
            .await
            .map(drop)
    }

    /// Deletes exactly this version of exactly this object.
    pub async fn delete(&self, namespace: &str, list: &List) -> Result<(), Error> {
        let path = CONFIG_MAPS.object(namespace, list.name());
        let uid = list.0.metadata.uid.as_deref().unwrap_or_default();
        let version = list.0.metadata.resource_version.as_deref();
        self.client.delete(&path, uid, version).await
    }
}
