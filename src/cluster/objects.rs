//! The few fields that we read from Kubernetes' JSON, and how they become the model's types.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::model::{
    self,
    labels::Labels,
    ordinals::{self, Shape},
    settings::Settings,
    workload::{self, Key, Kind},
};

/// Go writes an empty list or map as `null` in places.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

fn labels<'de, D: Deserializer<'de>>(input: D) -> Result<Labels, D::Error> {
    Ok(nullable::<_, BTreeMap<String, String>>(input)?.into_iter().collect())
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    #[serde(deserialize_with = "labels")]
    pub labels: Labels,
    pub annotations: Option<Annotations>,
    #[serde(deserialize_with = "nullable")]
    pub owner_references: Vec<Owner>,
    pub deletion_timestamp: Option<IgnoredAny>,
}

impl Meta {
    fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub uid: String,
    #[serde(deserialize_with = "nullable")]
    pub controller: bool,
}

/// The annotations that concern us. The others are skipped without being copied.
#[derive(Debug, Default)]
pub struct Annotations(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of annotations")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<Cow<'_, str>>()? {
            if Settings::keeps(&key) {
                self.0.insert(key.into_owned(), map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
struct StartOrdinal {
    start: u32,
}

/// The part of a spec that decides which pods exist.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShapeSpec {
    replicas: Option<u32>,
    ordinals: Option<StartOrdinal>,
}

impl ShapeSpec {
    /// An absent count is 0 in a Scale, and defaults to 1 in a workload.
    pub fn shape(&self, is_scale: bool) -> Shape {
        Shape {
            replicas: self.replicas.unwrap_or((!is_scale).into()),
            start: self.ordinals.unwrap_or_default().start,
            reserved: ordinals::Ordinals::default(),
        }
    }
}

/// A StatefulSet, a Deployment, a ReplicaSet or a Scale.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<u32>,
    ordinals: Option<StartOrdinal>,
    service_name: String,
    #[serde(deserialize_with = "nullable")]
    selector: Selector,
    #[serde(deserialize_with = "nullable")]
    volume_claim_templates: Vec<Claim>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    #[serde(deserialize_with = "labels")]
    match_labels: Labels,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    observed_generation: Option<i64>,
    replicas: u32,
    updated_replicas: u32,
}

impl Workload {
    pub fn into_model(self, kind: Kind) -> workload::Workload {
        let Self { metadata, spec, status } = self;
        workload::Workload {
            owned_by_deployment: metadata.controller().is_some_and(|owner| owner.kind == Kind::Deployment.name()),
            namespace: metadata.namespace,
            key: Key { kind, name: metadata.name },
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            shape: ShapeSpec { replicas: spec.replicas, ordinals: spec.ordinals }.shape(false),
            service_name: spec.service_name,
            selector: spec.selector.match_labels,
            claim_templates: spec.volume_claim_templates.into_iter().map(|claim| claim.metadata.name).collect(),
            settings: Settings { labels: metadata.labels, annotations: metadata.annotations.unwrap_or_default().0 },
            status: workload::Status {
                observed_generation: status.observed_generation,
                replicas: status.replicas,
                updated_replicas: status.updated_replicas,
            },
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Meta,
    spec: ClaimSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
}

impl Claim {
    /// The spec names the volume before the phase says so, and goes on naming it when the volume is lost.
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    #[serde(deserialize_with = "nullable")]
    containers: Vec<Container>,
    /// Sidecars are init containers, and may serve the endpoint.
    init_containers: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    ports: Vec<ContainerPort>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: Option<String>,
    container_port: u16,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u32,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<IgnoredAny>,
    terminated: Option<IgnoredAny>,
}

impl ContainerStatus {
    fn has_run(&self) -> bool {
        let ran = |state: &ContainerState| state.running.is_some() || state.terminated.is_some();
        self.restart_count > 0 || ran(&self.state) || ran(&self.last_state)
    }
}

impl Pod {
    pub fn into_model(self) -> model::pod::Pod {
        let Self { metadata, spec, status } = self;
        let terminating = metadata.deletion_timestamp.is_some();
        let ports = spec.containers.into_iter().chain(spec.init_containers).flat_map(|container| container.ports);
        let containers = &status.container_statuses;
        model::pod::Pod {
            owner: metadata.controller().map(|owner| owner.uid.clone()),
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
            ip: status.pod_ip.parse().ok(),
            ports: ports.filter_map(|port| Some((port.name?, port.container_port))).collect(),
            started: !matches!(status.phase.as_str(), "" | "Pending")
                || containers.iter().any(ContainerStatus::has_run),
            ready: !terminating && status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True"),
            terminating,
            restarts: containers.iter().fold(0, |sum, container| sum.saturating_add(container.restart_count)),
        }
    }
}
