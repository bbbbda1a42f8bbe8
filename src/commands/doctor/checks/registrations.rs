//! Checks the webhook configurations: every request that can remove a pod must match a webhook, and
//! that webhook must lead to a server.

use std::collections::BTreeMap;

use super::{Facts, holding};
use crate::{
    cluster::paths::{PODS, Resource},
    commands::{
        doctor::{
            installation::{ADOPTION, EVICTION, GUARD_DELETE, Hook, MUTATE, NO_DOWNSCALE, PREPARE},
            inventory::{
                BUDGETS, DEPLOYMENTS, KRUISE_SETS, MUTATING, NAMESPACES, Object, SERVICES, SETS,
                VALIDATING,
            },
            report::{Code, Report},
        },
        json::items,
    },
    model::{names::first_few, settings},
};

const CHECK: &str = "registrations";

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    let Facts {
        inventory,
        installation,
        ..
    } = facts;
    if !inventory.has(&[VALIDATING, MUTATING], CHECK, report) {
        return;
    }
    if !inventory.is_live && installation.hooks.is_empty() {
        report.skip(
            CHECK,
            "the files hold no webhook of stepdown or rollout-operator, so no caBundle either",
        );
        // A chart that brings the server should bring its webhooks, and some do not.
        if installation.servers.is_empty() {
            return;
        }
    }
    check_coverage(facts, report);
    for hook in &installation.hooks {
        if [NO_DOWNSCALE, PREPARE, EVICTION].contains(&hook.route) {
            check_gaps(facts, hook, report);
        }
        check_service(facts, hook, report);
    }
}

/// Checks that each set and budget that relies on a webhook is covered by one.
fn check_coverage(facts: &Facts<'_>, report: &mut Report) {
    let Facts {
        inventory,
        installation,
        sets,
        ..
    } = facts;
    // Objects are grouped by the webhook that they need, so that a missing one is reported once.
    let mut relying = BTreeMap::<_, (Resource, Vec<&Object>)>::new();
    let watchers = &facts.watchers;
    let of_sets = sets.iter().flat_map(|set| {
        let own = Resource::of(set.model.key.kind);
        let json = &set.object.json;
        let is_guarded = |object: &serde_json::Value| {
            set.model.key.kind.is_stateful()
                && object["metadata"]["labels"][settings::GUARD_DELETE] == "true"
        };
        // rollout-operator has no webhook for a set that is created over orphaned pods.
        let guards_adoption = set.model.key.kind.is_stateful()
            && (set.prepares() || set.forbids_downscale())
            && watchers.all(set.object.namespace(), |watcher| {
                !watcher.server.is_rollout_operator
            });
        let routes = [
            (ADOPTION, own, guards_adoption),
            (NO_DOWNSCALE, own, set.forbids_downscale()),
            (PREPARE, own, set.prepares()),
            (MUTATE, own, holding::is_relied_on(facts, set)),
            (EVICTION, PODS, set.drain_plan().is_some()),
            (GUARD_DELETE, own, is_guarded(json)),
            (GUARD_DELETE, PODS, is_guarded(&json["spec"]["template"])),
        ];
        routes
            .into_iter()
            .filter(|(.., is_needed)| *is_needed)
            .map(|(route, resource, _)| (route, resource, set.object))
    });
    let of_budgets = inventory
        .in_scope(BUDGETS)
        .map(|budget| (EVICTION, PODS, budget));
    for (route, resource, object) in of_sets.chain(of_budgets) {
        let key = (object.namespace(), route, resource.to_string());
        let (_, objects) = relying.entry(key).or_insert((resource, Vec::new()));
        objects.push(object);
    }
    for ((namespace, route, _), (resource, objects)) in relying {
        let (operation, subresource) = match route {
            EVICTION => ("CREATE", "eviction"),
            ADOPTION => ("CREATE", ""),
            GUARD_DELETE => ("DELETE", ""),
            _ => ("UPDATE", ""),
        };
        let mut hooks = installation.hooks.iter().filter(|hook| hook.route == route);
        let hook = hooks.find(|hook| {
            hook.selects(inventory, namespace) && hook.covers(operation, resource, subresource)
        });
        let names = first_few(objects.iter().map(|object| object.name()));
        let Some(hook) = hook else {
            let rule = match route {
                EVICTION => "pods/eviction".to_owned(),
                ADOPTION | GUARD_DELETE => resource.to_string(),
                _ => format!("{resource} and {}/scale", resource.plural),
            };
            report.find(
                Code::RegistrationMissing,
                objects[0],
                format!(
                    "No {route} webhook covers {resource} in {namespace}, and it is \
                    needed by {names}."
                ),
                format!(
                    "Register /admission/{route} for {operation} of {rule}, with a \
                    namespaceSelector that takes in {namespace}."
                ),
            );
            continue;
        };
        if route == MUTATE {
            holding::check(facts, namespace, report);
        }
        if inventory.get(NAMESPACES, "", namespace).is_none() && hook.selects_by_label() {
            report.skip(
                CHECK,
                format!(
                    "the labels of the namespace {namespace} are unknown, and are taken to match"
                ),
            );
        }
        if let Some(server) = installation.server_of(inventory, hook)
            && let Ok(config) = &server.config
            && !config.scopes.iter().any(|scope| scope.covers(namespace))
        {
            let problem =
                format!("Its webhooks cover {namespace}, but it does not watch that namespace.");
            let fix = format!("Add {namespace} to -kubernetes.namespace.");
            report.find(Code::NamespaceNotWatched, server.object, problem, fix);
        }
    }
}

