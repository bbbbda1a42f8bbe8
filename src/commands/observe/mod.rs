//! A replica of the server that only looks: it has the same caches and decisions, and no way to
//! write a ledger or prepare a pod.

mod servers;

use std::{sync::Arc, time::Duration};

use serde::de::IgnoredAny;

pub use self::servers::{Overrides, Server};
use super::output::Failure;
use crate::{
    cluster::{
        cache::Cache,
        client::Client,
        feed::Health,
        leader,
        paths::{BUDGETS, DRAIN_PLANS, LEASES, PODS, Resource},
        watch,
    },
    disruption::{
        Services,
        report::{Reporter, Subject},
        scale_down::ScaleDowns,
    },
    drain::Caller,
    ledger::{Ledgers, lease},
    model::{
        Timestamp,
        call::{Addressing, Call, Reply},
        ledger::{DisruptionEvent, FIRST_LEASE, LedgerCopy, LedgerName},
        names::is_object_name,
        scope::Scope,
        workload::{Key, Kind},
    },
    policy::gate::Tracked,
    process::Process,
};

const LONGEST_START: Duration = Duration::from_mins(1);

pub struct Observer {
    pub services: Services,
    client: Client,
    servers: servers::Servers,
}

impl Observer {
    /// Returns once the caches are filled.
    pub async fn start(
        client: Client,
        scope: &Scope,
        overrides: &Overrides,
    ) -> Result<Self, Failure> {
        // A watch tries again for ever, and a person wants to hear at once what is wrong.
        for resource in [Resource::of(Kind::StatefulSet), PODS] {
            watch::probe(&client, resource, scope).await?;
        }
        let servers = servers::Servers::find(&client, scope, overrides).await?;
        let Server { config, .. } = servers.of(scope.namespace().unwrap_or_default());
        let process = Process::new(Timestamp::now);
        let cache = Arc::new(Cache::new(process.clone()));
        // No store is ever chosen for these ledgers, so every attempt to write one is refused.
        let ledgers = Ledgers::new(process.clone(), cache.clone(), config.timing());
        let leases = lease::observe_leases(&process, &cache, &client, scope);
        cache.add_feeds(leases.clone());
        let filled = async {
            let with_slices = config.addressing == Addressing::EndpointSlice;
            cache
                .fill(&client, std::slice::from_ref(scope), with_slices, true)
                .await;
            if cache.needs_listed_zones(scope) {
                cache.watch_listed_zones(&client, scope).await;
            }
            process
                .until(|| {
                    leases
                        .iter()
                        .all(|feed| feed.health() != Health::Doubted)
                        .then_some(())
                })
                .await;
        };
        let late = |_| {
            Failure::new(
                "no cluster: the API server has not listed the sets and pods within a minute",
            )
        };
        tokio::time::timeout(LONGEST_START, filled)
            .await
            .map_err(late)?;
        let services = Services {
            process,
            cache,
            ledgers,
            api: Arc::new(client.clone()),
        };
        Ok(Self {
            services,
            client,
            servers,
        })
    }

    pub fn server(&self, namespace: &str) -> &Server {
        self.servers.of(namespace)
    }

    /// The longest that any of the namespace's ledgers may still be in its quiet period.
    pub fn quiet_period(&self, namespace: &str) -> Option<Duration> {
        self.services.cache.read(namespace, |index| {
            let left = |copy: &LedgerCopy| {
                Some(
                    copy.ledger
                        .recovered?
                        .left(&self.services.process.now(copy)),
                )
            };
            index
                .ledgers
                .all()
                .filter_map(left)
                .max()
                .filter(|left| !left.is_zero())
        })
    }

    /// What the server knows of scale-downs and we do not, if anything.
    pub async fn blind_spot(&self, namespace: &str) -> Option<String> {
        let config = &self.server(namespace).config;
        let mut hidden = [LEASES, Resource::of(Kind::AdvancedStatefulSet)].into_iter();
        if let Some(why) = hidden.find_map(|resource| self.forbidden(namespace, resource)) {
            return Some(why);
        }
        let (has_root, unreadable) = self.services.cache.read(namespace, |index| {
            let unreadable = index.ledgers.all().find_map(|copy| copy.unreadable.clone());
            (index.ledgers.get(&LedgerName::root()).is_some(), unreadable)
        });
        if has_root {
            return unreadable.map(|why| format!("the ledger in {why}"));
        }
        // A server of all namespaces makes each ledger when it is first needed. Its election shows that it can.
        let election = LEASES.object(&config.home, leader::NAME);
        if config.scopes == [Scope::Cluster]
            && matches!(self.client.get::<IgnoredAny>(&election).await, Ok(Some(_)))
        {
            return None;
        }
        Some(format!(
            "there is no Lease {FIRST_LEASE}: the server keeps its ledger in memory, where it cannot be seen, or is not running"
        ))
    }

