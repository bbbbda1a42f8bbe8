//! What a scale-down takes away, and which of those ordinals must acknowledge.

use std::collections::BTreeSet;

use super::{opt_in::PrepareConfig, refusal::Refusal};
use crate::model::{
    endpoint::Endpoint,
    index::Index,
    names::{InZone, first_few},
    ordinals::{Ordinal, Ordinals, Shape, ordinal_in},
    plan::{Plan, Stage},
    pod::Pods,
    settings::{DRAIN_PLAN_PORT, Invalid, PORT},
    workload::Workload,
};

/// After a runaway scale-up, only the lowest ordinals without a pod or a claim can have been members.
const MOST_MEMBERS_WITHOUT_PODS: usize = 16;

#[derive(Clone, Debug)]
pub struct Departure {
    /// The count that the set is left with.
    pub replicas: u32,
    /// Everything that the change takes away. There may be billions.
    pub ordinals: Ordinals,
    /// The ordinals that have a started pod, which must acknowledge.
    pub pods: Pods,
    /// The ordinals that have a bound claim but no started pod. Only the override lets them go.
    pub stranded: BTreeSet<Ordinal>,
    /// Whether Kruise ignores `ordinals.start`, or `None` if that makes no difference.
    pub ignores_start: Option<bool>,
    /// The names of the namespace's bound volume claims, if they had to be read.
    bound_claims: Vec<String>,
    has_override: bool,
}

impl Departure {
    /// What a change to `shape` takes away. `pods` may hold any of the pods with the set's name.
    pub fn new(set: &Workload, shape: &Shape, pods: Pods) -> Self {
        Self::reading_start(set, shape, pods, None)
    }

    /// What a change to `shape` takes away, going by the pods in the index.
    pub fn cached(index: &Index, set: &Workload, shape: &Shape) -> Self {
        let pods = index.pods_of(set);
        let pods = pods.map(|(ordinal, pod)| (ordinal, pod.clone()));
        Self::new(set, shape, pods.collect())
    }

    /// What a change to `shape` takes away from a set whose `ordinals.start` Kruise may ignore.
    pub fn reading_start(
        set: &Workload,
        shape: &Shape,
        mut pods: Pods,
        ignores_start: Option<bool>,
    ) -> Self {
        let ordinals = if ignores_start == Some(true) {
            set.shape.without_start().departing(&shape.without_start())
        } else {
            set.shape.departing(shape)
        };
        pods.retain(|ordinal, pod| {
            ordinals.contains(*ordinal) && pod.started && pod.belongs_to(&set.uid)
        });
        Self {
            replicas: shape.replicas,
            ordinals,
            pods,
            stranded: BTreeSet::new(),
            ignores_start,
            bound_claims: Vec::new(),
            has_override: set.settings.skips_unreachable() == Ok(true),
        }
    }

    /// Whether an ordinal with no started pod could have data on a volume.
    pub fn needs_claims(&self, set: &Workload) -> bool {
        !set.claim_templates.is_empty() && self.ordinals.len() > self.pods.len() as u64
    }

    pub fn note_bound_claims(&mut self, set: &Workload, claims: Vec<String>) {
        for template in &set.claim_templates {
            let prefix = format!("{template}-{}", set.key.name);
            let claimed = claims.iter().filter_map(|claim| ordinal_in(claim, &prefix));
            let is_stranded = |ordinal: &Ordinal| {
                self.ordinals.contains(*ordinal) && !self.pods.contains_key(ordinal)
            };
            self.stranded.extend(claimed.filter(is_stranded));
        }
        self.bound_claims = claims;
    }

    /// The claims that are taken to hold data. The override says that none without a pod does.
    pub fn claims_that_count(&self) -> &[String] {
        if self.has_override {
            &[]
        } else {
            &self.bound_claims
        }
    }

    /// How many of the ordinals have neither a started pod nor a bound claim.
    pub fn without_data(&self) -> u64 {
        self.ordinals.len() - (self.pods.len() + self.stranded.len()) as u64
    }

    pub fn has_no_data(&self) -> bool {
        self.pods.is_empty() && self.stranded.is_empty()
    }

    /// The count that is left, if this takes back a scale-up whose pods did not all start.
    pub fn reverts_to(&self) -> Option<u32> {
        let is_revert = self.without_data() > 0 || (self.has_override && !self.stranded.is_empty());
        is_revert.then_some(self.replicas)
    }

    /// Refuses now what could otherwise only be refused after other pods had been called.
    ///
    /// A pod with no address is refused only if the request `is_awaited`. A deferred one can wait.
    pub fn check(
        &self,
        set: &Workload,
        config: &PrepareConfig,
        is_awaited: bool,
    ) -> Result<(), Refusal> {
        let plan = &config.plan;
        if let Some(named) = plan
            .named
            .as_ref()
            .filter(|_| self.replicas < plan.min_replicas())
        {
            return Err(Refusal::TooFewReplicas {
                plan: named.name.clone(),
                least: plan.min_replicas(),
            });
        }
        if !plan.prepares() {
            return Ok(());
        }
        let steps = plan.before_leaving();
        for Endpoint { port, .. } in steps.filter_map(|step| step.action.own_endpoint()) {
            if let Some(pod) = self.pods.values().find(|pod| port.on(pod).is_none()) {
                let why = format!("pod {} has no container port of that name", pod.name);
                let key = if plan.is_named() {
                    DRAIN_PLAN_PORT
                } else {
                    PORT
                };
                return Err(Invalid::value(key, &port.to_string(), why).into());
            }
        }
        if config.skip_unreachable {
            return Ok(());
        }
        let unaddressed = self
            .pods
            .values()
            .filter(|pod| pod.ip.is_none() && is_awaited);
        let pods =
            first_few(unaddressed.map(|pod| format!("{}{}", pod.name, InZone(pod.zone.clone()))));
        if !pods.is_empty() {
            return Err(Refusal::Unaddressed { pods });
        }
        if !self.stranded.is_empty() {
            let zone = InZone(set.settings.zone().map(str::to_owned));
            let names = self
                .stranded
                .iter()
                .map(|ordinal| format!("{}{zone}", set.key.pod(*ordinal)));
            return Err(Refusal::Stranded {
                pods: first_few(names),
            });
        }
        Ok(())
    }

    /// The ordinals that must go through the plan before the count may fall. `all` is what the whole
    /// scale-down takes away, of which this departure may be only a step.
    ///
    /// A member counts in its cluster's quorum even while it has no pod, so a plan that removes
    /// members runs for those ordinals too.
    pub fn to_prepare(&self, plan: &Plan, all: &Ordinals) -> BTreeSet<Ordinal> {
        let mut ordinals: BTreeSet<_> = self.pods.keys().copied().collect();
        if plan.has_stage(Stage::Remove) {
            let lowest = all.iter().take(MOST_MEMBERS_WITHOUT_PODS);
            ordinals.extend(lowest.filter(|ordinal| self.ordinals.contains(*ordinal)));
            ordinals.extend(&self.stranded);
        }
        ordinals
    }
}
