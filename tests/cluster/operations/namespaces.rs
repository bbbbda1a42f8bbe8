//! One stepdown for several namespaces, or for all.

use http::Method;
use serde_json::{Value, json};

use crate::harness::{Cluster, Fixture, Network, Registration, Setup, Workload, items, wait_until};
use crate::support::{LABELLED, setup};

const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const LEASES: &str = "coordination.k8s.io/v1";

fn bare(setup: Setup) -> Fixture {
    setup.replicas(0).registration(Registration::None).start()
}

fn watch(home: &Fixture, namespaces: &str) {
    let launch = home
        .launch()
        .flag(&format!("-kubernetes.namespace={namespaces}"));
    home.restart_replica_as(
        0,
        &launch.flag(&format!("-kubernetes.home-namespace={}", home.namespace())),
    );
}

/// Sends the reviews of `other` to the stepdown of `home`.
fn register(home: &Fixture, other: &Fixture) {
    let mut copy = home
        .api()
        .get(&format!("{VALIDATING}/stepdown-{}", home.namespace()));
    copy["metadata"] = json!({"name": format!("copy-{}", other.namespace())});
    for webhook in copy["webhooks"].as_array_mut().unwrap() {
        webhook["namespaceSelector"] =
            json!({"matchLabels": {"kubernetes.io/metadata.name": other.namespace()}});
    }
    home.api().create(&copy);
    other.deploy(&Workload::stateful_set("probe", 1).no_downscale());
    other.wait_for_verdict("probe", 0, Some(LABELLED));
}

fn leases(fixture: &Fixture) -> Vec<Value> {
    let list = fixture.api().get(&fixture.path(LEASES, "leases"));
    items(&list, "/items")
        .iter()
        .map(|lease| lease["metadata"]["name"].clone())
        .collect()
}

#[test]
fn a_list_guards_each_namespace_and_a_group_never_spans_two() {
    let (home, other) = (setup().start(), bare(setup()));
    home.grant_role_in(Some(other.namespace()));
    watch(
        &home,
        &format!("{},{}", home.namespace(), other.namespace()),
    );
    register(&home, &other);
    let zones = ["a", "b"].map(|zone| Workload::zone("db", zone, 2).min_time_between_zones("12h"));
    home.deploy_all(&zones);
    other.deploy_all(&zones);

    home.wait_for_verdict("db-a", 1, None);
    home.scale("db-a", 1).succeeds();
    home.pod("db-a-0").ready(false);
    home.wait_for_verdict("db-b", 1, Some("statefulset db-a"));
    other.wait_for_verdict("db-b", 1, None);
    other.scale("db-b", 1).succeeds();

    assert_eq!(
        [
            home.pods_of("db-a").posted(),
            other.pods_of("db-b").posted()
        ],
        [["db-a-1"], ["db-b-1"]]
    );
    assert_eq!(
        other.pod("db-b-1").calls()[0].headers["x-cluster"],
        other.namespace()
    );
    home.assert_untouched("db-b", 2);
    let of_the_group = "stepdown-ledger-db-c49e2966";
    assert_eq!(
        leases(&home),
        ["stepdown-leader", "stepdown-ledger", of_the_group]
    );
    assert_eq!(leases(&other), ["stepdown-ledger", of_the_group]);
    assert!(home.logged("permissions are missing").is_empty());
}

#[test]
fn a_star_takes_in_a_new_namespace_and_lets_go_of_a_deleted_one() {
    // A cluster of its own, or it would settle the other tests' scale-downs.
    let cluster = Cluster::start(Network::Sealed);
    let setup = || Setup::new(&cluster, env!("CARGO_BIN_EXE_stepdown"));
    let home = setup().start();
    home.grant_role_in(None);
    watch(&home, "*");
    let later = bare(setup());
    register(&home, &later);
    let shrink = |set: &str| {
        later.deploy(&Workload::prepared(set, 2));
        later.wait_for_verdict(set, 1, None);
        assert!(leases(&later).is_empty(), "a dry run has made a ledger");
        later.scale(set, 1).succeeds();
        assert_eq!(later.pods_of(set).posted(), [format!("{set}-1")]);
        later.settle(set);
        home.wait_until_idle();
    };
    shrink("db");

    // What the namespace controller does, which does not run here.
    let path = format!("/api/v1/namespaces/{}", later.namespace());
    let mut namespace = home.api().delete(&path);
    let event = json!({"metadata": {"name": "probe"}});
    let probe = || {
        home.api().request(
            Method::POST,
            &later.path("v1", "configmaps?dryRun=All"),
            &event,
        )
    };
    wait_until("the namespace to be closed", || probe().code == 403);
    home.api().delete(&later.path(LEASES, "leases"));

    let label = [("namespace", later.namespace())];
    wait_until("its ledger to be dropped", || {
        home.replica(0)
            .metric("stepdown_ledger_open_entries", &label)
            .is_none()
    });
    namespace["spec"]["finalizers"] = json!([]);
    assert!(
        home.api()
            .request(Method::PUT, &format!("{path}/finalize"), &namespace)
            .is_success()
    );
    wait_until("the namespace to go", || probe().code == 404);
    home.api().create(
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": later.namespace()}}),
    );
    wait_until("the namespace to be open", || probe().is_success());

    // At once: a ledger that was taken for lost would be rebuilt, and would refuse for a whole grace.
    shrink("again");
    assert_eq!(
        home.logged("the namespace has gone, and its ledger with it")
            .len(),
        1
    );
    for trouble in [
        "cannot reach the ledger",
        "the ledger was lost and has been rebuilt from the last copy seen",
    ] {
        assert!(home.logged(trouble).is_empty(), "{trouble}");
    }
}

#[test]
fn leases_must_be_permitted_at_home_as_well() {
    let (fixture, home) = (bare(setup()), bare(setup()));
    let mut replica = fixture
        .launch()
        .flag(&format!("-kubernetes.home-namespace={}", home.namespace()))
        .spawn();
    replica.wait_until_ready();
    assert_eq!(replica.metric("stepdown_ledger_durable", &[]), Some(0.0));
    let line = &replica.logged("permissions are missing")[0];
    let wanted = format!(
        "get, list, watch, create, update on leases.coordination.k8s.io in {} (",
        home.namespace()
    );
    assert!(line.field("missing").starts_with(&wanted), "{}", line.raw);
}

#[test]
fn namespaces_share_one_watch_for_a_definition_and_each_notices_it() {
    let cluster = Cluster::start(Network::Sealed);
    let setup = || Setup::new(&cluster, env!("CARGO_BIN_EXE_stepdown"));
    let (home, other) = (setup().start(), bare(setup()));
    home.grant_role_in(Some(other.namespace()));
    let watches = |part: &str| {
        home.api_requests()
            .iter()
            .filter(|it| it.verb == "watch" && it.uri.contains(part))
            .count()
    };
    let counts = || [watches("statefulsets.apps.kruise.io"), watches("/pods?")];
    let before = counts();
    watch(
        &home,
        &format!("{},{}", home.namespace(), other.namespace()),
    );

    wait_until(
        "half as many watches for the definition as for pods",
        || {
            let [definition, pods] = counts();
            definition > before[0] && (definition - before[0]) * 2 <= pods - before[1]
        },
    );
    cluster.install_kruise();
    for namespace in [home.namespace(), other.namespace()] {
        wait_until(namespace, || {
            watches(&format!("apps.kruise.io/v1beta1/namespaces/{namespace}/")) > 0
        });
    }
}
