//! Checks the permissions that a server needs on the objects that its sets mirror.

use super::{
    Facts,
    access::Audit,
    mirrors::{known_resource, names_itself},
};
use crate::{
    cluster::permissions::{Need, Place},
    commands::doctor::report::{Code, Report},
    model::{following::WRITE_BACK, scope::Scope},
};

/// Checks that the server may read each mirrored count, and write the set's own count back.
pub fn check(audit: &Audit<'_>, facts: &Facts<'_>, report: &mut Report) {
    for set in facts.sets.iter().filter(|set| audit.watches(set)) {
        // No permission would help a set that mirrors itself.
        let Some(mirror) = set.mirror().filter(|mirror| !names_itself(set, mirror)) else {
            continue;
        };
        let discovered = || {
            let key = (mirror.group.clone(), mirror.kind.clone());
            facts.inventory.mirrored_kinds.get(&key)?.clone().ok()?
        };
        let Some(resource) = known_resource(&mirror).or_else(discovered) else {
            continue;
        };
        let scope = [Scope::Namespace(set.model.namespace.clone())];
        let mut require = |verbs, subresource, cost: &str| {
            let need = Need {
                verbs,
                resource,
                place: Place::Watched,
                name: Some(&mirror.name),
            };
            audit.require_in(need, subresource, &scope, Code::RbacMissing, cost, report);
        };
        let kind = &mirror.kind;
        require(&["get"], "/scale", &format!("sets cannot mirror a {kind}"));
        if mirror.write_back {
            let cost = format!(
                "a set cannot write its count back to a {kind}, where autoscalers read it. If \
                 none does, set {WRITE_BACK} to \"false\""
            );
            require(&["patch"], "/status", &cost);
        }
    }
}
