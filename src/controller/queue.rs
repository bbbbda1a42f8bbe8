//! The work queue. It wakes a controller for each key that a change concerns, and for no other.
//!
//! Each key that has work gets a task of its own, so that none holds up another, and one key is never
//! reconciled twice at once. Changes that come during a reconciliation cause one more.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{
    cluster::cache::Cache,
    model::change::{Change, Topic},
    process::{Next, Process, lock},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

#[async_trait::async_trait]
pub trait Controller: Send + Sync + 'static {
    /// Names one piece of work within a namespace.
    type Key: Clone + Debug + Ord + Send + Sync + 'static;
    /// What is remembered about a key, until it is forgotten or its reconciliation panics.
    type State: Default + Send;

    /// The keys that a change of this topic concerns.
    fn keys(&self, namespace: &str, topic: &Topic) -> Vec<Self::Key>;

    /// Whether such a key is worth a task, if it has none yet.
    fn needs_task(&self, _namespace: &str, _key: &Self::Key) -> bool {
        true
    }

    async fn reconcile(&self, namespace: &str, key: &Self::Key, state: &mut Self::State) -> Next;
}

type Id<C> = (String, <C as Controller>::Key);

struct Queue<C: Controller> {
    process: Arc<Process>,
    controller: C,
    /// The keys that have a task, and how to wake it.
    running: Mutex<BTreeMap<Id<C>, Arc<Notify>>>,
}

/// Tells one controller of a change.
type Listener = Box<dyn Fn(&Change) + Send>;

/// The controllers of one process.
pub struct Controllers {
    process: Arc<Process>,
    cache: Arc<Cache>,
    listeners: Vec<Listener>,
}

impl Controllers {
    pub fn new(process: &Arc<Process>, cache: &Arc<Cache>) -> Self {
        Self {
            process: process.clone(),
            cache: cache.clone(),
            listeners: Vec::new(),
        }
    }

    pub fn add<C: Controller>(&mut self, controller: C) {
        let cache = self.cache.clone();
        let queue = Arc::new(Queue {
            process: self.process.clone(),
            controller,
            running: Mutex::default(),
        });
        self.listeners
            .push(Box::new(move |change| queue.dispatch(&cache, change)));
    }

    /// Runs them for as long as the process does, beginning with all of their keys.
    pub fn start(self) {
        let mut changes = self.process.subscribe();
        let listeners = self.listeners;
        self.process.spawn(async move {
            let mut batch = vec![Change::Everywhere];
            loop {
                for change in batch.drain(..).collect::<BTreeSet<_>>() {
                    for listener in &listeners {
                        listener(&change);
                    }
                }
                if changes.recv_many(&mut batch, usize::MAX).await == 0 {
                    return;
                }
            }
        });
    }
}

impl<C: Controller> Queue<C> {
    fn dispatch(self: &Arc<Self>, cache: &Cache, change: &Change) {
        // A key whose object has gone is no longer among the controller's keys, and must hear of it.
        let wake_running = |namespace: Option<&String>| {
            for ((own, _), waker) in lock(&self.running).iter() {
                if namespace.is_none_or(|namespace| namespace == own) {
                    waker.notify_one();
                }
            }
        };
        let wake_keys = |namespace: &String, topic| {
            for key in self.controller.keys(namespace, topic) {
                self.wake((namespace.clone(), key));
            }
        };
        match change {
            Change::In(namespace, topic) => {
                if *topic == Topic::Everything {
                    wake_running(Some(namespace));
                }
                wake_keys(namespace, topic);
            }
            Change::Everywhere => {
                wake_running(None);
                for namespace in cache.namespaces() {
                    wake_keys(&namespace, &Topic::Everything);
                }
            }
        }
    }

    fn wake(self: &Arc<Self>, id: Id<C>) {
        let mut running = lock(&self.running);
        if let Some(waker) = running.get(&id) {
            return waker.notify_one();
        }
        if !self.controller.needs_task(&id.0, &id.1) {
            return;
        }
        let waker = Arc::new(Notify::new());
        running.insert(id.clone(), waker.clone());
        self.process.spawn(self.clone().work(id, waker));
    }

