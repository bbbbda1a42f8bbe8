//! The objects that the checks look at. [`super::live`] fills an [`Inventory`] from a cluster and
//! [`super::files`] fills one from manifests, so the checks need not know where an object came
//! from.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;
use serde_json::{Value, json};

use super::report::Report;
use crate::{
    cluster::{
        client::Error,
        objects,
        paths::{self, Resource},
    },
    commands::json::text,
    model::{
        Timestamp,
        call::Reply,
        following::{self, Reference, Source},
        ordinals::Ordinal,
        plan::Probe,
        scope::Scope,
        workload::{self, Workload},
    },
};

/// A kind of Kubernetes object, and the API resource that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub name: &'static str,
    pub resource: Resource,
}

const fn kind(name: &'static str, api_version: &'static str, plural: &'static str) -> Kind {
    Kind {
        name,
        resource: Resource {
            api_version,
            plural,
        },
    }
}

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub const SETS: Kind = kind("StatefulSet", "apps/v1", "statefulsets");
pub const KRUISE_SETS: Kind = kind("StatefulSet", "apps.kruise.io/v1beta1", "statefulsets");
pub const DEPLOYMENTS: Kind = kind("Deployment", "apps/v1", "deployments");
pub const SERVICES: Kind = kind("Service", "v1", "services");
pub const NAMESPACES: Kind = kind("Namespace", "v1", "namespaces");
pub const SECRETS: Kind = Kind {
    name: "Secret",
    resource: paths::SECRETS,
};
pub const AUTOSCALERS: Kind = kind(
    "HorizontalPodAutoscaler",
    "autoscaling/v2",
    "horizontalpodautoscalers",
);
pub const SCALED_OBJECTS: Kind = kind("ScaledObject", "keda.sh/v1alpha1", "scaledobjects");
pub const BUDGETS: Kind = Kind {
    name: "ZoneAwarePodDisruptionBudget",
    resource: paths::BUDGETS,
};
pub const ORDINARY_BUDGETS: Kind = Kind {
    name: "PodDisruptionBudget",
    resource: paths::ORDINARY_BUDGETS,
};
pub const DRAIN_PLANS: Kind = Kind {
    name: "DrainPlan",
    resource: paths::DRAIN_PLANS,
};
pub const TEMPLATES: Kind = kind(
    "ReplicaTemplate",
    "rollout-operator.grafana.com/v1",
    "replicatemplates",
);
pub const VALIDATING: Kind = kind(
    "ValidatingWebhookConfiguration",
    ADMISSION,
    "validatingwebhookconfigurations",
);
pub const MUTATING: Kind = kind(
    "MutatingWebhookConfiguration",
    ADMISSION,
    "mutatingwebhookconfigurations",
);
pub const ROLES: Kind = kind("Role", RBAC, "roles");
pub const BINDINGS: Kind = kind("RoleBinding", RBAC, "rolebindings");
pub const CLUSTER_ROLES: Kind = kind("ClusterRole", RBAC, "clusterroles");
pub const CLUSTER_BINDINGS: Kind = kind("ClusterRoleBinding", RBAC, "clusterrolebindings");

/// The kinds that are cluster-scoped.
pub const WITHOUT_NAMESPACE: [Kind; 5] = [
    VALIDATING,
    MUTATING,
    CLUSTER_ROLES,
    CLUSTER_BINDINGS,
    NAMESPACES,
];

/// One Kubernetes object, as plain JSON. It has no `Debug`, since it may be a Secret.
#[derive(Clone)]
pub struct Object {
    pub json: Value,
    /// The file and the document that it was read from. This is empty for an object from a cluster.
    pub source: String,
}

impl Object {
    /// Makes a placeholder for a finding about an object that is not in the inventory.
    pub fn named(kind: &str, name: &str) -> Self {
        Self {
            json: json!({"kind": kind, "metadata": {"name": name}}),
            source: String::new(),
        }
    }

    pub fn name(&self) -> &str {
        self.json["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.json["metadata"]["namespace"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.json["kind"] == kind.name
            && group_of(text(&self.json, "/apiVersion")) == kind.resource.group()
    }
}

/// Returns the API group of an `apiVersion`. The core group's name is empty.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", text(&self.json, "/kind"), self.name())
    }
}

/// A workload as it is written, and as the server reads it.
pub struct Set<'a> {
    pub object: &'a Object,
    pub model: Workload,
}

impl Set<'_> {
    /// Whether the no-downscale webhook would refuse a scale-down. It also does so when the
    /// setting's value is invalid.
    pub fn forbids_downscale(&self) -> bool {
        self.model.settings.no_downscale() != Ok(false)
    }

    /// Whether the set asks for its pods to be prepared before a scale-down. An invalid value
    /// counts as asking.
    pub fn prepares(&self) -> bool {
        self.model.key.kind.is_stateful() && self.model.settings.prepares() != Ok(false)
    }

    /// The object whose replica count the set mirrors, if its settings validly name one.
    pub fn mirror(&self) -> Option<Reference> {
        match following::source(&self.model) {
            Ok(Some(Source::Mirror(mirror))) if self.model.key.kind.is_stateful() => Some(mirror),
            _ => None,
        }
    }

    /// The name of the set's drain plan. Only a stateful set can have one.
    pub fn drain_plan(&self) -> Option<&str> {
        let name = self.model.settings.drain_plan();
        name.filter(|_| self.model.key.kind.is_stateful())
    }
}

