//! The leader keeps each requested member list current, and deletes those that it made and that
//! nobody asks for any more.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::queue::Controller;
use crate::{
    cluster::{
        cache::Cache,
        client::Error,
        events::{Event, Recorder},
        feed::Health,
        member_lists::{List, Lists},
        paths::Resource,
    },
    model::{
        change::Topic,
        endpoint::Domain,
        workload::{Kind, Workload},
    },
    policy::members::{self, Source},
    process::{Next, Process},
};

/// Changes that come together make one write.
const GATHER: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
/// A ConfigMap that is not ours is not watched, so nothing announces that its name has become free.
const TAKEN_RETRY: Duration = Duration::from_secs(10);

pub struct Members {
    pub process: Arc<Process>,
    pub cache: Arc<Cache>,
    pub lists: Lists,
    pub events: Recorder,
    pub cluster_domain: String,
}

/// The names of lists to leave alone, and until when.
type Paused = BTreeMap<String, Instant>;

/// What one ConfigMap needs.
enum Need {
    Nothing,
    Write(List),
    Delete(List),
    /// It is somebody else's.
    Taken,
}

#[async_trait::async_trait]
impl Controller for Members {
    /// One key stands for all of a namespace's lists, since sets may share them.
    type Key = ();
    type State = Paused;

    fn keys(&self, namespace: &str, topic: &Topic) -> Vec<()> {
        let asks_for_list = |set: Arc<Workload>| members::name(&set) != Ok(None);
        let matters = match topic {
            Topic::Set(key) => {
                self.lists.has_any(namespace)
                    || self.cache.set(namespace, key).is_some_and(asks_for_list)
            }
            Topic::Addresses | Topic::Everything => true,
            _ => false,
        };
        Vec::from_iter((matters && self.process.is_leader()).then_some(()))
    }

    async fn reconcile(&self, namespace: &str, (): &(), paused: &mut Paused) -> Next {
        if !self.process.is_leader() || self.cache.trust(namespace).is_err() {
            return Next::Forget;
        }
        tokio::time::sleep(GATHER).await;
        paused.retain(|_, until| *until > Instant::now());
        self.sync_all(namespace, paused).await;
        match paused.values().min() {
            Some(until) => Next::within(Some(until.saturating_duration_since(Instant::now()))),
            None => Next::Forget,
        }
    }
}

impl Members {
    async fn sync_all(&self, namespace: &str, paused: &mut Paused) {
        let sets: Vec<_> = self
            .cache
            .read(namespace, |index| index.sets.values().cloned().collect());
        let cached = self.lists.cached(namespace);
        let mut requesters: BTreeMap<String, Vec<Arc<Workload>>> = cached
            .keys()
            .map(|name| (name.clone(), Vec::new()))
            .collect();
        // A set whose annotation is mistyped has not dropped it, so its list must stay.
        let mut undecided = Vec::new();
        for set in &sets {
            match members::name(set) {
                _ if set.why_undecodable.is_some() => undecided.push(&set.uid),
                Ok(Some(name)) => requesters.entry(name).or_default().push(set.clone()),
                Ok(None) => {}
                Err(invalid) => {
                    self.warn(set, "MemberListInvalid", invalid.to_string());
                    undecided.push(&set.uid);
                }
            }
        }
        for (name, requesters) in requesters {
            let list = cached.get(&name);
            let is_held = list
                .is_some_and(|list| list.owners().iter().any(|owner| undecided.contains(&owner)));
            if is_held || paused.contains_key(&name) || !self.may_watch(namespace, &requesters) {
                continue;
            }
            let pause = self
                .sync(namespace, &name, list, &requesters, &sets)
                .await
                .unwrap_or_else(|error| {
                    tracing::warn!(namespace, name, %error, "cannot update a member list");
                    for set in requesters.iter().filter(|_| error.is_denial()) {
                        self.warn(
                            set,
                            "MemberListInvalid",
                            format!("The ConfigMap {name} cannot be written: {error}"),
                        );
                    }
                    Some(if error.is_denial() {
                        TAKEN_RETRY
                    } else {
                        RETRY
                    })
                });
            paused.extend(pause.map(|pause| (name, Instant::now() + pause)));
        }
    }

