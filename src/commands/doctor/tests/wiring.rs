//! How the server is reached and what it may reach: its Service's ports, its rules, its Leases, and
//! its trust in pods' certificates.

use serde_json::{Value, json};

use super::{Code, HOOKS, Inventory, SERVER, shipped};
use crate::model::settings;

const ROLE: &str = "Role/stepdown";

fn targeting(target: impl Into<Value>) -> Inventory {
    let port = json!({"port": 443, "targetPort": target.into()});
    shipped().merge("Service/stepdown", &json!({"spec": {"ports": [port]}}))
}

fn as_rollout_operator(inventory: Inventory) -> Inventory {
    inventory
        .edit(SERVER, "stepdown:0.1.0", "rollout-operator:v0.38.0")
        .edit(SERVER, r#""replicas":2"#, r#""replicas":1"#)
}

#[test]
fn a_service_must_lead_to_the_port_that_serves_the_webhooks() {
    for (target, phrase) in [
        (json!(9443), "leads to port 9443"),
        (json!(null), "leads to port 443"),
        (json!("http-metrics"), "leads to port 8001"),
        (json!("webhook"), "which no container's port has"),
    ] {
        let report = targeting(target).finds(Code::ServiceTargetPort, phrase);
        assert_eq!(report.findings.len(), 1);
    }
    shipped()
        .edit(SERVER, "tls.port=8443", "tls.port=9443")
        .finds(Code::ServiceTargetPort, "targetPort to 9443");
    targeting(8443).assert_healthy();
}

#[test]
fn a_service_may_lead_to_a_proxy_beside_the_server() {
    let proxy = r#""containers":[{"image":"proxy","ports":[{"containerPort":9443}]},"#;
    targeting(9443)
        .edit(SERVER, r#""containers":["#, proxy)
        .assert_healthy();
}

#[test]
fn a_null_api_group_is_the_core_group_and_no_other() {
    let core = r#""apiGroups":[""]"#;
    let null = r#""apiGroups":[null]"#;
    shipped()
        .annotate(settings::DRAIN_PLAN, "etcd")
        .edit(ROLE, core, null)
        .edit(HOOKS, core, null)
        .assert_healthy();
    shipped()
        .edit(ROLE, r#""apiGroups":["policy"]"#, null)
        .finds(Code::RbacMissing, "poddisruptionbudgets");
}

#[test]
fn a_role_that_names_its_leases_leaves_out_those_of_the_groups() {
    let named = r#""resourceNames":["stepdown-ledger","stepdown-leader"],"resources":["leases"]"#;
    let create = r#""rules":[{"apiGroups":["*"],"resources":["leases"],"verbs":["create"]},"#;
    let narrowed = || {
        shipped()
            .edit(ROLE, r#""resources":["leases"]"#, named)
            .edit(ROLE, r#""rules":["#, create)
    };
    narrowed().finds(Code::RbacMissing, "remove the Role's resourceNames");
    as_rollout_operator(narrowed()).assert_healthy();
}

#[test]
fn only_stepdown_needs_the_webhook_on_adoption() {
    let without = || shipped().edit(HOOKS, "/admission/adoption", "/other");
    without().finds(Code::RegistrationMissing, "/admission/adoption for CREATE");
    as_rollout_operator(without()).assert_healthy();
}

#[test]
fn a_call_over_https_needs_an_authority() {
    let annotated = || shipped().annotate(settings::SCHEME, "https");
    let planned = || {
        shipped()
            .annotate(settings::DRAIN_PLAN, "etcd")
            .annotate("stepdown.dev/drain-plan.scheme", "https")
    };
    annotated().finds(Code::PodCaMissing, "-pods.tls.ca-file.");
    planned().finds(Code::PodCaMissing, "a Secret that has ca.crt");
    annotated()
        .edit(SERVER, "-log.level=info", "-pods.tls.ca-file=/tls/ca.crt")
        .assert_healthy();
    planned()
        .annotate("stepdown.dev/drain-plan.auth", "stepdown-certificate")
        .assert_healthy();
}
