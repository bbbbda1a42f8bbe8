//! Sets that mirror another object's replica count.

use serde_json::{Value, json};

use super::{Code, Inventory, SERVER, SET, checks, shipped};
use crate::{
    cluster::paths::Resource,
    commands::doctor::inventory::TEMPLATES,
    model::following::{MIRROR_API_VERSION, MIRROR_KIND, MIRROR_NAME, WRITE_BACK},
};

fn mirroring(api_version: &str, kind: &str) -> Inventory {
    shipped()
        .merge(SET, &json!({"spec": {"replicas": null}}))
        .annotate(MIRROR_NAME, "count")
        .annotate(MIRROR_KIND, kind)
        .annotate(MIRROR_API_VERSION, api_version)
}

fn mirror() -> Inventory {
    mirroring(TEMPLATES.resource.api_version, TEMPLATES.name)
}

#[test]
fn a_mirrors_manifest_must_leave_the_count_out() {
    mirror().assert_healthy();
    mirror()
        .merge(SET, &json!({"spec": {"replicas": 3}}))
        .finds(Code::MirrorSetsReplicas, "scale ReplicaTemplate/count");
}

#[test]
fn a_stored_mirror_is_judged_by_what_was_applied() {
    let stored = || {
        mirror().merge(
            SET,
            &json!({"metadata": {"uid": "1"}, "spec": {"replicas": 3}}),
        )
    };
    let applied = |spec: Value| {
        let key = "kubectl.kubernetes.io/last-applied-configuration";
        stored().annotate(key, json!({"spec": spec}).to_string())
    };
    let owned_by = |manager: &str, operation: &str| {
        let fields = json!({"f:spec": {"f:replicas": {}}});
        let entry = json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        stored().merge(SET, &json!({"metadata": {"managedFields": [entry]}}))
    };
    applied(json!({"replicas": 3})).finds(Code::MirrorSetsReplicas, "spec.replicas");
    owned_by("helm", "Apply").finds(Code::MirrorSetsReplicas, "spec.replicas");
    applied(json!({})).assert_healthy();
    owned_by("kubectl-create", "Update").assert_healthy();
    owned_by("stepdown", "Apply").assert_healthy();
}

#[test]
fn a_reference_that_can_never_resolve_is_found() {
    let version = TEMPLATES.resource.api_version;
    for (api_version, kind, phrase) in [
        ("", TEMPLATES.name, version),
        ("v1", "Deployment", "api-version to apps/v1"),
        (version, "replicatemplate", "kind to ReplicaTemplate"),
        ("apps/v1", "DaemonSet", "no such kind with a /scale"),
    ] {
        mirroring(api_version, kind).finds(Code::MirrorUnresolvable, phrase);
    }
    mirroring("apps/v1", "StatefulSet")
        .annotate(MIRROR_NAME, "ingester-zone-b")
        .finds(Code::MirrorUnresolvable, "the set itself");
    mirror()
        .edit(SERVER, "scaling.enabled=true", "scaling.enabled=false")
        .finds(Code::MirrorUnresolvable, "-scaling.enabled=false");
}

#[test]
fn another_groups_kind_is_judged_by_what_the_cluster_serves() {
    let custom = || mirroring("example.com/v1", "Pool");
    let answered = |answer| {
        let mut inventory = custom();
        let key = ("example.com".to_owned(), "Pool".to_owned());
        inventory.mirrored_kinds.insert(key, answer);
        inventory
    };
    let pools = Resource {
        api_version: "example.com/v1",
        plural: "pools",
    };
    custom().assert_healthy();
    let unchecked = checks::run(custom()).unchecked;
    assert!(
        unchecked
            .iter()
            .any(|entry| entry.reason.contains("has the kind Pool"))
    );
    answered(Ok(None)).finds(Code::MirrorUnresolvable, "install that CRD");
    answered(Ok(Some(pools))).finds(Code::RbacMissing, "get on pools.example.com/scale");
    assert_eq!(checks::run(answered(Err("down".into()))).exit_code(), 2);
}

#[test]
fn the_role_must_allow_the_write_back_unless_that_is_off() {
    let revoked = || mirror().edit("Role/stepdown", "replicatemplates/status", "others");
    revoked().finds(
        Code::RbacMissing,
        "resources: [replicatemplates/status], verbs: [patch]",
    );
    revoked().annotate(WRITE_BACK, "false").assert_healthy();
}
