//! What the tasks of one replica share: its clocks, its lifetime, whether it leads, and one signal for any change.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::model::Timestamp;

pub struct Process {
    started: Instant,
    wall: Box<dyn Fn() -> Timestamp + Send + Sync>,
    stopped: CancellationToken,
    changed: Notify,
    leader: AtomicBool,
    told: Mutex<BTreeSet<String>>,
}

impl Process {
    pub fn new(wall: impl Fn() -> Timestamp + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            wall: Box::new(wall),
            stopped: CancellationToken::new(),
            changed: Notify::new(),
            leader: AtomicBool::new(false),
            told: Mutex::default(),
        })
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn wall(&self) -> Timestamp {
        (self.wall)()
    }

    /// Runs a task until it ends or the process stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopped = self.stopped.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = stopped.cancelled() => {}
                () = task => {}
            }
        });
    }

    /// Ends every task where it stands. Nothing relies on a task's finishing: a crash would not let it.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Completes at the next change of a cache, a ledger or leadership. Call it *before* looking, so none is missed.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub fn announce_change(&self) {
        self.changed.notify_waiters();
    }

    /// Waits until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed();
            if let Some(found) = look() {
                return found;
            }
            changed.await;
        }
    }

    /// True once for each topic, for what the log should say only once.
    pub fn is_news(&self, topic: String) -> bool {
        lock(&self.told).insert(topic)
    }

    pub fn is_leader(&self) -> bool {
        self.leader.load(Ordering::Relaxed)
    }

    pub fn set_leader(&self, leader: bool) {
        if self.leader.swap(leader, Ordering::Relaxed) != leader {
            self.announce_change();
        }
    }
}

/// Locks a mutex even if a holder panicked: one failed request must not take down every later one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
