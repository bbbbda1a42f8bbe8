//! The router, driven in process on a paused clock, in front of the simulated cluster.

mod downscales;
mod reviews;

use axum::body::Body;
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::*;
use crate::{
    model::{ledger::LedgerName, settings::PREPARE, workload::Workload},
    testing::{
        fixtures,
        simulation::{Replica, Simulation, Without},
    },
};

const ROUTES: [&str; 3] = ["no-downscale", "prepare-downscale", "mutate-downscale"];

struct Server {
    simulation: Arc<Simulation>,
    replica: Replica,
    router: Router,
}

impl Server {
    async fn with(set: Workload) -> Self {
        let simulation = Simulation::new(1, vec![set], Without::Nothing);
        let replica = simulation.start_replica();
        replica
            .services()
            .decide("ns", &LedgerName::of_group("db"), |_, _, _| ())
            .await
            .unwrap();
        simulation.world().counts.clear();
        let context = Context {
            metrics: Arc::new(Metrics::new()),
            events: crate::cluster::events::Recorder::new().0,
            scopes: vec![Scope::Namespace("ns".into())],
            request_timeout: Duration::from_secs(10),
            lenient_managers: Vec::new(),
        };
        let router = router(context, &replica.scale_downs);
        Self {
            simulation,
            replica,
            router,
        }
    }

    async fn new() -> Self {
        Self::with(fixtures::set("db", 3)).await
    }

    async fn send(
        &self,
        method: Method,
        route: &str,
        media_type: &str,
        body: Body,
    ) -> (u16, String) {
        let request = Request::builder()
            .method(method)
            .uri(format!("/admission/{route}"))
            .header("content-type", media_type);
        let response = self
            .router
            .clone()
            .oneshot(request.body(body).unwrap())
            .await
            .unwrap();
        let status = response.status().as_u16();
        (
            status,
            String::from_utf8(
                response
                    .into_body()
                    .collect()
                    .await
                    .unwrap()
                    .to_bytes()
                    .into(),
            )
            .unwrap(),
        )
    }

    /// The review's `response`.
    async fn review(&self, route: &str, review: &Value) -> Value {
        let (status, text) = self
            .send(
                Method::POST,
                route,
                "application/json; charset=utf-8",
                review.to_string().into(),
            )
            .await;
        assert_eq!(status, 200, "{text}");
        let reply: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(
            (&reply["apiVersion"], &reply["kind"]),
            (&review["apiVersion"], &review["kind"])
        );
        assert_eq!(reply["response"]["uid"], review["request"]["uid"]);
        reply["response"].clone()
    }

    fn count(&self, what: &str) -> u64 {
        self.simulation
            .world()
            .counts
            .get(what)
            .copied()
            .unwrap_or(0)
    }
}

fn update(from: u32, to: u32) -> Value {
    let object = |replicas| {
        let metadata = json!({"name": "db", "uid": "uid-db", "resourceVersion": "1", "labels": {PREPARE: "true"}});
        json!({"metadata": metadata, "spec": {"replicas": replicas}})
    };
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "review-1", "operation": "UPDATE", "namespace": "ns", "name": "db",
        "resource": {"group": "apps", "version": "v1", "resource": "statefulsets"},
        "oldObject": object(from), "object": object(to),
    }})
}

fn scale(from: u32, to: u32) -> Value {
    let review = with(update(from, to), "subResource", json!("scale"));
    let review = with(review, "oldObject/metadata/labels", Value::Null);
    with(
        review,
        "object",
        json!({"spec": if to == 0 { json!({}) } else { json!({"replicas": to}) }}),
    )
}

fn with(mut review: Value, path: &str, value: Value) -> Value {
    *path
        .split('/')
        .fold(&mut review["request"], |inner, key| &mut inner[key]) = value;
    review
}