/// How the dry run of a scale-down ended: with the API server's warnings, or its error.
pub struct DryRun {
    pub set: Workload,
    pub answer: Result<Vec<String>, Error>,
}

/// What one set's pods answered to its probes.
pub struct Probed {
    pub set: Workload,
    pub answers: Vec<Answer>,
    /// Why its pods may have good reason to be prepared, if they may.
    pub unsettled: Option<String>,
}

/// What one pod answered to one probe.
pub struct Answer {
    pub probe: Probe,
    pub pod: String,
    pub ordinal: Ordinal,
    /// The number of the probe's port, if the pod has that port.
    pub port: Option<u16>,
    pub reply: Reply,
}

/// Everything that was read, and a record of what could not be.
pub struct Inventory {
    pub objects: Vec<Object>,
    /// Whether the objects came from a cluster. If so, an object that is missing here does not
    /// exist, whereas files may hold only part of an installation.
    pub is_live: bool,
    /// The namespaces whose workloads are checked. Their server may run in another namespace.
    pub scope: Scope,
    pub now: Timestamp,
    /// The reason why each unreadable resource could not be read, by the resource's name.
    pub unread: BTreeMap<String, String>,
    /// The custom resources that the cluster does not serve.
    pub unserved: Vec<Kind>,
    /// What discovery said of the mirrored kinds that only a cluster knows, by group and kind: the
    /// resource, `None` if it is not served, or why it could not be asked.
    pub mirrored_kinds: BTreeMap<(String, String), Result<Option<Resource>, String>>,
    pub dry_runs: Vec<DryRun>,
    /// This is `None` unless the user asked for probes. The error says why none could be sent.
    pub probed: Option<Result<Vec<Probed>, String>>,
    /// The positions in `objects`, by namespace and name, once [`Self::index_by_name`] has run.
    pub positions: Option<BTreeMap<(String, String), Vec<usize>>>,
}

impl Inventory {
    pub fn new(is_live: bool, scope: Scope, now: Timestamp) -> Self {
        Self {
            objects: vec![],
            is_live,
            scope,
            now,
            unread: BTreeMap::new(),
            unserved: vec![],
            mirrored_kinds: BTreeMap::new(),
            dry_runs: vec![],
            probed: None,
            positions: None,
        }
    }

    /// Spares [`Self::get`] a search of all objects. No object may be added afterwards.
    pub fn index_by_name(&mut self) {
        let mut positions = BTreeMap::<_, Vec<_>>::new();
        for (position, object) in self.objects.iter().enumerate() {
            let key = (object.namespace().to_owned(), object.name().to_owned());
            positions.entry(key).or_default().push(position);
        }
        self.positions = Some(positions);
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.is(kind))
    }

    pub fn in_scope(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.all(kind)
            .filter(|object| self.scope.covers(object.namespace()))
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        if let Some(positions) = &self.positions {
            let namesakes = positions.get(&(namespace.to_owned(), name.to_owned()))?;
            let mut namesakes = namesakes.iter().map(|position| &self.objects[*position]);
            return namesakes.find(|object| object.is(kind));
        }
        self.objects.iter().find(|object| {
            object.name() == name && object.namespace() == namespace && object.is(kind)
        })
    }

    /// Whether these kinds were read. If not, the report says that `check` could not be made.
    pub fn has(&self, kinds: &[Kind], check: &'static str, report: &mut Report) -> bool {
        let unread = kinds
            .iter()
            .find_map(|kind| self.unread.get(&kind.resource.to_string()));
        if let Some(why) = unread {
            report.fail(check, why);
        }
        unread.is_none()
    }

    /// Parses the workloads in scope as the server would, and reports those that cannot be read.
    pub fn sets(&self, report: &mut Report) -> Vec<Set<'_>> {
        let mut sets = Vec::new();
        for (kind, model_kind) in [
            (SETS, workload::Kind::StatefulSet),
            (KRUISE_SETS, workload::Kind::AdvancedStatefulSet),
            (DEPLOYMENTS, workload::Kind::Deployment),
        ] {
            self.has(&[kind], "settings", report);
            for object in self.in_scope(kind) {
                match objects::Workload::deserialize(&object.json) {
                    Ok(parsed) => sets.push(Set {
                        object,
                        model: parsed.into_model(model_kind),
                    }),
                    Err(error) => report.fail("settings", unreadable(object, &error)),
                }
            }
        }
        sets
    }
}

/// Words the error for an object that could not be parsed, with where to find the object.
pub fn unreadable(object: &Object, error: &serde_json::Error) -> String {
    let place = if object.source.is_empty() {
        object.namespace()
    } else {
        &object.source
    };
    format!("{object} in {place} cannot be read: {error}")
}
