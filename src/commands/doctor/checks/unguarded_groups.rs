//! Finds rollout groups that look guarded and are not: Kubernetes restarts their pods by itself, or
//! nothing prepares a pod before it is scaled away. Stock charts render both.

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
        settings::{DRAIN_PLAN, NO_DOWNSCALE, PREPARE},
        workload::Kind,
    },
};

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for set in facts
        .sets
        .iter()
        .filter(|set| set.model.key.kind.is_stateful())
    {
        if let Some(group) = set.model.settings.group() {
            let key = (set.object.namespace(), group);
            groups.entry(key).or_default().push(set);
        } else if set.model.shape.replicas > 1
            && Application::of(set).is_some_and(Application::expects_preparation)
        {
            // Tempo's chart puts its live-store in no group.
            check_preparation("It does not opt", &[set], report);
        }
    }
    let watchers = &facts.watchers;
    for ((namespace, group), sets) in groups {
        // With rollouts turned off, nothing would ever update an OnDelete set.
        if !watchers.all(namespace, |watcher| watcher.config.rollouts.is_none()) {
            check_update_strategy(facts, group, &sets, report);
        }
        check_preparation(&format!("No set of the group {group} opts"), &sets, report);
    }
}

fn names(sets: &[&Set<'_>]) -> String {
    first_few(sets.iter().map(|set| set.object.name()))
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

/// `opening` begins the finding's sentence, up to "in to preparation".
fn check_preparation(opening: &str, sets: &[&Set<'_>], report: &mut Report) {
    let is_called = |set: &&Set<'_>| set.prepares() || set.model.settings.has(following::DELAY);
    if sets.iter().any(is_called) {
        return;
    }
    let mut exposed = sets.to_vec();
    exposed.retain(|set| {
        // No set has opted in, so one that has the label has said "false" on purpose.
        !set.forbids_downscale()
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
    report.find(
        Code::GroupUnprepared,
        first.object,
        format!(
            "{opening} in to preparation, so a scale-down of {} stops \
             pods that have not handed over their data.",
            names(&exposed)
        ),
        format!("{fix} If the pods need no preparation, set the label {PREPARE} to \"false\"."),
    );
}
