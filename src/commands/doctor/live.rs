//! Fills an inventory from a cluster. It changes nothing: it only reads objects, and tries the
//! scale-downs that [`dry_run::choose`] picks as dry runs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    checks::{dry_run, mirrors},
    drain_plans::Defined,
    installation::{Hook, Installation},
    inventory::{
        AUTOSCALERS, BINDINGS, BUDGETS, CLUSTER_BINDINGS, CLUSTER_ROLES, DEPLOYMENTS, DRAIN_PLANS,
        DryRun, Inventory, KRUISE_SETS, Kind, MUTATING, NAMESPACES, ORDINARY_BUDGETS, Object,
        ROLES, SECRETS, SERVICES, SETS, Set, TEMPLATES, VALIDATING,
    },
    report::Report,
};
use crate::{
    cluster::{
        client::{Client, Error},
        discovery,
        paths::{self, Resource},
    },
    commands::output::Failure,
    model::{Timestamp, scope::Scope},
};

/// Reads all that the checks need for `scope`. The error says in one line why there is nothing to
/// check.
pub async fn read(client: &Client, scope: &Scope) -> Result<Inventory, Failure> {
    let mut reader = Reader {
        client,
        inventory: Inventory::new(true, scope.clone(), Timestamp::now()),
    };
    reader.workloads(scope).await?;
    reader.list(&[VALIDATING, MUTATING], &Scope::Cluster).await;
    if let Some(namespace) = scope.namespace() {
        // The namespace's webhooks may be served from other namespaces, so read those servers too.
        let installation = Installation::of(&reader.inventory);
        let homes: BTreeSet<_> = installation
            .hooks
            .iter()
            .filter_map(Hook::service)
            .map(|(home, _)| home.to_owned())
            .filter(|home| home != namespace)
            .collect();
        for home in homes {
            reader
                .list(&[DEPLOYMENTS, SERVICES], &Scope::Namespace(home))
                .await;
        }
    }
    reader.credentials(scope).await;
    reader.secrets_of_plans().await;
    reader.mirrored_kinds().await;
    let mut inventory = reader.inventory;
    for set in dry_run::choose(&inventory) {
        let path = format!("{}/scale", paths::workload(&set.namespace, &set.key));
        let one_fewer = json!({"spec": {"replicas": set.shape.replicas - 1}});
        let answer = client.dry_run(&path, &one_fewer).await;
        inventory.dry_runs.push(DryRun { set, answer });
    }
    Ok(inventory)
}

struct Reader<'a> {
    client: &'a Client,
    inventory: Inventory,
}

