//! Keeps each ledger in an annotation on a Lease, and follows the other replicas' writes.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use http::Method;
use serde_json::json;

use super::{Ledgers, Revision, Store, Stored};
use crate::{
    cluster::{
        cache::Cache,
        client::{Client, Error, JSON},
        feed::{Feed, Health},
        objects::Metadata as Lease,
        paths::LEASES,
        watch,
    },
    model::{
        ledger::{FIRST_LEASE, Ledger, LedgerName, Unreadable},
        scope::Scope,
        update::Update,
    },
    process::Process,
};

/// The annotation that holds the ledger, and the label by which such Leases are found. They have no
/// other label, so that neither Helm nor Argo CD takes them for its own and prunes them.
const KEY: &str = "stepdown.dev/ledger";
/// Every edit of a ledger waits behind its current write, and a request has about 9 s.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

fn revision_of(lease: &Lease) -> Revision {
    Revision {
        uid: lease.metadata.uid.clone(),
        resource_version: lease.metadata.resource_version.clone(),
    }
}

fn read(lease: Lease) -> (LedgerName, Stored) {
    let text = lease
        .metadata
        .annotations
        .as_ref()
        .and_then(|annotations| annotations.0.get(KEY));
    let text = text.ok_or_else(|| Unreadable::Damaged(format!("it has no {KEY} annotation")));
    let stored = Stored {
        revision: revision_of(&lease),
        ledger: text.and_then(|text| Ledger::decode(text)),
    };
    (LedgerName::of_lease(lease.metadata.name), stored)
}

struct LeaseStore {
    client: Client,
    namespace: String,
    name: LedgerName,
}

impl LeaseStore {
    fn path(&self) -> String {
        LEASES.object(&self.namespace, self.name.as_str())
    }
}

#[async_trait::async_trait]
impl Store for LeaseStore {
    fn place(&self) -> String {
        format!("Lease {}/{}", self.namespace, self.name)
    }

    async fn load(&self) -> Result<Option<Stored>, Error> {
        Ok(self
            .client
            .get(&self.path())
            .await?
            .map(|lease| read(lease).1))
    }

    async fn save(&self, base: Option<&Revision>, ledger: &Ledger) -> Result<Revision, Error> {
        let text = ledger
            .encode()
            .map_err(|error| Error::Content(error.to_string()))?;
        let metadata = json!({
            "name": self.name.as_str(),
            "labels": {KEY: "true"},
            "annotations": {KEY: text},
            // Without the uid, a PUT would quietly bring a deleted Lease back.
            "uid": base.map(|base| &base.uid),
            "resourceVersion": base.map(|base| &base.resource_version),
        });
        let lease =
            json!({"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata});
        let (method, path) = match base {
            Some(_) => (Method::PUT, self.path()),
            None => (Method::POST, LEASES.collection(&self.namespace)),
        };
        Ok(revision_of(
            &self.client.write(method, &path, JSON, &lease).await?,
        ))
    }

    async fn delete(&self, revision: &Revision) -> Result<(), Error> {
        self.client
            .delete(
                &self.path(),
                &revision.uid,
                Some(&revision.resource_version),
            )
            .await
    }
}

/// Watches the ledgers of a scope, and tells `show` of each one's state, or that it has gone.
///
/// The root has a watch of its own, by name, since in format 1 it has no label.
fn watch_ledgers(
    process: &Arc<Process>,
    cache: &Arc<Cache>,
    client: &Client,
    scope: &Scope,
    prepare: impl Fn(Feed) -> Feed,
    show: impl Fn(&str, &LedgerName, Option<Stored>) + Clone + Send + 'static,
) -> [Arc<Feed>; 2] {
    [true, false].map(|for_root| {
        let feed = Feed::new(LEASES, scope);
        let feed = prepare(if for_root {
            feed.named(FIRST_LEASE)
        } else {
            feed.labelled(KEY)
        });
        let cache = cache.clone();
        let show = show.clone();
        watch::start(process, client, feed, read, move |namespace, update| {
            let states = match update {
                Update::Apply((name, stored)) => vec![(name, Some(stored))],
                Update::Delete((name, _)) => vec![(name, None)],
                Update::Replace(listed) => {
                    let mut gone = cache.ledger_names(namespace);
                    gone.retain(|known| {
                        !known.is_spare() && listed.iter().all(|(name, _)| name != known)
                    });
                    let present = listed
                        .into_iter()
                        .map(|(name, stored)| (name, Some(stored)));
                    gone.into_iter()
                        .map(|name| (name, None))
                        .chain(present)
                        .collect()
                }
            };
            for (name, stored) in states
                .into_iter()
                .filter(|(name, _)| name.is_root() == for_root)
            {
                show(namespace, &name, stored);
            }
        })
    })
}

/// Has the ledgers kept in Leases. Returns once their watches are running.
pub async fn keep_in_leases(ledgers: &Arc<Ledgers>, client: &Client, scopes: &[Scope]) {
    let urgent = client.urgent(CALL_TIMEOUT);
    ledgers.keep_in(move |namespace, name| {
        Box::new(LeaseStore {
            client: urgent.clone(),
            namespace: namespace.to_owned(),
            name: name.clone(),
        })
    });
    let start = |scope: &Scope| {
        let root = scope
            .namespace()
            .and_then(|namespace| ledgers.of(namespace, &LedgerName::root()).ok());
        let writers = ledgers.clone();
        let show =
            move |namespace: &str, name: &LedgerName, stored| writers.seen(namespace, name, stored);
        let feeds = watch_ledgers(
            &ledgers.process,
            &ledgers.cache,
            client,
            scope,
            |feed| feed,
            show,
        );
        async move {
            if let Some(root) = root {
                // This reads, migrates or creates it. A failure is logged, and the next edit tries again.
                root.refresh();
                let _ = root.edit(|_, _| ()).await;
            }
            let are_live = || feeds.iter().all(|feed| feed.health() == Health::Live);
            ledgers.process.until(|| are_live().then_some(())).await;
        }
    };
    join_all(scopes.iter().map(start)).await;
}

/// Copies the ledgers into the cache without ever writing one, for the commands that only look.
pub fn observe_leases(
    process: &Arc<Process>,
    cache: &Arc<Cache>,
    client: &Client,
    scope: &Scope,
) -> [Arc<Feed>; 2] {
    let clock = process.clone();
    let copies = cache.clone();
    let show = move |namespace: &str, name: &LedgerName, stored: Option<Stored>| {
        copies.change(namespace, |index| {
            let mut known = index.ledgers.get_or_empty(name);
            let copy = stored.map(|stored| match stored.ledger {
                Ok(ledger) => known.followed_by(ledger, clock.uptime()),
                Err(why) => {
                    known.unreadable =
                        Some(format!("Lease {namespace}/{name} cannot be read: {why}"));
                    known
                }
            });
            index.update_ledger(name, copy);
        });
    };
    watch_ledgers(
        process,
        cache,
        client,
        scope,
        |feed| feed.optional("seeing the ledger"),
        show,
    )
}
