//! The one task that changes a ledger for this process. Edits that arrive together share a write.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{Ledgers, Revision, Store, Stored};
use crate::{
    cluster::{cache::Cache, client},
    model::ledger::{Ledger, LedgerCopy, LedgerName, Now, Timing, VERSION},
    policy::refusal::Refusal,
    process::Process,
};

/// Each conflict means that another replica got a write through, so this many in a row is starvation.
const MOST_CONFLICTS: u32 = 20;
const CONFLICT_PAUSE: Duration = Duration::from_millis(2);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

/// One change to a ledger, whose caller waits to hear whether it was stored.
pub(super) trait Edit: Send {
    /// Makes the change. After a conflict it is called again, on the newer ledger.
    fn apply(&mut self, ledger: &mut Ledger, now: &Now);
    fn finish(self: Box<Self>, written: Result<(), Refusal>);
}

pub(super) enum Command {
    Edit(Box<dyn Edit>),
    /// A watch has shown the stored ledger, or that there is none.
    Seen(Option<Stored>),
    DeleteIfClosed,
}

pub(super) struct Writer {
    process: Arc<Process>,
    cache: Arc<Cache>,
    timing: Timing,
    namespace: String,
    name: LedgerName,
    store: Box<dyn Store>,
    copy: LedgerCopy,
    /// The revision that the copy was read from or written as. It is `None` while we know of none.
    revision: Option<Revision>,
    /// The store must be read again before the copy is built on.
    doubted: bool,
}

impl Writer {
    pub(super) fn new(
        ledgers: &Ledgers,
        namespace: &str,
        name: &LedgerName,
        store: Box<dyn Store>,
    ) -> Self {
        Self {
            process: ledgers.process.clone(),
            cache: ledgers.cache.clone(),
            timing: ledgers.timing,
            namespace: namespace.to_owned(),
            name: name.clone(),
            store,
            copy: LedgerCopy::empty(name),
            revision: None,
            // The watch tells of a ledger that exists. If it is late, our first write conflicts and
            // finds out.
            doubted: false,
        }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        // Nothing is read or created before the first command, since a dry run must write nothing.
        loop {
            let mut batch = Vec::new();
            let receive = commands.recv_many(&mut batch, usize::MAX);
            // A copy that is in doubt is read again after a pause, even if no command comes.
            let received = if self.doubted {
                timeout(RELOAD_PAUSE, receive).await.ok()
            } else {
                Some(receive.await)
            };
            if received == Some(0) {
                return;
            }
            // Edits work on a clone, so one that panics leaves the copy whole. Its batch fails, and
            // the writer goes on from what is stored.
            if AssertUnwindSafe(self.handle(batch))
                .catch_unwind()
                .await
                .is_err()
            {
                tracing::error!(
                    place = self.store.place(),
                    "the ledger's writer has panicked; starting it again"
                );
                self.doubted = true;
            }
        }
    }

    async fn handle(&mut self, batch: Vec<Command>) {
        let mut edits = Vec::new();
        let mut may_delete = false;
        for command in batch {
            match command {
                Command::Edit(edit) => edits.push(edit),
                Command::Seen(stored) => self.seen(stored),
                Command::DeleteIfClosed => may_delete = true,
            }
        }
        let written = self.commit(&mut edits).await;
        for edit in edits {
            edit.finish(written.clone());
        }
        if may_delete && self.copy.ledger.closed {
            self.delete().await;
        }
    }

    /// A watch runs behind our own writes, so it is believed only where it plainly goes forward.
    fn seen(&mut self, stored: Option<Stored>) {
        let Some(Stored {
            revision,
            ledger: Ok(ledger),
        }) = stored
        else {
            self.doubted = true;
            return;
        };
        match &self.revision {
            _ if ledger.version < VERSION => self.doubted = true,
            // If this is out of date, our first write conflicts and finds out.
            None => {
                self.adopt(revision, ledger);
                self.doubted = false;
            }
            Some(held) if revision.uid != held.uid => self.doubted = true,
            Some(_) if ledger.sequence > self.copy.ledger.sequence => self.adopt(revision, ledger),
            // Most likely this is the echo of an earlier write. If it is a rollback, our next write
            // conflicts and finds out.
            Some(_) => self.doubted |= self.copy.unreadable.is_some(),
        }
    }

    async fn commit(&mut self, edits: &mut [Box<dyn Edit>]) -> Result<(), Refusal> {
        for conflicts in 0..MOST_CONFLICTS {
            match self.try_commit(edits).await {
                Ok(()) => {
                    return self
                        .copy
                        .unreadable
                        .clone()
                        .map_or(Ok(()), |why| Err(Refusal::LedgerUnreadable(why)));
                }
                Err(error) if error.is_conflict() => sleep(CONFLICT_PAUSE * conflicts).await,
                Err(error) if error.is_namespace_gone() => {
                    if self.name.is_root() {
                        tracing::info!(
                            place = self.store.place(),
                            "the namespace has gone, and its ledger with it"
                        );
                    }
                    self.forget();
                    return Err(Refusal::LedgerUnavailable(error.to_string()));
                }
                Err(error) => {
                    tracing::warn!(place = self.store.place(), %error, "cannot reach the ledger");
                    return Err(Refusal::LedgerUnavailable(error.to_string()));
                }
            }
        }
        Err(Refusal::LedgerUnavailable(
            "other replicas keep writing first".into(),
        ))
    }

