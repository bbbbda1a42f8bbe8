//! Groups that Kubernetes restarts by itself, groups that nothing prepares, and volumes that are
//! kept or deleted at a loss.

use serde_json::{Value, json};

use super::{Code, Inventory, SERVER, SET, ZONES, shipped};
use crate::model::{drain_plan::built_in, following, settings};

fn rolling() -> Value {
    json!({"spec": {"updateStrategy": null}})
}

fn label(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

fn running(image: &str, target: &str) -> Value {
    let container = json!({"image": image, "args": [format!("-target={target}")]});
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}

fn unprepared() -> Inventory {
    shipped().merge_zones(&json!({"metadata": {"labels": {settings::PREPARE: null}}}))
}

fn with_volume(when_scaled: Option<&str>) -> Inventory {
    let spec = json!({
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled},
    });
    shipped().merge(SET, &json!({"spec": spec}))
}

#[test]
fn zones_that_kubernetes_restarts_are_found_once_for_their_group() {
    let report = shipped()
        .merge_zones(&rolling())
        .finds(Code::GroupNotOnDelete, "at the same time");
    assert_eq!(report.findings.len(), 1);
    let report = shipped()
        .merge(SET, &rolling())
        .finds(Code::GroupNotOnDelete, "no other set of the group");
    assert_eq!(report.findings[0].object, SET);
}

#[test]
fn rolling_update_is_sound_for_kruise_and_when_rollouts_are_off() {
    shipped()
        .merge_zones(&rolling())
        .merge_zones(&json!({"apiVersion": "apps.kruise.io/v1beta1"}))
        .assert_healthy();
    shipped()
        .merge_zones(&rolling())
        .edit(SERVER, "rollouts.enabled=true", "rollouts.enabled=false")
        .assert_healthy();
}

#[test]
fn a_lone_set_needs_on_delete_only_if_its_plan_has_steps_before_a_restart() {
    let alone = |plan: &str| {
        shipped()
            .merge(SET, &label(settings::GROUP, "own"))
            .merge(SET, &rolling())
            .annotate(settings::DRAIN_PLAN, plan)
    };
    alone("tempo-live-store").assert_healthy();
    alone("etcd").finds(Code::GroupNotOnDelete, "checks and hand-overs");
}

#[test]
fn a_group_that_nothing_prepares_is_told_the_plan_for_its_application() {
    unprepared().finds(Code::GroupUnprepared, "name a plan in the annotation");
    let cases = [
        ("grafana/loki:3.7.2", "ingester", "loki-ingester"),
        (
            "localhost:5000/tempo@sha256:0",
            "live-store",
            "tempo-live-store",
        ),
        ("grafana/mimir", "ingester", "mimir-ingester"),
        (
            "grafana/enterprise-metrics",
            "ingester",
            "mimir-ingest-storage",
        ),
        ("grafana/mimir", "store-gateway", "mimir-store-gateway"),
        ("quay.io/coreos/etcd:v3.5.0", "", "etcd"),
        ("opensearchproject/opensearch:2", "", "opensearch"),
        ("ghcr.io/zalando/spilo-17:4", "", "patroni"),
    ];
    assert!(built_in::names().eq(cases.map(|(.., plan)| plan)));
    for (image, target, plan) in cases {
        unprepared()
            .merge_zones(&running(image, target))
            .finds(Code::GroupUnprepared, plan);
    }
}

#[test]
fn a_group_that_cannot_shrink_or_has_nothing_to_prepare_is_left_alone() {
    let delay = json!({following::DELAY: "1h", following::DELAY_URL: "http://pod:8080/leave"});
    for patch in [
        label(settings::NO_DOWNSCALE, "true"),
        label(settings::PREPARE, "false"),
        json!({"metadata": {"annotations": delay}}),
        running("grafana/mimir", "alertmanager"),
        running("memcached:1.6", ""),
    ] {
        unprepared().merge_zones(&patch).assert_healthy();
    }
}

#[test]
fn one_zone_that_is_prepared_does_not_excuse_the_others() {
    unprepared()
        .annotate(settings::DRAIN_PLAN, "loki-ingester")
        .finds(
            Code::GroupUnprepared,
            "of ingester-zone-a, ingester-zone-c,",
        );
}

#[test]
fn a_plan_for_restarts_alone_prepares_nobody() {
    let step = json!({"name": "a", "only": "restart", "http": {"path": "/"}});
    let gated = |inventory: Inventory| {
        let spec = json!({"spec": {"port": 80, "check": [step]}});
        inventory
            .with("stepdown.dev/v1alpha1", "DrainPlan", "gate", spec)
            .merge_zones(&json!({"metadata": {"annotations": {settings::DRAIN_PLAN: "gate"}}}))
    };
    gated(unprepared()).finds(Code::GroupUnprepared, "gate has no step for a scale-down");
    gated(unprepared().merge_zones(&label(settings::PREPARE, "false"))).assert_healthy();
    gated(shipped()).assert_healthy();
}

