//! How the rest of the process asks a ledger's writer for a change.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{
    Stored,
    writer::{Command, Edit},
};
use crate::{
    cluster::cache::Cache,
    model::ledger::{Ledger, LedgerName, Now},
    policy::refusal::Refusal,
};

/// The way to one ledger's writer.
pub struct LedgerHandle {
    cache: Arc<Cache>,
    namespace: String,
    /// The namespace's root ledger, if this is a group's.
    root: Option<Arc<LedgerHandle>>,
    /// The queue is bounded by the requests and the drivers, each of which waits for its one edit.
    commands: mpsc::UnboundedSender<Command>,
}

/// An edit whose caller waits for the result.
struct Pending<F, S, T> {
    change: F,
    when_stored: S,
    result: Option<T>,
    reply: oneshot::Sender<Result<T, Refusal>>,
}

impl<F: FnMut(&mut Ledger, &Now) -> T + Send, S: FnOnce(&T) + Send, T: Send> Edit
    for Pending<F, S, T>
{
    fn apply(&mut self, ledger: &mut Ledger, now: &Now) {
        self.result = (!self.reply.is_closed()).then(|| (self.change)(ledger, now));
    }

    fn finish(self: Box<Self>, written: Result<(), Refusal>) {
        let Self {
            when_stored,
            result,
            reply,
            ..
        } = *self;
        if let Some(result) = written.map(|()| result).transpose() {
            // Nobody listens if the request was given up meanwhile.
            let _ = reply.send(result.inspect(when_stored));
        }
    }
}

impl LedgerHandle {
    pub(super) fn new(
        cache: Arc<Cache>,
        namespace: &str,
        root: Option<Arc<Self>>,
    ) -> (Self, mpsc::UnboundedReceiver<Command>) {
        let (commands, receiver) = mpsc::unbounded_channel();
        (
            Self {
                cache,
                namespace: namespace.to_owned(),
                root,
                commands,
            },
            receiver,
        )
    }

    /// Runs `change` on the latest copy and stores the result. If another replica wrote first, it is
    /// run again on what that replica wrote.
    ///
    /// A result is returned only once its change is stored. One that changed nothing rests on our
    /// copy alone.
    pub async fn edit<T: Send + 'static>(
        &self,
        change: impl FnMut(&mut Ledger, &Now) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.edit_then(change, |_| ()).await
    }

    /// Edits as [`Self::edit`] does, and then runs `when_stored`, even if the caller has stopped
    /// waiting.
    pub async fn edit_then<T: Send + 'static>(
        &self,
        change: impl FnMut(&mut Ledger, &Now) -> T + Send + 'static,
        when_stored: impl FnOnce(&T) + Send + 'static,
    ) -> Result<T, Refusal> {
        // The root must be stored in our format before any group's ledger is. Otherwise a replica of
        // an older release could act under the root while we act under this one.
        if let Some(root) = &self.root
            && self.cache.read(&self.namespace, |index| {
                index.ledgers.get(&LedgerName::root()).is_none()
            })
        {
            root.submit(|_, _| (), |()| ()).await?;
        }
        self.submit(change, when_stored).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        change: impl FnMut(&mut Ledger, &Now) -> T + Send + 'static,
        when_stored: impl FnOnce(&T) + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, result) = oneshot::channel();
        self.send(Command::Edit(Box::new(Pending {
            change,
            when_stored,
            result: None,
            reply,
        })));
        let interrupted = || Refusal::LedgerUnavailable("its writer was interrupted".into());
        result.await.unwrap_or_else(|_| Err(interrupted()))
    }

    /// Makes the next edit start from a live read.
    pub fn refresh(&self) {
        self.send(Command::Seen(None));
    }

    /// Deletes the ledger if it has been closed.
    pub fn delete_if_closed(&self) {
        self.send(Command::DeleteIfClosed);
    }

    pub(super) fn seen(&self, stored: Option<Stored>) {
        self.send(Command::Seen(stored));
    }

    fn send(&self, command: Command) {
        // If the writer has ended, a waiting edit hears of it through its dropped reply.
        let _ = self.commands.send(command);
    }
}
