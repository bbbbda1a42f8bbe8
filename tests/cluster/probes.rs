//! `stepdown doctor --probe`, which reaches the pods through the API server.

use serde_json::{Value, json};

use crate::harness::{Authority, Fixture, POD_PORT, Reply, Tls, Workload, drain_plan};
use crate::support::{annotation, setup, setup_with_drain_plans};

const MARKER: &str = "GET /marker";

fn says(text: &str) -> Reply {
    Reply::status(200).body(text)
}

/// Deploys the set `db`, of three pods that are not prepared, with a plan that has these probes.
fn with_probes(probes: &Value) -> Fixture {
    let fixture = setup_with_drain_plans().start();
    let call = |method| json!({"method": method, "path": "/marker"});
    let step = json!({"name": "mark", "http": call("POST"), "undo": {"http": call("DELETE")}});
    fixture.create(&drain_plan(
        "store",
        &json!({"port": "http", "drain": [step], "probes": probes}),
    ));
    fixture.pods_of("db").on(MARKER, says("unset"));
    fixture.deploy(&Workload::stateful_set("db", 3).annotation("stepdown.dev/drain-plan", "store"));
    fixture
}

fn marker_probe() -> Value {
    json!([{"path": "/marker", "prepared": "response.text == 'set'"}])
}

fn calls(fixture: &Fixture, set: &str) -> Vec<String> {
    let calls = fixture.pods_of(set).calls();
    let mut lines: Vec<_> = calls
        .iter()
        .map(|call| format!("{} {}", call.pod, call.line()))
        .collect();
    lines.sort();
    lines.dedup();
    lines
}

#[test]
fn pods_are_called_only_on_request_and_only_with_the_declared_get() {
    let fixture = with_probes(&marker_probe());
    let mut doctor = std::process::Command::new(env!("CARGO_BIN_EXE_stepdown"));
    doctor
        .env_clear()
        .env("KUBECONFIG", fixture.cluster().kubeconfig());
    let output = doctor
        .args(["doctor", "-n", fixture.namespace()])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("runs only with --probe"),
        "{output:?}"
    );
    assert_eq!(calls(&fixture, "db"), [""; 0]);

    fixture.probes_say(&[]);
    assert_eq!(
        calls(&fixture, "db"),
        ["db-0 GET /marker", "db-1 GET /marker", "db-2 GET /marker"]
    );
    let received = fixture.pods_of("db").calls();
    assert!(
        received
            .iter()
            .all(|call| !call.headers.contains_key("authorization"))
    );
}

#[test]
fn a_prepared_pod_is_a_finding_unless_a_scale_down_is_under_way() {
    let fixture = with_probes(&marker_probe());
    fixture.pod("db-2").on(MARKER, says("set"));
    let lines = fixture
        .probes_say(&["pod-prepared: No scale-down is under way, but /marker shows db-2 as"]);
    fixture.apply_fix(&lines[0]);
    assert_eq!(fixture.pods_of("db").deleted(), ["db-2"]);

    fixture.pod("db-2").on_post(Reply::status(202));
    fixture.scale("db", 2).succeeds();
    fixture.probes_say(&[
        "may be part of a scale-down, since `stepdown status sts/db` shows the group as busy",
    ]);
    fixture.pod("db-2").on_post(Reply::ok());
    fixture.wait_for_size("db", 2);
}

/// On Kafka, the zone that shrinks first makes the partition inactive for all of them.
#[test]
fn a_pod_whose_ordinal_has_left_another_zone_is_not_told_to_stay() {
    let fixture = with_probes(&marker_probe());
    let zone = |name, replicas| {
        fixture
            .pods_of(&format!("part-{name}"))
            .on(MARKER, says("unset"));
        Workload::zone("part", name, replicas).annotation("stepdown.dev/drain-plan", "store")
    };
    fixture.deploy_all(&[zone("a", 1), zone("b", 2)]);

    fixture.pod("part-b-1").on(MARKER, says("set"));
    fixture.probes_say(&["may be part of a scale-down, since part-a has no pod 1"]);
    fixture.pod("part-b-0").on(MARKER, says("set"));
    fixture.probes_say(&["shows part-b-0 as prepared to leave. Such", "has no pod 1"]);
}

