//! The few fields that we read from Kubernetes' JSON, and how they become the types in
//! [`crate::model`]. All other fields are skipped while parsing, which keeps the caches small.

mod budget;
mod drain_plan;
mod managed;
mod ordinary_budget;
mod pod;
mod slice;
mod workload;

use std::{borrow::Cow, collections::BTreeMap, fmt};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

pub use self::{
    budget::Budget,
    drain_plan::DrainPlan,
    managed::{LOWERING_MANAGER, Manager, OWN_MANAGER},
    ordinary_budget::OrdinaryBudget,
    pod::Pod,
    slice::Slice,
    workload::{Claim, ShapeSpec, Workload},
};
use crate::model::{Timestamp, labels::Labels, settings::Settings};

/// Anything that can be watched.
pub trait Object {
    /// Returns the object's namespace, which is empty for a cluster-scoped object.
    fn namespace(&self) -> &str;

    fn resource_version(&self) -> &str;

    /// Makes what takes the place of an object of which only the metadata can be decoded. It must
    /// lead to the refusal of whatever depends on that object. Without one, the whole watch fails.
    fn stand_in(_metadata: Meta, _why: &str) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }
}

/// Implements [`Object`] for our own structs, with the function that makes each one's stand-in, and
/// after the semicolon for those of `k8s_openapi`.
macro_rules! objects {
    ($($ours:ty => $stand_in:expr),*; $($generated:ty),*) => {
        $(impl Object for $ours {
            fn namespace(&self) -> &str {
                &self.metadata.namespace
            }

            fn resource_version(&self) -> &str {
                &self.metadata.resource_version
            }

            fn stand_in(metadata: Meta, why: &str) -> Option<Self> {
                Some($stand_in(metadata, why))
            }
        })*
        $(impl Object for $generated {
            fn namespace(&self) -> &str {
                self.metadata.namespace.as_deref().unwrap_or_default()
            }

            fn resource_version(&self) -> &str {
                self.metadata.resource_version.as_deref().unwrap_or_default()
            }
        })*
    };
}

objects!(
    Budget => Budget::undecodable,
    DrainPlan => |metadata, _| DrainPlan::empty(metadata),
    Metadata => |metadata, _| Metadata { metadata },
    Pod => |metadata, _| Pod::unready(metadata),
    Slice => |metadata, _| Slice::empty(metadata),
    Workload => Workload::undecodable;
    ConfigMap, Lease
);

/// Reads `null` as the type's default, because Go writes an empty list or map as `null` in places.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

fn labels<'de, D: Deserializer<'de>>(input: D) -> Result<Labels, D::Error> {
    let labels: BTreeMap<Text<'_>, Text<'_>> = nullable(input)?;
    Ok(labels
        .iter()
        .map(|(key, value)| (&key.0, &value.0))
        .collect())
}

/// A string that is borrowed from the JSON, unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The fields of an object's `metadata` that we read. Its `managedFields` are read as `M`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta<M: Default = IgnoredAny> {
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
    pub deletion_timestamp: Option<Timestamp>,
    pub managed_fields: M,
}

/// An object of any kind, of which only the metadata is read.
#[derive(Debug, Deserialize)]
pub struct Metadata {
    pub metadata: Meta,
}

impl<M: Default> Meta<M> {
    fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// An entry of `ownerReferences`.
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
        while let Some(Text(key)) = map.next_key()? {
            if Settings::keeps(&key) {
                self.0.insert(key.into_owned(), map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