    async fn work(self: Arc<Self>, id: Id<C>, waker: Arc<Notify>) {
        let (namespace, key) = &id;
        let mut state = C::State::default();
        let mut backoff = FIRST_BACKOFF;
        loop {
            // This reconciliation sees every change up to now.
            take_wake_up(&waker);
            let reconcile = AssertUnwindSafe(self.controller.reconcile(namespace, key, &mut state));
            let next = reconcile.catch_unwind().await.unwrap_or_else(|_| {
                tracing::error!(
                    namespace,
                    ?key,
                    "a controller has panicked; starting it again"
                );
                state = C::State::default();
                Next::Retry
            });
            match next {
                Next::Retry => {
                    sleep(backoff).await;
                    backoff = (backoff * 2).min(LONGEST_BACKOFF);
                    continue;
                }
                Next::Now => tokio::task::yield_now().await,
                Next::OnChange { at_least, at_most } => {
                    let began = Instant::now();
                    let _ = timeout(at_most.unwrap_or(Duration::MAX), waker.notified()).await;
                    if began.elapsed() < at_least {
                        sleep(at_least.saturating_sub(began.elapsed())).await;
                    }
                }
                Next::Forget => {
                    // Under the lock, no change can slip in between the look and the removal.
                    let mut running = lock(&self.running);
                    if !take_wake_up(&waker) {
                        running.remove(&id);
                        return;
                    }
                    state = C::State::default();
                }
            }
            backoff = FIRST_BACKOFF;
        }
    }
}

/// Returns whether the key had been woken.
fn take_wake_up(waker: &Notify) -> bool {
    waker.notified().now_or_never().is_some()
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::model::Timestamp;

    /// Reports when each group is reconciled, and then does what the group's name says.
    struct Obedient(mpsc::UnboundedSender<(String, u32, Instant)>);

    #[async_trait::async_trait]
    impl Controller for Obedient {
        type Key = String;
        type State = u32;

        fn keys(&self, _: &str, topic: &Topic) -> Vec<String> {
            match topic {
                Topic::Group(group) => vec![group.clone()],
                _ => Vec::new(),
            }
        }

        async fn reconcile(&self, _: &str, group: &String, count: &mut u32) -> Next {
            *count += 1;
            self.0
                .send((group.clone(), *count, Instant::now()))
                .unwrap();
            match group.as_str() {
                "fails" => Next::Retry,
                "panics" => panic!("as it was told to"),
                _ => Next::within(None),
            }
        }
    }

    /// Wakes these groups a second apart, and returns the reconciliations of the first 20 s: each
    /// one's group, how often its state had been used, and its time in milliseconds.
    async fn run(groups: &[&str]) -> Vec<(String, u32, u128)> {
        let process = Process::new(Timestamp::now);
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let began = Instant::now();
        let mut controllers = Controllers::new(&process, &Arc::new(Cache::new(process.clone())));
        controllers.add(Obedient(sender));
        controllers.start();
        for group in groups {
            process.announce(&Change::In("ns".into(), Topic::Group((*group).into())));
            sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep_until(began + Duration::from_secs(20)).await;
        assert!(process.is_healthy());
        let seen = std::iter::from_fn(|| receiver.try_recv().ok());
        seen.map(|(group, count, at)| (group, count, (at - began).as_millis()))
            .collect()
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_key_that_a_change_concerns_is_woken() {
        let expected = [
            ("a".into(), 1, 0),
            ("b".into(), 1, 1000),
            ("a".into(), 2, 2000),
        ];
        assert_eq!(run(&["a", "b", "a"]).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_fails_backs_off_and_one_that_panics_starts_afresh() {
        for (group, last_count) in [("fails", 9), ("panics", 1)] {
            let seen = run(&[group]).await;
            let times: Vec<_> = seen.iter().map(|(_, _, at)| *at).collect();
            assert_eq!(
                times,
                [0, 250, 750, 1750, 3750, 7750, 11_750, 15_750, 19_750]
            );
            assert_eq!(seen.last().unwrap().1, last_count);
        }
    }
}
