//! One step of a plan, with everything filled in that its set and its DrainPlan decide.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::UnknownFields;
use crate::model::{
    call::Method,
    drain_plan::spec::{Auth, Callee},
    endpoint::Endpoint,
    following::DELAY_URL,
    ledger::is_default,
    settings::{DRAIN_PLAN, PATH},
};

/// The step that a delayed downscale compiles into.
pub const DELAY_STEP: &str = "delay";
/// The step that the prepare-downscale annotations compile into.
pub const PREPARE_STEP: &str = "prepare";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// Unique within the plan. A disruption records its progress by these names.
    pub name: String,
    pub stage: Stage,
    pub action: Action,
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo: Option<Action>,
    /// A digest of the DrainPlan and the parameters that the step comes from, if it comes from one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<u64>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// When a step runs. The stages are in the order in which a pod meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// While the pod is queued. It goes on serving, so all zones may do this at once.
    Notice,
    /// First of all in a rollout, to find the pods that go last.
    IsLeader,
    /// First when it is the zone's turn, and again just before the pod is removed or restarted.
    Check,
    HandOver,
    Drain,
    /// Past the point of no return.
    Remove,
    /// Once the pod has gone.
    CleanUp,
    /// When the ordinal's next pod is ready.
    Resume,
}

/// What a step does, or what its undo does. The strings are expressions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Action {
    #[serde(skip_serializing_if = "is_default")]
    pub callee: Callee,
    /// The call that is made before each try.
    #[serde(skip_serializing_if = "is_default")]
    pub read: Option<Request>,
    /// An action without a call is a wait.
    #[serde(skip_serializing_if = "is_default")]
    pub call: Option<Request>,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub condition: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub until: Until,
    #[serde(skip_serializing_if = "is_default")]
    pub interval: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub fail_if: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub save: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub progress: Option<String>,
}

/// A call whose expressions have yet to be worked out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub method: Method,
    pub endpoint: Endpoint,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Option<Auth>,
}

/// Which answer ends an action.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Until {
    /// Any 2xx other than 202.
    #[default]
    Acknowledged,
    /// Any 2xx.
    Accepted,
    /// A 2xx whose `timestamp` is this many seconds old. The application keeps the time, and starts
    /// it again if anyone undoes the step, so the wait is judged on each new answer.
    SecondsAfterTimestamp(u64),
    /// One for which this expression holds.
    Holds(String),
}

impl Stage {
    /// Whether a pod must finish the stage in its zone's turn, before it may leave.
    pub fn is_before_leaving(self) -> bool {
        (Self::IsLeader..=Self::Remove).contains(&self)
    }

    /// The stage's name in a DrainPlan.
    pub fn name(self) -> &'static str {
        match self {
            Self::Notice => "notice",
            Self::IsLeader => "isLeader",
            Self::Check => "check",
            Self::HandOver => "handOver",
            Self::Drain => "drain",
            Self::Remove => "remove",
            Self::CleanUp => "cleanUp",
            Self::Resume => "resume",
        }
    }
}

impl Action {
    fn plain(method: Method, endpoint: Endpoint, until: Until) -> Self {
        let call = Request {
            method,
            endpoint,
            headers: BTreeMap::new(),
            body: None,
            auth: None,
        };
        Self {
            call: Some(call),
            until,
            ..Self::default()
        }
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.read.iter().chain(&self.call)
    }

    /// Whether it calls over HTTPS without a Secret, which could bring an authority of its own.
    pub fn needs_the_servers_authority(&self) -> bool {
        self.requests()
            .any(|request| request.endpoint.https && request.auth.is_none())
    }

    /// The endpoint that it calls on the departing pod itself, if it calls that pod.
    pub fn own_endpoint(&self) -> Option<&Endpoint> {
        let call = self.call.as_ref()?;
        (self.callee == Callee::Itself).then_some(&call.endpoint)
    }
}

impl Step {
    /// A POST to the pod that is repeated until it is acknowledged, and that a DELETE undoes.
    pub fn prepare(endpoint: Endpoint) -> Self {
        Self {
            name: PREPARE_STEP.into(),
            stage: Stage::Drain,
            action: Action::plain(Method::Post, endpoint.clone(), Until::Acknowledged),
            undo: Some(Action::plain(Method::Delete, endpoint, Until::Accepted)),
            revision: None,
            unknown: UnknownFields::new(),
        }
    }

    pub fn delay(endpoint: Endpoint, length: Duration) -> Self {
        let seconds = length.as_millis().div_ceil(1000);
        let until = Until::SecondsAfterTimestamp(seconds.try_into().unwrap_or(u64::MAX));
        Self {
            name: DELAY_STEP.into(),
            stage: Stage::Notice,
            action: Action::plain(Method::Post, endpoint.clone(), until),
            ..Self::prepare(endpoint)
        }
    }

    /// The step's own action, and its undo.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        std::iter::once(&self.action).chain(&self.undo)
    }

    pub fn calls_a_peer(&self) -> bool {
        matches!(self.action.callee, Callee::Peer | Callee::Peers)
    }

    /// Whether what a pod has done for one of the two steps counts for the other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.name == other.name
            && self.revision == other.revision
            && self.action.call == other.action.call
    }

    /// The annotation to correct if the pods do not know this step's path.
    pub fn path_setting(&self) -> &'static str {
        match self.revision {
            Some(_) => DRAIN_PLAN,
            None if self.name == PREPARE_STEP => PATH,
            None => DELAY_URL,
        }
    }
}
