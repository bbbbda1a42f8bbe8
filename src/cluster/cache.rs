//! The watched objects and the ledgers of every namespace, and the watches that feed them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use serde::de::DeserializeOwned;

use super::{
    client::Client,
    definition,
    feed::{Feed, Health},
    objects::{self, Object},
    paths::{BUDGETS, DRAIN_PLANS, PODS, Resource, SLICES},
    watch,
};
use crate::{
    model::{
        change::Change,
        index::Index,
        ledger::LedgerName,
        ordinals::Ordinal,
        pod::{self, Pods},
        scope::Scope,
        update::Update,
        workload::{Key, Kind, Workload},
    },
    policy::refusal::Refusal,
    process::{Process, lock},
};

/// How long a start waits for the DrainPlans once all else is listed. Sets without a plan do not
/// need them, so a list that keeps failing must not keep the replica unready.
const PATIENCE: Duration = Duration::from_secs(10);

/// Kubernetes copies this label from a headless Service, such as a set's own, to its slices.
const HEADLESS: &str = "service.kubernetes.io/headless";

pub struct Cache {
    process: Arc<Process>,
    by_namespace: Mutex<BTreeMap<String, Index>>,
    feeds: Mutex<Vec<Arc<Feed>>>,
    /// The DrainPlans' feeds. They are kept apart because [`Self::trust`] does not depend on them.
    plan_feeds: OnceLock<Vec<Arc<Feed>>>,
}

impl Cache {
    pub fn new(process: Arc<Process>) -> Self {
        Self {
            process,
            by_namespace: Mutex::default(),
            feeds: Mutex::default(),
            plan_feeds: OnceLock::new(),
        }
    }

    /// Starts the watches, and returns when each has listed or has turned out to be unavailable.
    pub async fn fill(
        self: &Arc<Self>,
        client: &Client,
        scopes: &[Scope],
        with_slices: bool,
        with_budgets: bool,
    ) {
        let kruise = Resource::of(Kind::AdvancedStatefulSet);
        let plan_feeds = self.plan_feeds.get_or_init(|| {
            let watch = |scope| self.watch_drain_plans(client, scope);
            scopes.iter().map(watch).collect()
        });
        let mut feeds = Vec::new();
        for scope in scopes {
            for (kind, feed) in [
                (
                    Kind::StatefulSet,
                    Feed::new(Resource::of(Kind::StatefulSet), scope),
                ),
                (
                    Kind::AdvancedStatefulSet,
                    Feed::new(kruise, scope)
                        .optional("Kruise's StatefulSets")
                        .announced(),
                ),
            ] {
                let convert = move |set: objects::Workload| set.into_model(kind);
                feeds.push(self.watch(client, feed, convert, move |index, update| {
                    index.update_sets(kind, update);
                }));
            }
            let cache = self.clone();
            let convert = move |pod: objects::Pod| {
                let namespace = pod.namespace().to_owned();
                let pod = pod.into_model();
                cache.read(&namespace, |index| index.share(pod))
            };
            // No decision concerns a pod that no set has made.
            let pods = Feed::new(PODS, scope).labelled(pod::NAME_LABEL);
            feeds.push(self.watch(client, pods, convert, Index::update_pods));
            if with_budgets {
                let feed = Feed::new(BUDGETS, scope)
                    .optional("eviction budgets")
                    .announced();
                feeds.push(self.watch(
                    client,
                    feed,
                    objects::Budget::into_model,
                    Index::update_budgets,
                ));
            }
            if with_slices {
                let feed = Feed::new(SLICES, scope).optional("-pods.addressing=endpointslice");
                feeds.push(self.watch(
                    client,
                    feed,
                    objects::Slice::into_model,
                    Index::update_slices,
                ));
            }
        }
        for resource in [kruise, BUDGETS, DRAIN_PLANS] {
            let waiting = feeds
                .iter()
                .chain(plan_feeds)
                .filter(|feed| feed.resource == resource)
                .cloned()
                .collect();
            self.process.spawn(definition::announce(
                self.process.clone(),
                client.clone(),
                resource,
                waiting,
            ));
        }
        self.add_feeds(feeds.clone());
        self.until_settled(&feeds).await;
        // If the time runs out, the index goes on saying that the plans are unknown.
        let _ = tokio::time::timeout(PATIENCE, self.until_settled(plan_feeds)).await;
    }

    /// Watches the zones that the scope's EndpointSlices give, and returns when they are listed. Until
    /// then, or without the permission, the pods that need them are each a zone by themselves. That is
    /// safe, so [`Self::trust`] does not depend on this watch.
    pub async fn watch_listed_zones(self: &Arc<Self>, client: &Client, scope: &Scope) {
        let feed = Feed::new(SLICES, scope)
            .labelled(HEADLESS)
            .optional("the zones of pods without the label topology.kubernetes.io/zone");
        let feed = self.watch(
            client,
            feed,
            objects::Slice::into_model,
            Index::update_listed_zones,
        );
        let _ = tokio::time::timeout(PATIENCE, self.until_settled(&[feed])).await;
    }

