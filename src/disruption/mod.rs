//! Takes pods away. These modules gather facts and act, and `policy` decides.
//!
//! Each cause has a module that begins its disruptions: [`scale_down`], [`eviction`] and
//! [`rollout`]. They only write to the ledger. From there on the [`driver`] does the work, in a task
//! that outlives the request and that any replica can take over.

pub mod adoption;
pub mod announcer;
mod batch;
pub mod driver;
mod event_text;
pub mod eviction;
mod reading;
mod relocation;
pub mod report;
mod reservation;
pub mod rollout;
pub mod scale_down;
mod set_actions;

use std::sync::Arc;

use futures::future::try_join_all;

use crate::{
    cluster::{api::Api, cache::Cache},
    ledger::Ledgers,
    model::{
        index::Index,
        ledger::{Ledger, LedgerName, Now},
        plan::Catalog,
        workload::{Key, Workload},
    },
    policy::{gate::View, refusal::Refusal},
    process::Process,
};

/// What every disruption needs: the cluster, cached and live, and the ledgers.
#[derive(Clone)]
pub struct Services {
    pub process: Arc<Process>,
    pub cache: Arc<Cache>,
    pub ledgers: Arc<Ledgers>,
    pub api: Arc<dyn Api>,
}

/// Names one set's record in one ledger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub namespace: String,
    pub ledger: LedgerName,
    pub key: Key,
}

impl RecordId {
    /// Where the set's record belongs.
    pub fn of(set: &Workload) -> Self {
        Self {
            namespace: set.namespace.clone(),
            ledger: LedgerName::of(set),
            key: set.key.clone(),
        }
    }
}

impl Services {
    /// The stored object that a review is about. The cache serves only if it has exactly the
    /// review's version.
    pub async fn stored(
        &self,
        namespace: &str,
        key: &Key,
        resource_version: &str,
    ) -> Result<Arc<Workload>, Refusal> {
        let cached = self.cache.set(namespace, key);
        if let Some(set) = cached.filter(|set| set.resource_version == resource_version) {
            return Ok(set);
        }
        let what = || format!("{}/{}", key.kind.resource(), key.name);
        let found = self
            .api
            .workload(namespace, key)
            .await
            .map_err(|error| Refusal::unreadable(what(), error))?;
        found
            .map(Arc::new)
            .ok_or_else(|| Refusal::unreadable(what(), "it does not exist"))
    }

    /// The plans that the set can use.
    pub fn catalog(&self, set: &Workload) -> Catalog {
        self.cache
            .read(&set.namespace, |index| Catalog::of(index, &set.key))
    }

    /// Looks at the cache and our copy of one ledger. A refusal may rest on that, but an allowance
    /// that takes a pod away must come from [`decide`](Self::decide).
    pub fn view<T>(
        &self,
        namespace: &str,
        ledger: &LedgerName,
        look: impl FnOnce(View<'_>) -> T,
    ) -> T {
        self.cache.read(namespace, |index| {
            let copy = index.ledgers.get_or_empty(ledger);
            let now = &self.process.now(&copy);
            look(View {
                index,
                ledger: &copy.ledger,
                now,
                grace: self.ledgers.timing.grace,
            })
        })
    }

    /// Brings our copies of these ledgers up to date, by live reads.
    async fn reload(
        &self,
        namespace: &str,
        ledgers: impl IntoIterator<Item = &LedgerName>,
    ) -> Result<(), Refusal> {
        let reload = |name| async move {
            let handle = self.ledgers.of(namespace, name)?;
            handle.refresh();
            handle.edit(|_, _| ()).await
        };
        try_join_all(ledgers.into_iter().map(reload))
            .await
            .map(drop)
    }

    /// Makes a decision on a copy of the ledger, and stores nothing.
    pub fn rehearse<T>(
        &self,
        namespace: &str,
        ledger: &LedgerName,
        decide: impl FnOnce(&Index, &mut Ledger, &Now) -> T,
    ) -> T {
        self.view(namespace, ledger, |view| {
            decide(view.index, &mut view.ledger.clone(), view.now)
        })
    }

    /// Makes a decision that may change the ledger, and returns it once that change is stored.
    pub async fn decide<T: Send + 'static>(
        &self,
        namespace: &str,
        ledger: &LedgerName,
        mut decide: impl FnMut(&Index, &mut Ledger, &Now) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let handle = self.ledgers.of(namespace, ledger)?;
        let cache = self.cache.clone();
        let namespace = namespace.to_owned();
        handle
            .edit(move |ledger, now| cache.read(&namespace, |index| decide(index, ledger, now)))
            .await
    }
}
