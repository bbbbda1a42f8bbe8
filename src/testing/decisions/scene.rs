//! Plays the part of the shell around the decisions, on a clock that moves only when told to.

use serde_json::Value;

use super::*;
use crate::{
    model::{
        endpoint::Domain,
        expression::Variables,
        index::Index,
        ledger::{Disruption, Requester, Saved, SetRecord, Timing},
        ordinals::{Ordinal, Ordinals},
        plan::Plan,
        pod::{Container, Pods},
        target,
        update::Update,
        workload::Kind,
    },
    policy::{
        admit::Ask,
        driver::{
            Facts, Watched,
            calls::OwedStep,
            pacing::Pacing,
            replies::{self, Batch},
            window,
        },
        reservations::{self, Grant},
        step::{Attempt, Exchange, Script},
    },
};

const DOMAIN: Domain<'static> = Domain {
    namespace: "ns",
    cluster: "cluster.local",
};

/// One set, its pods, its ledger and its driver.
pub struct Scene {
    pub set: Workload,
    pub deleted: bool,
    pub pods: Pods,
    /// The last states of the pods that the watch saw go.
    gone: Vec<Pod>,
    pub ledger: Ledger,
    pub now: Now,
    pub timing: Timing,
    pub pacing: Pacing,
    pub events: Vec<DisruptionEvent>,
    /// How many changes of the ledger there have been.
    pub writes: u32,
}

impl Scene {
    /// A set of five pods.
    pub fn new() -> Self {
        Self::of(fixtures::set("db", 5))
    }

    pub fn of(set: Workload) -> Self {
        let mut pacing = Pacing::default();
        pacing.may_hold_window = true;
        Self {
            pods: fixtures::pods(&set),
            set,
            deleted: false,
            gone: Vec::new(),
            ledger: Ledger::default(),
            now: Now {
                write: 1,
                ..Now::default()
            },
            timing: Timing::new(GRACE, Duration::from_secs(5)),
            pacing,
            events: Vec::new(),
            writes: 0,
        }
    }

    pub fn written(&mut self) {
        Arc::make_mut(&mut self.now.first_seen).insert(self.now.write, self.now.uptime);
        self.now.write += 1;
        self.writes += 1;
    }

    pub fn wait(&mut self, span: Duration) {
        self.now.uptime += span;
        self.now.wall += span;
    }

    pub fn departure(&self, replicas: u32) -> Departure {
        Departure::new(
            &self.set,
            &self.set.shape.with_replicas(replicas),
            self.pods.clone(),
        )
    }

    pub fn ask(&mut self, replicas: u32, purpose: Purpose) -> Result<Progress, Refusal> {
        let ask = Ask {
            set: Arc::new(self.set.clone()),
            config: prepare_config(&self.set, &Catalog::default())?.unwrap(),
            departure: self.departure(replicas),
            tracked: Tracked::new(),
            delayed: Ordinals::default(),
            purpose,
            requester: Requester::default(),
            carried_stamp: None,
            joined: None,
        };
        let (progress, events) =
            admit::ask(&self.index(), &mut self.ledger, &ask, GRACE, &self.now)?;
        self.events.extend(events);
        self.written();
        Ok(progress)
    }

    pub fn is_admitted(&mut self, replicas: u32) -> bool {
        matches!(
            self.ask(replicas, Purpose::Block).unwrap(),
            Progress::Admitted { .. }
        )
    }

    /// Asks, has every pod acknowledge, and is admitted.
    pub fn admit(&mut self, replicas: u32) {
        assert!(!self.is_admitted(replicas));
        self.answer(|_| status(204));
        assert!(self.is_admitted(replicas));
    }

    /// Stores a target on the set, and gives it its turn.
    pub fn defer(&mut self, to: u32) {
        self.aim(to);
        let progress = self.ask(to, Purpose::Defer(Basis::Target));
        assert_eq!(progress, Ok(Progress::Deferred));
    }

    pub fn aim(&mut self, to: u32) {
        self.set = self.set.clone().aimed(&target::Target::new(&self.set, to));
    }

    /// Takes a deferred scale-down's step.
    pub fn lower(&mut self, replicas: u32) {
        let progress = self.ask(replicas, Purpose::Lower);
        assert!(matches!(progress, Ok(Progress::Admitted { .. })));
        self.set.apply(&target::at_count(&self.set, replicas));
        self.scale(replicas);
    }

