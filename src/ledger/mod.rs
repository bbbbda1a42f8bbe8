//! Changes the stored ledgers. Each has one writer in this process, which also keeps the copy in the
//! cache current. To read a ledger, read that copy.

mod handle;
pub mod lease;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

use self::writer::Writer;
pub use self::{
    handle::LedgerHandle,
    store::{Memory, Revision, Store, Stored},
};
use crate::{
    cluster::cache::Cache,
    model::ledger::{LedgerName, Timing},
    policy::refusal::Refusal,
    process::{Process, lock},
};

/// Makes the store of the ledger with this namespace and name.
type MakeStore = Box<dyn Fn(&str, &LedgerName) -> Box<dyn Store> + Send + Sync>;

/// The ledgers of all namespaces. The writer of each is started when it is first needed.
pub struct Ledgers {
    pub timing: Timing,
    process: Arc<Process>,
    cache: Arc<Cache>,
    /// This is unset while the process starts, and `None` if the ledgers are kept in memory.
    make_store: OnceLock<Option<MakeStore>>,
    handles: Mutex<BTreeMap<(String, LedgerName), Arc<LedgerHandle>>>,
}

impl Ledgers {
    pub fn new(process: Arc<Process>, cache: Arc<Cache>, timing: Timing) -> Arc<Self> {
        Arc::new(Self {
            timing,
            process,
            cache,
            make_store: OnceLock::new(),
            handles: Mutex::default(),
        })
    }

    /// Chooses where the ledgers are kept. Only the first choice counts, because a ledger that moved
    /// at run time would leave its records behind.
    pub fn keep_in(
        &self,
        make_store: impl Fn(&str, &LedgerName) -> Box<dyn Store> + Send + Sync + 'static,
    ) {
        self.make_store.get_or_init(|| Some(Box::new(make_store)));
    }

    pub fn keep_in_memory(&self) {
        self.make_store.get_or_init(|| None);
    }

    /// Whether all ledgers are kept in memory, for want of the permission to write Leases.
    pub fn are_in_memory(&self) -> bool {
        matches!(self.make_store.get(), Some(None))
    }

    /// Whether a ledger of this name outlives the process.
    pub fn is_durable(&self, name: &LedgerName) -> bool {
        matches!(self.make_store.get(), Some(Some(_))) && !name.is_spare()
    }

    /// Returns the handle of this ledger, and starts its writer if it has none yet.
    pub fn of(&self, namespace: &str, name: &LedgerName) -> Result<Arc<LedgerHandle>, Refusal> {
        let starting = || Refusal::LedgerUnavailable("stepdown is starting".into());
        let make_store = self.make_store.get().ok_or_else(starting)?;
        let needs_root = !name.is_root() && !name.is_spare();
        let root = needs_root
            .then(|| self.of(namespace, &LedgerName::root()))
            .transpose()?;
        let start = || {
            let store = match make_store {
                Some(make_store) if !name.is_spare() => make_store(namespace, name),
                _ => Box::new(Memory::default()),
            };
            let writer = Writer::new(self, namespace, name, store);
            let (handle, commands) = LedgerHandle::new(self.cache.clone(), namespace, root);
            self.process.spawn(writer.run(commands));
            Arc::new(handle)
        };
        let id = (namespace.to_owned(), name.clone());
        Ok(lock(&self.handles).entry(id).or_insert_with(start).clone())
    }

    /// Takes in what a watch showed. That a ledger does not exist is no reason to start its writer.
    pub fn seen(&self, namespace: &str, name: &LedgerName, stored: Option<Stored>) {
        let handle = match stored {
            Some(_) => self.of(namespace, name).ok(),
            None => lock(&self.handles)
                .get(&(namespace.to_owned(), name.clone()))
                .cloned(),
        };
        if let Some(handle) = handle {
            handle.seen(stored);
        }
    }

    /// Ends the writers of ledgers that do not exist, unless somebody is using them.
    pub fn stop_unused_writers(&self) {
        lock(&self.handles).retain(|(namespace, name), handle| {
            Arc::strong_count(handle) > 1
                || self
                    .cache
                    .read(namespace, |index| index.ledgers.get(name).is_some())
        });
    }
}
