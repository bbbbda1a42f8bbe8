//! A workload, its Scale, and its volume claims.

use serde::Deserialize;

use super::{Manager, Meta, labels, nullable};
use crate::model::{
    labels::Labels,
    ordinals::{Ordinal, Ordinals, Shape},
    settings::Settings,
    target::Target,
    workload::{self, Key, Kind},
};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
struct StartOrdinal {
    start: u32,
}

/// An item of Kruise's `reserveOrdinals`.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Reserved {
    One(i64),
    /// `"3-5"`, both ends included.
    Range(String),
}

impl Reserved {
    /// `None` for text that Kruise cannot parse, which makes it ignore the whole list.
    fn range(&self) -> Option<std::ops::Range<Ordinal>> {
        let number = |text: &str| text.parse::<i64>().ok()?.try_into().ok();
        let (first, last): (Ordinal, Ordinal) = match self {
            Self::One(ordinal) => {
                return Some(Ordinal::try_from(*ordinal).map_or(0..0, |one| one..one + 1));
            }
            Self::Range(text) => text
                .split_once('-')
                .filter(|(_, last)| !last.contains('-'))
                .and_then(|(first, last)| number(first).zip(number(last)))?,
        };
        (first <= last).then_some(first..last + 1)
    }
}

/// The part of a spec that decides which pods exist.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShapeSpec {
    replicas: Option<u32>,
    ordinals: Option<StartOrdinal>,
    #[serde(deserialize_with = "nullable")]
    reserve_ordinals: Vec<Reserved>,
}

impl ShapeSpec {
    /// An absent count is 0 in a Scale, and defaults to 1 in a workload.
    pub fn shape(&self, is_scale: bool) -> Shape {
        Shape {
            replicas: self.replicas.unwrap_or((!is_scale).into()),
            start: self.ordinals.unwrap_or_default().start,
            reserved: self
                .reserve_ordinals
                .iter()
                .map(Reserved::range)
                .collect::<Option<Vec<_>>>()
                .map(Ordinals::from_ranges)
                .unwrap_or_default(),
        }
    }
}

/// A StatefulSet, a Deployment, a ReplicaSet or a Scale.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta<Option<Vec<Manager>>>,
    spec: WorkloadSpec,
    status: WorkloadStatus,
    #[serde(skip)]
    why_undecodable: Option<Box<str>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<u32>,
    ordinals: Option<StartOrdinal>,
    #[serde(deserialize_with = "nullable")]
    reserve_ordinals: Vec<Reserved>,
    service_name: String,
    update_strategy: Strategy,
    pod_management_policy: String,
    /// Signed: a mutating webhook sees objects before validation, whose message is the better one.
    min_ready_seconds: i64,
    #[serde(deserialize_with = "nullable")]
    selector: Selector,
    #[serde(deserialize_with = "nullable")]
    volume_claim_templates: Vec<Claim>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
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
    ready_replicas: u32,
    updated_replicas: u32,
    current_revision: String,
    update_revision: String,
}

impl Workload {
    pub(super) fn undecodable(metadata: Meta, why: &str) -> Self {
        Self {
            metadata: Meta {
                name: metadata.name,
                namespace: metadata.namespace,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                generation: metadata.generation,
                labels: metadata.labels,
                annotations: metadata.annotations,
                ..Meta::default()
            },
            why_undecodable: Some(why.into()),
            ..Self::default()
        }
    }

    pub fn into_model(self, kind: Kind) -> workload::Workload {
        let Self {
            metadata,
            spec,
            status,
            why_undecodable,
        } = self;
        let managers = metadata.managed_fields.as_deref().unwrap_or_default();
        workload::Workload {
            receipt: managers
                .iter()
                .find_map(|entry| Target::of_receipt(&entry.name))
                .map(Box::new),
            is_count_ours: managers.iter().any(Manager::is_our_claim),
            owned_by_deployment: metadata
                .controller()
                .is_some_and(|owner| owner.kind == Kind::Deployment.name()),
            namespace: metadata.namespace,
            key: Key {
                kind,
                name: metadata.name,
            },
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            shape: ShapeSpec {
                replicas: spec.replicas,
                ordinals: spec.ordinals,
                reserve_ordinals: spec.reserve_ordinals,
            }
            .shape(false),
            seems_to_ignore_start: false,
            why_undecodable,
            service_name: spec.service_name,
            ordered: spec.pod_management_policy != "Parallel",
            on_delete: spec.update_strategy.r#type == "OnDelete",
            min_ready: std::time::Duration::from_secs(
                spec.min_ready_seconds.try_into().unwrap_or(0),
            ),
            selector: spec.selector.match_labels,
            claim_templates: spec
                .volume_claim_templates
                .into_iter()
                .map(|claim| claim.metadata.name)
                .collect(),
            settings: Settings {
                labels: metadata.labels,
                annotations: metadata.annotations.unwrap_or_default().0,
            },
            status: workload::Status {
                observed_generation: status.observed_generation,
                replicas: status.replicas,
                ready_replicas: status.ready_replicas,
                updated_replicas: status.updated_replicas,
                current_revision: status.current_revision,
                update_revision: status.update_revision,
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shape(replicas: u32, start: u32, reserved: &Value) -> Shape {
        let spec = json!({"replicas": replicas, "ordinals": {"start": start}, "reserveOrdinals": reserved});
        serde_json::from_value::<ShapeSpec>(spec)
            .unwrap()
            .shape(false)
    }

    #[test]
    fn kruise_counts_up_from_the_start_and_skips_what_is_reserved() {
        for (replicas, start, reserved, gate_on, gate_off) in [
            (3, 0, json!([7]), &[0, 1, 2][..], &[0, 1, 2][..]),
            (3, 0, json!([1]), &[0, 2, 3], &[0, 2, 3]),
            (2, 0, json!([1]), &[0, 2], &[0, 2]),
            (4, 0, json!([1, "3-5"]), &[0, 2, 6, 7], &[0, 2, 6, 7]),
            (4, 2, json!([1, 3]), &[2, 4, 5, 6], &[0, 2, 4, 5]),
            (3, 3, json!(["3-5"]), &[6, 7, 8], &[0, 1, 2]),
            (
                1,
                0,
                json!(["0-2000000000", "5-9", -1]),
                &[2_000_000_001],
                &[2_000_000_001],
            ),
        ] {
            let shape = shape(replicas, start, &reserved);
            assert_eq!(
                shape.wanted().iter().collect::<Vec<_>>(),
                gate_on,
                "{reserved}"
            );
            assert_eq!(
                shape.without_start().wanted().iter().collect::<Vec<_>>(),
                gate_off,
                "{reserved}"
            );
        }
    }

    #[test]
    fn one_range_that_kruise_cannot_parse_voids_the_whole_list() {
        for text in [
            "3",
            "5-3",
            "-1-2",
            "1--0",
            "1 - 2",
            "a-b",
            "1-99999999999999999999",
        ] {
            assert!(shape(3, 0, &json!([1, text])).reserved.is_empty(), "{text}");
        }
    }

    #[test]
    fn reserving_or_unreserving_removes_a_pod_with_no_change_of_count() {
        let (whole, holed) = (shape(3, 0, &Value::Null), shape(3, 0, &json!([1])));
        let departing = |old: &Shape, new: &Shape| old.departing(new).iter().collect::<Vec<_>>();
        assert_eq!(
            [
                departing(&whole, &holed),
                departing(&holed, &whole),
                departing(&holed, &holed.with_replicas(2))
            ],
            [[1], [3], [3]]
        );
    }
}
