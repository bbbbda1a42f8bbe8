//! Checks that a webhook's Service forwards to the port on which the server serves HTTPS.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Facts;
use crate::commands::{
    doctor::{
        installation::Server,
        inventory::SERVICES,
        report::{Code, Report},
    },
    json::items,
};

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    let inventory = facts.inventory;
    let mut seen = BTreeSet::new();
    for hook in &facts.installation.hooks {
        let port = hook.port();
        // A Service, a port or a server that is missing has a finding of its own.
        if let Some((namespace, name)) = hook.service()
            && seen.insert((namespace, name, port))
            && let Some(service) = inventory.get(SERVICES, namespace, name)
            && let Some(entry) = items(&service.json, "/spec/ports")
                .iter()
                .find(|entry| entry["port"] == port)
            && let Some(server) = facts.installation.server_of(inventory, hook)
            && let Ok(config) = &server.config
            && let Some(https) = &config.https
            && let Some(target) = wrong_target(entry, server, https.port)
        {
            let listens = https.port;
            report.find(
                Code::ServiceTargetPort,
                service,
                format!(
                    "Its port {port} leads to {target}, but {} serves the webhooks on {listens}.",
                    server.object
                ),
                format!("Set that port's targetPort to {listens}."),
            );
        }
    }
}

/// Describes where a port of the Service leads, unless webhooks are answered there.
fn wrong_target(entry: &Value, server: &Server<'_>, listens: u16) -> Option<String> {
    let pod = &server.object.json["spec"]["template"]["spec"];
    let containers = items(pod, "/containers").iter();
    let containers = containers.chain(items(pod, "/initContainers"));
    let declared = || {
        containers.clone().flat_map(|container| {
            let ports = items(container, "/ports").iter();
            ports.map(move |port| (container, port))
        })
    };
    let number = match &entry["targetPort"] {
        Value::String(name) => match declared().find(|(_, port)| port["name"] == *name) {
            Some((_, port)) => &port["containerPort"],
            None => return Some(format!("the name {name}, which no container's port has")),
        },
        // Kubernetes takes an absent target, or 0, to be the Service's own port.
        target if target.is_null() || *target == 0 => &entry["port"],
        target => target,
    };
    // Another container that declares the port may be a proxy in front of the server.
    let is_proxied = declared().any(|(container, port)| {
        !std::ptr::eq(container, server.container) && port["containerPort"] == *number
    });
    (*number != listens && !is_proxied).then(|| format!("port {number} of the pods"))
}
