//! Tests of each finding that can be shown without an API server.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{HOOKS, SERVER, SET, shipped};
use crate::{
    commands::doctor::{
        checks,
        inventory::{BUDGETS, Inventory, TEMPLATES},
        report::Code,
    },
    model::{Timestamp, following, settings},
    tls::{pair::Pair, stored::Stored},
};

const HOST: &str = "stepdown.stepdown.svc";

fn rollout_operator() -> Inventory {
    shipped()
        .edit(SERVER, "stepdown:0.1.0", "grafana/rollout-operator:v0.38.0")
        .edit(SERVER, r#""replicas":2"#, r#""replicas":1"#)
}

fn budget(inventory: Inventory, name: &str, group: &str, most: i32) -> Inventory {
    let selector = json!({"matchLabels": {"rollout-group": group}});
    let spec = json!({"spec": {"selector": selector, "maxUnavailable": most}});
    inventory.with(BUDGETS.resource.api_version, BUDGETS.name, name, spec)
}

/// Returns the inventory as a cluster would have it, one day after it was issued a certificate for
/// `name` that lasts `days` days and an hour.
fn live(name: &str, days: u64) -> Inventory {
    let issued = Timestamp::from_second(1_800_000_000).unwrap();
    let pair = Pair::issue(
        &[name.into()],
        "",
        issued,
        Duration::from_hours(24 * days + 1),
    )
    .unwrap();
    let mut stored = Stored(std::collections::BTreeMap::<String, ByteString>::new());
    stored.settle_on(&pair);
    let bundle = format!(
        r#""clientConfig":{{"caBundle":"{}","#,
        BASE64_STANDARD.encode(stored.bundle())
    );
    Inventory {
        is_live: true,
        now: issued + Duration::from_hours(24),
        ..shipped()
    }
    .merge(SERVER, &json!({"status": {"readyReplicas": 1}}))
    .with(
        "v1",
        "Secret",
        "stepdown-certificate",
        json!({"data": stored.0}),
    )
    .edit(HOOKS, r#""clientConfig":{"#, &bundle)
    .edit(
        "MutatingWebhookConfiguration/stepdown",
        r#""clientConfig":{"#,
        &bundle,
    )
}

#[test]
fn a_gap_in_a_registration_is_found() {
    let edit = |from, to| shipped().edit(HOOKS, from, to);
    edit("/admission/no-downscale", "/other")
        .finds(Code::RegistrationMissing, "needed by store-gateway");
    edit(r#""values":["stepdown"]"#, r#""values":["other"]"#)
        .finds(Code::RegistrationMissing, "prepare-downscale");
    edit(r#","statefulsets/scale""#, "")
        .finds(Code::RegistrationOmitsScale, "Add statefulsets/scale");
    edit(r#""statefulsets","statefulsets/scale""#, r#""*""#)
        .finds(Code::RegistrationOmitsScale, "/scale");
    edit(r#""statefulsets","statefulsets/scale""#, r#""*/*""#).assert_healthy();
    edit(r#""Fail""#, r#""Ignore""#)
        .finds(Code::RegistrationIgnoresFailures, "failurePolicy: Fail");
    edit(
        r#""sideEffects""#,
        r#""objectSelector":{"matchLabels":{"a":"b"}},"sideEffects""#,
    )
    .finds(
        Code::RegistrationObjectSelector,
        "Remove the objectSelector",
    );
    budget(
        edit("/admission/pod-eviction", "/other"),
        "b",
        "ingester",
        1,
    )
    .finds(Code::RegistrationMissing, "pods/eviction");
}

#[test]
fn a_mutating_webhook_that_cannot_hold_or_cancel_is_found() {
    let holder = "MutatingWebhookConfiguration/stepdown";
    let deferred = || shipped().annotate(settings::MODE, "deferred");
    deferred().assert_healthy();
    shipped()
        .edit(
            SERVER,
            "-log.level=info",
            "-downscale.default-mode=deferred",
        )
        .edit(holder, "/admission/mutate-downscale", "/other")
        .finds(Code::RegistrationMissing, "mutate-downscale");
    deferred()
        .edit(holder, r#""Fail""#, r#""Ignore""#)
        .finds(Code::RegistrationIgnoresFailures, "cancel-downscale");
    let mutating_guard = |name: &str| {
        let kind = "MutatingWebhookConfiguration";
        let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
        deferred()
            .merge("ClusterRole/stepdown-webhooks", &json!({"rules": [rule]}))
            .merge(HOOKS, &json!({"kind": kind, "metadata": {"name": name}}))
    };
    mutating_guard("prepare-downscale").finds(Code::RegistrationOrder, "sorts before");
    mutating_guard("the-guard").assert_healthy();
    shipped()
        .annotate("stepdown.dev/target-replica", "1")
        .finds(Code::SettingMisspelt, "stepdown.dev/target-replicas");
}

#[test]
fn a_service_that_leads_nowhere_is_found() {
    let service = "Service/stepdown";
    shipped()
        .edit(service, ":443", ":8443")
        .finds(Code::RegistrationService, "has no port 443");
    shipped()
        .merge(service, &json!({"spec": {"selector": {"a": "b"}}}))
        .finds(Code::RegistrationService, "not select");
    live(HOST, 9)
        .merge(service, &json!({"metadata": {"name": "x"}}))
        .finds(Code::RegistrationService, "not exist");
}

#[test]
fn a_server_that_cannot_answer_is_found() {
    shipped()
        .edit(SERVER, "-log.level=", "-log.levle=")
        .finds(Code::FlagsInvalid, "log.levle");
    shipped()
        .edit(SERVER, "tls.enabled=true", "tls.enabled=false")
        .finds(Code::FlagsInvalid, "does not serve");
    shipped()
        .merge(SERVER, &json!({"spec": {"replicas": 0}}))
        .finds(Code::NoReadyReplica, "Scale it up");
    live(HOST, 9)
        .merge(SERVER, &json!({"status": null}))
        .finds(Code::NoReadyReplica, "kubectl logs");
    let cluster_binding = json!({
        "kind": "ClusterRoleBinding",
        "metadata": {"namespace": null},
        "roleRef": {"kind": "ClusterRole"},
    });
    let cluster_role = json!({"kind": "ClusterRole", "metadata": {"namespace": null}});
    shipped()
        .edit(
            SERVER,
            "-kubernetes.namespace=$(POD_NAMESPACE)",
            r#"-kubernetes.home-namespace=stepdown","-kubernetes.namespace=other"#,
        )
        .merge("RoleBinding/stepdown", &cluster_binding)
        .merge("Role/stepdown", &cluster_role)
        .finds(
            Code::NamespaceNotWatched,
            "Add stepdown to -kubernetes.namespace",
        );
}

#[test]
fn flags_that_cannot_be_known_make_the_verdict_unknown() {
    let report = checks::run(shipped().edit(SERVER, "level=info", "level=$(LEVEL)"));
    assert_eq!(
        (report.exit_code(), report.unchecked[0].check),
        (2, "server")
    );
}

#[test]
fn a_missing_permission_is_found_with_the_rule_to_add() {
    let without = |from, to| shipped().edit("Role/stepdown", from, to);
    without(r#"["events"]"#, "[]").finds(
        Code::RbacMissing,
        r#"{apiGroups: [""], resources: [events], verbs: [create]}"#,
    );
    without("stepdown-certificate", "other")
        .finds(Code::RbacMissing, "lacks get, update on secrets");
    without(r#"["leases"]"#, "[]").finds(Code::ReplicasUncoordinated, "each of the 2 replicas");
    without(r#"["leases"]"#, "[]")
        .merge(SERVER, &json!({"spec": {"replicas": 1}}))
        .finds(Code::RbacMissing, "in memory");
    shipped()
        .edit(
            "ClusterRole/stepdown-webhooks",
            r#"["stepdown"]"#,
            r#"["x"]"#,
        )
        .finds(Code::RbacMissing, "caBundle");
}

#[test]
fn rollout_operator_is_held_to_its_own_needs() {
    rollout_operator()
        .edit("Role/stepdown", r#"["leases"]"#, "[]")
        .edit("Role/stepdown", r#"["poddisruptionbudgets"]"#, "[]")
        .assert_healthy();
    rollout_operator()
        .merge(SERVER, &json!({"spec": {"replicas": 2}}))
        .finds(Code::ReplicasUncoordinated, "no leader");
    rollout_operator()
        .edit(SET, r#""true""#, r#""True""#)
        .finds(Code::SettingIgnored, "rollout-operator ignores");
    shipped()
        .edit(SET, r#""true""#, r#""True""#)
        .assert_healthy();
    Inventory {
        unserved: vec![BUDGETS],
        ..rollout_operator()
    }
    .finds(Code::CrdMissing, "never becomes ready");
}

#[test]
fn a_certificate_that_the_api_server_would_reject_is_found() {
    live(HOST, 9).assert_healthy();
    shipped()
        .edit(SERVER, "dns-name=stepdown", "dns-name=other")
        .finds(Code::CertificateName, "dns-name=stepdown.stepdown.svc");
    shipped()
        .merge(HOOKS, &json!({"metadata": {"labels": null}}))
        .finds(Code::CaBundle, "inject-rollout-operator-ca=true");
    live("other.svc", 9).finds(Code::CertificateName, "is for other.svc");
    live(HOST, 0).finds(Code::CertificateInvalid, "expired");
    let secret = "Secret/stepdown-certificate";
    let other = live(HOST, 9).json(secret).clone();
    let report = live(HOST, 9)
        .merge(secret, &other)
        .finds(Code::CaBundle, "does not trust");
    assert!(!format!("{report:?}").contains(&other["data"]["key"].as_str().unwrap()[..24]));
    live(HOST, 9)
        .merge(secret, &json!({"data": {"key": ""}}))
        .finds(Code::CertificateInvalid, "the key is missing");
}

#[test]
fn a_service_name_must_name_a_headless_service_unless_pods_are_called_by_ip() {
    shipped()
        .edit(SET, "ingester-headless", "typo")
        .assert_healthy();
    let by_name = || shipped().edit(SERVER, "addressing=pod-ip", "addressing=dns");
    by_name()
        .edit(SET, "ingester-headless", "typo")
        .finds(Code::ServiceNotHeadless, "names no Service");
    let cluster_ip = json!({"spec": {"clusterIP": null}});
    by_name()
        .merge("Service/ingester-headless", &cluster_ip)
        .finds(Code::ServiceNotHeadless, "not headless");
}

#[test]
fn an_invalid_setting_is_named() {
    for (key, value, phrase) in [
        (settings::PORT, "99999", "from 1 to 65535"),
        (
            settings::PATH,
            "",
            "Set grafana.com/prepare-downscale-http-path",
        ),
        (settings::MAX_UNAVAILABLE, "0", "1 or more"),
        (settings::PAUSED, "\u{1b}[31myes", "is \"yes\""),
        (following::LEADER, "ingester-zone-z", "no set of that name"),
        (following::LEADER, "ingester-zone-b", "cycle"),
        (following::DELAY, "1h", following::DELAY_URL),
        (following::MIRROR_NAME, "t", following::MIRROR_KIND),
        (following::FORCE, "many", "expected a count"),
        (settings::MEMBERS, "Bad_Name", "expected a ConfigMap's name"),
    ] {
        shipped()
            .annotate(key, value)
            .finds(Code::SettingInvalid, phrase);
    }
}

#[test]
fn a_mirrored_template_must_exist() {
    let mirror = || {
        live(HOST, 9)
            .annotate(following::MIRROR_NAME, "t")
            .annotate(following::MIRROR_KIND, TEMPLATES.name)
            .annotate(
                following::MIRROR_API_VERSION,
                TEMPLATES.resource.api_version,
            )
            .merge(SET, &json!({"metadata": {"uid": "1"}}))
    };
    mirror()
        .with(
            TEMPLATES.resource.api_version,
            TEMPLATES.name,
            "t",
            json!({}),
        )
        .assert_healthy();
    mirror().finds(Code::SettingInvalid, "no such ReplicaTemplate");
    Inventory {
        unserved: vec![TEMPLATES],
        ..mirror()
    }
    .finds(Code::CrdMissing, "mirror a ReplicaTemplate");
}

#[test]
fn a_misspelt_key_gets_the_right_one_and_other_tools_keys_are_left_alone() {
    for (typed, meant) in [
        ("grafana.com/no-downscael", settings::NO_DOWNSCALE),
        ("grafana.io/no_downscale", settings::NO_DOWNSCALE),
        ("stepdown.dev/no-downscale", settings::NO_DOWNSCALE),
        ("rollout-paused", settings::PAUSED),
        (
            "grafana.com/rollout-max-unavailable",
            settings::MAX_UNAVAILABLE,
        ),
    ] {
        shipped()
            .annotate(typed, "true")
            .finds(Code::SettingMisspelt, &format!("Rename it to {meant}."));
    }
    shipped()
        .annotate("stepdown.dev/colour", "red")
        .finds(Code::SettingMisspelt, "Remove it");
    for key in ["grafana.com/dashboard", "example.com/no-downscale", "fence"] {
        shipped().annotate(key, "true").assert_healthy();
    }
    let on_template =
        json!({"spec": {"template": {"metadata": {"labels": {settings::NO_DOWNSCALE: "true"}}}}});
    shipped()
        .merge(SET, &on_template)
        .finds(Code::SettingIgnored, "on the pod template");
}

#[test]
fn an_autoscaler_may_scale_a_followed_set_but_not_its_follower() {
    let scaling = |version, kind, name: &str| {
        let reference = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name});
        let target = json!({"spec": {"scaleTargetRef": reference}});
        shipped()
            .annotate(following::LEADER, "ingester-zone-a")
            .with(version, kind, "scaler", target)
    };
    for (version, kind) in [
        ("autoscaling/v1", "HorizontalPodAutoscaler"),
        ("keda.sh/v1alpha1", "ScaledObject"),
    ] {
        scaling(version, kind, "ingester-zone-a").assert_healthy();
        scaling(version, kind, "ingester-zone-b")
            .finds(Code::AutoscalerConflict, "at StatefulSet/ingester-zone-a");
    }
}

#[test]
fn a_budget_that_refuses_every_eviction_is_found() {
    let one = || budget(shipped(), "first", "ingester", 1);
    one().assert_healthy();
    assert_eq!(
        budget(one(), "second", "ingester", 1)
            .finds(Code::BudgetOverlap, "It and first")
            .findings
            .len(),
        1
    );
    budget(shipped(), "b", "ingester", -1).finds(Code::BudgetInvalid, "0 or more");
    budget(live(HOST, 9), "b", "typo", 1).finds(Code::BudgetInvalid, "fewer than two");
}

#[test]
fn a_value_that_is_not_a_string_is_named_but_not_shown() {
    shipped()
        .annotate(settings::PORT, 8080)
        .finds(Code::NotAString, "http-port] is a number");
    shipped()
        .edit(SET, r#""true""#, "true")
        .finds(Code::NotAString, "prepare-downscale] is a boolean");
    let init = json!({"spec": {"template": {"spec": {"initContainers": [{"args": [8080]}]}}}});
    shipped()
        .merge(SET, &init)
        .finds(Code::NotAString, "initContainers[0].args[0] is a number");
    shipped()
        .annotate("note", Value::from("8080"))
        .assert_healthy();
    let report = shipped()
        .edit(
            SERVER,
            r#""env":["#,
            r#""env":[{"name":"PIN","value":987654},"#,
        )
        .finds(Code::NotAString, "env[0].value");
    assert!(!format!("{report:?}").contains("987654"));
}

#[test]
fn a_guard_on_deletions_needs_its_webhook_and_its_exact_label() {
    let labelled = |value: &str| {
        let metadata = json!({"metadata": {"labels": {"stepdown.dev/guard-delete": value}}});
        budget(shipped(), "b", "ingester", 1).merge(SET, &json!({"spec": {"template": metadata}}))
    };
    labelled("true").assert_healthy();
    labelled("True").finds(Code::SettingIgnored, "exactly the value");
    labelled("true").edit(HOOKS, "DELETE", "CONNECT").finds(
        Code::RegistrationMissing,
        "/admission/guard-delete for DELETE of pods",
    );
}

#[test]
fn a_budget_may_select_one_set_if_that_spans_the_zones() {
    let alone = || {
        let inventory = shipped().merge(
            SET,
            &json!({"metadata": {"labels": {"rollout-group": "own"}}}),
        );
        budget(inventory, "own", "own", 1)
    };
    alone().finds(Code::BudgetInvalid, "stepdown.dev/zones: pods");
    alone()
        .annotate("stepdown.dev/zones", "pods")
        .assert_healthy();
}
