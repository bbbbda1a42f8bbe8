//! The reads that a scale-down is decided on.

use futures::future::try_join_all;

use super::{Request, ScaleDowns};
use crate::{
    cluster::paths::{Resource, SLICES},
    model::{
        ledger::{LedgerName, SetRecord},
        ordinals::{Ordinals, Shape},
        plan::{Plan, Stage},
        settings::{DRAIN_PLAN, Invalid, SCHEME},
        workload::Workload,
    },
    policy::{
        admit::{Ask, Purpose},
        departure::Departure,
        gate::{self, Proposal, Tracked},
        opt_in::PrepareConfig,
        refusal::Refusal,
        start,
    },
};

impl ScaleDowns {
    /// Asks the gate with nothing but the caches, so that most refusals cost no I/O.
    pub fn check_cached(&self, set: &Workload, ledger: &LedgerName) -> Result<(), Refusal> {
        self.services.view(&set.namespace, ledger, |view| {
            // The scale-down may be taking back pods that never started, which only a read can tell.
            if view.index.counts(set).unavailable(set) > 0 {
                return view.ledgers_are_usable(set, None);
            }
            gate::check(
                view,
                Proposal::ScaleDown {
                    set,
                    departure: None,
                    tracked: &Tracked::new(),
                },
            )
        })
    }

    /// Refuses a plan that this server cannot carry out.
    pub(super) fn can_call(&self, set: &Workload, plan: &Plan) -> Result<(), Invalid> {
        if let Some(named) = &plan.named
            && self.services.ledgers.are_in_memory()
            && (plan.has_stage(Stage::Remove) || plan.has_stage(Stage::CleanUp))
        {
            let why = "its remove and cleanUp steps must outlast a restart, and stepdown keeps its \
                       ledger in memory because it may not write Leases";
            return Err(Invalid::value(DRAIN_PLAN, &named.name, why));
        }
        let steps = plan.steps.iter().filter(|step| step.stage != Stage::Notice);
        for action in steps.flat_map(|step| step.actions()) {
            let name = plan.named.as_ref().map(|named| named.name.as_str());
            if let Err(why) = self.runner.may_reach(&set.namespace, &action.callee) {
                return Err(Invalid::value(DRAIN_PLAN, name.unwrap_or_default(), why));
            }
            if action.needs_the_servers_authority() && !self.runner.caller.speaks_tls() {
                let why = "stepdown was started without -pods.tls.ca-file";
                return Err(match name {
                    None => Invalid::value(SCHEME, "https", why),
                    Some(name) => {
                        let why = format!("it uses https with no auth, and {why}");
                        Invalid::value(DRAIN_PLAN, name, why)
                    }
                });
            }
        }
        Ok(())
    }

    /// Reads all that the decision needs.
    pub(super) async fn gather(
        &self,
        request: &Request,
        config: &PrepareConfig,
        ledger: &LedgerName,
    ) -> Result<Ask, Refusal> {
        let set = &*request.set;
        let cache = &self.services.cache;
        cache.trust(&set.namespace)?;
        cache.require(&set.namespace, Resource::of(set.key.kind))?;
        cache.require(&set.namespace, SLICES)?;
        self.check_cached(set, ledger)?;

        if !request.dry_run {
            self.look_for_record_left_behind(set).await?;
        }
        let tracked = self.tracked(set).await?;
        let mut departure = if config.plan.prepares() {
            self.departure(set, &request.shape, config.skip_unreachable)
                .await?
        } else {
            self.departing_pods(set, &request.shape).await?
        };
        // What is on a removed member's volume no longer matters.
        self.services.view(&set.namespace, ledger, |view| {
            for ordinal in view.records(&set.key).flat_map(SetRecord::past_no_return) {
                departure.stranded.remove(&ordinal);
            }
        });
        self.confirm_peers(set, ledger, &departure, &tracked)
            .await?;
        departure.check(set, config, request.purpose == Purpose::Block)?;
        self.can_call(set, &config.plan)?;
        Ok(Ask {
            set: request.set.clone(),
            config: config.clone(),
            departure,
            tracked,
            delayed: request.delayed.clone(),
            purpose: request.purpose,
            requester: request.requester.clone(),
            carried_stamp: request.carried_stamp,
            joined: None,
        })
    }

