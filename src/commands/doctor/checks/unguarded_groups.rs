//! Finds sets that look guarded and are not: Kubernetes restarts their pods by itself, nothing
//! prepares a pod before it is scaled away, or their zones are in no group. Stock charts render these.

use std::collections::BTreeMap;

use super::{Facts, application::Application};
use crate::{
    commands::doctor::{
        inventory::Set,
        report::{Code, Report},
    },
    model::{
        following,
        names::first_few,
        plan::Stage,
        settings::{DRAIN_PLAN, GROUP, NO_DOWNSCALE, PREPARE},
        workload::Kind,
    },
};

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut loose_zones = BTreeMap::<_, Vec<_>>::new();
    for set in facts
        .sets
        .iter()
        .filter(|set| set.model.key.kind.is_stateful())
    {
        if let Some(group) = set.model.settings.group() {
            let key = (set.object.namespace(), group);
            groups.entry(key).or_default().push(set);
        } else if Application::of(set).is_some_and(Application::expects_preparation) {
            // Tempo's chart puts its live-store in no group.
            if set.model.shape.replicas > 1 {
                check_preparation(facts, &[set], report);
            }
            if let Some((stem, _)) = set.object.name().rsplit_once("-zone-") {
                let key = (set.object.namespace(), stem);
                loose_zones.entry(key).or_default().push(set);
            }
        }
    }
    for ((_, stem), sets) in loose_zones {
        report_loose_zones(stem, &sets, report);
    }
    for ((namespace, group), sets) in groups {
        // With rollouts turned off, nothing would ever update an OnDelete set.
        if !facts
            .watchers
            .all(namespace, |watcher| watcher.config.rollouts.is_none())
        {
            check_update_strategy(facts, group, &sets, report);
        }
        check_preparation(facts, &sets, report);
    }
}

fn names(sets: &[&Set<'_>]) -> String {
    first_few(sets.iter().map(|set| set.object.name()))
}

/// `sets` are in no group, and are all named `STEM-zone-…`.
fn report_loose_zones(stem: &str, sets: &[&Set<'_>], report: &mut Report) {
    let [first, _, ..] = sets else { return };
    report.find(
        Code::GroupMissing,
        first.object,
        format!("The zones {} are in no group, so they can shrink and restart at the same time.", names(sets)),
        format!("Give each set the label {GROUP}: {stem}, and set its spec.updateStrategy to {{type: OnDelete}}."),
    );
}

fn check_update_strategy(facts: &Facts<'_>, group: &str, sets: &[&Set<'_>], report: &mut Report) {
    // Kruise's sets roll themselves by design.
    let mut rolling = sets.to_vec();
    rolling.retain(|set| set.model.key.kind == Kind::StatefulSet && !set.model.on_delete);
    let Some(first) = rolling.first() else { return };
    let cost = if rolling.len() > 1 {
        "so one change restarts these zones at the same time"
    } else if sets.len() > 1 {
        "without regard to the other zones, and no other set of the group is rolled out"
    } else if has_steps_before_a_restart(facts, first) {
        "without the checks and hand-overs of the drain plan"
    } else {
        // A lone set has no other zone to wait for. It may be in a group only to mirror a count.
        return;
    };
    report.find(
        Code::GroupNotOnDelete,
        first.object,
        format!(
            "In the group {group}, Kubernetes restarts the pods of {} by RollingUpdate, {cost}.",
            names(&rolling)
        ),
        "Set spec.updateStrategy to {type: OnDelete} on every set of the group.",
    );
}

fn has_steps_before_a_restart(facts: &Facts<'_>, set: &Set<'_>) -> bool {
    let plan = facts.drain_plans.for_restart(set);
    plan.has_stage(Stage::Check) || plan.has_stage(Stage::HandOver)
}

/// Whether a scale-down has any step for the set's pods. Invalid settings have findings of their own.
fn is_called(facts: &Facts<'_>, set: &Set<'_>) -> bool {
    match facts.drain_plans.compile(set) {
        // A plan may be for restarts alone.
        Some(Ok(plan)) => !plan.steps.is_empty(),
        _ => set.prepares() || set.model.settings.has(following::DELAY),
    }
}

fn check_preparation(facts: &Facts<'_>, sets: &[&Set<'_>], report: &mut Report) {
    let mut exposed = sets.to_vec();
    exposed.retain(|set| {
        // A set that has the label, and is not called, has said "false" on purpose.
        !is_called(facts, set)
            && !set.forbids_downscale()
            && !set.model.settings.has(PREPARE)
            && Application::of(set) != Some(Application::NothingToPrepare)
    });
    let Some(first) = exposed.first() else { return };
    let fix = match Application::of(first).and_then(Application::plans) {
        Some(plan) => format!("On each set, set the annotation {DRAIN_PLAN} to {plan}."),
        None => format!(
            "On each set, name a plan in the annotation {DRAIN_PLAN}, or set the label \
             {NO_DOWNSCALE} to \"true\"."
        ),
    };
    let restarts_only = match first.drain_plan() {
        Some(plan) => format!(
            " The plan {plan} has no step for a scale-down. To keep it, add such steps to it."
        ),
        None => String::new(),
    };
    report.find(
        Code::GroupUnprepared,
        first.object,
        format!(
            "Nothing prepares the pods of {}, so a scale-down stops them before they have handed \
             over their data.",
            names(&exposed)
        ),
        format!("{fix}{restarts_only} If the pods need no preparation, set the label {PREPARE} to \"false\"."),
    );
}
