//! The live reads and the writes that a disruption needs. The simulation has its own implementation.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    client::{Client, Error, JSON, MERGE_PATCH},
    objects::{self, LOWERING_MANAGER, Manager, Metadata, OWN_MANAGER, OrdinaryBudget},
    paths::{self, CLAIMS, ORDINARY_BUDGETS, PODS, with_query},
    secrets, services, tracker,
};
use crate::{
    model::{
        Timestamp,
        credentials::Credentials,
        drain_plan::spec::Auth,
        endpoint::Port,
        labels::Labels,
        ordinals::{Ordinals, ordinal_in},
        pod::{Pod, Pods},
        settings::{FENCE, LAST_DOWNSCALE},
        target::{self, Annotations},
        workload::{Key, Workload},
    },
    policy::gate::Tracked,
};

/// Up to this many pods are read one by one. For more, one list of the set is cheaper.
const READ_SINGLY: usize = 8;
/// A change of the count is followed by writes of the set's status, with which ours may conflict.
const TRIES_TO_DISOWN: usize = 5;

#[async_trait::async_trait]
pub trait Api: Send + Sync {
    async fn workload(&self, namespace: &str, key: &Key) -> Result<Option<Workload>, Error>;
    /// The pods that bear these ordinals' names. Without a selector, `ordinals` must be few enough to go through.
    async fn pods(
        &self,
        namespace: &str,
        key: &Key,
        selector: Option<&Labels>,
        ordinals: &Ordinals,
    ) -> Result<Pods, Error>;
    /// The pod's uid and resourceVersion.
    async fn pod_identity(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<(String, String)>, Error>;
    /// The PodDisruptionBudgets that select these labels.
    async fn ordinary_budgets(
        &self,
        namespace: &str,
        labels: &Labels,
    ) -> Result<Vec<OrdinaryBudget>, Error>;
    /// The names of the namespace's bound volume claims.
    async fn bound_claims(&self, namespace: &str) -> Result<Vec<String>, Error>;
    /// Every claim of the namespace, with the time at which it was created.
    async fn claims(&self, namespace: &str) -> Result<Vec<(String, Timestamp)>, Error>;
    /// Reads a plan's Secret. The error is a whole reason for users, without a final full stop, that
    /// says what to do. It never holds a value.
    async fn credentials(&self, namespace: &str, auth: &Auth) -> Result<Credentials, String>;
    /// The ready pods that the Service selects, which may be none, and the pods' port for the Service's
    /// `port`. A Service without a selector is refused. The error is worded as for a Secret.
    async fn service_pods(
        &self,
        namespace: &str,
        service: &str,
        port: &Port,
    ) -> Result<(Vec<Arc<Pod>>, Port), String>;
    /// Moves the set's resourceVersion, if it still is the one that was read.
    async fn fence(&self, set: &Workload) -> Result<(), Error>;
    async fn stamp(&self, set: &Workload, at: Timestamp) -> Result<(), Error>;
    /// Takes a deferred scale-down's step to this count, if the set is still as it was read. Its target
    /// is kept in step, and nobody is left as the count's owner.
    async fn lower(&self, set: &Workload, replicas: u32) -> Result<(), Error>;
    /// Makes a change of the count that is no step of a deferred scale-down, if the set is still as it
    /// was read.
    async fn resize(&self, set: &Workload, replicas: u32) -> Result<(), Error>;
    /// Changes annotations, if the set is still as it was read. The same write drops the set's receipt,
    /// and any claim of ours to its count.
    async fn annotate(&self, set: &Workload, changes: &Annotations) -> Result<(), Error>;
    /// Deletes this very pod, and no successor of its name.
    async fn delete_pod(&self, namespace: &str, pod: &Pod) -> Result<(), Error>;
    /// Makes the set's update revision its current one, if it still is the update revision.
    async fn finish_rollout(&self, set: &Workload) -> Result<(), Error>;
    async fn tracked(&self, namespace: &str, tracker: &str) -> Result<Tracked, Error>;
    async fn track(&self, set: &Workload, tracker: &str, at: Timestamp) -> Result<(), Error>;
}

#[async_trait::async_trait]
impl Api for Client {
    async fn workload(&self, namespace: &str, key: &Key) -> Result<Option<Workload>, Error> {
        let object = self
            .get::<objects::Workload>(&paths::workload(namespace, key))
            .await?;
        Ok(object.map(|object| object.into_model(key.kind)))
    }

