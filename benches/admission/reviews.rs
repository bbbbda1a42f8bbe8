//! The reviews to measure, built around stored objects, and the verdicts that they must get.

use serde_json::{Value, json};

use crate::harness::{Fixture, POD_PORT, Workload, budget, items, text};

const UID: &str = "0b0e6c1e-5d0c-4f5e-9a57-3c1d2f7a8b90";
/// Brings a StatefulSet, with its managedFields, to a size that is usual in production.
const VARIABLES: usize = 33;

/// A zone of ingesters, with as many labels and settings as a Helm chart gives it.
pub fn realistic(zone: &str, replicas: i32) -> Workload {
    let variable = |index| json!({"name": format!("INGESTER_SETTING_{index}"), "value": format!("value-of-setting-{index}")});
    let ports = json!([{"name": "http", "containerPort": POD_PORT}, {"name": "grpc", "containerPort": 9095}]);
    let variables: Vec<_> = (0..VARIABLES).map(variable).collect();
    let container = json!({"name": "app", "image": "app:1", "ports": ports, "env": variables});
    let labels = json!({
        "app.kubernetes.io/instance": "production",
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/name": "database",
        "app.kubernetes.io/part-of": "memberlist",
        "app.kubernetes.io/version": "2.17.0",
        "helm.sh/chart": "database-distributed-5.8.0",
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    Workload::zone("ingester", zone, replicas)
        .spec("template", template)
        .no_downscale()
}

pub struct Review {
    /// The whole HTTP request.
    pub request: Vec<u8>,
    pub body_size: usize,
    /// A phrase of the expected denial, or none if it must be allowed.
    denial: Option<&'static str>,
}

impl Review {
    /// A scale-up, a refused `/scale` and a refused eviction in the [`realistic`] zone b. It spends a budget on zone a.
    pub fn that_take_no_pod(fixture: &Fixture) -> [Self; 3] {
        fixture.pod("ingester-a-0").ready(false);
        fixture.settle_with_unready("ingester-a", 1);
        fixture.create(&budget(
            "ingester",
            "ingester",
            &json!({"maxUnavailable": 1}),
        ));
        let set = fixture.set("ingester-b");
        let eviction = Self::eviction(
            fixture.namespace(),
            "ingester-b-0",
            Some("1 pod not ready in ingester-a"),
        );
        [Self::scale_up(&set), Self::refused_scale(&set), eviction]
    }

    /// A direct update of this set that removes no pod.
    pub fn scale_up(set: &Value) -> Self {
        let captured = include_str!("../../tests/smoke/reviews/v1/ingester-patch-down.json");
        Self::new("prepare-downscale", &rescaled(captured, set, 1), None)
    }

    /// A `/scale` of this set, which no-downscale refuses.
    pub fn refused_scale(set: &Value) -> Self {
        let kept = [
            "name",
            "namespace",
            "uid",
            "resourceVersion",
            "creationTimestamp",
        ];
        let metadata: Value = kept
            .into_iter()
            .map(|key| (key, set["metadata"][key].clone()))
            .collect();
        let count = json!({"replicas": set["spec"]["replicas"]});
        let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": count, "status": count});
        let review = rescaled(
            include_str!("../../tests/smoke/reviews/v1/protected-scale-down.json"),
            &scale,
            -1,
        );
        Self::new(
            "no-downscale",
            &review,
            Some("it has the label 'grafana.com/no-downscale=true'"),
        )
    }

    pub fn eviction(namespace: &str, pod: &str, denial: Option<&'static str>) -> Self {
        Self::new("pod-eviction", &Self::evicting(namespace, pod), denial)
    }

    pub fn dry_eviction(namespace: &str, pod: &str) -> Self {
        let mut review = Self::evicting(namespace, pod);
        review["request"]["dryRun"] = true.into();
        Self::new("pod-eviction", &review, None)
    }

    fn evicting(namespace: &str, pod: &str) -> Value {
        let kind = json!({"group": "policy", "version": "v1", "kind": "Eviction"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let request = json!({
            "uid": UID, "name": pod, "namespace": namespace, "operation": "CREATE", "dryRun": false,
            "kind": kind, "resource": resource, "subResource": "eviction",
            "requestKind": kind, "requestResource": resource, "requestSubResource": "eviction",
            "userInfo": {"username": "admin", "groups": ["system:masters", "system:authenticated"]},
            "object": {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "namespace": namespace}},
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    }

    fn new(route: &str, review: &Value, denial: Option<&'static str>) -> Self {
        let body = review.to_string();
        let request = format!(
            "POST /admission/{route}?timeout=10s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        Self {
            request: request.into(),
            body_size: body.len(),
            denial,
        }
    }

    pub fn check(&self, reply: &[u8]) -> Result<(), String> {
        match (denial_in(reply)?, self.denial) {
            (None, None) => Ok(()),
            (Some(message), Some(phrase)) if message.contains(phrase) => Ok(()),
            (got, expected) => Err(format!("expected the denial {expected:?}, and got {got:?}")),
        }
    }
}

/// The message of a denial, or none for an allowance.
pub fn denial_in(reply: &[u8]) -> Result<Option<String>, String> {
    let reply: Value = serde_json::from_slice(reply).map_err(|error| error.to_string())?;
    match reply["response"]["allowed"]
        .as_bool()
        .filter(|_| reply["response"]["uid"] == UID)
    {
        Some(false) => Ok(Some(text(&reply, "/response/status/message").to_owned())),
        // A server may allow, with a warning, a review that it could not read.
        Some(true) if items(&reply, "/response/warnings").is_empty() => Ok(None),
        _ => Err(format!("no plain verdict: {reply}")),
    }
}

/// A captured review, made to be about changing this object's replicas by so many.
fn rescaled(captured: &str, old: &Value, by: i64) -> Value {
    let mut review: Value = serde_json::from_str(captured).expect("a captured review");
    let request = &mut review["request"];
    request["uid"] = UID.into();
    request["name"] = old["metadata"]["name"].clone();
    request["namespace"] = old["metadata"]["namespace"].clone();
    request["oldObject"] = old.clone();
    request["object"] = old.clone();
    request["object"]["spec"]["replicas"] =
        (old["spec"]["replicas"].as_i64().expect("a count") + by).into();
    review
}
