//! Checks how a namespace's sets, autoscalers and budgets bear on each other. It builds the same
//! [`Index`] as the server does, so that it draws the same conclusions.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Facts, settings::report_invalid};
use crate::{
    cluster::objects,
    commands::{
        doctor::{
            inventory::{
                AUTOSCALERS, BUDGETS, Object, SCALED_OBJECTS, SETS, Set, TEMPLATES, group_of,
                unreadable,
            },
            report::{Code, Report},
        },
        json::text,
    },
    model::{
        following::{self, MIRROR_NAME, Source},
        index::Index,
        names::first_few,
        settings::{Invalid, MIN_TIME},
        update::Update,
        workload::Workload,
    },
    policy::leaders::Cycles,
};

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    let mut indexes = BTreeMap::<&str, Index>::new();
    let sets = || {
        facts
            .sets
            .iter()
            .filter(|set| set.model.key.kind.is_stateful())
    };
    for Set { model, .. } in sets() {
        indexes
            .entry(&model.namespace)
            .or_default()
            .update_sets(model.key.kind, Update::Apply(model.clone()));
    }
    // These are worked out once, since a file may hold thousands of followers.
    let cycles: BTreeMap<_, _> = indexes
        .iter()
        .map(|(namespace, index)| (*namespace, Cycles::of(index)))
        .collect();
    let inventory = facts.inventory;
    let autoscalers: Vec<_> = inventory
        .all(AUTOSCALERS)
        .chain(inventory.all(SCALED_OBJECTS))
        .collect();
    for set in sets() {
        if let Ok(Some(source)) = following::source(&set.model)
            && let Some(index) = indexes.get(&*set.model.namespace)
            && let Some(cycles) = cycles.get(&*set.model.namespace)
        {
            check_followed(facts, index, cycles, set, &source, report);
            check_autoscalers(facts, &autoscalers, set, &source, report);
        }
    }
    check_budgets(facts, indexes, report);
}

/// Checks that the followed set, or the mirrored resource, exists and can be followed.
fn check_followed(
    facts: &Facts<'_>,
    index: &Index,
    cycles: &Cycles<'_>,
    set: &Set<'_>,
    source: &Source,
    report: &mut Report,
) {
    const CHECK: &str = "followers";
    let inventory = facts.inventory;
    match source {
        Source::Set(_) if !inventory.is_live && index.peers(&set.model).next().is_none() => {
            report.skip(
                CHECK,
                format!(
                    "the rest of the group of {} is not in the files",
                    set.object
                ),
            );
        }
        Source::Set(name) => {
            if let Err(invalid) = cycles.check(&set.model, name) {
                report_invalid(set, &invalid, report);
            } else if let Some(leader) = set
                .model
                .settings
                .group()
                .and_then(|group| index.member(group, name))
            {
                check_minimum_time(facts, set, leader, report);
            }
        }
        Source::Mirror(mirror) if mirror.kind != TEMPLATES.name => {
            report.skip(
                CHECK,
                format!("a mirrored {} is not looked up", mirror.kind),
            );
        }
        Source::Mirror(_) if inventory.unserved.contains(&TEMPLATES) => report.find(
            Code::CrdMissing,
            &Object::named("CustomResourceDefinition", &TEMPLATES.resource.to_string()),
            "It is not installed, but sets mirror a ReplicaTemplate.",
            "Apply the chart's crds folder. helm upgrade does not.",
        ),
        Source::Mirror(mirror)
            if inventory
                .get(TEMPLATES, &set.model.namespace, &mirror.name)
                .is_none() =>
        {
            if !inventory.is_live {
                report.skip(
                    CHECK,
                    format!("ReplicaTemplate/{} is not in the files", mirror.name),
                );
            } else if inventory.has(&[TEMPLATES], CHECK, report) {
                report_invalid(
                    set,
                    &Invalid::value(MIRROR_NAME, &mirror.name, "no such ReplicaTemplate"),
                    report,
                );
            }
        }
        Source::Mirror(_) => {}
    }
}

