//! Picks the servers and their webhooks out of an inventory, and works out which webhook reaches
//! which server. Most checks start from the resulting [`Installation`].

use std::{ffi::OsString, path::Path};

use http::Uri;
use serde_json::{Value, json};

use super::inventory::{
    DEPLOYMENTS, Inventory, MUTATING, NAMESPACES, Object, SERVICES, VALIDATING,
};
use crate::{
    cluster::{
        leader_label,
        paths::Resource,
        registrations::{INJECT_LABEL, OWNER_LABEL},
    },
    commands::json::{arguments, entries, items, lists, text},
    config::{Config, flags},
    controller::certificates::{SelfSigned, Source},
    model::text::parse_bool,
};

// These are the webhook routes, as they appear after `/admission/` in a registration's path.
pub const NO_DOWNSCALE: &str = "no-downscale";
pub const PREPARE: &str = "prepare-downscale";
pub const MUTATE: &str = "mutate-downscale";
pub const EVICTION: &str = "pod-eviction";
pub const VALIDATION: &str = "zpdb-validation";
pub const GUARD_DELETE: &str = "guard-delete";
pub const ADOPTION: &str = "adoption";
const OLD_KRUISE: &str = "kruise-v1alpha1";

/// The API server gives every namespace this label, with the namespace's name as its value.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The servers and the webhooks that bear on the namespaces being checked.
pub struct Installation<'a> {
    pub servers: Vec<Server<'a>>,
    pub hooks: Vec<Hook<'a>>,
}

/// A Deployment of stepdown or of rollout-operator.
pub struct Server<'a> {
    pub object: &'a Object,
    pub container: &'a Value,
    pub is_rollout_operator: bool,
    /// Whether it has `-leader-election.enabled`, which is known even if its other flags are not.
    pub has_election: bool,
    pub config: Result<Config, Unparsed>,
}

/// Why a server's flags did not yield a configuration.
pub enum Unparsed {
    /// The flags are wrong, so the server cannot start.
    Invalid(String),
    /// The flags may be right, but we cannot know what they say.
    Opaque(String),
}

/// A webhook that points at one of our routes.
pub struct Hook<'a> {
    /// The webhook configuration that holds the webhook.
    pub object: &'a Object,
    /// The webhook's own entry in that configuration.
    pub json: &'a Value,
    pub route: &'static str,
}

impl<'a> Installation<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let configurations = inventory.all(VALIDATING).chain(inventory.all(MUTATING));
        let hooks = configurations.flat_map(|object| {
            items(&object.json, "/webhooks")
                .iter()
                .filter_map(move |json| Hook::new(object, json))
        });
        let concerns_us = |hook: &Hook<'_>| {
            inventory.scope.namespace().is_none_or(|namespace| {
                hook.selects(inventory, namespace)
                    || hook.service().is_some_and(|(home, _)| home == namespace)
            })
        };
        let hooks: Vec<_> = hooks.filter(concerns_us).collect();
        // A server in another namespace matters only if one of these webhooks calls it.
        let is_relevant = |server: &Server<'_>| {
            inventory.scope.covers(server.object.namespace())
                || hooks.iter().any(|hook| hook.reaches(inventory, server))
        };
        let servers = inventory
            .all(DEPLOYMENTS)
            .filter_map(Server::new)
            .filter(is_relevant)
            .collect();
        Self { servers, hooks }
    }

    /// Finds the server that answers a webhook.
    pub fn server_of(&self, inventory: &Inventory, hook: &Hook<'_>) -> Option<&Server<'a>> {
        self.servers
            .iter()
            .find(|server| hook.reaches(inventory, server))
    }
}

impl<'a> Server<'a> {
    /// Recognizes a server by the name of its image or, failing that, by its flags.
    fn new(object: &'a Object) -> Option<Self> {
        items(&object.json, "/spec/template/spec/containers")
            .iter()
            .find_map(|container| {
                let args = arguments(container, object.namespace());
                // Only the last part of the image's path counts, because the registry or the
                // organization may bear either product's name.
                let image = text(container, "/image")
                    .rsplit('/')
                    .next()
                    .unwrap_or_default();
                let is_rollout_operator = image.starts_with("rollout-operator");
                let is_named =
                    is_rollout_operator || image.split([':', '@']).next() == Some("stepdown");
                let has_server_flags = flag(&args, "kubernetes.namespace").is_some()
                    && flag(&args, "server-tls.enabled").is_some();
                (is_named || has_server_flags).then(|| {
                    let has_election = flag(&args, "leader-election.enabled")
                        .is_some_and(|value| parse_bool(value) != Some(false));
                    let config = configure(args, object.namespace(), is_rollout_operator);
                    Self {
                        object,
                        container,
                        is_rollout_operator,
                        has_election,
                        config,
                    }
                })
            })
    }