    /// A set that has just changed its group may have a record in its former ledger that our copy does
    /// not show yet. An undo from there could then follow our own call, so that ledger is read live.
    async fn look_for_record_left_behind(&self, set: &Workload) -> Result<(), Refusal> {
        let former: Vec<_> = self.services.cache.read(&set.namespace, |index| {
            let cached = index.sets.get(&set.key);
            if cached.is_some_and(|cached| cached.settings.group() != set.settings.group()) {
                return Err(Refusal::Stale);
            }
            Ok(index.former_ledgers(&set.key).cloned().collect())
        })?;
        self.services.reload(&set.namespace, &former).await
    }

    /// Reads the zone tracker, if there is one and the set has other zones to keep apart from.
    pub async fn tracked(&self, set: &Workload) -> Result<Tracked, Refusal> {
        let has_peers = self
            .services
            .cache
            .read(&set.namespace, |index| index.peers(set).next().is_some());
        let Some(name) = self.zone_tracker.as_ref().filter(|_| has_peers) else {
            return Ok(Tracked::new());
        };
        let read = self.services.api.tracked(&set.namespace, name).await;
        read.map_err(|error| {
            Refusal::unreadable(format!("the zone tracker ConfigMap {name}"), error)
        })
    }

    /// Asks the gate, and reads the other zones live to confirm what the cache told it of them.
    async fn confirm_peers(
        &self,
        set: &Workload,
        ledger: &LedgerName,
        departure: &Departure,
        tracked: &Tracked,
    ) -> Result<(), Refusal> {
        let peers = self.services.view(&set.namespace, ledger, |view| {
            gate::check(
                view,
                Proposal::ScaleDown {
                    set,
                    departure: Some(departure),
                    tracked,
                },
            )?;
            let peers = view.index.peers(set).filter(|_| !departure.has_no_data());
            let counted =
                peers.map(|peer| (peer.clone(), view.index.counts(peer).unavailable(peer)));
            Ok::<Vec<_>, Refusal>(counted.collect())
        })?;
        let confirmations = peers.into_iter().map(|(peer, unavailable)| async move {
            let live = self.services.api.workload(&set.namespace, &peer.key).await;
            let live = live.map_err(|error| {
                Refusal::unreadable(format!("statefulset {}", peer.key.name), error)
            })?;
            gate::confirm(&peer, unavailable, live.as_ref())
        });
        try_join_all(confirmations).await.map(drop)
    }

    /// Reads the departing pods, and the ordinals that have data but no pod.
    pub async fn departure(
        &self,
        set: &Workload,
        shape: &Shape,
        has_override: bool,
    ) -> Result<Departure, Refusal> {
        let mut departure = self.departing_pods(set, shape).await?;
        if departure.needs_claims(set) {
            match self.services.api.bound_claims(&set.namespace).await {
                Ok(claims) => departure.note_bound_claims(set, claims),
                // The override lets such ordinals go whatever their claims. All that is lost is their
                // names in the warning.
                Err(error) if error.is_denial() && has_override => {}
                Err(error) if error.is_denial() => return Err(Refusal::ClaimsHidden),
                Err(error) => {
                    return Err(Refusal::unreadable(
                        "the volume claims of ordinals with no running pod",
                        error,
                    ));
                }
            }
        }
        Ok(departure)
    }

    async fn departing_pods(&self, set: &Workload, shape: &Shape) -> Result<Departure, Refusal> {
        // Only all of its pods can show whether Kruise honours the set's `ordinals.start`.
        let is_start_in_question = start::is_in_question(set, shape);
        let ordinals = if is_start_in_question {
            Ordinals::all()
        } else {
            set.shape.departing(shape)
        };
        let pods = self
            .services
            .api
            .pods(&set.namespace, &set.key, Some(&set.selector), &ordinals)
            .await;
        let pods = pods.map_err(|error| Refusal::unreadable("the departing pods", error))?;
        let ignores_start = is_start_in_question
            .then(|| start::is_ignored(set, shape, &pods))
            .transpose()?;
        Ok(Departure::reading_start(
            set,
            shape,
            self.services.cache.locate(set, pods),
            ignores_start,
        ))
    }
}
