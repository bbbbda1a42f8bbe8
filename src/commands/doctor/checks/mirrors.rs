//! Checks the sets that mirror another object's replica count: the reference must be one that can
//! resolve, and the set's manifest must leave the count alone.

use serde_json::Value;

use super::Facts;
use crate::{
    cluster::{objects::Manager, paths::Resource},
    commands::{
        doctor::{
            inventory::{Inventory, Set, TEMPLATES},
            report::{Code, Report},
        },
        json::{items, text},
    },
    model::{
        following::{MIRROR_API_VERSION, MIRROR_KIND, MIRROR_NAME, Reference},
        workload::Kind,
    },
};

const CHECK: &str = "followers";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const REPLICATION_CONTROLLERS: Resource = Resource {
    api_version: "v1",
    plural: "replicationcontrollers",
};

/// The kinds that are known to have a `/scale`. For the core and `apps` groups these are all.
fn scalable_kinds() -> impl Iterator<Item = (&'static str, Resource)> {
    let workloads = [
        Kind::StatefulSet,
        Kind::AdvancedStatefulSet,
        Kind::Deployment,
        Kind::ReplicaSet,
    ];
    let workloads = workloads.map(|kind| (kind.name(), Resource::of(kind)));
    workloads.into_iter().chain([
        (TEMPLATES.name, TEMPLATES.resource),
        ("ReplicationController", REPLICATION_CONTROLLERS),
    ])
}

/// Returns the resource of a mirrored kind, if that is known without asking a cluster.
pub fn known_resource(mirror: &Reference) -> Option<Resource> {
    scalable_kinds()
        .find(|(kind, resource)| *kind == mirror.kind && resource.group() == mirror.group)
        .map(|(_, resource)| resource)
}

/// Whether the mirrored object is the set that mirrors it.
pub fn names_itself(set: &Set<'_>, mirror: &Reference) -> bool {
    let own = &set.model.key;
    mirror.name == own.name && mirror.kind == own.kind.name() && mirror.group == own.kind.group()
}

pub(super) fn check(facts: &Facts<'_>, report: &mut Report) {
    for set in &facts.sets {
        let Some(mirror) = set.mirror() else { continue };
        let namespace = set.object.namespace();
        let fault = if facts
            .watchers
            .all(namespace, |watcher| !watcher.config.rules.follows)
        {
            Some((
                "the server runs with -scaling.enabled=false".to_owned(),
                format!("Turn that flag on, or remove {MIRROR_NAME}."),
            ))
        } else {
            why_unresolvable(facts.inventory, set, &mirror, report)
        };
        let source = format!("{}/{}", mirror.kind, mirror.name);
        if let Some((why, fix)) = fault {
            let problem = format!("It can never take its count from {source}, because {why}.");
            report.find(Code::MirrorUnresolvable, set.object, problem, fix);
        } else if manifest_sets_count(&set.object.json) {
            report.find(
                Code::MirrorSetsReplicas,
                set.object,
                format!(
                    "It mirrors {source}, but its manifest also sets spec.replicas. Applying a \
                     higher count starts pods that are then scaled away again."
                ),
                format!("Leave spec.replicas out of its manifest, and scale {source} instead."),
            );
        }
    }
}

/// Returns the reason why the reference can never resolve, and the fix.
fn why_unresolvable(
    inventory: &Inventory,
    set: &Set<'_>,
    mirror: &Reference,
    report: &mut Report,
) -> Option<(String, String)> {
    let Reference { group, kind, .. } = mirror;
    if names_itself(set, mirror) {
        let fix = format!("Name another object in {MIRROR_NAME}.");
        return Some(("that is the set itself".to_owned(), fix));
    }
    if known_resource(mirror).is_some() {
        return None;
    }
    let is_known_group = ["", "apps", TEMPLATES.resource.group()].contains(&group.as_str());
    if !is_known_group {
        // Files cannot tell what another group serves, so only a cluster's answer counts.
        match inventory.mirrored_kinds.get(&(group.clone(), kind.clone())) {
            None => {
                report.skip(
                    CHECK,
                    format!(
                        "only a cluster can tell whether the group {group} has the kind {kind}"
                    ),
                );
                return None;
            }
            Some(Ok(None)) => {}
            Some(Ok(Some(_))) => return None,
            Some(Err(why)) => {
                report.fail(CHECK, why);
                return None;
            }
        }
    }
    let why = match group.as_str() {
        "" => format!("without a group in {MIRROR_API_VERSION} it is looked for in the core group"),
        _ => format!("the group {group} has no such kind with a /scale"),
    };
    let fix = match scalable_kinds().find(|(known, _)| known.eq_ignore_ascii_case(kind)) {
        Some((known, resource)) if known == kind => {
            format!("Set {MIRROR_API_VERSION} to {}.", resource.api_version)
        }
        Some((known, _)) => format!("Set {MIRROR_KIND} to {known}."),
        None => format!("Correct {MIRROR_KIND} and {MIRROR_API_VERSION}, or install that CRD."),
    };
    Some((why, fix))
}

/// Whether the manifest that the set comes from has `spec.replicas`.
fn manifest_sets_count(set: &Value) -> bool {
    let has_count = |manifest: &Value| !manifest["spec"]["replicas"].is_null();
    if text(set, "/metadata/uid").is_empty() {
        return has_count(set);
    }
    // A stored set always has a count, so only the record of an apply shows what its manifest said.
    let last_applied = set["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last_applied = last_applied.and_then(|json| json.parse::<Value>().ok());
    last_applied.is_some_and(|manifest| has_count(&manifest))
        || items(set, "/metadata/managedFields")
            .iter()
            .map(Manager::of)
            .any(|manager| manager.is_apply() && manager.owns_count() && !manager.is_our_claim())
}