/// Reports the ways in which a request can slip past a webhook that is registered.
fn check_gaps(facts: &Facts<'_>, hook: &Hook<'_>, report: &mut Report) {
    let name = hook.name();
    for resource in [SETS, KRUISE_SETS, DEPLOYMENTS].map(|kind| kind.resource) {
        // A second webhook may take `/scale`, to do without the first one's objectSelector.
        let takes_scale = |other: &Hook<'_>| {
            other.route == hook.route
                && other.json["namespaceSelector"] == hook.json["namespaceSelector"]
                && other.covers("UPDATE", resource, "scale")
        };
        if hook.covers("UPDATE", resource, "") && !facts.installation.hooks.iter().any(takes_scale)
        {
            report.find(
                Code::RegistrationOmitsScale,
                hook.object,
                format!(
                    "{name} omits the /scale of {resource}, so kubectl scale and \
                    autoscalers go unguarded."
                ),
                format!("Add {}/scale to the rule's resources.", resource.plural),
            );
        }
    }
    let takes_scale = [SETS, KRUISE_SETS, DEPLOYMENTS]
        .iter()
        .any(|kind| hook.covers("UPDATE", kind.resource, "scale"));
    if hook.has_object_selector() && (takes_scale || hook.route == EVICTION) {
        report.find(
            Code::RegistrationObjectSelector,
            hook.object,
            format!(
                "{name} has an objectSelector. A Scale or an Eviction has no labels, so it \
                 cannot be selected by them."
            ),
            "Remove the objectSelector. To narrow the webhook, use matchConditions.",
        );
    }
    if hook.ignores_failures() {
        let problem = format!(
            "{name} ignores failures, so pods go unguarded whenever the server is down or slow."
        );
        report.find(
            Code::RegistrationIgnoresFailures,
            hook.object,
            problem,
            "Set failurePolicy: Fail.",
        );
    }
}

/// Checks that the webhook's Service exists, has the port, and selects the server's pods.
fn check_service(facts: &Facts<'_>, hook: &Hook<'_>, report: &mut Report) {
    let Facts {
        inventory,
        installation,
        ..
    } = facts;
    let Some((namespace, name)) = hook.service() else {
        return;
    };
    if !inventory.has(&[SERVICES, DEPLOYMENTS], CHECK, report) {
        return;
    }
    let port = hook.port();
    let has_server = installation
        .servers
        .iter()
        .any(|server| server.object.namespace() == namespace);
    let fault = match inventory.get(SERVICES, namespace, name) {
        None if inventory.is_live => "does not exist".to_owned(),
        None => {
            return report.skip(
                CHECK,
                format!("the webhooks' Service, {namespace}/{name}, is not in the files"),
            );
        }
        Some(service)
            if items(&service.json, "/spec/ports")
                .iter()
                .all(|entry| entry["port"] != port) =>
        {
            format!("has no port {port}")
        }
        Some(_) if has_server && installation.server_of(inventory, hook).is_none() => {
            "does not select the server's pods".to_owned()
        }
        Some(_) => return,
    };
    report.find(
        Code::RegistrationService,
        hook.object,
        format!("It calls the Service {namespace}/{name}, which {fault}."),
        "Make clientConfig.service name a Service, and a port, that lead to the server's \
         HTTPS port.",
    );
}