    pub fn scale(&mut self, replicas: u32) {
        self.set = self.set.clone().scaled(replicas);
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.set = self.set.clone().annotated(key, value);
    }

    pub fn change_pod(&mut self, ordinal: Ordinal, change: impl FnOnce(&mut Pod)) {
        change(Arc::make_mut(self.pods.get_mut(&ordinal).unwrap()));
    }

    /// Removes a pod, whose container is seen to end with this code.
    pub fn end_pod(&mut self, ordinal: Ordinal, exit_code: Option<i32>) {
        let pod = Pod::clone(&self.pods.remove(&ordinal).unwrap());
        self.gone.push(Pod {
            containers: [Container {
                ports: Vec::new(),
                exit_code,
            }]
            .into(),
            ..pod
        });
    }

    pub fn record(&self) -> &SetRecord {
        &self.ledger.sets[&self.set.key]
    }

    pub fn phases(&self) -> Vec<(Ordinal, Phase)> {
        let record = self.ledger.record(&self.set.key);
        record
            .disruptions
            .scale_downs()
            .map(|disruption| (disruption.ordinal, disruption.phase))
            .collect()
    }

    pub fn holds_zone(&self) -> bool {
        self.record().disruptions.all().any(Disruption::holds_zone)
    }

    pub fn failure(&self) -> &str {
        &self.record().failure.as_ref().unwrap().reason
    }

    pub fn amend(
        &mut self,
        change: impl FnOnce(&mut SetRecord, &mut Self) -> Vec<DisruptionEvent>,
    ) {
        let before = self.ledger.clone();
        let mut record = self.ledger.record(&self.set.key);
        let events = change(&mut record, self);
        self.events.extend(events);
        self.ledger.put(&self.set.key, record);
        if self.ledger != before {
            self.written();
        }
    }

    pub fn index(&self) -> Index {
        let mut index = Index::default();
        index.update_sets(
            Kind::StatefulSet,
            Update::Replace(Vec::from_iter((!self.deleted).then(|| self.set.clone()))),
        );
        for pod in &self.gone {
            index.update_pods(Update::Delete(pod.clone()));
        }
        index.update_pods(Update::Replace(self.pods.values().cloned().collect()));
        index
    }

    /// Records what needs no I/O, and returns the first action that does.
    pub fn step(&mut self) -> Action {
        loop {
            let record = self.ledger.record(&self.set.key);
            let watched = Watched::of(&self.index(), &self.set.key, &record, true);
            let set = self.set.clone();
            let pods = self.pods.clone();
            let facts = Facts {
                key: &set.key,
                set: (!self.deleted).then_some(&set),
                pods: &pods,
                watched: &watched,
                read_at: self.now.uptime,
            };
            match driver::next(&record, facts, &self.pacing, &self.timing, &self.now) {
                Action::Advance => self.amend(|record, scene| {
                    driver::advance(record, facts, &scene.timing, &scene.now)
                }),
                Action::CloseWindow => self.amend(|record, scene| {
                    window::close(record, &mut scene.pacing, &scene.now);
                    Vec::new()
                }),
                action => return action,
            }
        }
    }

    /// Writes the time of the last scale-down, which must be due.
    pub fn stamp(&mut self) {
        self.pacing.called_last = true;
        assert!(matches!(self.step(), Action::Stamp(_)));
        self.pacing.called_last = false;
        self.amend(|record, _| {
            record.stamp_owed = false;
            Vec::new()
        });
    }

    pub fn fence(&mut self) {
        assert_eq!(self.step(), Action::Fence);
        self.amend(|record, scene| {
            driver::note_fence(record, scene.record());
            Vec::new()
        });
    }

    pub fn open_window(&mut self) -> Vec<OwedStep> {
        let action = self.step();
        let Action::Call(owed_steps) = action else {
            panic!("expected calls, not {action:?}")
        };
        self.amend(|record, scene| {
            window::open(
                record,
                &owed_steps,
                &mut scene.pacing,
                &scene.timing,
                &scene.now,
            );
            Vec::new()
        });
        owed_steps
    }