impl Reader<'_> {
    /// Reads the workloads and the objects around them. It fails if the cluster, the namespace or
    /// the StatefulSets cannot be read.
    async fn workloads(&mut self, scope: &Scope) -> Result<(), Failure> {
        discovery::version(self.client).await?;
        if let Some(name) = scope.namespace() {
            let path = NAMESPACES.resource.cluster_object(name);
            match self.client.get(&path).await {
                Ok(None) => return Err(Failure::new(format!("no such namespace: {name}"))),
                found => self.keep(NAMESPACES, found.map(Vec::from_iter)),
            }
        } else {
            self.list(&[NAMESPACES], scope).await;
        }
        self.list(
            &[
                SETS,
                KRUISE_SETS,
                DEPLOYMENTS,
                SERVICES,
                AUTOSCALERS,
                BUDGETS,
                ORDINARY_BUDGETS,
                TEMPLATES,
                DRAIN_PLANS,
            ],
            scope,
        )
        .await;
        match self.inventory.unread.get(&SETS.resource.to_string()) {
            Some(why) => Err(Failure::new(why)),
            None => Ok(()),
        }
    }

    /// Reads the roles and bindings that may apply to the servers, and the Secret that holds each
    /// server's certificate.
    async fn credentials(&mut self, scope: &Scope) {
        let mut namespaces = BTreeSet::new();
        let mut secrets = BTreeSet::new();
        for server in Installation::of(&self.inventory).servers {
            let Ok(config) = &server.config else { continue };
            let watched = config.scopes.iter().filter_map(Scope::namespace);
            namespaces.extend(watched.map(str::to_owned));
            namespaces.insert(config.home.clone());
            if let Some(keys) = server.secret() {
                secrets.insert(SECRETS.resource.object(keys.namespace, keys.name));
            }
        }
        if namespaces.is_empty() {
            return;
        }
        self.list(&[CLUSTER_ROLES, CLUSTER_BINDINGS], &Scope::Cluster)
            .await;
        let scopes = match scope {
            Scope::Cluster => vec![Scope::Cluster],
            Scope::Namespace(_) => namespaces.into_iter().map(Scope::Namespace).collect(),
        };
        for scope in &scopes {
            self.list(&[ROLES, BINDINGS], scope).await;
        }
        for path in secrets {
            let found = self.client.get(&path).await;
            self.keep(SECRETS, found.map(Vec::from_iter));
        }
    }

    /// Reads the Secrets that the sets' drain plans use, and keeps only their metadata.
    async fn secrets_of_plans(&mut self) {
        let defined = Defined::of(&self.inventory);
        let mut paths = BTreeSet::new();
        for set in self.inventory.sets(&mut Report::default()) {
            for name in defined.uses(&set).secrets {
                paths.insert(SECRETS.resource.object(&set.model.namespace, &name));
            }
        }
        for path in paths {
            let found = self.client.get::<Value>(&path).await;
            let without_data = |secret: Value| json!({"metadata": secret["metadata"]});
            let found = found.map(|secret| Vec::from_iter(secret.map(without_data)));
            self.keep(SECRETS, found);
        }
    }

    /// Asks discovery, as the server would, for each mirrored kind that is not known beforehand.
    async fn mirrored_kinds(&mut self) {
        let kinds: BTreeSet<_> = self
            .inventory
            .sets(&mut Report::default())
            .iter()
            .filter_map(Set::mirror)
            .filter(|mirror| mirrors::known_resource(mirror).is_none())
            .map(|mirror| (mirror.group, mirror.kind))
            .collect();
        // A resource's names must last for as long as the program, which ends with the report.
        let resource = |(api_version, plural): (String, String)| Resource {
            api_version: api_version.leak(),
            plural: plural.leak(),
        };
        for (group, kind) in kinds {
            let found = discovery::find_kind(self.client, &group, &kind)
                .await
                .map(|found| found.map(resource))
                .map_err(|error| format!("cannot look up the mirrored kind {kind}: {error}"));
            self.inventory.mirrored_kinds.insert((group, kind), found);
        }
    }

    /// Lists several kinds at once, and notes those that the cluster does not serve.
    async fn list(&mut self, kinds: &[Kind], scope: &Scope) {
        let client = self.client;
        let lists = kinds.iter().map(|kind| async move {
            // Listing a resource that does not exist can be forbidden too, so discovery is asked
            // first.
            if kind.resource.is_custom() && !discovery::is_served(client, kind.resource).await? {
                return Ok(None);
            }
            let mut found = Vec::new();
            client
                .list(&kind.resource.within(scope), |json: Value| found.push(json))
                .await?;
            Ok::<_, Error>(Some(found))
        });
        for (kind, found) in kinds.iter().zip(futures::future::join_all(lists).await) {
            match found.transpose() {
                Some(found) => self.keep(*kind, found),
                None => self.inventory.unserved.push(*kind),
            }
        }
    }

    /// Adds the objects to the inventory, or records why they could not be read.
    fn keep(&mut self, kind: Kind, found: Result<Vec<Value>, Error>) {
        let resource = kind.resource;
        match found {
            Ok(found) => {
                for mut json in found.into_iter().filter(Value::is_object) {
                    // The items of a list do not say what they are.
                    json["apiVersion"] = resource.api_version.into();
                    json["kind"] = kind.name.into();
                    self.inventory.objects.push(Object {
                        json,
                        source: String::new(),
                    });
                }
            }
            Err(error) => {
                let why = match error.code() {
                    Some(403) => format!("no permission to read {resource}"),
                    _ => format!("cannot read {resource}: {error}"),
                };
                self.inventory.unread.insert(resource.to_string(), why);
            }
        }
    }
}