#[test]
fn a_wrong_endpoint_is_told_from_one_that_cannot_be_judged() {
    let probes = json!([
        {"path": "/marker", "prepared": "response.json.since > 0"},
        {"path": "/extra", "optional": true},
    ]);
    let fixture = with_probes(&probes);
    let pods = fixture.pods_of("db");
    pods.on("GET /extra", Reply::status(405));
    for (reply, phrase) in [
        (
            Reply::status(404),
            "fail, since GET /marker on port http of db-0 answered 404. The probe also failed at db-1",
        ),
        (Reply::status(500).body("no\x1b[2J"), "endpoint-wrong"),
        (Reply::redirect(302, "/login"), "answered 302"),
        (says("<html>"), "which the probe cannot read"),
        (Reply::status(503), "not checked: db in"),
        (says("").endless(), "cannot read the answer"),
    ] {
        pods.on(MARKER, reply);
        let lines = fixture.probes_say(&[phrase]);
        assert!(!lines[0].contains('\x1b'), "{lines:?}");
    }
    pods.on(MARKER, Reply::json(&json!({"since": 0})));
    fixture.probes_say(&[]);

    let set = |name: &str, value| {
        let patch = annotation(&format!("stepdown.dev/drain-plan.{name}"), value);
        fixture.patch("db", &patch).succeeds();
    };
    set("scheme", "https");
    fixture.probes_say(&["does not serve HTTPS"; 2]);
    pods.serve_tls(&Tls::new(&Authority::new("pods").issue(&["db"]), None));
    fixture.probes_say(&[]);
    set("port", "18099");
    fixture.probes_say(&["nothing listens on that port"; 2]);
    set("port", "metrics");
    fixture.probes_say(&["the pod has no port of that name"; 2]);
    set("auth", "password");
    fixture.probes_say(&["found no set", "passes no credentials"]);
}

#[test]
fn a_plan_without_probes_and_a_user_without_the_permission_call_nobody() {
    let fixture = with_probes(&json!([]));
    fixture.probes_say(&["found no set", "its plan store declares no probes"]);

    let plan = fixture.path("stepdown.dev/v1alpha1", "drainplans/store");
    fixture
        .api()
        .patch(&plan, &json!({"spec": {"probes": marker_probe()}}));
    let lines = fixture.probe_as(&fixture.launch().home.join("kubeconfig"));
    assert!(
        matches!(&lines[..], [line] if line.starts_with("not checked") && line.contains("pods/proxy")),
        "{lines:?}"
    );
    assert_eq!(calls(&fixture, "db"), [""; 0]);
}

#[test]
fn annotations_are_probed_only_for_a_known_application_at_a_known_path() {
    let fixture = setup().start();
    let deploy = |name: &str, image: &str, path: &str| {
        let ports = json!([{"containerPort": POD_PORT}]);
        let container =
            json!({"name": "app", "image": image, "args": ["-target=ingester"], "ports": ports});
        fixture.pods_of(name).on_other_methods(Reply::status(404));
        let set = Workload::prepared(name, 1)
            .annotation("grafana.com/prepare-downscale-http-path", path)
            .merge(&json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
        fixture.deploy(&set);
    };
    // This is Mimir's spelling of the path.
    deploy("a", "grafana/loki:3", "ingester/prepare-shutdown");
    deploy("b", "grafana/loki:3", "flush");
    deploy("c", "unknown:1", "ingester/prepare-shutdown");

    fixture.probes_say(&[
        "stepdown.dev/drain-plan: loki-ingester",
        "no plan declares that a GET of /flush is safe",
        "no plan declares that a GET of /ingester/prepare-shutdown is safe",
    ]);
    let called = ["a", "b", "c"].map(|set| calls(&fixture, set)).concat();
    assert_eq!(called, ["a-0 GET /ingester/prepare-shutdown"]);
}
