//! A request's part of a scale-down: it joins the set's record, and waits until it can be admitted.

use std::sync::{Arc, atomic::Ordering};

use tokio::time::{Instant, timeout, timeout_at};

use super::ScaleDowns;
use crate::{
    disruption::{RecordId, report::Subject},
    model::{
        Timestamp,
        ledger::{DisruptionEvent, LedgerName, Requester, SetRecord},
        names::{first_few, first_few_of},
        ordinals::{Ordinal, Ordinals, Shape},
        settings::UNREACHABLE,
        workload::{Key, Workload},
    },
    policy::{
        admit::{self, Ask, Joined, Progress, Purpose},
        departure::Departure,
        opt_in::{self, PrepareConfig},
        refusal::Refusal,
    },
    telemetry::traces,
};

/// The API server cuts warnings short once they total 4,096 characters.
const URLS_SPELT_OUT: usize = 10;

/// Starts the warning that says which calls a dry run left out.
pub const DRY_RUN: &str = "dry run:";

/// A change that takes pods away from a stored set.
#[derive(Clone, Debug)]
pub struct Request {
    /// This decides where calls go, so it comes from the cache or the API, never from the review.
    pub set: Arc<Workload>,
    pub shape: Shape,
    /// The ordinals whose pods must have waited out the set's delay.
    pub delayed: Ordinals,
    pub purpose: Purpose,
    pub requester: Requester,
    /// The `last-downscale` that the update itself sets.
    pub carried_stamp: Option<Timestamp>,
    pub dry_run: bool,
    /// Its client asks again of its own accord, so it need not wait for pods that have been asked before.
    pub comes_again: bool,
}

impl Request {
    pub fn to_count(
        set: Arc<Workload>,
        replicas: u32,
        purpose: Purpose,
        requester: Requester,
    ) -> Self {
        let shape = set.shape.with_replicas(replicas);
        Self {
            set,
            shape,
            delayed: Ordinals::default(),
            purpose,
            requester,
            carried_stamp: None,
            dry_run: false,
            comes_again: false,
        }
    }
}

impl ScaleDowns {
    /// Answers by the deadline. Calls that have begun go on regardless, and a repeat of the request
    /// finds their answers. An allowance comes with the warnings for the client.
    pub async fn request(
        &self,
        request: &Request,
        deadline: Instant,
    ) -> Result<Vec<String>, Refusal> {
        traces::remember(&request.requester.uid);
        let mut if_late = Refusal::OutOfTime;
        let pursued = timeout_at(deadline, self.pursue(request, &mut if_late)).await;
        let result = pursued.unwrap_or(Err(if_late));
        // The driver reports a failed drain itself, and a client that is told to resend has not been
        // turned away yet.
        if let Err(refusal) = &result
            && !request.dry_run
            && !matches!(
                refusal,
                Refusal::Failed(_) | Refusal::Draining { .. } | Refusal::Stale
            )
        {
            let event = DisruptionEvent::Refused(refusal.to_string());
            self.reporter
                .report(&Subject::of(&request.set, &request.requester), &event);
        }
        result
    }

    /// Makes one of stepdown's own requests without waiting for the pods. To go on with it, ask again
    /// with the `joined` that it returned.
    pub async fn ask_once(
        &self,
        request: &Request,
        joined: Option<Joined>,
    ) -> Result<Progress, Refusal> {
        let config = opt_in::own_config(&request.set, &self.services.catalog(&request.set))?;
        let ledger = LedgerName::of(&request.set);
        let ask = self.gather(request, &config, &ledger).await?;
        self.submit(&ledger, Ask { joined, ..ask }).await
    }

    /// The warnings about misspelt settings. An allowance carries them already. A refusal needs them
    /// too, since a misspelling may be its cause.
    pub fn spelling_warnings(&self, set: &Workload) -> Vec<String> {
        self.services.cache.read(&set.namespace, |index| {
            opt_in::spelling_warnings(index, set)
        })
    }

    /// Asks until the request is admitted or refused, and waits for the pods in between. It keeps
    /// `if_late` up to date with what to answer if time runs out.
    async fn pursue(
        &self,
        request: &Request,
        if_late: &mut Refusal,
    ) -> Result<Vec<String>, Refusal> {
        let set = &*request.set;
        let Some(config) = opt_in::prepare_config(set, &self.services.catalog(set))? else {
            return Ok(Vec::new());
        };
        let mut warnings = self.spelling_warnings(set);
        let ledger = self.ledger_for(request, &config, &mut warnings)?;
        if request.dry_run {
            warnings.extend(self.rehearse(&ledger, request, &config).await?);
            return Ok(warnings);
        }

        let id = RecordId {
            ledger: ledger.clone(),
            ..RecordId::of(set)
        };
        let is_under_way = self.services.view(&set.namespace, &ledger, |view| {
            view.records(&set.key).any(SetRecord::is_open)
        });
        let mut joined = None;
        loop {
            let ask = self.gather(request, &config, &ledger).await?;
            if ask.departure.ordinals.is_empty() {
                // Only the start has moved, and Kruise ignores it.
                return Ok(warnings);
            }
            let progress = self.submit(&ledger, Ask { joined, ..ask }).await;
            // The record may need a driver before even a refused request can get any further.
            self.start_driving(&id);
            match progress? {
                Progress::Waiting(waiting) if request.comes_again && is_under_way => {
                    let unanswered = self.services.view(&set.namespace, &ledger, |view| {
                        admit::still_waiting(view.ledger, &set.key, &waiting)
                    })?;
                    if !unanswered.is_empty() {
                        return Err(self.still_draining(&id, unanswered));
                    }
                    joined = Some(waiting);
                }
                Progress::Waiting(waiting) => {
                    self.wait_for_pods(&id, &waiting, if_late).await?;
                    joined = Some(waiting);
                }
                Progress::Deferred => return Ok(warnings),
                Progress::Admitted { skipped } => {
                    warnings.extend(skip_warning(&set.key, skipped));
                    return Ok(warnings);
                }
            }
        }
    }

