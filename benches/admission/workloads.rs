//! The reviews to measure, built around objects that the API server stores.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::harness::{self, Fixture, text};

const UID: &str = "0b0e6c1e-5d0c-4f5e-9a57-3c1d2f7a8b90";
/// Brings a StatefulSet, with its managedFields, to a size that is usual in production.
const VARIABLES: usize = 43;

pub struct Workload {
    pub name: &'static str,
    pub route: &'static str,
    pub body: Bytes,
    /// A phrase of the expected denial, or none if the review must be allowed.
    denial: Option<&'static str>,
}

impl Workload {
    pub fn check(&self, reply: &Value) {
        assert_eq!(reply["response"]["uid"], UID, "{reply}");
        assert_eq!(reply["response"]["allowed"], self.denial.is_none(), "{reply}");
        assert!(text(reply, "/response/status/message").contains(self.denial.unwrap_or_default()), "{reply}");
        // A server may allow, with a warning, a review that it could not read.
        assert!(harness::items(reply, "/response/warnings").is_empty(), "{reply}");
    }
}

/// Deploys the sets that the reviews are about.
pub fn all(fixture: &Fixture) -> Vec<Workload> {
    let variable =
        |index| json!({"name": format!("INGESTER_SETTING_{index}"), "value": format!("value-of-setting-{index}")});
    let container = json!({"name": "app", "image": "app:1", "env": (0..VARIABLES).map(variable).collect::<Vec<_>>()});
    let template = json!({"spec": {"containers": [container]}});
    let zone = |zone| harness::Workload::zone("ingester", zone, 10).spec("template", template.clone());
    let protected = harness::Workload::stateful_set("store-gateway", 10).no_downscale();
    fixture.deploy_all(&[zone("a"), zone("b"), zone("c"), protected]);

    let set = fixture.set("ingester-a");
    let scale = fixture.api().get(&fixture.path("apps/v1", "statefulsets/store-gateway/scale"));
    vec![
        Workload {
            name: "an update that removes no pod",
            route: "prepare-downscale",
            body: review(include_str!("../../tests/smoke/reviews/v1/ingester-patch-down.json"), &set, 11),
            denial: None,
        },
        Workload {
            name: "a /scale that no-downscale refuses",
            route: "no-downscale",
            body: review(include_str!("../../tests/smoke/reviews/v1/protected-scale-down.json"), &scale, 9),
            denial: Some("it has the label 'grafana.com/no-downscale=true'"),
        },
    ]
}

/// A captured review, made to be about changing this object's replicas.
fn review(captured: &str, old: &Value, replicas: i32) -> Bytes {
    let mut review: Value = serde_json::from_str(captured).expect("a captured review");
    let request = &mut review["request"];
    request["uid"] = UID.into();
    request["name"] = old["metadata"]["name"].clone();
    request["namespace"] = old["metadata"]["namespace"].clone();
    request["oldObject"] = old.clone();
    request["object"] = old.clone();
    request["object"]["spec"]["replicas"] = replicas.into();
    review.to_string().into()
}