    pub fn product(&self) -> &'static str {
        if self.is_rollout_operator {
            "rollout-operator"
        } else {
            "stepdown"
        }
    }

    pub fn replicas(&self) -> u64 {
        self.object.json["spec"]["replicas"].as_u64().unwrap_or(1)
    }

    /// Returns the name of the service account that the server's pods run as.
    pub fn account(&self) -> &str {
        let names = [
            "/spec/template/spec/serviceAccountName",
            "/spec/template/spec/serviceAccount",
        ];
        names
            .into_iter()
            .map(|pointer| text(&self.object.json, pointer))
            .find(|name| !name.is_empty())
            .unwrap_or("default")
    }

    fn certificate_source(&self) -> Option<&Source> {
        let config = self.config.as_ref().ok()?;
        let https = config.https.as_ref()?;
        Some(&https.certificate.source)
    }

    pub fn self_signed(&self) -> Option<&SelfSigned> {
        if let Source::SelfSigned(options) = self.certificate_source()? {
            Some(options)
        } else {
            None
        }
    }

    /// Says where the server's certificate is kept, if it is kept in a Secret.
    pub fn secret(&self) -> Option<SecretKeys<'_>> {
        match self.certificate_source()? {
            Source::SelfSigned(options) => {
                let namespace = &self.config.as_ref().ok()?.home;
                Some(SecretKeys {
                    namespace,
                    name: &options.secret,
                    cert: "cert",
                    key: "key",
                })
            }
            Source::Files { cert, key } => {
                let holds_both_files = |mount: &&Value| {
                    [cert, key]
                        .iter()
                        .all(|file| file.parent() == Some(Path::new(text(mount, "/mountPath"))))
                };
                let mount = items(self.container, "/volumeMounts")
                    .iter()
                    .find(holds_both_files)?;
                let volumes = items(&self.object.json, "/spec/template/spec/volumes");
                let volume = volumes
                    .iter()
                    .find(|volume| volume["name"] == mount["name"])?;
                let secret = &volume["secret"];
                // `items` renames the keys, so the files' names would not tell us which keys to
                // read.
                if !secret["items"].is_null() {
                    return None;
                }
                Some(SecretKeys {
                    namespace: self.object.namespace(),
                    name: secret["secretName"].as_str()?,
                    cert: cert.file_name()?.to_str()?,
                    key: key.file_name()?.to_str()?,
                })
            }
        }
    }
}

/// A Secret, and the keys in it that hold a certificate and its private key.
pub struct SecretKeys<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub cert: &'a str,
    pub key: &'a str,
}

/// Finds a flag's value, whether it follows `=` or is the next argument.
pub fn flag<'a>(args: &'a [String], name: &str) -> Option<&'a str> {
    args.iter().enumerate().find_map(|(position, arg)| {
        match arg.trim_start_matches('-').strip_prefix(name)? {
            "" => Some(args.get(position + 1).map_or("", String::as_str)),
            rest => rest.strip_prefix('='),
        }
    })
}

/// Parses a container's arguments with the server's own flag parser.
fn configure(
    mut args: Vec<String>,
    namespace: &str,
    is_rollout_operator: bool,
) -> Result<Config, Unparsed> {
    if args.iter().any(|arg| arg.contains("$(")) {
        return Err(Unparsed::Opaque(
            "a flag takes its value from a variable that the Deployment does not show".into(),
        ));
    }
    // A server that watches several namespaces takes its pod's namespace as its home. We do not run
    // in that pod, so we pass the Deployment's namespace as a flag.
    let watches_several =
        flag(&args, "kubernetes.namespace").is_some_and(|value| value.contains([',', '*']));
    if watches_several && flag(&args, "kubernetes.home-namespace").is_none() {
        args.push(format!("-kubernetes.home-namespace={namespace}"));
    }
    let command_line = std::iter::once("stepdown".into())
        .chain(args)
        .map(OsString::from);
    flags::parse_quietly(command_line).map_err(|why| {
        // rollout-operator may have newer flags than those that we know.
        if is_rollout_operator {
            Unparsed::Opaque(why)
        } else {
            Unparsed::Invalid(why)
        }
    })
}

impl<'a> Hook<'a> {
    fn new(object: &'a Object, json: &'a Value) -> Option<Self> {
        let address = json["clientConfig"]["url"]
            .as_str()
            .unwrap_or(text(json, "/clientConfig/service/path"));
        let (_, route) = address.rsplit_once("/admission/")?;
        let route = [
            NO_DOWNSCALE,
            PREPARE,
            MUTATE,
            EVICTION,
            VALIDATION,
            GUARD_DELETE,
            ADOPTION,
            OLD_KRUISE,
        ]
        .into_iter()
        .find(|known| *known == route)?;
        Some(Self {
            object,
            json,
            route,
        })
    }

    pub fn name(&self) -> &str {
        text(self.json, "/name")
    }