    pub fn record_replies(&mut self, owed_steps: &[OwedStep], reply: impl Fn(Ordinal) -> Reply) {
        let attempt = |owed_step: &OwedStep| {
            let reply = reply(owed_step.ordinal);
            let action = owed_step.action().clone();
            let mut script = Script::new(action, Variables::new(), Saved::new(), self.now.wall);
            let (Ok(finding) | Err(finding)) = script.judge(&reply);
            let call = owed_step.action().call.as_ref().unwrap();
            let url = call.endpoint.url(&owed_step.pod, DOMAIN);
            let request = format!("{} {url}", call.method);
            Attempt::after_call(finding, Exchange { request, reply })
        };
        let attempts = owed_steps
            .iter()
            .map(|owed_step| (owed_step.clone(), Some(attempt(owed_step))));
        let batch = Batch {
            namespace: DOMAIN.namespace.into(),
            key: self.set.key.clone(),
            attempts: attempts.collect(),
            pods_after: self.pods.clone(),
            current_plan: Plan::of(&self.set, &Catalog::default()).ok(),
        };
        self.pacing
            .note_attempts(&batch.attempts, &self.timing, self.now.uptime);
        self.amend(|record, scene| {
            replies::apply(record, &batch, &mut scene.pacing, &scene.timing, &scene.now)
        });
    }

    /// Makes the calls that are due, and returns them.
    pub fn answer(&mut self, reply: impl Fn(Ordinal) -> Reply) -> Vec<(Method, Ordinal)> {
        let owed_steps = self.open_window();
        self.record_replies(&owed_steps, reply);
        owed_steps
            .iter()
            .map(|owed_step| {
                (
                    owed_step.action().call.as_ref().unwrap().method,
                    owed_step.ordinal,
                )
            })
            .collect()
    }
}

/// Three zones of three ready pods, perhaps under one budget. The scene's set is zone `a`.
pub struct Zones {
    pub index: Index,
    pub scene: Scene,
}

impl Zones {
    pub fn new(budget: Option<&Value>) -> Self {
        let mut zones = Self {
            index: Index::default(),
            scene: Scene::of(fixtures::set("a", 3)),
        };
        let budget = budget.map(|spec| fixtures::budget("zones", spec));
        zones
            .index
            .update_budgets(Update::Replace(Vec::from_iter(budget)));
        for name in ["a", "b", "c"] {
            zones.put_set(fixtures::set(name, 3));
            for pod in fixtures::pods(&fixtures::set(name, 3)).into_values() {
                zones.index.update_pods(Update::Apply(pod));
            }
        }
        zones
    }

    pub fn view(&self) -> View<'_> {
        View {
            index: &self.index,
            ledger: &self.scene.ledger,
            now: &self.scene.now,
            grace: GRACE,
        }
    }

    pub fn put_set(&mut self, set: Workload) {
        self.index
            .update_sets(Kind::StatefulSet, Update::Apply(set));
    }

    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let mut pod = Pod::clone(&self.index.pods[name]);
        change(&mut pod);
        self.index.update_pods(Update::Apply(pod));
    }

    pub fn remove(&mut self, name: &str) {
        self.index
            .update_pods(Update::Delete(self.index.pods[name].clone()));
    }

    pub fn evict(&mut self, name: &str) -> Result<Grant, Refusal> {
        let pod = &self.index.pods[name];
        let verdict = reservations::evict(
            &self.index,
            &mut self.scene.ledger,
            pod,
            GRACE,
            &self.scene.now,
        );
        self.scene.written();
        verdict
    }

    /// Lets each set's driver make the transitions that need no call.
    pub fn advance(&mut self) {
        let Scene {
            ledger,
            now,
            timing,
            ..
        } = &mut self.scene;
        for (key, mut record) in ledger.sets.clone() {
            let pods = self
                .index
                .pods_named(&key)
                .map(|(ordinal, pod)| (ordinal, pod.clone()))
                .collect();
            let watched = Watched::of(&self.index, &key, &record, true);
            let set = self.index.sets.get(&key).map(Arc::as_ref);
            driver::advance(
                &mut record,
                Facts {
                    key: &key,
                    set,
                    pods: &pods,
                    watched: &watched,
                    read_at: now.uptime,
                },
                timing,
                now,
            );
            ledger.put(&key, record);
        }
        self.scene.written();
    }
}
