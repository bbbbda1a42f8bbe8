//! Finds the flags that the server runs with, by reading its Deployment. `plan` and `status` need
//! them in order to reach the same decisions as the server.

use std::ffi::OsString;

use clap::Args;
use serde_json::Value;

use crate::{
    cluster::{
        client::Client,
        paths::{Resource, with_query},
    },
    commands::{
        json::{arguments, items, text},
        output::Failure,
    },
    config::{Config, flags},
    model::{scope::Scope, workload::Kind},
};

/// The label that the chart puts on the server's Deployment. In other namespaces, only Deployments
/// with this label are looked at.
const LABEL: &str = "app.kubernetes.io/name=stepdown";

#[derive(Debug, Default, Args)]
pub struct Overrides {
    /// A flag of the server, in place of what its Deployment says; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, global = true)]
    server_flag: Vec<String>,
}

/// The configuration of the server that watches a namespace.
pub struct Server {
    pub config: Config,
    /// Whether the configuration is only the default, because no Deployment was found and no flag
    /// was given.
    is_assumed: bool,
}

impl Server {
    /// Returns a note for the user if the configuration is only assumed.
    pub fn caveat(&self) -> Option<String> {
        let text = "found no Deployment of the server, so its default flags are assumed; see \
            --server-flag";
        self.is_assumed.then(|| text.to_owned())
    }
}

/// The servers that were found, and the configuration to assume for a namespace that has none.
pub(super) struct Servers {
    found: Vec<Server>,
    fallback: Server,
}

impl Servers {
    pub async fn find(
        client: &Client,
        scope: &Scope,
        overrides: &Overrides,
    ) -> Result<Self, Failure> {
        let overrides = &overrides.server_flag;
        let watched = format!(
            "-kubernetes.namespace={}",
            scope.namespace().unwrap_or("default")
        );
        let config = parse_flags([&watched].into_iter().chain(overrides))
            .map_err(|problem| Failure::new(format_args!("--server-flag: {problem}")))?;
        let mut servers = Self {
            found: Vec::new(),
            fallback: Server {
                config,
                is_assumed: overrides.is_empty(),
            },
        };

        let deployments = Resource::of(Kind::Deployment);
        let elsewhere = with_query(&deployments.within(&Scope::Cluster), "labelSelector", LABEL);
        // Look in the scope itself first, and in the whole cluster only if no server there watches
        // it.
        for path in [deployments.within(scope), elsewhere] {
            let keep_server = |deployment| servers.found.extend(server_in(&deployment, overrides));
            // A user who may not list Deployments still gets an answer, from the fallback.
            if let Err(error) = client.list(&path, keep_server).await
                && !error.is_denial()
            {
                return Err(error.into());
            }
            let is_done = scope
                .namespace()
                .is_none_or(|namespace| servers.watching(namespace).is_some());
            if is_done {
                break;
            }
        }
        Ok(servers)
    }

    pub fn of(&self, namespace: &str) -> &Server {
        self.watching(namespace).unwrap_or(&self.fallback)
    }

    fn watching(&self, namespace: &str) -> Option<&Server> {
        self.found.iter().find(|server| {
            server
                .config
                .scopes
                .iter()
                .any(|scope| scope.covers(namespace))
        })
    }
}

fn parse_flags<'a>(args: impl Iterator<Item = &'a String>) -> Result<Config, String> {
    flags::parse_quietly(
        [OsString::from("stepdown")]
            .into_iter()
            .chain(args.map(OsString::from)),
    )
}

/// Reads a server's configuration from a Deployment. A container is the server if its arguments are
/// a valid command line of ours, whatever its image is called.
fn server_in(deployment: &Value, overrides: &[String]) -> Option<Server> {
    // A Deployment that is scaled to zero answers no webhook.
    if deployment["spec"]["replicas"] == 0 {
        return None;
    }
    let namespace = text(deployment, "/metadata/namespace");
    let own_home = [format!("-kubernetes.home-namespace={namespace}")];
    let containers = items(deployment, "/spec/template/spec/containers");
    let config = containers.iter().find_map(|container| {
        let args = arguments(container, namespace);
        // The pod's own namespace is the default home only for a server that watches several.
        let config = parse_flags(own_home.iter().chain(&args).chain(overrides)).ok()?;
        let is_single = matches!(config.scopes[..], [Scope::Namespace(_)]);
        if is_single {
            parse_flags(args.iter().chain(overrides)).ok()
        } else {
            Some(config)
        }
    })?;
    Some(Server {
        config,
        is_assumed: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_deployment_is_recognized_and_a_given_flag_wins() {
        let mut deployment: Value =
            serde_saphyr::from_str(include_str!("../../../manifests/deployment.yaml")).unwrap();
        deployment["metadata"]["namespace"] = "mimir".into();
        let config = server_in(
            &deployment,
            &["-kubernetes.cluster-domain=example.org".into()],
        )
        .unwrap()
        .config;
        assert_eq!(config.scopes, [Scope::Namespace("mimir".into())]);
        assert_eq!(config.cluster_domain, "example.org");

        deployment["spec"]["template"]["spec"]["containers"][0]["args"] =
            ["-target=ingester"].into();
        assert!(server_in(&deployment, &[]).is_none());
    }
}
