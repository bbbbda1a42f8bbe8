//! What service accounts, and so stepdown, asked of the API server.

use std::path::Path;

use serde_json::{Value, json};

use super::text;

/// Namespaces in which the bodies of stepdown's deletions and patches are kept. Each is for one test.
pub const VERBATIM: [&str; 2] = ["verbatim-0", "verbatim-1"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiRequest {
    /// `get`, `list`, `watch`, `patch` and so on.
    pub verb: String,
    /// Such as `statefulsets`; empty for discovery.
    pub resource: String,
    pub name: String,
    pub uri: String,
    /// Kept only for the deletion of a ConfigMap, and in the [`VERBATIM`] namespaces.
    pub body: Value,
}

/// Logs each request on arrival, so that it is in the file before its sender can act on the answer. A body is
/// known only on completion.
pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted"],
        "rules": [
            {
                "level": "Request",
                "userGroups": ["system:serviceaccounts"],
                "verbs": ["delete"],
                "resources": [{"group": "", "resources": ["configmaps"]}],
                "omitStages": ["RequestReceived"],
            },
            {
                "level": "Request",
                "userGroups": ["system:serviceaccounts"],
                "verbs": ["delete", "patch"],
                "namespaces": VERBATIM,
                "omitStages": ["RequestReceived"],
            },
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"], "omitStages": ["ResponseComplete"]},
            {"level": "None"},
        ],
    })
}

pub(super) fn requests_by(log: &Path, user: &str) -> Vec<ApiRequest> {
    let log = std::fs::read_to_string(log).expect("read the audit log");
    log.split_inclusive('\n')
        .filter(|line| line.ends_with('\n') && line.contains(user))
        .map(|line| serde_json::from_str::<Value>(line).expect("an audit event"))
        .filter(|event| text(event, "/user/username") == user)
        .map(|event| ApiRequest {
            verb: text(&event, "/verb").to_owned(),
            resource: text(&event, "/objectRef/resource").to_owned(),
            name: text(&event, "/objectRef/name").to_owned(),
            uri: text(&event, "/requestURI").to_owned(),
            body: event["requestObject"].clone(),
        })
        .collect()
}