    fn may_watch(&self, namespace: &str, requesters: &[Arc<Workload>]) -> bool {
        let Some(feed) = self.lists.feed(namespace) else {
            return false;
        };
        for set in requesters
            .iter()
            .filter(|_| feed.health() == Health::Forbidden)
        {
            self.warn(
                set,
                "MemberListInvalid",
                "No member list is kept: stepdown may not list and watch configmaps".into(),
            );
        }
        feed.health() == Health::Live
    }

    /// The cache says whether there may be anything to do, and a live read decides. Returns how long
    /// to leave the list alone.
    async fn sync(
        &self,
        namespace: &str,
        name: &str,
        cached: Option<&List>,
        requesters: &[Arc<Workload>],
        sets: &[Arc<Workload>],
    ) -> Result<Option<Duration>, Error> {
        if matches!(
            self.need(namespace, name, cached, requesters, sets),
            Need::Nothing
        ) {
            return Ok(None);
        }
        let live = self.lists.read(namespace, name).await?;
        match self.need(namespace, name, live.as_ref(), requesters, sets) {
            Need::Nothing => {}
            Need::Write(list) => self.lists.write(namespace, &list).await?,
            Need::Delete(list) => {
                self.lists.delete(namespace, &list).await?;
                tracing::info!(namespace, name, "member list deleted");
            }
            Need::Taken => {
                for set in requesters {
                    self.warn_taken(set, name, "a ConfigMap that stepdown did not create");
                }
                return Ok(Some(TAKEN_RETRY));
            }
        }
        Ok(None)
    }

    fn need(
        &self,
        namespace: &str,
        name: &str,
        list: Option<&List>,
        requesters: &[Arc<Workload>],
        sets: &[Arc<Workload>],
    ) -> Need {
        let owners = list.map(List::owners).unwrap_or_default();
        if list.is_some() && !sets.iter().any(|set| owners.contains(&set.uid)) {
            return if requesters.is_empty() {
                Need::Nothing
            } else {
                Need::Taken
            };
        }
        let kruise = Kind::AdvancedStatefulSet;
        if list.is_some_and(|list| list.has_owner_of(kruise))
            && self.cache.require(namespace, Resource::of(kruise)).is_err()
        {
            return Need::Nothing;
        }
        let (sharers, others) = members::sharers(requesters.to_vec(), &owners);
        for set in &others {
            self.warn_taken(set, name, "the member list of another rollout group");
        }
        if sharers.is_empty() {
            return list.cloned().map_or(Need::Nothing, Need::Delete);
        }

        let data = self.cache.read(namespace, |index| {
            let mut sources = Vec::new();
            for set in &sharers {
                let pods = index
                    .pods_named(&set.key)
                    .map(|(ordinal, pod)| (ordinal, index.locate(set, pod)));
                let record = index
                    .ledgers
                    .records(&set.key)
                    .next()
                    .map(|(_, record)| record);
                sources.push(Source {
                    set,
                    pods: pods.collect(),
                    record,
                });
            }
            members::data(
                &sources,
                Domain {
                    namespace,
                    cluster: &self.cluster_domain,
                },
            )
        });
        match data {
            Ok(data) => {
                let wanted = list
                    .unwrap_or(&List::default())
                    .filled(name, &sharers, data);
                if Some(&wanted) == list {
                    Need::Nothing
                } else {
                    Need::Write(wanted)
                }
            }
            Err(problem) => {
                for set in &sharers {
                    self.warn(
                        set,
                        "MemberListInvalid",
                        format!("The member list {name} is left as it is: {problem}"),
                    );
                }
                Need::Nothing
            }
        }
    }

    fn warn_taken(&self, set: &Workload, name: &str, by: &str) {
        self.warn(
            set,
            "MemberListNameTaken",
            format!("The name {name} is taken by {by}, which is left as it is. Choose another"),
        );
    }

    fn warn(&self, set: &Workload, reason: &'static str, message: String) {
        self.events.complain(Event::warning(set, reason, message));
    }
}
