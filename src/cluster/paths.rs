//! Names the API's resources, and builds the URL paths of their objects. A name is always
//! percent-encoded as one segment, so no name can reach another path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{
    endpoint::Endpoint,
    scope::Scope,
    workload::{Key, Kind},
};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A resource of the API. Its `plural` may name a subresource, as in `pods/eviction`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: &'static str,
    pub plural: &'static str,
}

pub const PODS: Resource = Resource {
    api_version: "v1",
    plural: "pods",
};
pub const CLAIMS: Resource = Resource {
    api_version: "v1",
    plural: "persistentvolumeclaims",
};
pub const CONFIG_MAPS: Resource = Resource {
    api_version: "v1",
    plural: "configmaps",
};
pub const EVENTS: Resource = Resource {
    api_version: "v1",
    plural: "events",
};
pub const SECRETS: Resource = Resource {
    api_version: "v1",
    plural: "secrets",
};
pub const SERVICES: Resource = Resource {
    api_version: "v1",
    plural: "services",
};
pub const DRAIN_PLANS: Resource = Resource {
    api_version: "stepdown.dev/v1alpha1",
    plural: "drainplans",
};
pub const SLICES: Resource = Resource {
    api_version: "discovery.k8s.io/v1",
    plural: "endpointslices",
};
pub const BUDGETS: Resource = Resource {
    api_version: "rollout-operator.grafana.com/v1",
    plural: "zoneawarepoddisruptionbudgets",
};
pub const ORDINARY_BUDGETS: Resource = Resource {
    api_version: "policy/v1",
    plural: "poddisruptionbudgets",
};
pub const DEFINITIONS: Resource = Resource {
    api_version: "apiextensions.k8s.io/v1",
    plural: "customresourcedefinitions",
};
pub const LEASES: Resource = Resource {
    api_version: "coordination.k8s.io/v1",
    plural: "leases",
};

impl Resource {
    pub fn of(kind: Kind) -> Self {
        Self {
            api_version: kind.api_version(),
            plural: kind.resource(),
        }
    }

    /// Returns the path of the resource's API version, such as `/apis/apps/v1`.
    pub fn root(self) -> String {
        let prefix = if self.api_version == "v1" {
            "api"
        } else {
            "apis"
        };
        format!("/{prefix}/{}", self.api_version)
    }

    pub fn group(self) -> &'static str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// Whether a CRD provides the resource, so that it may not be installed.
    pub fn is_custom(self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }

    pub fn collection(self, namespace: &str) -> String {
        format!(
            "{}/namespaces/{}/{}",
            self.root(),
            utf8_percent_encode(namespace, ENCODED),
            self.plural
        )
    }

    /// Returns the path of the collection in one namespace, or across the cluster.
    pub fn within(self, scope: &Scope) -> String {
        scope.namespace().map_or_else(
            || format!("{}/{}", self.root(), self.plural),
            |namespace| self.collection(namespace),
        )
    }

    /// Returns the path of an object that has no namespace.
    pub fn cluster_object(self, name: &str) -> String {
        format!(
            "{}/{}",
            self.within(&Scope::Cluster),
            utf8_percent_encode(name, ENCODED)
        )
    }

    pub fn object(self, namespace: &str, name: &str) -> String {
        format!(
            "{}/{}",
            self.collection(namespace),
            utf8_percent_encode(name, ENCODED)
        )
    }
}

/// Spells the resource as RBAC and kubectl do: `pods`, `leases.coordination.k8s.io`.
impl std::fmt::Display for Resource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = self.plural.find('/').unwrap_or(self.plural.len());
        let (plural, subresource) = self.plural.split_at(slash);
        let group = self.group();
        let dot = if group.is_empty() { "" } else { "." };
        write!(f, "{plural}{dot}{group}{subresource}")
    }
}

pub fn workload(namespace: &str, key: &Key) -> String {
    Resource::of(key.kind).object(namespace, &key.name)
}

/// The path at which the API server passes a request on to a pod's endpoint.
pub fn through_pod_proxy(namespace: &str, pod: &str, port: u16, endpoint: &Endpoint) -> String {
    let scheme = if endpoint.https { "https:" } else { "" };
    let pod = utf8_percent_encode(pod, ENCODED);
    format!(
        "{}/{scheme}{pod}:{port}/proxy{}",
        PODS.collection(namespace),
        endpoint.path
    )
}

/// Adds one parameter, unless its value is empty.
pub fn with_query(path: &str, key: &str, value: &str) -> String {
    if value.is_empty() {
        return path.to_owned();
    }
    let separator = if path.contains('?') { '&' } else { '?' };
    let value = utf8_percent_encode(value, ENCODED);
    format!("{path}{separator}{key}={value}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        assert_eq!(
            PODS.object("a/b", "../secrets?x"),
            "/api/v1/namespaces/a%2Fb/pods/..%2Fsecrets%3Fx"
        );
        assert_eq!(
            with_query("/p?a=1", "labelSelector", "x=y&z"),
            "/p?a=1&labelSelector=x%3Dy%26z"
        );
    }
}