    /// Returns the namespace and the name of the Service that the webhook calls, or `None` if it
    /// calls a URL.
    pub fn service(&self) -> Option<(&'a str, &'a str)> {
        let service = self
            .json
            .pointer("/clientConfig/service")
            .filter(|service| service.is_object())?;
        Some((text(service, "/namespace"), text(service, "/name")))
    }

    /// Returns the port of the Service that the webhook calls.
    pub fn port(&self) -> u64 {
        let port = &self.json["clientConfig"]["service"]["port"];
        port.as_u64().unwrap_or(443)
    }

    /// Returns the host name that the API server expects in the server's certificate.
    pub fn host(&self) -> Option<String> {
        let of_url = || {
            let url: Uri = text(self.json, "/clientConfig/url").parse().ok()?;
            let host = url.host()?.trim_matches(['[', ']', '.']);
            Some(host.to_ascii_lowercase())
        };
        self.service()
            .map(|(namespace, name)| format!("{name}.{namespace}.svc"))
            .or_else(of_url)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.object.json["metadata"]["labels"][key].as_str()
    }

    /// Whether the webhook's labels ask the server in the namespace `home` to write its `caBundle`.
    pub fn wants_bundle_from(&self, home: &str) -> bool {
        self.label(INJECT_LABEL) == Some("true") && self.label(OWNER_LABEL) == Some(home)
    }

    /// Whether the webhook's `namespaceSelector` tests any label besides the namespace's name.
    pub fn selects_by_label(&self) -> bool {
        let expression_keys = items(self.json, "/namespaceSelector/matchExpressions")
            .iter()
            .map(|expression| text(expression, "/key"));
        let label_keys =
            entries(self.json, "/namespaceSelector/matchLabels").map(|(key, _)| key.as_str());
        expression_keys
            .chain(label_keys)
            .any(|key| key != NAME_LABEL)
    }

    /// Whether calls to this webhook end up at the server's pods.
    fn reaches(&self, inventory: &Inventory, server: &Server<'_>) -> bool {
        let home = server.object.namespace();
        let Some((namespace, name)) = self.service() else {
            // A URL cannot be traced to pods, so the owner label is all there is to go by.
            return self.label(OWNER_LABEL) == Some(home);
        };
        if namespace != home {
            return false;
        }
        let Some(service) = inventory.get(SERVICES, namespace, name) else {
            return false;
        };
        let pod_labels = &server.object.json["spec"]["template"]["metadata"]["labels"];
        let mut selector = entries(&service.json, "/spec/selector").peekable();
        let is_on_pods = |(key, value): (&String, &Value)| {
            // The pods give themselves the leader label, so their template does not show it.
            pod_labels[key] == *value
                || (server.has_election && key == leader_label::KEY && value == "true")
        };
        // A Service without a selector selects no pods.
        selector.peek().is_some() && selector.all(is_on_pods)
    }

    pub fn ignores_failures(&self) -> bool {
        self.json["failurePolicy"] == "Ignore"
    }

    pub fn has_object_selector(&self) -> bool {
        entries(self.json, "/objectSelector/matchLabels")
            .next()
            .is_some()
            || !items(self.json, "/objectSelector/matchExpressions").is_empty()
    }

    /// Whether one of the webhook's rules matches this operation. An empty `subresource` means the
    /// object itself.
    pub fn covers(&self, operation: &str, resource: Resource, subresource: &str) -> bool {
        let matches = |pattern: &str| {
            let (parent, child) = pattern.split_once('/').unwrap_or((pattern, ""));
            (parent == "*" || parent == resource.plural) && (child == "*" || child == subresource)
        };
        items(self.json, "/rules").iter().any(|rule| {
            lists(rule, "/operations", operation)
                && lists(rule, "/apiGroups", resource.group())
                && items(rule, "/resources")
                    .iter()
                    .filter_map(Value::as_str)
                    .any(matches)
        })
    }

    /// Whether the webhook's `namespaceSelector` matches the namespace. If the namespace's labels
    /// are unknown, any condition that is not on its name is taken to hold.
    pub fn selects(&self, inventory: &Inventory, namespace: &str) -> bool {
        let known = inventory.get(NAMESPACES, "", namespace);
        let holds = |key: &str, operator: &str, values: &[Value]| {
            let value = match known {
                _ if key == NAME_LABEL => json!(namespace),
                Some(known) => known.json["metadata"]["labels"][key].clone(),
                None => return true,
            };
            match operator {
                "In" => values.contains(&value),
                "NotIn" => !values.contains(&value),
                "Exists" => !value.is_null(),
                _ => value.is_null(),
            }
        };
        entries(self.json, "/namespaceSelector/matchLabels")
            .all(|(key, value)| holds(key, "In", std::slice::from_ref(value)))
            && items(self.json, "/namespaceSelector/matchExpressions")
                .iter()
                .all(|expression| {
                    holds(
                        text(expression, "/key"),
                        text(expression, "/operator"),
                        items(expression, "/values"),
                    )
                })
    }
}