    /// Whether some set in the scope has pods whose zones only a slice can tell.
    pub fn needs_listed_zones(&self, scope: &Scope) -> bool {
        let indexes = lock(&self.by_namespace);
        let mut covered = indexes
            .iter()
            .filter(|(namespace, _)| scope.covers(namespace));
        covered.any(|(_, index)| index.sets.values().any(|set| index.needs_listed_zones(set)))
    }

    async fn until_settled(&self, feeds: &[Arc<Feed>]) {
        let is_settled = |feed: &Arc<Feed>| feed.health() != Health::Doubted;
        self.process
            .until(|| feeds.iter().all(is_settled).then_some(()))
            .await;
    }

    fn watch_drain_plans(self: &Arc<Self>, client: &Client, scope: &Scope) -> Arc<Feed> {
        let feed = Feed::new(DRAIN_PLANS, scope)
            .optional("drain plans other than the built-in ones")
            .announced();
        self.watch(
            client,
            feed,
            objects::DrainPlan::into_model,
            Index::update_drain_plans,
        )
    }

    fn plan_feeds(&self) -> impl Iterator<Item = &Arc<Feed>> {
        self.plan_feeds.get().into_iter().flatten()
    }

    fn watch<W: Object + DeserializeOwned + Send + 'static, T: Send + 'static>(
        self: &Arc<Self>,
        client: &Client,
        feed: Feed,
        convert: impl Fn(W) -> T + Send + Sync + 'static,
        update: impl Fn(&mut Index, Update<T>) + Send + 'static,
    ) -> Arc<Feed> {
        let cache = self.clone();
        watch::start(
            &self.process,
            client,
            feed,
            convert,
            move |namespace, change| {
                cache.change(namespace, |index| update(index, change));
            },
        )
    }

    pub fn add_feeds(&self, feeds: impl IntoIterator<Item = Arc<Feed>>) {
        lock(&self.feeds).extend(feeds);
    }

    /// Refuses unless what is cached of the namespace is current.
    pub fn trust(&self, namespace: &str) -> Result<(), Refusal> {
        let feeds = lock(&self.feeds);
        let mut covering = feeds
            .iter()
            .filter(|feed| feed.scope.covers(namespace))
            .peekable();
        covering
            .peek()
            .ok_or(Refusal::CacheUntrusted("the cluster"))?;
        covering
            .find(|feed| feed.health() == Health::Doubted)
            .map_or(Ok(()), |feed| {
                Err(Refusal::CacheUntrusted(feed.resource.plural))
            })
    }

    /// Whether the cache can be trusted, and is sure to have the sets of this kind too.
    pub fn is_current(&self, namespace: &str, kind: Kind) -> bool {
        let sets = self.feed(namespace, Resource::of(kind));
        self.trust(namespace).is_ok() && sets.is_none_or(|feed| feed.health() == Health::Live)
    }

    /// `None` if the resource is not watched.
    pub fn feed(&self, namespace: &str, resource: Resource) -> Option<Arc<Feed>> {
        lock(&self.feeds)
            .iter()
            .chain(self.plan_feeds())
            .find(|feed| feed.resource == resource && feed.scope.covers(namespace))
            .cloned()
    }

    /// Refuses if an optional resource, which the caller knows to exist, is meant to be cached and is not.
    pub fn require(&self, namespace: &str, resource: Resource) -> Result<(), Refusal> {
        let Some(feed) = self.feed(namespace, resource) else {
            return Ok(());
        };
        let health = feed.health();
        if health != Health::Live {
            feed.look_again();
        }
        match health {
            Health::Live => Ok(()),
            Health::Forbidden => Err(Refusal::NotPermitted(format!("list and watch {resource}"))),
            Health::Absent | Health::Doubted => Err(Refusal::CacheUntrusted(resource.plural)),
        }
    }

    /// Each watch's resource and [age](Feed::age).
    pub fn ages(&self) -> Vec<(String, Duration)> {
        lock(&self.feeds)
            .iter()
            .chain(self.plan_feeds())
            .filter_map(|feed| Some((feed.resource.to_string(), feed.age()?)))
            .collect()
    }

    pub fn namespaces(&self) -> Vec<String> {
        lock(&self.by_namespace).keys().cloned().collect()
    }

    /// Holds the one lock throughout, so `look` must be quick.
    pub fn read<T>(&self, namespace: &str, look: impl FnOnce(&Index) -> T) -> T {
        let mut indexes = lock(&self.by_namespace);
        let mut empty = None;
        let index = indexes
            .get_mut(namespace)
            .unwrap_or_else(|| empty.insert(Index::default()));
        // A watch that stalls reports nothing, so its health is asked for at each read.
        index.drain_plans_are_unknown = self
            .plan_feeds()
            .any(|feed| feed.scope.covers(namespace) && feed.health() == Health::Doubted);
        look(index)
    }

