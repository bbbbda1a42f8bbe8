//! What the tasks of one replica share: its clocks, its lifetime, whether it leads, and the news of
//! each change.

use std::{
    collections::BTreeSet,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::{Notify, futures::Notified, mpsc},
    task::JoinHandle,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::model::{
    Timestamp,
    change::Change,
    ledger::{LedgerCopy, Now},
};

/// When a piece of work wants to be looked at again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// There is nothing to do and nothing to remember, until a change brings new work.
    Forget,
    Now,
    /// At the next change that concerns it, within these bounds.
    OnChange {
        at_least: Duration,
        at_most: Option<Duration>,
    },
    /// It has failed, and is tried again after a pause that grows with each failure.
    Retry,
}

impl Next {
    /// Asks to be looked at again at the next change, or after `at_most` if that comes first.
    pub fn within(at_most: Option<Duration>) -> Self {
        Self::OnChange {
            at_least: Duration::ZERO,
            at_most,
        }
    }
}

/// One running replica. A test can start several, each with a wall clock of its own.
pub struct Process {
    started: Instant,
    wall: Box<dyn Fn() -> Timestamp + Send + Sync>,
    stopped: CancellationToken,
    has_lost_task: Arc<AtomicBool>,
    changed: Notify,
    /// Leads to the work queue, once the controllers have started.
    subscriber: Mutex<Option<mpsc::UnboundedSender<Change>>>,
    leader: AtomicBool,
    /// The topics for which [`Self::is_news`] has returned true.
    logged_topics: Mutex<BTreeSet<String>>,
}

impl Process {
    pub fn new(wall: impl Fn() -> Timestamp + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            wall: Box::new(wall),
            stopped: CancellationToken::new(),
            has_lost_task: Arc::default(),
            changed: Notify::new(),
            subscriber: Mutex::default(),
            leader: AtomicBool::new(false),
            logged_topics: Mutex::default(),
        })
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn wall(&self) -> Timestamp {
        (self.wall)()
    }

    /// The present moment, for a decision about this ledger.
    pub fn now(&self, copy: &LedgerCopy) -> Now {
        copy.now(self.wall(), self.uptime())
    }

    /// Runs a task until it ends or the process stops.
    ///
    /// If the task panics, its work is no longer being done. The process then reports itself as
    /// unhealthy, so that the kubelet restarts it. A task that can safely start over, like a
    /// controller or a ledger's writer, catches its own panics instead.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let stopped = self.stopped.clone();
        let has_lost_task = self.has_lost_task.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = stopped.cancelled() => {}
                outcome = AssertUnwindSafe(task).catch_unwind() => if outcome.is_err() {
                    has_lost_task.store(true, Ordering::Relaxed);
                    tracing::error!("a task has died; failing /healthz in order to be restarted");
                }
            }
        })
    }

    /// Whether every task that should be running is.
    pub fn is_healthy(&self) -> bool {
        !self.has_lost_task.load(Ordering::Relaxed)
    }

    /// Ends every task where it stands. Nothing relies on a task's finishing, since a crash would
    /// not let it finish either.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Returns a receiver of every later [announcement](Self::announce), which must take them as
    /// they come. There is one subscriber, the work queue, and a second would take its place.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *lock(&self.subscriber) = Some(sender);
        receiver
    }

    /// Wakes the controllers' keys that the change concerns, and whoever waits for a condition.
    pub fn announce(&self, change: &Change) {
        if let Some(subscriber) = &*lock(&self.subscriber) {
            // This fails only after the process has stopped.
            let _ = subscriber.send(change.clone());
        }
        self.wake_waiters();
    }

    /// Has whoever waits for a condition look again, after a change that concerns no controller.
    pub fn wake_waiters(&self) {
        self.changed.notify_waiters();
    }

    /// Completes at the next change of any kind. Call it *before* looking, so that none is missed.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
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

    /// Returns true once for each topic, for what the log should say only once.
    pub fn is_news(&self, topic: String) -> bool {
        lock(&self.logged_topics).insert(topic)
    }

    pub fn is_leader(&self) -> bool {
        self.leader.load(Ordering::Relaxed)
    }

    pub fn set_leader(&self, leader: bool) {
        if self.leader.swap(leader, Ordering::Relaxed) != leader {
            self.announce(&Change::Everywhere);
        }
    }
}

/// Locks a mutex even if a holder panicked: one failed request must not take down every later one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
