//! Ordinary PodDisruptionBudgets beside a zone budget, and guards on deletions without one.

use serde_json::{Value, json};

use super::{Code, Inventory, SET, checks, shipped};
use crate::{
    commands::doctor::inventory::{BUDGETS, ORDINARY_BUDGETS},
    model::settings,
};

fn over_the_group(limit: &Value) -> Value {
    let mut spec = json!({"selector": {"matchLabels": {"rollout-group": "ingester"}}});
    json_patch::merge(&mut spec, limit);
    json!({"spec": spec})
}

/// The shipped three zones of three pods, under a zone budget.
fn zoned(limit: &Value) -> Inventory {
    let version = BUDGETS.resource.api_version;
    shipped().with(version, BUDGETS.name, "zones", over_the_group(limit))
}

fn with_ordinary(inventory: Inventory, limit: &Value) -> Inventory {
    inventory.with(
        "policy/v1",
        ORDINARY_BUDGETS.name,
        "plain",
        over_the_group(limit),
    )
}

fn most(pods: impl Into<Value>) -> Value {
    json!({"maxUnavailable": pods.into()})
}

#[test]
fn an_ordinary_budget_must_allow_what_the_zone_budget_does() {
    let least = |pods: Value| json!({"minAvailable": pods});
    let partitions = json!({"podNamePartitionRegex": ".*-([0-9]+)"});
    let share = json!({"maxUnavailablePercentage": 67});
    for (zone, tight, enough, wanted) in [
        (most(2), most(1), most(2), 2),
        (most(2), most("11%"), most("12%"), 2),
        (most(2), least(8.into()), least(7.into()), 2),
        (most(2), least("78%".into()), least("77%".into()), 2),
        (most(50), most(2), most(3), 3),
        (share, most(1), most(2), 2),
        (partitions, most(2), most(3), 3),
    ] {
        let fix = format!("maxUnavailable: {wanted}.");
        let report = with_ordinary(zoned(&zone), &tight).finds(Code::BudgetUndercut, &fix);
        assert_eq!(report.findings[0].object, "PodDisruptionBudget/plain");
        with_ordinary(zoned(&zone), &enough).assert_healthy();
    }
}

#[test]
fn only_an_ordinary_budget_over_the_same_pods_counts() {
    let selecting = |selector: Value| {
        let limit = json!({"maxUnavailable": 1, "selector": selector});
        with_ordinary(zoned(&most(2)), &limit)
    };
    let zone = |name: &str| {
        let expression = json!({"key": "zone", "operator": "In", "values": [name]});
        json!({"matchLabels": null, "matchExpressions": [expression]})
    };
    selecting(zone("zone-b")).finds(Code::BudgetUndercut, "1 of its 3 pods");
    selecting(zone("zone-z")).assert_healthy();
    selecting(Value::Null).assert_healthy();
    let elsewhere = json!({"metadata": {"namespace": "other"}});
    selecting(json!({}))
        .merge("PodDisruptionBudget/plain", &elsewhere)
        .assert_healthy();
    with_ordinary(shipped(), &most(0)).assert_healthy();
}

#[test]
fn two_ordinary_budgets_over_one_pod_would_stop_every_drain() {
    with_ordinary(shipped(), &most(1))
        .with(
            "policy/v1",
            ORDINARY_BUDGETS.name,
            "second",
            over_the_group(&most(1)),
        )
        .finds(Code::BudgetOverlap, "PodDisruptionBudget plain both select");
}

#[test]
fn budgets_are_not_compared_if_a_count_is_unknown() {
    let inventory = with_ordinary(zoned(&most(2)), &json!({"minAvailable": 7}));
    let report = checks::run(inventory.merge(SET, &json!({"spec": {"replicas": null}})));
    assert_eq!(report.exit_code(), 0, "{report:#?}");
    let mut unchecked = report.unchecked.iter();
    assert!(unchecked.any(|entry| entry.reason.contains("give no replicas")));
}

#[test]
fn ordinary_budgets_that_cannot_be_read_matter_only_beside_a_zone_budget() {
    for (mut inventory, exit_code) in [(shipped(), 0), (zoned(&most(2)), 2)] {
        let resource = ORDINARY_BUDGETS.resource.to_string();
        inventory.unread.insert(resource, "no permission".into());
        assert_eq!(checks::run(inventory).exit_code(), exit_code);
    }
}

#[test]
fn a_guard_on_pods_needs_a_budget_or_a_plan() {
    let label = json!({"metadata": {"labels": {settings::GUARD_DELETE: "true"}}});
    let on_pods = json!({"spec": {"template": label}});
    shipped()
        .merge(SET, &on_pods)
        .finds(Code::GuardWithoutBudget, "always allowed");
    zoned(&most(1)).merge(SET, &on_pods).assert_healthy();
    shipped()
        .merge(SET, &on_pods)
        .annotate(settings::DRAIN_PLAN, "etcd")
        .assert_healthy();
    shipped().merge(SET, &label).assert_healthy();
}