#[test]
fn a_built_in_plan_must_be_that_of_the_application() {
    let naming = |plan, image, target| {
        shipped()
            .merge(SET, &running(image, target))
            .annotate(settings::DRAIN_PLAN, plan)
    };
    naming("mimir-ingester", "loki", "querier,ingester")
        .finds(Code::DrainPlanMismatch, "to loki-ingester");
    naming("mimir-ingester", "mimir", "compactor")
        .finds(Code::DrainPlanMismatch, "nothing to prepare");
    naming("mimir-ingest-storage", "mimir", "ingester").assert_healthy();
    naming("mimir-ingester", "mimir", "compactor,unknown").assert_healthy();
    naming("mimir-ingester", "my-own-build", "ingester").assert_healthy();
}

#[test]
fn the_zones_of_a_known_application_must_be_in_a_group() {
    let loose = || shipped().merge_zones(&json!({"metadata": {"labels": {settings::GROUP: null}}}));
    loose().assert_healthy();
    loose()
        .merge_zones(&running("loki", "ingester"))
        .finds(Code::GroupMissing, "rollout-group: ingester,");
}

#[test]
fn a_set_in_no_group_is_found_only_if_its_application_expects_preparation() {
    let labels = json!({settings::GROUP: null, settings::PREPARE: null});
    let alone = |image: &str, replicas: u32| {
        let patch = json!({"metadata": {"labels": labels}, "spec": {"replicas": replicas}});
        shipped()
            .merge(SET, &patch)
            .merge(SET, &running(image, "live-store"))
    };
    alone("grafana/tempo", 3).finds(Code::GroupUnprepared, "tempo-live-store");
    alone("grafana/tempo", 1).assert_healthy();
    alone("etcd", 3).assert_healthy();
    alone("busybox", 3).assert_healthy();
}

#[test]
fn one_set_that_cannot_shrink_does_not_excuse_the_others() {
    unprepared()
        .merge(ZONES[0], &label(settings::NO_DOWNSCALE, "true"))
        .finds(Code::GroupUnprepared, "of ingester-zone-b, ingester-zone-c");
}

#[test]
fn a_volume_must_outlast_a_pod_that_flushes_as_it_stops() {
    let deleting = || with_volume(Some("Delete"));
    deleting().finds(Code::VolumeDeleted, settings::CHECK_EXIT);
    deleting()
        .annotate(settings::DRAIN_PLAN, "loki-ingester")
        .finds(Code::VolumeDeleted, "to Retain");
    deleting()
        .merge(SET, &running("grafana/mimir", "ingester"))
        .annotate(settings::CHECK_EXIT, "false")
        .finds(Code::VolumeDeleted, "to Retain");
    with_volume(Some("Retain")).assert_healthy();
}

#[test]
fn a_volume_may_be_deleted_if_its_pod_leaves_nothing_on_it() {
    let deleting = || with_volume(Some("Delete"));
    for plan in ["opensearch", "mimir-store-gateway", "tempo-live-store"] {
        deleting()
            .annotate(settings::DRAIN_PLAN, plan)
            .assert_healthy();
    }
    for patch in [
        running("grafana/mimir", "store-gateway"),
        label(settings::CHECK_EXIT, "false"),
        label(settings::NO_DOWNSCALE, "true"),
        json!({"spec": {"volumeClaimTemplates": null}}),
    ] {
        deleting().merge(SET, &patch).assert_healthy();
    }
}

#[test]
fn a_removed_members_volume_must_be_deleted() {
    let etcd = |when_scaled| with_volume(when_scaled).annotate(settings::DRAIN_PLAN, "etcd");
    etcd(None).finds(Code::VolumeKept, "whenScaled to Delete");
    etcd(Some("Retain")).finds(Code::VolumeKept, "cannot rejoin");
    etcd(Some("Delete")).assert_healthy();
}

#[test]
fn an_ingester_needs_a_volume_that_outlasts_it() {
    let with = |target: &str, volumes: Value| {
        let patch = json!({"spec": {"template": {"spec": {"volumes": volumes}}}});
        shipped()
            .merge(SET, &running("loki", target))
            .merge(SET, &patch)
    };
    let scratch = json!({"name": "data", "emptyDir": {}});
    with("ingester", json!([scratch])).finds(Code::VolumeDeleted, "in an emptyDir");
    with(
        "ingester",
        json!([scratch, {"name": "wal", "hostPath": {"path": "/wal"}}]),
    )
    .assert_healthy();
    with("compactor", json!([scratch])).assert_healthy();
}

#[test]
fn the_follower_of_a_prepared_set_needs_a_minimum_time() {
    let follower = |time: Value| {
        let labels = json!({"metadata": {"labels": {settings::MIN_TIME: time}}});
        shipped()
            .annotate(following::LEADER, "ingester-zone-a")
            .merge(SET, &labels)
    };
    follower(Value::Null).finds(Code::SettingInvalid, "will not shrink after that set");
    follower("0s".into()).assert_healthy();
    follower(Value::Null)
        .merge(ZONES[0], &label(settings::PREPARE, "false"))
        .assert_healthy();
}

#[test]
fn files_that_hold_the_server_must_hold_its_webhooks() {
    let without = |is_left_out: fn(&str) -> bool| {
        let mut inventory = shipped();
        inventory
            .objects
            .retain(|object| !is_left_out(&object.to_string()));
        inventory
    };
    without(|name| name.contains("Webhook")).finds(Code::RegistrationMissing, "prepare-downscale");
    without(|name| name.contains("Webhook") || name == SERVER).assert_healthy();
}