    /// Holds the one lock throughout, so that nobody sees half of a relist. It then announces what the
    /// change has touched.
    pub fn change(&self, namespace: &str, change: impl FnOnce(&mut Index)) {
        let touched = {
            let mut indexes = lock(&self.by_namespace);
            let index = indexes.entry(namespace.to_owned()).or_default();
            change(index);
            let touched = index.take_touched();
            if index.is_empty() {
                indexes.remove(namespace);
            }
            touched
        };
        for topic in touched {
            self.process
                .announce(&Change::In(namespace.to_owned(), topic));
        }
    }

    pub fn ledger_names(&self, namespace: &str) -> Vec<LedgerName> {
        self.read(namespace, |index| {
            index
                .ledgers
                .all()
                .map(|copy| copy.ledger.name.clone())
                .collect()
        })
    }

    /// A set that cannot be decoded is left out, so that nobody acts on its stand-in.
    pub fn set(&self, namespace: &str, key: &Key) -> Option<Arc<Workload>> {
        let set = self.read(namespace, |index| index.sets.get(key).cloned());
        set.filter(|set| set.why_undecodable.is_none())
    }

    /// Adds to pods that were read live what only the cache knows of them.
    pub fn locate(&self, set: &Workload, pods: Pods) -> Pods {
        self.read(&set.namespace, |index| {
            pods.into_iter()
                .map(|(ordinal, pod)| (ordinal, index.locate(set, &pod)))
                .collect()
        })
    }

    /// The pod's name for a message, with its zone if that is known.
    pub fn describe_pod(&self, namespace: &str, key: &Key, ordinal: Ordinal) -> String {
        let name = key.pod(ordinal);
        let zone = self.read(namespace, |index| {
            index.zone(
                index.sets.get(key)?,
                index.pods.get(&name).map(|pod| &**pod),
            )
        });
        format!("{name}{}", crate::model::names::InZone(zone))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::{
        model::{Timestamp, change::Topic, drain_plan::DrainPlan, settings::DRAIN_PLAN},
        testing::fixtures,
    };

    #[tokio::test(start_paused = true)]
    async fn a_lost_watch_of_drain_plans_makes_them_unknown_and_holds_up_nothing_else() {
        let cache = Cache::new(Process::new(Timestamp::now));
        let scope = Scope::Namespace("a".into());
        let [pods, plans] = [PODS, DRAIN_PLANS].map(|kind| Arc::new(Feed::new(kind, &scope)));
        pods.set_health(Health::Live, Instant::now() + Duration::from_hours(1));
        cache.add_feeds([pods]);
        cache.plan_feeds.set(vec![plans.clone()]).unwrap();
        let knows = |namespace| cache.read(namespace, Index::knows_drain_plans);
        assert!(!knows("a") && knows("b"));

        let minute = Duration::from_mins(1);
        for health in [Health::Absent, Health::Forbidden, Health::Live] {
            plans.set_health(health, Instant::now() + minute);
            assert!(knows("a"), "{health:?}");
        }
        tokio::time::advance(minute).await;
        assert!(!knows("a"));
        assert!(cache.trust("a").is_ok());
    }

    #[test]
    fn a_pods_event_wakes_its_set_only_if_something_that_we_read_has_changed() {
        let mut index = Index::default();
        let set = fixtures::set("db", 1);
        index.update_sets(set.key.kind, Update::Apply(set.clone()));
        for (ready, wakes) in [(true, true), (true, false), (false, true)] {
            index.take_touched();
            index.update_pods(Update::Apply(pod::Pod {
                ready,
                ..pod::Pod::absent("db-0".into())
            }));
            let topic = Topic::Set(set.key.clone());
            assert_eq!(index.take_touched().contains(&topic), wakes);
        }
    }

    #[test]
    fn a_change_of_a_drain_plan_wakes_the_sets_that_name_it() {
        let mut index = Index::default();
        let [named, _] = ["mine", "other"].map(|name| {
            let mut set = fixtures::set(name, 1);
            set.settings
                .annotations
                .insert(DRAIN_PLAN.into(), name.into());
            index.update_sets(set.key.kind, Update::Apply(set.clone()));
            Topic::Set(set.key)
        });
        index.take_touched();
        let plan = Arc::new(DrainPlan::read("mine", serde_json::json!({})));

        for (update, wakes) in [
            (Update::Apply(plan.clone()), true),
            (Update::Replace(vec![plan.clone()]), false),
            (Update::Delete(plan), true),
        ] {
            index.update_drain_plans(update);
            let mut touched = index.take_touched();
            touched.retain(|topic| matches!(topic, Topic::Set(_)));
            assert_eq!(
                Vec::from_iter(touched),
                Vec::from_iter(wakes.then(|| named.clone()))
            );
        }
    }
}
