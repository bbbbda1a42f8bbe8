//! Chooses the scale-downs that [`super::super::live`] tries as dry runs, and interprets the
//! answers. A dry run is the only proof that the API server really reaches a webhook.

use std::collections::BTreeMap;

use super::Facts;
use crate::{
    cluster::{client::Error, paths::Resource},
    commands::{
        doctor::{
            installation::{Hook, PREPARE},
            inventory::{DryRun, Inventory},
            report::{Code, Report},
        },
        json::items,
    },
    model::workload::Workload,
};

const CHECK: &str = "dry-run";

/// Chooses, in each namespace, one set that must not shrink and one whose pods are prepared,
/// because a different webhook guards each of the two.
pub fn choose(inventory: &Inventory) -> Vec<Workload> {
    let mut sets = inventory.sets(&mut Report::default());
    sets.retain(|set| set.model.shape.replicas > 0 && (set.forbids_downscale() || set.prepares()));

    let mut chosen = BTreeMap::new();
    for set in sets {
        let key = (set.model.namespace.clone(), set.forbids_downscale());
        chosen.insert(key, set.model);
    }
    chosen.into_values().collect()
}

pub(super) fn check(facts: &Facts<'_>, report: &mut Report) {
    if !facts.inventory.is_live {
        report.skip(
            CHECK,
            "it needs a cluster, and so do ready replicas and installed CRDs",
        );
    } else if facts.inventory.dry_runs.is_empty() {
        report.skip(
            CHECK,
            "found no guarded set with a pod to try a scale-down on",
        );
    }
    for run in &facts.inventory.dry_runs {
        judge(facts, run, report);
    }
}

/// Reports whether a dry run's answer shows that the webhook was reached, unreachable or bypassed.
fn judge(facts: &Facts<'_>, DryRun { set, answer }: &DryRun, report: &mut Report) {
    let Facts {
        inventory,
        installation,
        sets,
        ..
    } = facts;
    let Some(found) = sets.iter().find(|candidate| candidate.model == *set) else {
        return;
    };
    let hooks = || {
        installation
            .hooks
            .iter()
            .filter(|hook| hook.selects(inventory, &set.namespace))
    };
    let names_ours = |message: &str| {
        hooks().any(|hook| message.contains(&format!("webhook \"{}\"", hook.name())))
    };
    // No request can pass such a webhook without its answer, so success proves that it answered.
    let is_unavoidable = |hook: &Hook<'_>| {
        hook.route == PREPARE
            && hook.covers("UPDATE", Resource::of(set.key.kind), "scale")
            && !(hook.ignores_failures() || hook.has_object_selector())
            && items(hook.json, "/matchConditions").is_empty()
    };
    // stepdown answers with a warning that says which pods it would call, or why it holds the scale-down.
    let held = format!("the scale-down of {} ", set.key.name);
    let is_ours = |warning: &String| warning.contains("dry run: ") || warning.contains(&held);
    let tried = format!(
        "dry run of a scale-down of {} in {}",
        set.key.name, set.namespace
    );
    let proof = format!("The API server reaches the webhook, as a {tried} showed.");
    match answer {
        Err(Error::Status { message, .. })
            if names_ours(message) && message.contains("denied the request") =>
        {
            report.prove(proof);
        }
        Err(Error::Status { message, .. }) if names_ours(message) => report.find(
            Code::WebhookUnreachable,
            found.object,
            format!("A dry run of its scale-down failed: {message}"),
            "Fix any other finding first. Then see that no firewall or NetworkPolicy keeps \
             the API server from the pods' HTTPS port.",
        ),
        Err(error) => report.fail(
            CHECK,
            format!("the {tried} did not get as far as the webhook: {error}"),
        ),
        Ok(warnings)
            if !found.forbids_downscale()
                && (warnings.iter().any(is_ours) || hooks().any(is_unavoidable)) =>
        {
            report.prove(proof);
        }
        Ok(_) => report.find(
            Code::WebhookBypassed,
            found.object,
            "A dry run of its scale-down passed with no sign of the webhook that should guard it.",
            "Fix any other finding first. Then look at the webhook's matchConditions and \
             selectors.",
        ),
    }
}
