//! The services that the routes and the controllers share, and the controllers' start.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{
        cache::Cache, client::Client, discovery, events::Recorder, leader::Election,
        member_lists::Lists, references::ClusterReferences,
    },
    config::Config,
    controller::{
        budgets::Budgets,
        drivers::Drivers,
        gauges,
        housekeeping::{self, Housekeeping},
        listed_zones::ListedZones,
        members::Members,
        queue,
        rollouts::Rollouts,
        scaling::Scaling,
        zones::LastZones,
    },
    disruption::{Services, announcer::Announcer, scale_down::ScaleDowns},
    drain::Caller,
    ledger::{Ledgers, lease},
    model::{Timestamp, call::Addressing, version::Version},
    process::Process,
    telemetry::metrics::Metrics,
};

/// One replica of the server.
pub struct Replica {
    pub services: Services,
    pub scale_downs: Arc<ScaleDowns>,
    pub events: Recorder,
    pub client: Client,
    pub metrics: Arc<Metrics>,
}

impl Replica {
    pub fn new(
        config: &Config,
        client: Client,
        caller: Arc<dyn Caller>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let process = Process::new(Timestamp::now);
        let cache = Arc::new(Cache::new(process.clone()));
        let events = Recorder::start(&process, client.clone());
        let announcer = Announcer {
            metrics: metrics.clone(),
            events: events.clone(),
            cache: cache.clone(),
        };
        let ledgers = Ledgers::new(process.clone(), cache.clone(), config.timing());
        let services = Services {
            process,
            cache,
            ledgers,
            api: Arc::new(client.clone()),
        };
        let runner = config.runner(&services, caller);
        let scale_downs = ScaleDowns::new(
            services.clone(),
            runner,
            Arc::new(announcer),
            config.zone_tracker.clone(),
            config.rules,
        );
        Self {
            services,
            scale_downs,
            events,
            client,
            metrics,
        }
    }

    /// Opens the ledgers, starts the watches and the controllers, and returns when the caches are
    /// filled. With Leases there is an election, whose task gives the lead up after `signal`.
    pub async fn start(
        &self,
        config: &Config,
        has_leases: bool,
        signal: &CancellationToken,
    ) -> Option<JoinHandle<()>> {
        let Services {
            process,
            cache,
            ledgers,
            ..
        } = &self.services;
        process.spawn(check_version(self.client.clone()));
        let election = if has_leases {
            lease::keep_in_leases(ledgers, &self.client, &config.scopes).await;
            let election = Election::new(process.clone(), &self.client, &config.home);
            Some(process.spawn(election.run(signal.clone())))
        } else {
            ledgers.keep_in_memory();
            process.set_leader(true);
            None
        };
        self.metrics.set_ledger_mode(has_leases);
        let gauged = self.services.clone();
        self.metrics
            .state
            .read_from(move || gauges::snapshot(&gauged.process, &gauged.cache));
        let with_slices = config.addressing == Addressing::EndpointSlice;
        cache
            .fill(&self.client, &config.scopes, with_slices, config.evictions)
            .await;
        self.start_controllers(config);
        election
    }

    fn start_controllers(&self, config: &Config) {
        let Services { process, cache, .. } = &self.services;
        let mut controllers = queue::Controllers::new(process, cache);
        controllers.add(Drivers(self.scale_downs.clone()));
        controllers.add(Housekeeping(self.services.clone()));
        let listed_zones = ListedZones {
            cache: cache.clone(),
            client: self.client.clone(),
            unwatched: config.scopes.clone().into(),
        };
        controllers.add(listed_zones);
        controllers.add(LastZones(self.services.clone()));
        process.spawn(housekeeping::prune_memory(self.services.clone()));
        if config.evictions {
            let budgets = Budgets {
                process: process.clone(),
                cache: cache.clone(),
                client: self.client.clone(),
                metrics: self.metrics.clone(),
                grace: config.grace,
            };
            controllers.add(budgets);
        }
        if let Some(options) = config.rollouts {
            let rollouts = Rollouts {
                services: self.services.clone(),
                events: self.events.clone(),
                metrics: self.metrics.groups.clone(),
                options,
            };
            controllers.add(rollouts);
        }
        let scaling = Scaling {
            scale_downs: self.scale_downs.clone(),
            references: Arc::new(ClusterReferences::new(process.clone(), self.client.clone())),
            events: self.events.clone(),
            interval: config.polling,
        };
        controllers.add(scaling);
        if config.members {
            let members = Members {
                process: process.clone(),
                cache: cache.clone(),
                lists: Lists::watch(process, &self.client, &config.scopes),
                events: self.events.clone(),
                cluster_domain: config.cluster_domain.clone(),
            };
            controllers.add(members);
        }
        controllers.start();
    }
}

async fn check_version(client: Client) {
    if let Ok(Some(version)) = discovery::version(&client).await
        && version < Version::MATCH_CONDITIONS
    {
        tracing::warn!(
            %version,
            "this Kubernetes has no matchConditions, so every edit of a set depends on stepdown being up"
        );
    }
}
