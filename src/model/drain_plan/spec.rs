//! The fields of a DrainPlan, as people write them. The CRD's schema is derived from these types,
//! so their comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{call::Method, endpoint::Port};

/// How a pod of some application is taken away, in HTTP calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// One sentence that says what the plan does.
    pub description: Option<String>,
    /// The port that the steps call: a number, or the name of a container's port.
    pub port: Option<Port>,
    /// Whether the steps use http, which is the default, or https.
    pub scheme: Option<Scheme>,
    /// The credentials that the steps use.
    pub auth: Option<Auth>,
    /// Names with their defaults. The annotation stepdown.dev/drain-plan.NAME on a set overrides one.
    pub params: BTreeMap<String, String>,
    /// How many pods of a set may be down or on their way out at once. A quorum needs 1.
    pub max_concurrent: Option<u32>,
    /// A scale-down to fewer pods than this is refused.
    pub min_replicas: Option<u32>,
    /// A step that only reads, and is done if the pod leads. A rollout leaves such a pod for last.
    pub is_leader: Option<StepSpec>,
    /// Steps that only read, and must pass before a pod is scaled away, evicted or rolled.
    pub check: Vec<StepSpec>,
    /// Steps that pass the pod's role on, such as that of the leader, before it is stopped.
    pub hand_over: Vec<StepSpec>,
    /// Steps that move the pod's work or data away. They are undone in reverse order if it stays.
    pub drain: Vec<StepSpec>,
    /// Steps that take the pod out of its cluster. Once the first has begun, the pod goes.
    pub remove: Vec<StepSpec>,
    /// Steps that run on a peer or a Service once the pod has gone.
    pub clean_up: Vec<StepSpec>,
    /// Steps that run when a replacement is ready, or an ordinal that was scaled away is.
    pub resume: Vec<StepSpec>,
    /// GET requests that change nothing, which `stepdown doctor --probe` may send to any pod.
    // A drain's revision is a digest of the serialized plan, and probes are no part of a drain.
    #[serde(skip_serializing)]
    pub probes: Vec<ProbeSpec>,
}

impl Spec {
    /// Returns each list of steps with its name, in the order in which a pod goes through them.
    pub fn lists(&self) -> [(&'static str, &[StepSpec]); 7] {
        [
            ("isLeader", self.is_leader.as_slice()),
            ("check", &self.check),
            ("handOver", &self.hand_over),
            ("drain", &self.drain),
            ("remove", &self.remove),
            ("cleanUp", &self.clean_up),
            ("resume", &self.resume),
        ]
    }
}

/// Why a pod is stopped, as far as its plan is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Occasion {
    ScaleDown,
    Restart,
}

impl StepSpec {
    /// Whether the step runs on this occasion. `list` is the name of the list that it is in.
    pub fn runs_on(&self, occasion: Occasion, list: &str) -> bool {
        let only = match list {
            "isLeader" => Some(Occasion::Restart),
            "drain" | "remove" | "cleanUp" => Some(Occasion::ScaleDown),
            _ => self.only,
        };
        only.is_none_or(|only| only == occasion)
    }
}

/// A call that is repeated until it is done, or a wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct StepSpec {
    /// A DNS label that is unique within the plan. An undo has none.
    pub name: String,
    /// Limits a step of check, handOver or resume to a scaleDown, or to a restart, which is an
    /// eviction or a rollout. By default it runs for both.
    pub only: Option<Occasion>,
    /// Who is called: self (the default), peer, peers, or {service: NAME}.
    pub target: Option<Callee>,
    /// A call that is made just before each try, to the same pod. Its answer is the variable read.
    pub read: Option<HttpSpec>,
    /// The step's call. Its answer is the variable response.
    pub http: Option<HttpSpec>,
    /// In place of a call: how long to wait, such as 35m or "{{ params.delay }}".
    pub wait: Option<String>,
    /// A CEL expression. Unless it holds, the step is done without its call.
    #[serde(rename = "if")]
    pub condition: Option<String>,
    /// A CEL expression. The call is repeated until it holds. Without it, any 2xx other than 202
    /// ends the step.
    pub until: Option<String>,
    /// The pause between repeats: 5s by default, and 1s at the least.
    pub interval: Option<String>,
    /// The drain is given up if the step takes longer than this.
    pub timeout: Option<String>,
    /// A CEL expression. If it holds for an answer, the drain is given up.
    pub fail_if: Option<String>,
    /// CEL expressions by name. Later steps and undos find their values in the variable saved.
    pub save: BTreeMap<String, String>,
    /// A CEL expression, whose text `stepdown status` shows while the step waits.
    pub progress: Option<String>,
    /// The step that takes this one back if the pod stays.
    pub undo: Option<Box<StepSpec>>,
}

/// A GET request that shows whether a pod serves a path, and whether it is prepared to leave.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ProbeSpec {
    /// The path and the query, without expressions.
    pub path: String,
    /// The port, in place of the plan's.
    pub port: Option<Port>,
    /// Whether a pod may lack the path, so that a 404, a 405 or a 501 is no fault.
    pub optional: bool,
    /// A CEL expression that holds if the pod is prepared to leave. It can use response, pod.name
    /// and params.
    pub prepared: Option<String>,
}

/// One HTTP call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HttpSpec {
    /// The request's method, which is GET by default.
    #[serde(default)]
    pub method: Method,
    /// The path and the query. {{ }} holds a CEL expression, whose value is percent-encoded.
    pub path: String,
    /// Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A CEL expression, whose value is sent as JSON.
    pub body: Option<String>,
    /// The port, in place of the plan's. For a Service it is one of the Service's ports.
    pub port: Option<Port>,
    /// The scheme, in place of the plan's.
    pub scheme: Option<Scheme>,
    /// The credentials, in place of the plan's.
    pub auth: Option<Auth>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

/// Names the Secret that holds a call's credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// A Secret in the set's namespace, with the label stepdown.dev/drain-plan-auth=true. Its keys
    /// may be username and password, token, ca.crt, and tls.crt and tls.key.
    pub secret: String,
    /// The header that carries the token as it is. By default it is sent as Authorization: Bearer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
}

/// Who gets a step's calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Callee {
    /// The pod that the step is about.
    #[default]
    #[serde(rename = "self")]
    Itself,
    /// One ready pod of the group that stays.
    Peer,
    /// Each ready pod of the group that stays.
    Peers,
    /// One ready pod behind a Service.
    #[serde(untagged)]
    Service(ServiceName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ServiceName {
    pub service: String,
    /// It is the set's own unless it is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}
