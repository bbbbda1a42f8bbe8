//! `stepdown doctor` against a real API server. The findings that files can show are tested beside the checks.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Authority, Fixture, Registration, Workload, eventually, items, text};
use crate::support::{setup, setup_with_budgets};

fn doctor(kubeconfig: &Path, namespace: &str) -> (i32, Value, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stepdown"));
    let output = command
        .env_clear()
        .env("KUBECONFIG", kubeconfig)
        .args(["doctor", "-ojson", "-n", namespace])
        .output();
    let output = output.unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (
        output.status.code().unwrap(),
        report,
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Waits until the administrator gets findings of exactly these codes.
#[track_caller]
pub fn finds(fixture: &Fixture, codes: &[&str]) -> Value {
    eventually(&format!("the findings {codes:?}"), || {
        let (exit, report, errors) = doctor(&fixture.cluster().kubeconfig(), fixture.namespace());
        let mut found: Vec<_> = items(&report, "/findings")
            .iter()
            .map(|it| text(it, "/code"))
            .collect();
        found.dedup();
        if found == codes && exit == i32::from(!codes.is_empty()) {
            Ok(report)
        } else {
            Err(format!("{report:#} {errors}"))
        }
    })
}

fn deploy_a_set(fixture: &Fixture) {
    let spec = json!({"clusterIP": "None"});
    fixture.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db-headless"}, "spec": spec}));
    fixture.deploy(&Workload::prepared("db", 1));
}

/// A Deployment that stands for the fixture's process, with its certificate. It is paused, so it has no pod yet.
pub fn describe_the_server(fixture: &Fixture) {
    let flags = [
        "-server-tls.enabled",
        "-server-tls.cert-file=/tls/tls.crt",
        "-server-tls.key-file=/tls/tls.key",
    ];
    let args = [
        &[format!("-kubernetes.namespace={}", fixture.namespace())][..],
        &flags.map(String::from),
    ]
    .concat();
    let mounts = json!([{"name": "tls", "mountPath": "/tls"}]);
    let pod = json!({
        "serviceAccountName": "stepdown",
        "containers": [{"name": "stepdown", "image": "stepdown:1", "args": args, "volumeMounts": mounts}],
        "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
    });
    fixture.create(
        Workload::of_kind("Deployment", "stepdown", 2)
            .merge(&json!({"spec": {"paused": true, "template": {"spec": pod}}}))
            .json(),
    );
    let read = |file| std::fs::read_to_string(fixture.launch().home.join(file)).unwrap();
    let data = json!({"tls.crt": read("tls.crt"), "tls.key": read("tls.key")});
    fixture.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": data}));
}

fn patch(fixture: &Fixture, object: &str, operation: &Value) {
    fixture
        .kubectl(&format!("patch {object} --type=json --patch"))
        .arg(&json!([operation]).to_string())
        .run()
        .succeeds();
}

#[test]
fn a_healthy_installation_has_no_finding_and_each_fault_made_in_it_is_found() {
    let fixture = setup_with_budgets().start();
    deploy_a_set(&fixture);
    describe_the_server(&fixture);
    finds(&fixture, &["no-ready-replica"]);
    fixture.api().patch(
        &fixture.path("apps/v1", "deployments/stepdown"),
        &json!({"spec": {"paused": false}}),
    );

    let before = fixture.set("db");
    assert_eq!(
        finds(&fixture, &[]),
        json!({"verdict": "healthy", "findings": [], "unchecked": []})
    );
    fixture.assert_untouched("db", 1);
    assert_eq!(fixture.set("db"), before);

    // The server's own account may read sets, but neither Deployments nor Services.
    let (exit, report, _) = doctor(
        &fixture.launch().home.join("kubeconfig"),
        fixture.namespace(),
    );
    assert_eq!(
        (exit, text(&report, "/verdict")),
        (2, "unknown"),
        "{report:#}"
    );
    assert!(
        report
            .to_string()
            .contains("no permission to read deployments.apps"),
        "{report:#}"
    );

    let hooks = format!(
        "validatingwebhookconfiguration/stepdown-{}",
        fixture.namespace()
    );
    let replace = |path: &str, value: Value| {
        patch(
            &fixture,
            &hooks,
            &json!({"op": "replace", "path": path, "value": value}),
        );
    };
    let stranger = k8s_openapi::ByteString(Authority::new("stranger").pem().into());
    replace("/webhooks/1/clientConfig/caBundle", json!(stranger));
    let report = finds(&fixture, &["ca-bundle", "webhook-unreachable"]);
    assert!(
        text(&report, "/findings/1/problem").contains("unknown authority"),
        "{report:#}"
    );

    // The other webhook's working must not pass for this one's.
    fixture.deploy(&Workload::stateful_set("fixed", 1).no_downscale());
    replace("/webhooks/1/matchConditions/0/expression", "false".into());
    fixture
        .kubectl("delete rolebinding stepdown")
        .run()
        .succeeds();
    finds(
        &fixture,
        &[
            "rbac-missing",
            "replicas-uncoordinated",
            "rbac-missing",
            "ca-bundle",
            "webhook-bypassed",
        ],
    );
}

#[test]
fn rollout_operators_registrations_are_reached_until_the_server_stops() {
    let fixture = setup().registration(Registration::RolloutOperator).start();
    fixture.deploy(&Workload::stateful_set("fixed", 1).no_downscale());
    let report = finds(&fixture, &["crd-missing"]);
    assert!(
        !report["unchecked"].to_string().contains("dry-run"),
        "{report:#}"
    );

    fixture.replica(0).process.kill();
    finds(&fixture, &["crd-missing", "webhook-unreachable"]);
}

#[test]
fn an_unguarded_namespace_is_found_and_one_that_cannot_be_read_takes_one_line() {
    let fixture = setup().registration(Registration::None).replicas(0).start();
    deploy_a_set(&fixture);
    finds(
        &fixture,
        &["not-installed", "registration-missing", "webhook-bypassed"],
    );

    for (kubeconfig, namespace, line) in [
        (
            fixture.cluster().kubeconfig(),
            "nowhere",
            "error: no such namespace: nowhere\n",
        ),
        (
            fixture.launch().home.join("kubeconfig"),
            "default",
            "error: no permission to read statefulsets.apps\n",
        ),
    ] {
        assert_eq!(
            doctor(&kubeconfig, namespace),
            (2, Value::Null, line.to_owned())
        );
    }
}

#[test]
fn a_mirror_and_an_ordinary_budget_are_judged_as_the_cluster_stores_them() {
    const MIRROR: &str = "grafana.com/rollout-mirror-replicas-from-resource";
    let fixture = setup_with_budgets().start();
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("set.json");
    let apply = |api_version: &str, replicas: Option<u32>| {
        let labels = json!({"rollout-group": "db", "grafana.com/prepare-downscale": "false"});
        let set = Workload::stateful_set("db", 1)
            .annotation("stepdown.dev/zones", "pods")
            .annotation(&format!("{MIRROR}-name"), "count")
            .annotation(&format!("{MIRROR}-kind"), "ReplicaTemplate")
            .annotation(&format!("{MIRROR}-api-version"), api_version)
            .merge(&json!({
                "metadata": {"labels": labels},
                "spec": {
                    "replicas": replicas,
                    "updateStrategy": {"type": "OnDelete"},
                    "template": {"metadata": {"labels": {"rollout-group": "db"}}},
                },
            }));
        std::fs::write(&manifest, set.json().to_string()).unwrap();
        let line = format!("apply --server-side -f {}", manifest.display());
        fixture.kubectl(&line).run().succeeds();
    };
    let create = |api_version: &str, kind: &str, spec: Value| {
        let metadata = json!({"name": "count"});
        fixture.create(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
        );
    };
    let version = "rollout-operator.grafana.com/v1";
    create(version, "ReplicaTemplate", json!({"replicas": 1}));

    apply("rollout-operator.grafana.org/v1", Some(1));
    finds(&fixture, &["mirror-unresolvable"]);
    apply(version, Some(1));
    finds(&fixture, &["mirror-sets-replicas"]);
    apply(version, None);
    finds(&fixture, &[]);

    let selector = json!({"matchLabels": {"rollout-group": "db"}});
    let allowing = |most: u32| json!({"selector": selector, "maxUnavailable": most});
    create(version, "ZoneAwarePodDisruptionBudget", allowing(1));
    create("policy/v1", "PodDisruptionBudget", allowing(0));
    finds(&fixture, &["budget-undercut"]);
}

#[test]
fn a_follower_whose_dry_run_is_held_has_reached_the_webhook() {
    let fixture = setup_with_budgets().start();
    let zone = |name| Workload::zone("db", name, 2).min_time_between_zones("0s");
    let follower = zone("b").annotation("grafana.com/rollout-downscale-leader", "db-a");
    fixture.deploy_all(&[zone("a"), follower]);
    let spec = json!({"clusterIP": "None"});
    fixture.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db-headless"}, "spec": spec}));

    let dry_run = fixture.kubectl("scale statefulset/db-b --replicas=1 --dry-run=server");
    dry_run.run().warns("is held");
    finds(&fixture, &[]);
}
