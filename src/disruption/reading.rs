//! What the driver reads before it decides: the set and its pods, first from the cache and then live.

use std::{sync::Arc, time::Duration};

use super::{
    RecordId,
    driver::{Driver, Error},
};
use crate::{
    model::{ordinals::Ordinals, pod::Pods, workload::Workload},
    policy::driver::{Facts, Watched},
};

/// The set and its pods, as they were read.
pub(super) struct Reading {
    pub(super) set: Option<Arc<Workload>>,
    pods: Pods,
    pub(super) watched: Watched,
    read_at: Duration,
}

impl Reading {
    pub(super) fn facts<'a>(&'a self, id: &'a RecordId) -> Facts<'a> {
        Facts {
            key: &id.key,
            set: self.set.as_deref(),
            pods: &self.pods,
            watched: &self.watched,
            read_at: self.read_at,
        }
    }
}

impl Driver<'_> {
    pub(super) fn read_cache(&self) -> Reading {
        let RecordId { namespace, key, .. } = self.id;
        let is_current = self.services.cache.is_current(namespace, key.kind);
        let read_at = self.services.process.uptime();
        self.services.cache.read(namespace, |index| {
            let mut watched = Watched::of(index, key, &self.record, is_current);
            // Every replica sees a set grow, and one undo is enough.
            if !self.services.process.is_leader() {
                watched.gained = Ordinals::default();
            }
            let pods = watched
                .ordinals
                .iter()
                .filter_map(|ordinal| Some((ordinal, index.pods.get(&key.pod(ordinal))?.clone())));
            Reading {
                set: index.sets.get(key).cloned(),
                pods: pods.collect(),
                watched,
                read_at,
            }
        })
    }

    /// Reads the same pods again from the API server, and the set too unless `keeps_cached_set`.
    pub(super) async fn read_live(
        &self,
        cached: Reading,
        keeps_cached_set: bool,
    ) -> Result<Reading, Error> {
        let RecordId { namespace, key, .. } = self.id;
        let read_at = self.services.process.uptime();
        let set = match cached.set.filter(|_| keeps_cached_set) {
            Some(set) => Some(set),
            None => self
                .services
                .api
                .workload(namespace, key)
                .await?
                .map(Arc::new),
        };
        let selector = set.as_ref().map(|set| &set.selector);
        let mut pods = self
            .services
            .api
            .pods(namespace, key, selector, &cached.watched.ordinals)
            .await?;
        if let Some(set) = &set {
            pods = self.services.cache.locate(set, pods);
        }
        Ok(Reading {
            set,
            pods,
            watched: cached.watched,
            read_at,
        })
    }
}
