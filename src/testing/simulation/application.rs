//! The simulated pods act out a generated plan. Each call's path says what it is for.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    journeys::Effect,
    plans::{Task, Whom},
    world::{NAMESPACE, Simulation, World},
};
use crate::{
    model::{
        call::{Call, Method},
        ledger::Cause,
        ordinals::Ordinal,
        plan::Stage,
        settings::SKIP_STEP,
    },
    policy::driver::stuck,
};

/// One call of a plan. A GET is a step's `read`, a POST the step itself, and a DELETE its undo.
#[derive(Clone, Debug)]
pub struct Errand {
    pub method: Method,
    pub revision: usize,
    pub step: usize,
    pub task: Task,
    /// The pod that the step is about.
    pub zone: usize,
    pub ordinal: Ordinal,
    /// The zone and the ordinal of the pod that is called.
    pub callee: (usize, Ordinal),
    /// The count that the caller says the set is going to.
    pub target: u32,
    /// The saved value in the path.
    pub value: String,
    pub sent: Instant,
}

impl Errand {
    pub fn parse(world: &World, call: &Call) -> Option<Self> {
        let parts: Vec<_> = call.path.strip_prefix("/plan/")?.split('/').collect();
        let [revision, step, pod, target, value] = parts[..] else {
            panic!("no plan has the path {}", call.path);
        };
        let locate = |name: &str| {
            let (set, ordinal) = name.split_once('-').unwrap();
            let zone = world.zones.iter().position(|zone| zone.set.key.name == set);
            (zone.unwrap(), ordinal.parse().unwrap())
        };
        let (zone, ordinal) = locate(pod);
        let revision: usize = revision.parse().unwrap();
        let step: usize = step.parse().unwrap();
        Some(Self {
            method: call.method,
            revision,
            step,
            task: world.recipes[revision].tasks[step],
            zone,
            ordinal,
            callee: locate(call.host.split('.').next().unwrap()),
            target: target.parse().unwrap(),
            value: value.into(),
            sent: Instant::now(),
        })
    }

    pub fn is_undo(&self) -> bool {
        self.method == Method::Delete
    }

    /// What the application tells this step of the plan to save for this pod.
    pub fn value_of(&self, step: usize) -> String {
        format!("{}.{}.{}.{step}", self.zone, self.ordinal, self.revision)
    }

    /// The statuses of a call that meets a fault.
    pub fn faults(&self) -> &'static [u16] {
        match self.method {
            Method::Post => &[202, 202, 429, 500, 503, 503, 503, 409],
            Method::Delete => &[202, 500, 503, 503, 405],
            _ => &[429, 503],
        }
    }
}

impl Simulation {
    /// Has the call take its effect. `status` is 200 unless it has met a fault. Returns the answer.
    pub fn act_out(
        self: &Arc<Self>,
        world: &mut World,
        errand: &Errand,
        mut status: u16,
    ) -> (u16, String) {
        let Errand { task, step, .. } = *errand;
        let key = (errand.revision, step);
        let is_broken = task.has_fail_if && world.fault() && world.chance(30);
        let is_wanted = world.zones[errand.zone].wants(errand.ordinal);
        world.check_arrival(errand);
        if task.is_hopeless {
            tokio::spawn(self.clone().do_by_hand(errand.clone()));
            return (404, String::new());
        }
        let journey = world.journey(errand.zone, errand.ordinal);
        let began = journey.work.get(&key).copied();
        let is_finished = began.map_or(task.takes.is_zero(), |at| at.elapsed() >= task.takes);
        let (body, has_succeeded) = match errand.method {
            Method::Post => {
                // Like some real endpoints, it goes to work even when it refuses.
                journey.work.entry(key).or_insert_with(Instant::now);
                if task.undo.is_some() {
                    let effect = journey.effects.entry(key).or_insert(Effect::new());
                    effect.is_excused = !is_wanted;
                }
                if status == 200 && !is_finished && !task.has_until {
                    status = 202;
                }
                // An error page that reads like success must not pass for it.
                let done = status > 202 || (status == 200 && is_finished);
                let value = errand.value_of(step);
                let body = json!({"done": done, "broken": is_broken, "value": value});
                (body, status == 200 && done && !is_broken)
            }
            Method::Delete => {
                if status == 200 {
                    journey.work.remove(&key);
                    journey.effects.remove(&key);
                    // Those of a removal that is over are still to be judged.
                    if journey.removal().is_none() {
                        journey.successes.clear();
                    }
                }
                (json!({}), false)
            }
            _ => {
                let needed = status == 200 && !(began.is_some() && is_finished);
                (json!({"needed": needed}), status == 200 && !needed)
            }
        };
        if has_succeeded {
            world.note_success(errand);
        }
        if has_succeeded && task.stage == Stage::Remove && task.whom != Some(Whom::Itself) {
            self.lose_membership(world, errand.zone, errand.ordinal);
        }
        self.update_readiness(world, errand.zone, errand.ordinal);
        (status, body.to_string())
    }

    async fn do_by_hand(self: Arc<Self>, errand: Errand) {
        sleep(Duration::from_secs(3)).await;
        let mut world = self.world();
        if world.skip(errand.zone, errand.ordinal, |step| step == errand.step) {
            world.note_success(&errand);
        }
    }

    pub fn update_readiness(self: &Arc<Self>, world: &mut World, zone: usize, ordinal: Ordinal) {
        if world.marker_makes_unready && !world.zones[zone].is_removed(ordinal) {
            let is_drained = world.journey(zone, ordinal).debts().next().is_some();
            self.change_pod(world, zone, ordinal, |pod| {
                pod.ready = !is_drained && !pod.stuck;
            });
        }
    }

    /// A member that learns of its removal may exit, and crash each time that it is started again.
    fn lose_membership(self: &Arc<Self>, world: &mut World, zone: usize, ordinal: Ordinal) {
        if !world.zones[zone].is_removed(ordinal) || world.rng.bool() {
            return;
        }
        world.count("exit of a removed member");
        let journey = world.journey(zone, ordinal);
        journey.has_exited = true;
        journey.was_unreachable = true;
        let simulation = self.clone();
        tokio::spawn(async move {
            for _ in 0..3 {
                let pause = simulation.world().up_to(3000);
                sleep(pause).await;
                let mut world = simulation.world();
                if world.zones[zone].is_removed(ordinal) {
                    simulation.change_pod(&mut world, zone, ordinal, |pod| {
                        pod.ready = false;
                        pod.restarts += 1;
                    });
                }
            }
        });
    }
}

impl World {
    /// A person runs the command that stepdown gives for skipping the pod's step, if it gives one and
    /// that step `is_meant`. Returns whether they did.
    pub fn skip(
        &mut self,
        zone: usize,
        ordinal: Ordinal,
        is_meant: impl Fn(usize) -> bool,
    ) -> bool {
        let key = &self.zones[zone].set.key;
        let command = self.ledgers().find_map(|ledger| {
            let disruptions = &ledger.sets.get(key)?.disruptions;
            let disruption = disruptions.get(Cause::ScaleDown, ordinal)?;
            let step = disruption.step.as_ref()?.name.strip_prefix("step-")?;
            stuck::skip_command(NAMESPACE, key, disruption)
                .filter(|_| disruption.failing && is_meant(step.parse().unwrap()))
        });
        let Some((_, value)) = command.as_ref().and_then(|text| text.rsplit_once('=')) else {
            return false;
        };
        self.count("skipped step");
        self.write_set(zone, |set| {
            *set = (set.clone()).annotated(SKIP_STEP, value.trim_end_matches('`'));
        });
        true
    }
}