    /// Returns when all have answered, or well within the grace. Asking again then shows that somebody
    /// still waits, and notices pods that have gone.
    async fn wait_for_pods(
        &self,
        id: &RecordId,
        joined: &Joined,
        if_late: &mut Refusal,
    ) -> Result<(), Refusal> {
        let RecordId {
            namespace,
            ledger,
            key,
        } = id;
        let cache = &self.services.cache;
        let mut looked_at = None;
        let answered = self.services.process.until(|| {
            let ledger = cache.read(namespace, |index| index.ledgers.get_or_empty(ledger).ledger);
            if looked_at.replace(ledger.sequence) == Some(ledger.sequence) {
                return None;
            }
            match admit::still_waiting(&ledger, key, joined) {
                Ok(unanswered) if !unanswered.is_empty() => {
                    *if_late = self.still_draining(id, unanswered);
                    None
                }
                over => Some(over.map(drop)),
            }
        });
        timeout(self.services.ledgers.timing.renewal(), answered)
            .await
            .unwrap_or(Ok(()))
    }

    fn still_draining(&self, id: &RecordId, unanswered: Vec<Ordinal>) -> Refusal {
        let cache = &self.services.cache;
        let describe = |ordinal| cache.describe_pod(&id.namespace, &id.key, ordinal);
        Refusal::Draining {
            pods: first_few(unanswered.into_iter().map(describe)),
        }
    }

    /// The group's ledger, or a spare one if that is unreadable and the set has the override.
    fn ledger_for(
        &self,
        request: &Request,
        config: &PrepareConfig,
        warnings: &mut Vec<String>,
    ) -> Result<LedgerName, Refusal> {
        let ledger = LedgerName::of(&request.set);
        match self.services.cache.read(&request.set.namespace, |index| {
            index.ledgers.unreadable(&ledger).cloned()
        }) {
            None => Ok(ledger),
            Some(why) if config.skip_unreachable && request.purpose == Purpose::Block => {
                warnings.push(format!(
                    "the ledger in {why}; going on without it because of {UNREACHABLE}=skip"
                ));
                Ok(ledger.spare())
            }
            Some(why) => Err(Refusal::LedgerUnreadable(why)),
        }
    }

    /// Has the request decided within a write of the ledger.
    async fn submit(&self, ledger: &LedgerName, ask: Ask) -> Result<Progress, Refusal> {
        let mut subject = Subject::of(&ask.set, &ask.requester);
        subject.id.ledger = ledger.clone();
        let needs_this_process = !self.services.ledgers.is_durable(ledger) && ask.joined.is_none();
        let stopping = self.stopping.clone();
        let grace = self.services.ledgers.timing.grace;
        self.decide(subject, move |index, ledger, now| {
            if needs_this_process && stopping.load(Ordering::Relaxed) {
                return Err(Refusal::Stopping);
            }
            admit::ask(index, ledger, &ask, grace, now)
        })
        .await
    }

    /// Makes the real decision on a copy of the ledger. Returns warnings that say what would follow.
    async fn rehearse(
        &self,
        ledger: &LedgerName,
        request: &Request,
        config: &PrepareConfig,
    ) -> Result<Vec<String>, Refusal> {
        let set = &request.set;
        let ask = self.gather(request, config, ledger).await?;
        let grace = self.services.ledgers.timing.grace;
        self.services
            .rehearse(&set.namespace, ledger, |index, ledger, now| {
                admit::ask(index, ledger, &ask, grace, now)
            })?;
        let skipped = skip_warning(&set.key, ask.departure.stranded.iter().copied().collect());
        let calls = self.calls_left_out(set, config, &ask.departure);
        Ok([calls].into_iter().chain(skipped).collect())
    }

    /// The warning that says which calls a dry run did not make.
    pub(super) fn calls_left_out(
        &self,
        set: &Workload,
        config: &PrepareConfig,
        departure: &Departure,
    ) -> String {
        if let Some(named) = config
            .plan
            .named
            .as_ref()
            .filter(|_| !departure.has_no_data())
        {
            let steps = config.plan.before_leaving().map(|step| &step.name);
            return format!(
                "{DRY_RUN} would take {} through the drain plan {}: {}",
                first_few(departure.pods.values().map(|pod| &pod.name)),
                named.name,
                first_few_of(steps, URLS_SPELT_OUT, ", ")
            );
        }
        let domain = self.runner.domain(&set.namespace);
        let urls = departure.pods.values().flat_map(|pod| {
            let steps = config.plan.before_leaving();
            steps.filter_map(move |step| Some(step.action.own_endpoint()?.url(pod, domain)))
        });
        match first_few_of(urls, URLS_SPELT_OUT, ", ") {
            urls if urls.is_empty() => format!("{DRY_RUN} no pod would be called"),
            urls => format!("{DRY_RUN} would POST to {urls}"),
        }
    }
}

fn skip_warning(key: &Key, skipped: Vec<Ordinal>) -> Option<String> {
    let names = first_few(skipped.into_iter().map(|ordinal| key.pod(ordinal)));
    (!names.is_empty()).then(|| {
        format!("{UNREACHABLE}=skip: these pods cannot be reached and go unprepared: {names}")
    })
}
