//! Watches the webhook configurations that are labelled as this installation's, and writes their
//! `caBundle` for the certificate controller. They are watched and not read, since `get` may be
//! forbidden.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use http::Method;
use k8s_openapi::ByteString;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    client::{Client, Error},
    feed::{Feed, Health},
    objects::{Meta, Object, nullable},
    paths::Resource,
    watch,
};
use crate::{
    model::{scope::Scope, update::Update},
    process::{Process, lock},
    telemetry::metrics::Metrics,
};

pub const OWNER_LABEL: &str = "grafana.com/namespace";
pub const INJECT_LABEL: &str = "grafana.com/inject-rollout-operator-ca";
const API: &str = "admissionregistration.k8s.io/v1";
/// A strategic merge patch merges webhooks by name, so that nothing but the bundle is written.
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// The two resources, each with the value of the `type` label that its webhooks have in metrics.
pub(super) const KINDS: [(Resource, &str); 2] = [
    (
        Resource {
            api_version: API,
            plural: "validatingwebhookconfigurations",
        },
        "ValidatingWebhook",
    ),
    (
        Resource {
            api_version: API,
            plural: "mutatingwebhookconfigurations",
        },
        "MutatingWebhook",
    ),
];

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default, deserialize_with = "nullable")]
    webhooks: Vec<Webhook>,
}

impl Object for Configuration {
    fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: String,
    failure_policy: String,
    client_config: ClientConfig,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: ByteString,
}

/// One validating or mutating webhook configuration, as last seen.
#[derive(Debug, PartialEq)]
pub struct Registration {
    pub resource: Resource,
    pub name: String,
    version: String,
    wants_bundle: bool,
    webhooks: Vec<Webhook>,
}

impl Registration {
    /// Returns the `caBundle` of each of its webhooks.
    pub fn bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.webhooks
            .iter()
            .map(|webhook| webhook.client_config.ca_bundle.0.as_slice())
    }

    /// Writes the bundle into all of its webhooks. This conflicts if the registration has changed
    /// since it was seen, because it may no longer be ours, or may have a newer bundle.
    pub async fn set_bundle(&self, client: &Client, bundle: &[u8]) -> Result<(), Error> {
        let config = json!({"caBundle": ByteString(bundle.into())});
        let webhooks: Vec<_> = self
            .webhooks
            .iter()
            .map(|webhook| json!({"name": webhook.name, "clientConfig": config}))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": self.version}, "webhooks": webhooks});
        let path = self.resource.cluster_object(&self.name);
        client
            .write::<IgnoredAny>(Method::PATCH, &path, STRATEGIC_PATCH, &patch)
            .await
            .map(drop)
    }
}

/// The registrations that ask for the bundle, at one moment.
#[derive(Debug, Default, PartialEq)]
pub struct Targets {
    pub registrations: Vec<Arc<Registration>>,
    health: Vec<Health>,
}

impl Targets {
    /// Whether both watches are live, so that these are all the registrations that there are.
    pub fn is_complete(&self) -> bool {
        self.health.iter().all(|health| *health == Health::Live)
    }

    /// Whether a watch is starting or has failed, so that waiting may show more registrations.
    pub fn is_in_doubt(&self) -> bool {
        self.health.contains(&Health::Doubted)
    }

    pub fn bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.registrations
            .iter()
            .flat_map(|registration| registration.bundles())
    }
}

/// The registrations, by type and then by name.
type Known = BTreeMap<&'static str, BTreeMap<String, Arc<Registration>>>;

/// A cache of this installation's registrations.
#[derive(Clone)]
pub struct Registrations {
    known: Arc<Mutex<Known>>,
    feeds: [Arc<Feed>; 2],
}

impl Registrations {
    /// Starts the watches. If they are forbidden, the log says that `feature` is off.
    pub fn watch(
        process: &Arc<Process>,
        client: &Client,
        metrics: &Arc<Metrics>,
        home: &str,
        feature: &'static str,
    ) -> Self {
        let known = Arc::<Mutex<Known>>::default();
        let feeds = KINDS.map(|(resource, kind)| {
            let feed = Feed::new(resource, &Scope::Cluster)
                .labelled(&format!("{OWNER_LABEL}={home}"))
                .optional(feature);
            let convert = move |Configuration { metadata, webhooks }| {
                let wants_bundle = metadata.labels.get(INJECT_LABEL) == Some("true");
                Arc::new(Registration {
                    resource,
                    name: metadata.name,
                    version: metadata.resource_version,
                    wants_bundle,
                    webhooks,
                })
            };
            let known = known.clone();
            let metrics = metrics.clone();
            let announcer = process.clone();
            watch::start(
                process,
                client,
                feed,
                convert,
                move |_, update: Update<Arc<Registration>>| {
                    let mut known = lock(&known);
                    update.apply_to(known.entry(kind).or_default(), |registration| {
                        registration.name.clone()
                    });
                    metrics.certificates.set_failure_policies(policies(&known));
                    announcer.wake_waiters();
                },
            )
        });
        Self { known, feeds }
    }

    pub fn targets(&self) -> Targets {
        let health = self.feeds.iter().map(|feed| feed.health()).collect();
        let known = lock(&self.known);
        let registrations = known
            .values()
            .flat_map(BTreeMap::values)
            .filter(|found| found.wants_bundle);
        Targets {
            registrations: registrations.cloned().collect(),
            health,
        }
    }
}

/// Lists the type, the name and the failure policy of every webhook.
fn policies(known: &Known) -> impl Iterator<Item = (&str, &str, &str)> {
    known.iter().flat_map(|(kind, registrations)| {
        let webhooks = registrations
            .values()
            .flat_map(|registration| &registration.webhooks);
        webhooks.map(|webhook| {
            (
                *kind,
                webhook.name.as_str(),
                webhook.failure_policy.as_str(),
            )
        })
    })
}
