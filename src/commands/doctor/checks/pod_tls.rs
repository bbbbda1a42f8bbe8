//! Checks that the server has an authority to trust wherever it calls a pod over HTTPS.

use super::Facts;
use crate::{
    commands::doctor::{
        drain_plans::actions,
        report::{Code, Report},
    },
    model::plan::Action,
};

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    for set in &facts.sets {
        let has_no_authority = facts.watchers.all(set.object.namespace(), |watcher| {
            !watcher.server.is_rollout_operator && watcher.config.pods.ca_file.is_none()
        });
        if !has_no_authority || !set.model.key.kind.is_stateful() {
            continue;
        }
        let plans = [
            facts.drain_plans.for_scale_down(set),
            facts.drain_plans.for_restart(set),
        ];
        let mut actions = plans.iter().flat_map(actions);
        // A Secret may hold the authority. The doctor does not look at its data.
        if actions.any(Action::needs_the_servers_authority) {
            let or_secret = match set.drain_plan() {
                Some(_) => ", or give the plan a Secret that has ca.crt",
                None => "",
            };
            report.find(
                Code::PodCaMissing,
                set.object,
                "Its pods are called over HTTPS, but the server trusts no authority, so every such \
                 call fails.",
                format!("Give the server -pods.tls.ca-file{or_secret}."),
            );
        }
    }
}
