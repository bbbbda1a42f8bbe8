//! What the scaling controller must remember of a set that follows something.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Timestamp, endpoint::Endpoint, ordinals::Ordinal};

/// Pods that were told of a delayed downscale, and are owed a DELETE if they stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delayed {
    pub endpoint: Endpoint,
    pub pods: BTreeSet<Ordinal>,
}

/// When a follower first saw its leader at a lower count. A leader that has not opted in leaves no other trace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Noticed {
    pub replicas: u32,
    pub at: Timestamp,
}