    pub fn hidden_budgets(&self, namespace: &str) -> Option<String> {
        self.forbidden(namespace, BUDGETS)
            .filter(|_| self.server(namespace).config.evictions)
    }

    /// Says so if the user cannot see the DrainPlans. Even a built-in plan is then a guess, since a
    /// DrainPlan of its name would take its place.
    pub fn hidden_drain_plans(&self, namespace: &str) -> Option<String> {
        self.forbidden(namespace, DRAIN_PLANS)
    }

    fn forbidden(&self, namespace: &str, resource: Resource) -> Option<String> {
        let feed = self.services.cache.feed(namespace, resource)?;
        (feed.health() == Health::Forbidden)
            .then(|| format!("you may not list and watch {resource}"))
    }

    pub async fn tracked(&self, namespace: &str) -> Result<Tracked, Failure> {
        match &self.server(namespace).config.zone_tracker {
            Some(name) => Ok(self.services.api.tracked(namespace, name).await?),
            None => Ok(Tracked::new()),
        }
    }

    /// The result is good for dry runs only.
    pub fn scale_downs(&self, namespace: &str) -> Arc<ScaleDowns> {
        let config = &self.server(namespace).config;
        let mute = Arc::new(Mute {
            server_speaks_tls: config.pods.ca_file.is_some(),
        });
        let runner = config.runner(&self.services, mute.clone());
        ScaleDowns::new(
            self.services.clone(),
            runner,
            mute,
            config.zone_tracker.clone(),
            config.rules,
        )
    }
}

/// Stands in for the pod client and the reporter, and does nothing.
struct Mute {
    server_speaks_tls: bool,
}

#[async_trait::async_trait]
impl Caller for Mute {
    fn speaks_tls(&self) -> bool {
        self.server_speaks_tls
    }

    async fn call(&self, _: &Call, _: Duration) -> Reply {
        Reply::NotSent("this command calls no pod".into())
    }
}

impl Reporter for Mute {
    fn report(&self, _: &Subject, _: &DisruptionEvent) {}
}

/// Reads `sts/NAME` and kubectl's other spellings. A bare name is a StatefulSet's.
pub fn parse_set(text: &str) -> Result<Key, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or(("sts", text));
    let kind = kind.to_ascii_lowercase();
    let kind = match kind.split_once('.').unwrap_or((&kind, "apps")) {
        ("sts" | "statefulset" | "statefulsets", "apps") => Kind::StatefulSet,
        ("asts", "apps") | ("sts" | "asts" | "statefulset" | "statefulsets", "apps.kruise.io") => {
            Kind::AdvancedStatefulSet
        }
        ("pod" | "pods" | "po", _) => {
            return Err("that is no set. To ask about a pod, use `plan evict NAME`");
        }
        _ => return Err("write sts/NAME, or asts/NAME for one of Kruise's"),
    };
    is_object_name(name)
        .then(|| Key {
            kind,
            name: name.to_owned(),
        })
        .ok_or("that is not a set's name")
}

/// The shortest spelling that [`parse_set`] and kubectl both take.
pub fn spell_set(key: &Key) -> String {
    format!(
        "{}/{}",
        if key.kind == Kind::AdvancedStatefulSet {
            "asts"
        } else {
            "sts"
        },
        key.name
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_named_as_for_kubectl() {
        let read = |text| parse_set(text).map(|key| spell_set(&key)).ok();
        for text in ["db", "sts/db", "StatefulSet/db", "statefulsets.apps/db"] {
            assert_eq!(read(text).as_deref(), Some("sts/db"), "{text}");
        }
        for text in ["asts/db", "statefulsets.apps.kruise.io/db"] {
            assert_eq!(read(text).as_deref(), Some("asts/db"), "{text}");
        }
        assert_eq!(
            ["pod/db", "sts/", "sts/a/b", "sts/../x", ""].map(read),
            [const { None }; 5]
        );
    }
}
