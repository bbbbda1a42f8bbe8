//! Checks what decides a pod's eviction besides its zone budget: an ordinary PodDisruptionBudget
//! that allows less or overlaps another, and a guard on deletions that has nothing to judge by.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Facts,
    selection::{Pods, Selection},
};
use crate::{
    cluster::objects::OrdinaryBudget,
    commands::{
        doctor::{
            inventory::{BUDGETS, ORDINARY_BUDGETS, Object, unreadable},
            report::{Code, Report},
        },
        json,
    },
    model::settings::GUARD_DELETE,
};

const CHECK: &str = "budgets";
/// Only its running pods show how many zones a set spans, so the usual number is assumed.
const USUAL_ZONES: u32 = 3;

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    let inventory = facts.inventory;
    if !inventory.has(&[BUDGETS], CHECK, report) {
        return;
    }
    let selection = Selection::of(facts);
    for pods in &selection.all {
        check_guard(facts, pods, report);
    }
    // Without a zone budget, it does not matter whether the ordinary ones could be read.
    let has_zone_budget = selection.all.iter().any(|pods| pods.zone_budget.is_some());
    if has_zone_budget && !inventory.has(&[ORDINARY_BUDGETS], CHECK, report) {
        return;
    }
    let mut first_budgets = BTreeMap::new();
    for object in inventory.in_scope(ORDINARY_BUDGETS) {
        let selected = selected_by(&selection, object, report);
        check_undercut(&selected, object, report);
        for Pods { set, .. } in selected.iter().filter(|pods| is_looked_after(pods)) {
            let key = (set.object.namespace(), &set.model.key);
            let first = *first_budgets.entry(key).or_insert(object.name());
            if first != object.name() {
                report.find(
                    Code::BudgetOverlap,
                    object,
                    format!(
                        "It and the PodDisruptionBudget {first} both select the pods of {}. \
                         Kubernetes refuses every eviction of such a pod.",
                        set.object.name()
                    ),
                    "Delete one of them, or narrow its selector.",
                );
            }
        }
    }
}

fn is_looked_after(pods: &Pods<'_>) -> bool {
    pods.zone_budget.is_some() || pods.set.prepares() || pods.set.model.settings.group().is_some()
}

fn check_guard(facts: &Facts<'_>, pods: &Pods<'_>, report: &mut Report) {
    let set = pods.set;
    let is_guarded =
        set.model.key.kind.is_stateful() && pods.labels.get(GUARD_DELETE) == Some("true");
    if !is_guarded || pods.zone_budget.is_some() || set.drain_plan().is_some() {
        return;
    }
    let hint = if facts.inventory.is_live {
        ""
    } else {
        " If it has a budget, give that with -f too."
    };
    report.find(
        Code::GuardWithoutBudget,
        set.object,
        format!(
            "Its pods have the label {GUARD_DELETE}, but neither a zone budget nor a drain plan, \
             so their deletion is always allowed."
        ),
        format!(
            "Select its pods with a {}, or name a drain plan.{hint}",
            BUDGETS.name
        ),
    );
}

/// The workloads whose pods an ordinary budget selects.
fn selected_by<'a>(
    selection: &'a Selection<'a>,
    object: &Object,
    report: &mut Report,
) -> Vec<&'a Pods<'a>> {
    let ordinary = match OrdinaryBudget::deserialize(&object.json) {
        Ok(ordinary) => ordinary,
        Err(error) => {
            report.fail(CHECK, unreadable(object, &error));
            return Vec::new();
        }
    };
    let required = json::labels(&object.json, "/spec/selector/matchLabels");
    let mut selected = selection.candidates(object.namespace(), &required);
    selected.retain(|pods| ordinary.selects(&pods.labels));
    selected
}

fn check_undercut(selected: &[&Pods<'_>], object: &Object, report: &mut Report) {
    let most = selected
        .iter()
        .filter_map(|pods| zone_allowance(pods))
        .max();
    let Some((wanted, zone_budget)) = most else {
        return;
    };
    let lacks_count = |pods: &&Pods<'_>| pods.set.object.json["spec"]["replicas"].is_null();
    if selected.iter().any(lacks_count) {
        return report.skip(
            CHECK,
            "a PodDisruptionBudget is not compared with a zone budget if its sets give no replicas",
        );
    }
    let counts = selected.iter().map(|pods| pods.set.model.shape.replicas);
    let total = counts.map(u64::from).sum();
    if let Some(allowed) = ordinary_allowance(&object.json["spec"], total)
        && allowed < u64::from(wanted)
    {
        report.find(
            Code::BudgetUndercut,
            object,
            format!(
                "It lets {allowed} of its {total} pods be down, where the zone budget \
                 {zone_budget} allows {wanted} in one zone. An eviction needs both, so node drains \
                 wait for this one."
            ),
            format!("Delete it, or give it maxUnavailable: {wanted}."),
        );
    }
}

/// Returns how many of a set's pods its zone budget lets go at once, and that budget's name.
fn zone_allowance<'a>(pods: &'a Pods<'_>) -> Option<(u32, &'a str)> {
    let budget = pods.zone_budget.as_ref()?;
    let rule = budget.rule.as_ref().ok()?;
    // A manifest has no status, so the set is judged as if all its pods existed.
    let mut set = pods.set.model.clone();
    set.status.replicas = set.shape.replicas;
    let zones = if set.spans_zones() { USUAL_ZONES } else { 1 };
    let zone_size = set.shape.replicas.div_ceil(zones);
    let allowed = match rule.limit(&set, zone_size) {
        // Each pod of a zone is in another partition, so the whole zone may go.
        1.. if rule.partitioner.is_some() => zone_size,
        limit => limit.min(zone_size),
    };
    Some((allowed, &budget.name))
}

/// Returns how many of `total` pods an ordinary budget lets be down, if its spec sets a limit.
fn ordinary_allowance(spec: &Value, total: u64) -> Option<u64> {
    let count = |field: &str| {
        spec[field].as_u64().or_else(|| {
            let percent: u64 = spec[field].as_str()?.strip_suffix('%')?.parse().ok()?;
            // Kubernetes rounds a percentage up in both fields.
            Some(total.saturating_mul(percent).div_ceil(100))
        })
    };
    count("maxUnavailable").or_else(|| Some(total.saturating_sub(count("minAvailable")?)))
}