/// A prepared set notes each scale-down in an annotation. From then on, its followers do not shrink
/// without a minimum time.
fn check_minimum_time(facts: &Facts<'_>, set: &Set<'_>, leader: &Workload, report: &mut Report) {
    let uses_tracker = (facts.watchers).all(set.object.namespace(), |watcher| {
        watcher.config.zone_tracker.is_some()
    });
    if leader.settings.prepares() == Ok(true)
        && !uses_tracker
        && set.model.settings.min_time() == Ok(None)
    {
        report.find(
            Code::SettingInvalid,
            set.object,
            format!(
                "It follows {}, but will not shrink after that set, because it has no {MIN_TIME}.",
                leader.key.name
            ),
            format!(
                "Set the label {MIN_TIME} to the time to leave between two zones, which may be 0s."
            ),
        );
    }
}

/// Reports each autoscaler that scales a set whose replica count already follows something else.
fn check_autoscalers(
    facts: &Facts<'_>,
    autoscalers: &[&Object],
    set: &Set<'_>,
    source: &Source,
    report: &mut Report,
) {
    let inventory = facts.inventory;
    inventory.has(&[AUTOSCALERS], "autoscalers", report);
    let followed = match source {
        Source::Set(name) => format!("StatefulSet/{name}"),
        Source::Mirror(mirror) => format!("{}/{}", mirror.kind, mirror.name),
    };
    for autoscaler in autoscalers {
        let target = &autoscaler.json["spec"]["scaleTargetRef"];
        let key = &set.model.key;
        let group = target["apiVersion"].as_str().map_or("apps", group_of);
        let targets_set = autoscaler.namespace() == set.model.namespace
            && group == key.kind.group()
            && text(target, "/kind") == key.kind.name()
            && text(target, "/name") == key.name.as_str();
        if targets_set {
            let problem = format!(
                "It scales {}, which also follows {followed}. Each undoes the other.",
                key.name
            );
            report.find(
                Code::AutoscalerConflict,
                autoscaler,
                problem,
                format!("Point it at {followed}, or delete it."),
            );
        }
    }
}

/// Reports budgets that are invalid, that select too few sets, or that overlap.
fn check_budgets<'a>(
    facts: &Facts<'a>,
    mut indexes: BTreeMap<&'a str, Index>,
    report: &mut Report,
) {
    const CHECK: &str = "budgets";
    let inventory = facts.inventory;
    inventory.has(&[BUDGETS], CHECK, report);
    for object in inventory.in_scope(BUDGETS) {
        match objects::Budget::deserialize(&object.json) {
            Ok(budget) => {
                indexes
                    .entry(object.namespace())
                    .or_default()
                    .update_budgets(Update::Apply(budget.into_model()));
            }
            Err(error) => report.fail(CHECK, unreadable(object, &error)),
        }
    }
    for object in inventory.in_scope(BUDGETS) {
        let Some(index) = indexes.get(object.namespace()) else {
            continue;
        };
        let Some(coverage) = index.budgets.get(object.name()) else {
            continue;
        };
        if let Err(why) = &coverage.budget.rule {
            let problem = format!("It refuses every eviction of its pods: {why}.");
            report.find(Code::BudgetInvalid, object, problem, "Correct its spec.");
        } else if coverage.sets.is_empty() && !inventory.is_live {
            report.skip(CHECK, format!("the sets of {object} are not in the files"));
        } else if !index.has_several_zones(coverage) && inventory.has(&[SETS], CHECK, report) {
            let fix = "Use labels that every zone's set and pods have. If one set spans the zones, \
                       annotate it with stepdown.dev/zones: pods.";
            report.find(
                Code::BudgetInvalid,
                object,
                "It selects fewer than two sets, so it has no zones to weigh.",
                fix,
            );
        }
        // Each overlapping pair is reported once, on the budget whose name sorts later.
        let earlier_budgets = index
            .budgets
            .iter()
            .take_while(|(name, _)| *name != object.name());
        for (other, other_coverage) in earlier_budgets {
            let shared_sets = coverage
                .sets
                .keys()
                .filter(|key| other_coverage.sets.contains_key(key));
            let shared = first_few(shared_sets.map(|key| &key.name));
            if !shared.is_empty() {
                let problem = format!(
                    "It and {other} both select {shared}, whose pods can then never be evicted."
                );
                report.find(
                    Code::BudgetOverlap,
                    object,
                    problem,
                    "Delete one of them, or narrow their selectors.",
                );
            }
        }
    }
}