    async fn pods(
        &self,
        namespace: &str,
        key: &Key,
        selector: Option<&Labels>,
        ordinals: &Ordinals,
    ) -> Result<Pods, Error> {
        let mut pods = Pods::new();
        let mut keep = |pod: objects::Pod| {
            if let Some(ordinal) = ordinal_in(&pod.metadata.name, &key.name)
                .filter(|ordinal| ordinals.contains(*ordinal))
            {
                pods.insert(ordinal, Arc::new(pod.into_model()));
            }
        };
        if let Some(selector) = selector.filter(|_| ordinals.len() > READ_SINGLY as u64) {
            self.list(
                &with_query(
                    &PODS.collection(namespace),
                    "labelSelector",
                    selector.as_selector(),
                ),
                keep,
            )
            .await?;
        } else {
            let paths: Vec<_> = ordinals
                .iter()
                .map(|ordinal| PODS.object(namespace, &key.pod(ordinal)))
                .collect();
            let reads = stream::iter(paths).map(|path| async move { self.get(&path).await });
            let found: Vec<Option<objects::Pod>> =
                reads.buffer_unordered(READ_SINGLY).try_collect().await?;
            found.into_iter().flatten().for_each(&mut keep);
        }
        Ok(pods)
    }

    async fn pod_identity(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<(String, String)>, Error> {
        let pod = self.get::<Metadata>(&PODS.object(namespace, name)).await?;
        Ok(pod.map(|Metadata { metadata }| (metadata.uid, metadata.resource_version)))
    }

    async fn ordinary_budgets(
        &self,
        namespace: &str,
        labels: &Labels,
    ) -> Result<Vec<OrdinaryBudget>, Error> {
        let mut budgets = Vec::new();
        let keep =
            |budget: OrdinaryBudget| budgets.extend(budget.selects(labels).then_some(budget));
        self.list(&ORDINARY_BUDGETS.collection(namespace), keep)
            .await?;
        Ok(budgets)
    }

    async fn bound_claims(&self, namespace: &str) -> Result<Vec<String>, Error> {
        // No selector: a claim that was made by hand, as for a restore, need not have the set's labels.
        let mut names = Vec::new();
        let keep =
            |claim: objects::Claim| names.extend(claim.is_bound().then_some(claim.metadata.name));
        self.list(&CLAIMS.collection(namespace), keep).await?;
        Ok(names)
    }

    async fn claims(&self, namespace: &str) -> Result<Vec<(String, Timestamp)>, Error> {
        let mut claims = Vec::new();
        let keep = |Dated { metadata }| claims.push((metadata.name, metadata.creation_timestamp));
        self.list(&CLAIMS.collection(namespace), keep).await?;
        Ok(claims)
    }

    async fn credentials(&self, namespace: &str, auth: &Auth) -> Result<Credentials, String> {
        secrets::credentials(self, namespace, auth).await
    }

    async fn service_pods(
        &self,
        namespace: &str,
        service: &str,
        port: &Port,
    ) -> Result<(Vec<Arc<Pod>>, Port), String> {
        services::pods(self, namespace, service, port).await
    }

    async fn fence(&self, set: &Workload) -> Result<(), Error> {
        // A write that changes nothing would not move the version. No earlier fence can have had this value.
        let version = &set.resource_version;
        let patch = json!({"metadata": {"uid": set.uid, "resourceVersion": version, "annotations": {FENCE: version}}});
        self.patch::<IgnoredAny>(set, OWN_MANAGER, &patch)
            .await
            .map(drop)
    }

    async fn stamp(&self, set: &Workload, at: Timestamp) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": set.uid, "annotations": {LAST_DOWNSCALE: at}}});
        self.patch::<IgnoredAny>(set, OWN_MANAGER, &patch)
            .await
            .map(drop)
    }

    async fn lower(&self, set: &Workload, replicas: u32) -> Result<(), Error> {
        self.write_count(set, replicas, LOWERING_MANAGER).await
    }

    async fn resize(&self, set: &Workload, replicas: u32) -> Result<(), Error> {
        self.write_count(set, replicas, OWN_MANAGER).await
    }

    async fn annotate(&self, set: &Workload, changes: &Annotations) -> Result<(), Error> {
        let mut metadata = json!({"uid": set.uid, "resourceVersion": set.resource_version, "annotations": changes});
        if set.is_count_ours {
            metadata["managedFields"] = self.ownership(set).await?.without_our_claims();
        }
        self.patch::<IgnoredAny>(set, OWN_MANAGER, &json!({"metadata": metadata}))
            .await
            .map(drop)
    }

