//! Tells from a review what kind of client made the request.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{owners, review::Request, scaling::Scaling, verdict::Verdict};
use crate::{
    cluster::objects::{Manager, nullable},
    policy::target::Client,
};

/// The users as which the HorizontalPodAutoscaler runs. The last is GKE's.
const AUTOSCALER_USERS: [&str; 3] = [
    "system:serviceaccount:kube-system:horizontal-pod-autoscaler",
    "system:kube-controller-manager",
    "system:vpa-recommender",
];
/// KEDA itself scales to zero, under this service account of any namespace.
const KEDA_ACCOUNT: &str = ":keda-operator";
/// Client-side Helm patches whatever differs from its manifest, so each of its updates states the count.
const HELM: [&str; 2] = ["helm", "helm-controller"];
/// A client-side apply keeps its manifest here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The parts of an object's metadata that show who has written to it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    #[serde(deserialize_with = "nullable")]
    annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    managed_fields: Vec<Value>,
}

#[derive(Default, Deserialize)]
struct Object {
    #[serde(default)]
    metadata: Metadata,
}

impl Metadata {
    fn count_owners(&self) -> impl Iterator<Item = Manager> {
        let managers = self.managed_fields.iter().map(Manager::of);
        managers.filter(Manager::owns_count)
    }

    /// What this manager has written by other means than a server-side apply.
    fn edits_of(&self, manager: &str) -> Vec<&Value> {
        let is_edit = |entry: &&Value| {
            let entry = Manager::of(entry);
            entry.name == manager && !entry.is_apply()
        };
        self.managed_fields.iter().filter(is_edit).collect()
    }

    fn last_applied_count(&self) -> Option<u64> {
        let manifest: Value = serde_json::from_str(self.annotations.get(LAST_APPLIED)?).ok()?;
        manifest.pointer("/spec/replicas")?.as_u64()
    }
}

/// Whether an autoscaler made the request. Only its user tells: it names no field manager, and the
/// Scale in a review often shows none.
pub fn is_autoscaler<T>(request: &Request<T>) -> bool {
    let user = request.user_info.username.as_str();
    request.sub_resource == "scale"
        && (AUTOSCALER_USERS.contains(&user) || user.ends_with(KEDA_ACCOUNT))
}

/// Who made a request, and the `managedFields` to store if that leaves the count as it is.
pub struct Authorship {
    pub client: Client,
    pub managed_fields: Vec<Value>,
}

impl Authorship {
    /// The error is the verdict on a review that cannot be read.
    pub fn of(scaling: &Scaling<'_>) -> Result<Self, Verdict> {
        let request = scaling.admission.parse_as::<Object>()?;
        let old = request.old_object.unwrap_or_default().metadata;
        let new = request.object.unwrap_or_default().metadata;
        let manager = request.options.field_manager;
        let client = if scaling.admission.is_autoscaler {
            Client::Autoscaler
        } else if !scaling.is_scale && applies_count(scaling, &manager, &old, &new) {
            Client::Applier(manager)
        } else {
            Client::Editor
        };
        // An applier must own the count, so that its next apply shows whether it still states one.
        let managed_fields = match client {
            Client::Applier(_) => new.managed_fields,
            _ if scaling.is_scale => owners::of_set(&old.managed_fields, scaling.key.kind),
            _ => owners::with_count_given_back(&old.managed_fields, new.managed_fields),
        };
        Ok(Self {
            client,
            managed_fields,
        })
    }
}

/// Whether the request applies a manifest that states the count, or that lowers it by ceasing to. A
/// review shows neither the verb nor the patch, so that is told from the metadata.
fn applies_count(scaling: &Scaling<'_>, manager: &str, old: &Metadata, new: &Metadata) -> bool {
    let owns_by_apply = |metadata: &Metadata| {
        let mut owners = metadata.count_owners();
        owners.any(|owner| owner.name == manager && owner.is_apply())
    };
    let count = Some(scaling.to.replicas.into());
    let (was_applied, is_applied) = (old.last_applied_count(), new.last_applied_count());
    let (is_server_side, is_client_side) = if scaling.from.replicas == scaling.to.replicas {
        (
            owns_by_apply(new) && old.edits_of(manager) == new.edits_of(manager),
            is_applied == count && was_applied != count,
        )
    } else {
        (
            owns_by_apply(new) || (owns_by_apply(old) && new.count_owners().next().is_none()),
            is_applied == count || (is_applied.is_none() && was_applied.is_some()),
        )
    };
    is_server_side || is_client_side || HELM.contains(&manager)
}
