//! A ledger kept in an annotation on a Lease.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Journals, Revision, Store, Stored};
use crate::{
    cluster::{
        client::{Client, Error, JSON},
        objects::Meta,
        paths::LEASES,
        watch::{self, Update},
    },
    model::ledger::{Ledger, Unreadable},
};

pub const NAME: &str = "stepdown-ledger";
const ANNOTATION: &str = "stepdown.dev/ledger";
/// Every edit of the namespace waits behind a write, and a request has about 9 s.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Lease {
    metadata: Meta,
}

impl Lease {
    fn revision(&self) -> Revision {
        Revision { uid: self.metadata.uid.clone(), resource_version: self.metadata.resource_version.clone() }
    }

    fn into_stored(self) -> Stored {
        let text = self.metadata.annotations.as_ref().and_then(|annotations| annotations.0.get(ANNOTATION));
        let text = text.ok_or_else(|| Unreadable::Damaged(format!("it has no {ANNOTATION} annotation")));
        Stored { revision: self.revision(), ledger: text.and_then(|text| Ledger::decode(text)) }
    }
}

struct LeaseStore {
    client: Client,
    namespace: String,
}

#[async_trait::async_trait]
impl Store for LeaseStore {
    fn place(&self) -> String {
        format!("Lease {}/{NAME}", self.namespace)
    }

    fn is_durable(&self) -> bool {
        true
    }

    async fn load(&self) -> Result<Option<Stored>, Error> {
        Ok(self.client.get(&LEASES.object(&self.namespace, NAME)).await?.map(Lease::into_stored))
    }

    async fn save(&self, base: Option<&Revision>, ledger: &Ledger) -> Result<Revision, Error> {
        // It has no labels, so that neither Helm nor Argo CD takes it for theirs and prunes it.
        let annotations = json!({ANNOTATION: serde_json::to_string(ledger)?});
        let (method, path, metadata) = match base {
            // Without the uid, a PUT would quietly bring a deleted Lease back.
            Some(Revision { uid, resource_version }) => (
                Method::PUT,
                LEASES.object(&self.namespace, NAME),
                json!({"name": NAME, "annotations": annotations, "uid": uid, "resourceVersion": resource_version}),
            ),
            None => {
                (Method::POST, LEASES.collection(&self.namespace), json!({"name": NAME, "annotations": annotations}))
            }
        };
        let lease = json!({"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata});
        Ok(self.client.write::<Lease>(method, &path, JSON, &lease).await?.revision())
    }
}

/// Keeps the journals in Leases and follows other replicas' writes. Returns once the watch is running.
pub async fn keep_in_leases(journals: &Arc<Journals>, client: &Client, namespace: &str) {
    let urgent = client.urgent(CALL_TIMEOUT);
    journals.keep_in(move |namespace| Box::new(LeaseStore { client: urgent.clone(), namespace: namespace.to_owned() }));
    let Ok(journal) = journals.of(namespace) else { return };
    // Reads or creates it. A failure is logged, and the writer goes on trying.
    let _ = journal.edit(|_, _| ()).await;
    let liveness =
        watch::start(&journals.process, client, LEASES.only(namespace, NAME), Lease::into_stored, move |update| {
            journal.seen(match update {
                Update::Replace(mut leases) => leases.pop(),
                Update::Apply(stored) => Some(stored),
                Update::Delete(_) => None,
            });
        });
    journals.process.until(|| liveness.is_live().then_some(())).await;
}
