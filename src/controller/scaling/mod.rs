//! The leader brings each set to its stored target, or keeps it at the count of the set or the object
//! that it follows.
//!
//! A pass never waits for a pod. It asks for the scale-down and ends, and the driver's progress wakes
//! the next one. So a scale-up is never stuck behind a slow pod.

mod delayed;
mod follow;
mod mirror;
mod pass;
mod target;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use self::{follow::Growth, pass::Pass, target::Pursuit};
use super::queue::Controller;
use crate::{
    cluster::{
        events::Recorder,
        references::{References, Version},
    },
    disruption::scale_down::ScaleDowns,
    model::{
        change::Topic,
        following::{self, Source},
        index::Index,
        ledger::{Deferral, Phase, SetRecord},
        ordinals::Ordinals,
        settings::{FENCE, LAST_DOWNSCALE, Settings},
        target::{PENDING, TARGET, TARGET_STATE, Target},
        workload::{Key, Workload},
    },
    policy::{admit::Joined, delay, queue},
    process::Next,
};

/// A set that waits for its turn is looked at no more often than this, however busy its group is.
const PACE: Duration = Duration::from_secs(1);

pub struct Scaling {
    pub scale_downs: Arc<ScaleDowns>,
    pub references: Arc<dyn References>,
    pub events: Recorder,
    /// The pause after a failure, and between reads of a reference that may not be watched.
    pub interval: Duration,
}

/// What is remembered about one set.
#[derive(Default)]
pub struct Memory {
    last_pass: Option<LastPass>,
    /// The count that is being asked for, while its pods have yet to answer.
    asking: Option<(u32, Joined)>,
    /// The ordinals that other zones had given up when this set's pods last had their notice undone.
    /// It is `None` until that has been done once under this leader.
    repaired: Option<Ordinals>,
    /// When those undos are to be repeated.
    repair_again_at: Option<Instant>,
    pursuit: Pursuit,
    growth: Growth,
    /// Since when the object that the set mirrors has not been found.
    missing_since: Option<Instant>,
}

struct LastPass {
    at: Instant,
    wish: Wish,
    answers: Answers,
    again: Again,
}

/// When to make the next pass, if the wish stays the same.
#[derive(Clone, Copy, Debug, Default)]
struct Again {
    after: Option<Duration>,
    /// The set is waiting, so any change in its group may let it go on.
    on_any_change: bool,
}

impl Again {
    fn after(span: Duration) -> Self {
        Self {
            after: Some(span),
            on_any_change: false,
        }
    }

    fn on_change(at_most: Option<Duration>) -> Self {
        Self {
            after: at_most,
            on_any_change: true,
        }
    }

    /// Whichever of the two comes first.
    fn or(self, other: Self) -> Self {
        Self {
            after: self.after.into_iter().chain(other.after).min(),
            on_any_change: self.on_any_change || other.on_any_change,
        }
    }
}

/// Everything that decides where the set should go. A change of it causes a pass at once.
#[derive(PartialEq)]
struct Wish {
    uid: String,
    generation: i64,
    settings: Settings,
    receipt: Option<Box<Target>>,
    is_count_ours: bool,
    /// The set's deferred scale-down, and whether that has failed.
    drain: Option<(Option<Deferral>, bool)>,
    followed: Option<Followed>,
    reference: Option<Version>,
    given_up_by_peers: Ordinals,
}

#[derive(PartialEq)]
struct Followed {
    replicas: u32,
    heading: u32,
    ready_replicas: u32,
    observed_generation: Option<i64>,
}

/// Each departing pod's phase and how many steps it has finished, or failed. A set that waits for its
/// pods goes on as soon as this changes.
type Answers = Vec<(Phase, usize, bool)>;

#[async_trait::async_trait]
impl Controller for Scaling {
    type Key = Key;
    type State = Memory;

    fn keys(&self, namespace: &str, topic: &Topic) -> Vec<Key> {
        let services = &self.scale_downs.services;
        if !services.process.is_leader() {
            return Vec::new();
        }
        services.cache.read(namespace, |index| {
            let sets: Vec<_> = match topic {
                // This also reaches the task of a set that has been deleted.
                Topic::Set(key) => return vec![key.clone()],
                Topic::Group(group) => index.group(group).collect(),
                Topic::References | Topic::Everything => index.sets.values().collect(),
                Topic::Ledger(_) | Topic::Addresses => Vec::new(),
            };
            sets.into_iter()
                .filter(|set| self.has_work(index, set))
                .map(|set| set.key.clone())
                .collect()
        })
    }

