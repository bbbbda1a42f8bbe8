//! The image swap: the arguments, Role, Secret and registrations that rollout-operator's chart 0.51.1 leaves behind.

use http::Method;
use serde_json::{Value, json};

use super::{REGISTRATIONS, self_signed::rsa_secret};
use crate::harness::{
    Fixture, Launch, Network, Registration, Replica, Reply, Workload, budget, wait_until,
};
use crate::support::{LABELLED, PODS_FAILED, setup_alone};

const SERVICE: &str = "mimir-rollout-operator";
const GROUP: &str = "rollout-operator.grafana.com";
const OUTSIDE_A_POD: [&str; 5] = [
    "kubernetes.api-url",
    "kubernetes.config-file",
    "server.address",
    "server.port",
    "server-tls.port",
];

fn grant_its_role(fixture: &Fixture) {
    for (group, resource, verbs) in [
        ("", "pods", "list get watch delete patch"),
        ("apps", "statefulsets", "list get watch patch"),
        ("apps", "statefulsets/status", "update"),
        (GROUP, "zoneawarepoddisruptionbudgets", "get list watch"),
        ("", "secrets", "create"),
    ] {
        let verbs: Vec<_> = verbs.split(' ').collect();
        fixture.permit(
            "Role",
            &json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}),
        );
    }
    let (names, verbs) = (["certificate"], ["get", "update"]);
    fixture
        .permit("Role", &json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": names, "verbs": verbs}));
    fixture.permit_registrations(&["list", "patch", "watch"]);
}

fn with_its_arguments(mut launch: Launch) -> Launch {
    launch.flags.retain(|flag| {
        OUTSIDE_A_POD
            .iter()
            .any(|name| flag.starts_with(&format!("-{name}=")))
    });
    launch.flags.extend([
        "-kubernetes.namespace=mimir".into(),
        "-zpdb.pod-ready-annotation-patch-timeout=5s".into(),
        "-server-tls.enabled=true".into(),
        "-server-tls.self-signed-cert.secret-name=certificate".into(),
        format!("-server-tls.self-signed-cert.dns-name={SERVICE}.mimir.svc"),
    ]);
    launch
}

/// With no kube-proxy here, the Service is an alias of this machine. The API server still verifies the Service's name.
fn register(fixture: &Fixture, port: u16) {
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    fixture.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": SERVICE}, "spec": spec}));
    let sets = json!(["statefulsets", "statefulsets/scale"]);
    for (route, kind, group, resources, operations) in [
        (
            "zpdb-validation",
            "Validating",
            GROUP,
            json!(["zoneawarepoddisruptionbudgets"]),
            json!(["CREATE", "UPDATE"]),
        ),
        (
            "pod-eviction",
            "Validating",
            "",
            json!(["pods/eviction"]),
            json!(["CREATE"]),
        ),
        (
            "no-downscale",
            "Validating",
            "apps",
            sets.clone(),
            json!(["UPDATE"]),
        ),
        (
            "prepare-downscale",
            "Mutating",
            "apps",
            sets,
            json!(["UPDATE"]),
        ),
    ] {
        let labels = json!({"grafana.com/inject-rollout-operator-ca": "true", "grafana.com/namespace": "mimir"});
        let service = json!({"namespace": "mimir", "name": SERVICE, "path": format!("/admission/{route}"), "port": port});
        fixture.api().create(&json!({
            "apiVersion": format!("{REGISTRATIONS}/v1"),
            "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": format!("{route}-mimir"), "labels": labels},
            "webhooks": [{
                "name": format!("{route}-mimir.grafana.com"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": if kind == "Mutating" { "NoneOnDryRun" } else { "None" },
                "failurePolicy": "Fail",
                "timeoutSeconds": 10,
                "clientConfig": {"service": service},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "mimir"}},
                "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": operations, "resources": resources}],
            }],
        }));
    }
}

/// What the one line about permissions names, without the places and the costs.
fn missing(replica: &Replica) -> Vec<String> {
    let [line] = replica
        .logged("permissions are missing")
        .try_into()
        .unwrap();
    line.field("missing")
        .split("); ")
        .map(|item| item.split_once(" in mimir (").unwrap().0.to_owned())
        .collect()
}