    async fn delete_pod(&self, namespace: &str, pod: &Pod) -> Result<(), Error> {
        self.delete(&PODS.object(namespace, &pod.name), &pod.uid, None)
            .await
    }

    /// By update, since rollout-operator's Role grants no patch. The object is kept whole, so no field is dropped.
    async fn finish_rollout(&self, set: &Workload) -> Result<(), Error> {
        let (path, revision) = (
            paths::workload(&set.namespace, &set.key),
            json!(set.status.update_revision),
        );
        let Some(mut object) = self.get::<Value>(&path).await? else {
            return Ok(());
        };
        let status = object.get_mut("status").and_then(Value::as_object_mut);
        let Some(status) = status.filter(|status| {
            status.get("updateRevision") == Some(&revision)
                && status.get("currentRevision") != Some(&revision)
        }) else {
            return Ok(());
        };
        status.insert("currentRevision".into(), revision);
        self.write::<IgnoredAny>(Method::PUT, &format!("{path}/status"), JSON, &object)
            .await
            .map(drop)
    }

    async fn tracked(&self, namespace: &str, tracker: &str) -> Result<Tracked, Error> {
        tracker::read(self, namespace, tracker).await
    }

    async fn track(&self, set: &Workload, tracker: &str, at: Timestamp) -> Result<(), Error> {
        tracker::write(self, &set.namespace, tracker, &set.key.name, at).await
    }
}

/// An object of which only the name and the age are read.
#[derive(Deserialize)]
struct Dated {
    metadata: Creation,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Creation {
    name: String,
    creation_timestamp: Timestamp,
}

/// Who owns which of a set's fields, at one version of it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ownership {
    resource_version: String,
    managed_fields: Vec<Value>,
}

#[derive(Default, Deserialize)]
struct Owned {
    metadata: Ownership,
}

impl Ownership {
    fn has_our_claim(&self) -> bool {
        let mut entries = self.managed_fields.iter();
        entries.any(|entry| Manager::of(entry).is_our_claim())
    }

    fn without_our_claims(mut self) -> Value {
        self.managed_fields
            .retain(|entry| !Manager::of(entry).is_our_claim());
        if self.managed_fields.is_empty() {
            // The API server takes an empty list to mean no change.
            return json!([{}]);
        }
        self.managed_fields.into()
    }
}

impl Client {
    async fn patch<T: serde::de::DeserializeOwned>(
        &self,
        set: &Workload,
        manager: &str,
        patch: &Value,
    ) -> Result<T, Error> {
        let path = with_query(
            &paths::workload(&set.namespace, &set.key),
            "fieldManager",
            manager,
        );
        self.write(Method::PATCH, &path, MERGE_PATCH, patch).await
    }

    async fn ownership(&self, set: &Workload) -> Result<Ownership, Error> {
        let path = paths::workload(&set.namespace, &set.key);
        Ok(self.get::<Owned>(&path).await?.unwrap_or_default().metadata)
    }

    async fn write_count(&self, set: &Workload, replicas: u32, manager: &str) -> Result<(), Error> {
        let patch = json!({
            "metadata": {
                "uid": set.uid,
                "resourceVersion": set.resource_version,
                "annotations": target::at_count(set, replicas),
            },
            "spec": {"replicas": replicas},
        });
        let written: Owned = self.patch(set, manager, &patch).await?;
        // That made us the count's owner. If we cannot give that up now, the scaling controller will.
        if let Err(error) = self.disown(set, written.metadata).await {
            tracing::debug!(set = set.key.name, %error, "cannot give up the ownership of spec.replicas yet");
        }
        Ok(())
    }

    async fn disown(&self, set: &Workload, mut ownership: Ownership) -> Result<(), Error> {
        for _ in 0..TRIES_TO_DISOWN {
            if !ownership.has_our_claim() {
                break;
            }
            let version = std::mem::take(&mut ownership.resource_version);
            let patch = json!({"metadata": {"resourceVersion": version, "managedFields": ownership.without_our_claims()}});
            match self.patch::<IgnoredAny>(set, OWN_MANAGER, &patch).await {
                Err(error) if error.is_conflict() => ownership = self.ownership(set).await?,
                other => return other.map(drop),
            }
        }
        Ok(())
    }
}