    fn needs_task(&self, namespace: &str, key: &Key) -> bool {
        self.scale_downs.services.cache.read(namespace, |index| {
            let set = index.sets.get(key);
            set.is_some_and(|set| self.has_work(index, set))
        })
    }

    async fn reconcile(&self, namespace: &str, key: &Key, memory: &mut Memory) -> Next {
        let services = &self.scale_downs.services;
        let set = services.cache.read(namespace, |index| {
            index
                .sets
                .get(key)
                .filter(|set| set.why_undecodable.is_none())
                .filter(|set| memory.pursuit.is_queued() || self.has_work(index, set))
                .cloned()
        });
        let Some(set) = set.filter(|_| services.process.is_leader()) else {
            return Next::Forget;
        };
        if services.cache.trust(namespace).is_err() {
            memory.last_pass = None;
            memory.pursuit.forget_silence();
            return Next::within(None);
        }
        let wish = self.wish(&set);
        let answers = self.answers(&set);
        match memory.last_pass.as_ref().filter(|last| last.wish == wish) {
            Some(last) => {
                let pace = if last.answers == answers {
                    PACE
                } else {
                    Duration::ZERO
                };
                let after = last
                    .again
                    .after
                    .into_iter()
                    .chain(last.again.on_any_change.then_some(pace))
                    .min();
                let left = after.map(|after| after.saturating_sub(last.at.elapsed()));
                if left != Some(Duration::ZERO) {
                    return Next::within(left);
                }
            }
            None => memory.asking = None,
        }
        let again = Pass::new(self, set, memory).run().await;
        memory.last_pass = Some(LastPass {
            at: Instant::now(),
            wish,
            answers,
            again,
        });
        Next::within(again.after)
    }
}

impl Scaling {
    /// Whether the set has a target, a source or a delay, or has something left from when it did.
    fn has_work(&self, index: &Index, set: &Workload) -> bool {
        let is_noted = |key: &&str| set.settings.annotations.contains_key(*key);
        let has_leftovers = |record: &SetRecord| {
            record.noticed.is_some()
                || record.deferred.is_some()
                || record.target_failure().is_some()
                || delay::has_queue(record)
        };
        self.scale_downs.rules.source(set) != Ok(None)
            || set.is_count_ours
            || [TARGET, TARGET_STATE, PENDING].iter().any(is_noted)
            || matches!(following::delay(set), Ok(Some(_)))
            || index
                .ledgers
                .records(&set.key)
                .any(|(_, record)| has_leftovers(record))
    }

    fn wish(&self, set: &Workload) -> Wish {
        let source = self.scale_downs.rules.source(set).ok().flatten();
        let mut settings = set.settings.clone();
        // Our own writes ask nothing new of the set.
        settings
            .annotations
            .retain(|key, _| ![FENCE, LAST_DOWNSCALE].contains(&key.as_str()));
        let reference = match &source {
            Some(Source::Mirror(reference)) => self.references.version(&set.namespace, reference),
            _ => None,
        };
        let drain_of = |record: &SetRecord| (record.deferred, record.target_failure().is_some());
        self.scale_downs.services.cache.read(&set.namespace, |index| {
            let is_followed = |peer: &&Arc<Workload>| matches!(&source, Some(Source::Set(name)) if *name == peer.key.name);
            let followed = index.peers(set).find(is_followed);
            Wish {
                uid: set.uid.clone(),
                generation: set.generation,
                settings,
                receipt: set.receipt.clone(),
                is_count_ours: set.is_count_ours,
                drain: index.ledgers.records(&set.key).map(|(_, record)| drain_of(record)).find(|drain| *drain != (None, false)),
                followed: followed.map(|peer| Followed {
                    replicas: peer.shape.replicas,
                    heading: queue::heading(peer),
                    ready_replicas: peer.status.ready_replicas,
                    observed_generation: peer.status.observed_generation,
                }),
                reference,
                given_up_by_peers: delay::given_up_by_peers(index, set),
            }
        })
    }

    fn answers(&self, set: &Workload) -> Answers {
        self.scale_downs
            .services
            .cache
            .read(&set.namespace, |index| {
                let disruptions = index
                    .ledgers
                    .records(&set.key)
                    .flat_map(|(_, record)| record.disruptions.scale_downs());
                disruptions
                    .map(|disruption| (disruption.phase, disruption.done.len(), disruption.failing))
                    .collect()
            })
    }
}
