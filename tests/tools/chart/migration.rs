//! The manual's own commands, run beside a stand-in for rollout-operator's chart.

use std::fs;

use serde_json::json;

use super::installed::{
    assert_access, assert_nothing_was_forbidden, cluster_with, run_as_deployed,
};
use crate::ROOT;
use crate::harness::{Cluster, Outcome, items, text, wait_until};
use crate::shell::shell;

const THEIRS: &str = "tests/fixtures/old-operator";
const OURS: &str = "manifests/chart";

/// Runs the first block of shell commands after a heading, with the page's variables set.
fn follow(cluster: &Cluster, page: &str, heading: &str) -> Outcome {
    let page = fs::read_to_string(format!("{ROOT}/docs/{page}")).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let commands = section.split("```").nth(1).unwrap();
    let commands = commands.strip_prefix("sh\n").unwrap();
    let variables = format!(
        "NAMESPACE=mimir NAME=stepdown RELEASE=stepdown CHART={THEIRS} CHART_VERSION=0.0.0 \
         IMAGE=images.example/team/stepdown TAG=1.10"
    );
    shell(cluster.folder(), &format!("{variables}\n{commands}"))
}

#[test]
fn the_migration_pages_steps_give_the_right_image_every_permission_and_the_added_webhooks() {
    let cluster = cluster_with(&["mimir"]);
    cluster.install_kruise();
    // The helpers look for objects by the name stepdown.
    let install = format!("helm install stepdown {THEIRS} --namespace mimir");
    shell(cluster.folder(), &install).succeeds();
    let image = || {
        let path = "/apis/apps/v1/namespaces/mimir/deployments/stepdown";
        let deployment = cluster.api().get(path);
        text(&deployment, "/spec/template/spec/containers/0/image").to_owned()
    };

    follow(&cluster, "migration.md", "Grant the permissions").succeeds();
    follow(&cluster, "migration.md", "Give it a priority level").succeeds();
    let flow = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/stepdown-mimir";
    assert_eq!(
        cluster.api().get(flow)["spec"]["rules"][0]["subjects"][0]["serviceAccount"],
        json!({"namespace": "mimir", "name": "stepdown"})
    );
    follow(&cluster, "migration.md", "Switch").succeeds();
    assert_eq!(image(), "images.example/team/stepdown:1.10");
    follow(&cluster, "migration.md", "Add the mutating webhook").succeeds();
    follow(&cluster, "migration.md", "Add the guards on adoption").succeeds();

    let granted = [
        "delete coordination.k8s.io/leases mimir",
        "watch stepdown.dev/drainplans mimir",
        "list policy/poddisruptionbudgets mimir",
        "patch /events mimir",
        "watch apiextensions.k8s.io/customresourcedefinitions - statefulsets.apps.kruise.io",
    ];
    assert_access(&cluster, "mimir", &granted, &["list /secrets mimir"]);
    let _replica = run_as_deployed(&cluster, "mimir");
    for (registration, routes) in [
        (
            "mutatingwebhookconfigurations/hold-downscale-mimir",
            "mutate-downscale mutate-downscale",
        ),
        (
            "validatingwebhookconfigurations/guard-adoption-mimir",
            "adoption adoption guard-delete guard-delete kruise-v1alpha1",
        ),
    ] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{registration}");
        wait_until("the added webhooks to get their CA", || {
            !text(
                &cluster.api().get(&path),
                "/webhooks/0/clientConfig/caBundle",
            )
            .is_empty()
        });
        let added = cluster.api().get(&path);
        let paths = items(&added, "/webhooks")
            .iter()
            .map(|webhook| text(webhook, "/clientConfig/service/path"));
        assert_eq!(
            paths
                .collect::<Vec<_>>()
                .join(" ")
                .replace("/admission/", ""),
            routes
        );
    }
    assert_nothing_was_forbidden(&cluster, "mimir");
}

#[test]
fn helm_treats_the_shared_crds_as_the_install_page_says() {
    let cluster = cluster_with(&[]);
    let helm = |line: String| shell(cluster.folder(), &format!("helm {line}"));
    let are_ours = || {
        let ours = ["replicatemplates", "zoneawarepoddisruptionbudgets"].map(|plural| {
            let crd = cluster.api().get(&format!(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.rollout-operator.grafana.com"
            ));
            !text(&crd, "/spec/versions/0/schema/openAPIV3Schema/description").is_empty()
        });
        assert_eq!(ours[0], ours[1]);
        ours[0]
    };

    // Helm 3 also installs from the client's side.
    helm(format!("install a {THEIRS} --server-side=false")).succeeds();
    helm(format!("install b {OURS}")).fails_with("conflict");
    helm(format!("install b {OURS} --skip-crds")).succeeds();
    assert!(!are_ours());

    follow(&cluster, "install.md", "The CRDs").succeeds();
    assert!(are_ours());
    helm(format!("upgrade a {THEIRS}")).succeeds();
    helm(format!("install c {THEIRS} --server-side=false")).succeeds();
    assert!(are_ours());

    // The page's command must not make a later install of the other chart fail.
    helm(format!("install d {THEIRS}")).succeeds();
    helm(format!("upgrade b {OURS}")).succeeds();
    assert!(!are_ours());
    helm(format!("install e {OURS}")).succeeds();
    assert!(are_ours());
}