    async fn try_commit(&mut self, edits: &mut [Box<dyn Edit>]) -> Result<(), client::Error> {
        if self.doubted {
            self.reload().await?;
        }
        if edits.is_empty() || self.copy.unreadable.is_some() {
            return Ok(());
        }
        let mut ledger = Ledger::clone(&self.copy.ledger);
        let now = self.process.now(&self.copy);
        for edit in edits {
            edit.apply(&mut ledger, &now);
        }
        // The root does its job by existing, so it is stored even when it is empty.
        let is_missing_root = self.name.is_root() && self.revision.is_none();
        if ledger != *self.copy.ledger || is_missing_root {
            self.save(self.revision.clone(), ledger).await?;
        }
        Ok(())
    }

    async fn save(
        &mut self,
        base: Option<Revision>,
        mut ledger: Ledger,
    ) -> Result<(), client::Error> {
        ledger.sequence = ledger.next_write();
        ledger.version = ledger.version.max(VERSION);
        // Until the answer is in, the write may or may not have happened.
        self.doubted = true;
        let revision = self.store.save(base.as_ref(), &ledger).await?;
        self.doubted = false;
        self.adopt(revision, ledger);
        Ok(())
    }

    async fn reload(&mut self) -> Result<(), client::Error> {
        let stored = self.store.load().await?;
        let held_uid = self.revision.as_ref().map(|held| &held.uid);
        let is_same_lease = held_uid == stored.as_ref().map(|stored| &stored.revision.uid);
        // A closed ledger was deleted on purpose, and whatever has its name now is a new one.
        if self.copy.ledger.closed && !is_same_lease {
            self.forget();
            self.doubted = true;
        }
        match stored {
            None if self.revision.is_none() => {}
            None => self.recover(None, Ledger::default()).await?,
            Some(Stored {
                revision,
                ledger: Ok(ledger),
            }) => {
                let has_lost_writes = self.revision.is_some()
                    && (!is_same_lease || ledger.sequence < self.copy.ledger.sequence);
                if has_lost_writes {
                    self.recover(Some(revision), ledger).await?;
                } else if ledger.version < VERSION {
                    // From this write on, replicas of the older release refuse instead of acting.
                    self.save(Some(revision), ledger).await?;
                    tracing::info!(
                        place = self.store.place(),
                        version = VERSION,
                        "the ledger has been migrated"
                    );
                } else {
                    self.adopt(revision, ledger);
                }
            }
            Some(Stored {
                revision,
                ledger: Err(why),
            }) => {
                let why = format!("{} cannot be used: {why}", self.store.place());
                if self.copy.unreadable.as_ref() != Some(&why) {
                    tracing::error!(
                        error = why,
                        "disruptions are refused until the ledger is readable or deleted"
                    );
                }
                // An earlier uid is kept, so that a Lease that was replaced is still known for one
                // once it is readable.
                self.revision
                    .get_or_insert(revision)
                    .resource_version
                    .clear();
                self.copy.unreadable = Some(why);
                self.publish(Some(self.copy.clone()));
            }
        }
        self.doubted = false;
        Ok(())
    }

    /// Stores what our copy knew, after the Lease was deleted, replaced or rolled back.
    async fn recover(
        &mut self,
        base: Option<Revision>,
        mut ledger: Ledger,
    ) -> Result<(), client::Error> {
        ledger.recover(
            &self.copy.ledger,
            &self.timing,
            &self.process.now(&self.copy),
        );
        self.save(base, ledger).await?;
        tracing::warn!(
            place = self.store.place(),
            "the ledger was lost and has been rebuilt from the last copy seen"
        );
        Ok(())
    }

    async fn delete(&mut self) {
        let Some(revision) = &self.revision else {
            return;
        };
        match self.store.delete(revision).await {
            Ok(()) => self.forget(),
            // The right to delete is optional: the Lease is small, and housekeeping tries again.
            Err(error) => {
                tracing::debug!(place = self.store.place(), %error, "an empty ledger is not deleted");
            }
        }
    }

    /// Makes this stored ledger our copy, and shows it in the cache.
    fn adopt(&mut self, revision: Revision, ledger: Ledger) {
        self.copy = self.copy.followed_by(ledger, self.process.uptime());
        self.revision = Some(revision);
        self.publish(Some(self.copy.clone()));
    }

    /// Starts afresh, after the ledger has ceased to exist for a good reason.
    fn forget(&mut self) {
        self.copy = LedgerCopy::empty(&self.name);
        self.revision = None;
        self.doubted = false;
        self.publish(None);
    }

    fn publish(&self, copy: Option<LedgerCopy>) {
        self.cache.change(&self.namespace, |index| {
            index.update_ledger(&self.name, copy);
        });
    }
}
