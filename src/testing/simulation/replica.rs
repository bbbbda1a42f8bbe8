//! A simulated replica: the shipped services and controllers, wired to the simulated cluster.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use prometheus_client::registry::Registry;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    network::{LeaseLink, Link, ReferenceLink},
    world::{Event, NAMESPACE, Simulation, World},
};
use crate::{
    cluster::{
        cache::Cache,
        events::Recorder,
        feed::{Feed, Health},
        paths::PODS,
    },
    controller::{
        drivers::Drivers,
        housekeeping::Housekeeping,
        queue,
        rollouts::{self, Rollouts},
        scaling::Scaling,
        zones::LastZones,
    },
    disruption::{Services, scale_down::ScaleDowns},
    drain::Runner,
    ledger::Ledgers,
    model::{
        call::Addressing,
        change::{Change, Topic},
        scope::Scope,
        update::Update,
        workload::Kind,
    },
    policy::opt_in::Rules,
    process::Process,
    telemetry::groups::Groups,
    testing::fixtures,
};

#[derive(Clone)]
pub struct Replica {
    pub scale_downs: Arc<ScaleDowns>,
    watch: Arc<Feed>,
    /// The reference's generation, as far as this replica's watch has come.
    reference_seen: Arc<AtomicI64>,
}

impl Replica {
    pub fn services(&self) -> &Services {
        &self.scale_downs.services
    }

    pub fn process(&self) -> &Arc<Process> {
        &self.services().process
    }

    pub fn trust_caches(&self, trust: bool) {
        let health = if trust { Health::Live } else { Health::Doubted };
        self.watch
            .set_health(health, Instant::now() + Duration::from_hours(24));
        self.process().announce(&Change::Everywhere);
    }

    /// Runs a request in this process. The result is `None` if the process dies first.
    pub async fn serve<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.process()
            .spawn(async move { drop(reply.send(request.await)) });
        answer.await.ok()
    }

    fn receive(&self, event: Event) {
        let Services {
            cache,
            ledgers,
            process,
            ..
        } = self.services();
        match event {
            Event::Set(update) => cache.change(NAMESPACE, |index| {
                index.update_sets(Kind::StatefulSet, update);
            }),
            Event::Pod(update) => cache.change(NAMESPACE, |index| index.update_pods(update)),
            Event::Plan(update) => {
                cache.change(NAMESPACE, |index| index.update_drain_plans(update));
            }
            Event::Ledger(name, stored) => ledgers.seen(NAMESPACE, &name, stored),
            Event::Reference(generation) => {
                self.reference_seen.store(generation, Ordering::Relaxed);
                process.announce(&Change::In(NAMESPACE.into(), Topic::References));
            }
        }
    }

    fn list_and_watch(&self, world: &mut World) {
        let pods = world
            .zones
            .iter()
            .flat_map(|zone| zone.pods.values().map(|(pod, _)| pod.clone()));
        self.receive(Event::Pod(Update::Replace(pods.collect())));
        self.receive(Event::Set(Update::Replace(
            world.zones.iter().map(|zone| zone.set.clone()).collect(),
        )));
        if let Some(plan) = &world.plan {
            self.receive(Event::Plan(Update::Apply(plan.clone())));
        }
        if world.zones.len() > 1 || world.spans_zones {
            let budget = fixtures::budget("zones", &serde_json::json!({"maxUnavailable": 2}));
            self.services().cache.change(NAMESPACE, |index| {
                index.update_budgets(Update::Apply(budget));
            });
        }
        for (name, stored) in &world.leases {
            self.receive(Event::Ledger(name.clone(), Some(stored.clone())));
        }
        let (feed, mut events) = mpsc::unbounded_channel();
        world.feeds.push(feed);
        let replica = self.clone();
        self.process().spawn(async move {
            while let Some((due, event)) = events.recv().await {
                sleep_until(due).await;
                replica.receive(event);
            }
        });
    }
}

impl Simulation {
    /// Starts a process that knows nothing but what it lists now.
    pub fn start_replica(self: &Arc<Self>) -> Replica {
        self.start_replica_with(|ledgers| {
            let link = Link(self.clone());
            ledgers.keep_in(move |_, name| {
                Box::new(LeaseLink {
                    link: link.clone(),
                    name: name.clone(),
                })
            });
        })
    }

    pub fn start_replica_with(self: &Arc<Self>, choose_store: impl FnOnce(&Ledgers)) -> Replica {
        let clock = self.clone();
        let link = Arc::new(Link(self.clone()));
        let process = Process::new(move || clock.wall());
        let cache = Arc::new(Cache::new(process.clone()));
        let ledgers = Ledgers::new(process.clone(), cache.clone(), self.timing);
        choose_store(&ledgers);
        let runner = Runner {
            process: process.clone(),
            cache: cache.clone(),
            api: link.clone(),
            caller: link.clone(),
            addressing: Addressing::PodIp,
            cluster_domain: "cluster.local".into(),
            call_timeout: Duration::from_secs(5),
            concurrency: 2,
            evaluates_apart: false,
            allowed_services: Vec::new(),
        };
        let services = Services {
            process,
            cache,
            ledgers,
            api: link.clone(),
        };
        let replica = Replica {
            scale_downs: ScaleDowns::new(services, runner, link, None, Rules::default()),
            watch: Arc::new(Feed::new(PODS, &Scope::Cluster)),
            reference_seen: Arc::default(),
        };
        replica.services().cache.add_feeds([replica.watch.clone()]);
        replica.trust_caches(true);
        replica.list_and_watch(&mut self.world());
        self.start_controllers(&replica);
        replica
    }

    fn start_controllers(self: &Arc<Self>, replica: &Replica) {
        let services = replica.services();
        let Services { process, cache, .. } = services;
        let (events, _) = Recorder::new();
        let mut controllers = queue::Controllers::new(process, cache);
        controllers.add(Drivers(replica.scale_downs.clone()));
        controllers.add(Housekeeping(services.clone()));
        if self.world().spans_zones {
            controllers.add(LastZones(services.clone()));
        }
        if self.world().has_releases {
            let rollouts = Rollouts {
                services: services.clone(),
                events: events.clone(),
                metrics: Groups::new(&mut Registry::default()),
                options: rollouts::Options {
                    gap: Duration::ZERO,
                    stall_after: Duration::MAX,
                },
            };
            controllers.add(rollouts);
        }
        let references = ReferenceLink {
            link: Link(self.clone()),
            generation_seen: replica.reference_seen.clone(),
        };
        let scaling = Scaling {
            scale_downs: replica.scale_downs.clone(),
            references: Arc::new(references),
            events,
            interval: Duration::from_secs(5),
        };
        controllers.add(scaling);
        controllers.start();
    }
}