#[test]
fn it_becomes_ready_does_its_job_and_says_once_what_the_role_lacks() {
    // A cluster of its own, so that it is known which CRDs are installed.
    let fixture = setup_alone(Network::Sealed).namespace("mimir").empty_role();
    let fixture = fixture.registration(Registration::None).replicas(0).start();
    grant_its_role(&fixture);
    let [ca, cert, key] = rsa_secret(&format!("{SERVICE}.mimir.svc"));
    let (metadata, data) = (
        json!({"name": "certificate"}),
        json!({"ca": ca, "cert": cert, "key": key}),
    );
    let secret = fixture.create(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    );
    let zones = ["a", "b"].map(|zone| Workload::zone("db", zone, 3).min_time_between_zones("12h"));
    fixture.deploy_all(&zones);
    fixture.deploy(&Workload::stateful_set("kept", 2).no_downscale());

    let launch = with_its_arguments(fixture.launch());
    let mut replica = launch.spawn();
    register(&fixture, replica.address("https").port());
    replica.wait_until_ready();

    wait_until("the bundles", || fixture.bundles() == [ca.as_str(); 4]);
    fixture.wait_for_verdict("kept", 1, Some(LABELLED));
    let rehearse = || {
        fixture
            .kubectl("scale sts/db-a --replicas=2 --dry-run=server")
            .run()
            .warnings()
            .count()
    };
    wait_until("prepare-downscale to be in use", || rehearse() > 0);
    fixture.pod("db-a-1").on_post(Reply::status(500));
    fixture.scale("db-a", 1).fails_with(PODS_FAILED);
    fixture.wait_for_deletes("db-a", &["db-a-1", "db-a-2"]);
    fixture.scale("db-a", 2).succeeds();
    fixture.wait_for_stamp("db-a");
    fixture.wait_for_verdict("db-b", 2, Some("is labelled to wait 12h"));
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "kept-0"}});
    fixture.api().post(
        &fixture.path("v1", "pods/kept-0/eviction?dryRun=All"),
        &eviction,
    );
    assert_eq!(
        replica.metric("stepdown_decisions_total", &[("route", "pod-eviction")]),
        Some(1.0)
    );

    assert_eq!(
        fixture
            .api()
            .get(&fixture.path("v1", "secrets/certificate")),
        secret
    );
    let lacking = [
        "get, list, watch, create, update on leases.coordination.k8s.io",
        "list on persistentvolumeclaims",
        "create on events",
        "get, list, watch, create, update, delete on configmaps",
        "list on poddisruptionbudgets.policy",
    ];
    assert_eq!(missing(&replica), lacking);
    let complaints = replica.logs().into_iter().filter(|line| {
        line.raw.contains("permitted")
            || line.raw.contains("forbidden")
            || line.field("level") == "error"
    });
    assert_eq!(complaints.map(|line| line.raw).collect::<Vec<_>>(), [""; 0]);
    let ignored = replica.logged("this flag is accepted and has no effect");
    assert_eq!(
        ignored
            .iter()
            .map(|line| line.field("flag"))
            .collect::<Vec<_>>(),
        ["zpdb.pod-ready-annotation-patch-timeout"]
    );

    // A custom resource's permissions count once it is installed.
    let crd = include_str!("../../../manifests/chart/crds/zoneawarepoddisruptionbudgets.yaml");
    fixture.api().create(&serde_saphyr::from_str(crd).unwrap());
    let discovery = || {
        fixture
            .api()
            .request(Method::GET, &format!("/apis/{GROUP}/v1"), &Value::Null)
    };
    wait_until("the CRD to be served", || discovery().is_success());
    replica.process.kill();
    let mut replica = launch.spawn();
    replica.wait_until_ready();
    let status = format!("patch on zoneawarepoddisruptionbudgets.{GROUP}/status");
    assert_eq!(
        missing(&replica),
        [&lacking[..4], &[&status], &lacking[4..]].concat()
    );

    for (path, mut registration) in fixture.registrations() {
        registration["webhooks"][0]["clientConfig"]["service"]["port"] =
            replica.address("https").port().into();
        fixture
            .api()
            .patch(&path, &json!({"webhooks": registration["webhooks"]}));
    }
    fixture.wait_for_verdict("kept", 1, Some(LABELLED));
    assert_it_rolls_and_guards_evictions(&fixture);
}

fn assert_it_rolls_and_guards_evictions(fixture: &Fixture) {
    let sets = ["db-a", "db-b"];
    let spec = json!({"maxUnavailable": 1});
    let budgets = fixture.path(&format!("{GROUP}/v1"), "zoneawarepoddisruptionbudgets");
    wait_until("the budget", || {
        fixture
            .api()
            .request(Method::POST, &budgets, &budget("db", "db", &spec))
            .is_success()
    });
    wait_until("a rollout's start", || {
        let update = json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}});
        sets.iter().all(|set| {
            fixture
                .api()
                .request(Method::PATCH, &fixture.set_path(set), &update)
                .is_success()
        })
    });
    fixture.wait_until_rolled(&sets);
    fixture.pod("db-a-0").pending(true);
    wait_until("an eviction", || fixture.evict("db-a-0").is_success());
    fixture
        .evict("db-b-0")
        .refused(429, "the budget db lets only one zone have pods down");
    fixture.assert_one_zone_down_at_a_time(&sets);
}
