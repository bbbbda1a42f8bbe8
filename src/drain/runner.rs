//! Makes a batch of attempts, a bounded number at a time. Each finds the pods that its step calls,
//! and takes the step's script through its calls to them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use super::{Caller, callees::Recipient};
use crate::{
    cluster::{api::Api, cache::Cache},
    model::{
        call::Addressing,
        drain_plan::spec::Callee,
        endpoint::Domain,
        expression::Variables,
        ledger::{Now, SetRecord},
        plan::Plan,
        workload::{Key, Workload},
    },
    policy::{
        driver::{
            calls::{Direction, OwedStep},
            replies,
        },
        step::{Attempt, Finding, Group, Member, Script},
    },
    process::Process,
    telemetry::traces,
};

/// A DrainPlan's steps may read whole answers, so fewer of a set's pods are called at once.
const WHOLE_ANSWERS_AT_ONCE: usize = 16;

/// Each evaluation's time and memory are bounded. With one at a time, so are those of the process.
static EVALUATIONS: Semaphore = Semaphore::const_new(1);

pub struct Runner {
    pub process: Arc<Process>,
    pub cache: Arc<Cache>,
    pub api: Arc<dyn Api>,
    pub caller: Arc<dyn Caller>,
    pub addressing: Addressing,
    pub cluster_domain: String,
    /// The time for one attempt, with all of its reads and calls.
    pub call_timeout: Duration,
    /// How many pods of one set are called at once.
    pub concurrency: usize,
    /// The namespaces and names of the Services that any namespace's plans may call.
    pub allowed_services: Vec<(String, String)>,
    /// Whether expressions are evaluated on a thread of their own, where they cannot hold up a
    /// review. The simulation does without, so that a seed always plays out the same way.
    pub evaluates_apart: bool,
}

/// The set that a batch is for.
pub struct Job<'a> {
    pub namespace: &'a str,
    pub key: &'a Key,
    pub set: Option<&'a Workload>,
    pub record: &'a SetRecord,
    /// The one of the record's plans that the batch follows.
    pub plan: &'a Plan,
    /// It is empty unless the plan is a DrainPlan, since no other calls or reads other pods.
    pub group: Group,
    pub now: Now,
    /// Held while one of the batch's evaluations waits or runs. A set thus has one place in the queue
    /// for them, however many pods it has, and a costly plan cannot starve the others.
    pub evaluating: Mutex<()>,
}

impl Runner {
    pub fn domain<'a>(&'a self, namespace: &'a str) -> Domain<'a> {
        Domain {
            namespace,
            cluster: &self.cluster_domain,
        }
    }

    /// Returns each step with its attempt, or with `None` if none was made. No attempt begins after
    /// the uptime `until`, or after one has ended the scale-down.
    pub async fn run(
        &self,
        job: &Job<'_>,
        owed_steps: Vec<OwedStep>,
        until: Duration,
    ) -> Vec<(OwedStep, Option<Attempt>)> {
        let domain = self.domain(job.namespace);
        let variables = &job
            .group
            .variables(job.key, job.set, job.record, job.plan, domain);
        // Steps on other pods change what a cluster shares, often by reading it and writing it back.
        // Two at once would lose one of the changes.
        let calls_others = |owed_step: &OwedStep| owed_step.action().callee != Callee::Itself;
        let at_once = if owed_steps.iter().any(calls_others) {
            1
        } else {
            self.at_once(job)
        };
        let is_refused = &AtomicBool::new(false);
        let attempts = stream::iter(owed_steps).map(|owed_step| async move {
            if self.process.uptime() > until || is_refused.load(Ordering::Relaxed) {
                return (owed_step, None);
            }
            let attempt = self.attempt_in_span(job, variables, &owed_step).await;
            is_refused.fetch_or(
                replies::is_refusal(job.record, &owed_step, &attempt, &job.now),
                Ordering::Relaxed,
            );
            (owed_step, Some(attempt))
        });
        let mut attempts: Vec<_> = attempts.buffer_unordered(at_once).collect().await;
        attempts.sort_by_key(|(owed_step, _)| owed_step.ordinal);
        attempts
    }

    fn at_once(&self, job: &Job<'_>) -> usize {
        if job.plan.is_named() {
            self.concurrency.min(WHOLE_ANSWERS_AT_ONCE)
        } else {
            self.concurrency
        }
    }

    async fn attempt_in_span(
        &self,
        job: &Job<'_>,
        variables: &Variables,
        owed_step: &OwedStep,
    ) -> Attempt {
        let name = match owed_step.direction {
            Direction::Forward => "prepare pod",
            Direction::Back => "undo pod",
        };
        let review_uid = &job.record.requester.uid;
        let span = traces::pod_step(name, job.namespace, &owed_step.pod.name, review_uid);
        let attempt = self.attempt(job, variables, owed_step);
        let attempt = attempt.instrument(span.clone()).await;
        if !matches!(attempt.finding, Finding::Done(_) | Finding::NotYet(_)) {
            traces::fail(&span);
            let result = attempt.describe();
            let step = &owed_step.step.name;
            let _entered = span.enter();
            tracing::info!(pod = owed_step.pod.name, step, result, "pod call failed");
        }
        attempt
    }

    async fn attempt(&self, job: &Job<'_>, variables: &Variables, owed_step: &OwedStep) -> Attempt {
        let problem = |why: String| Attempt::without_call(Finding::Problem(why));
        let deadline = Instant::now() + self.call_timeout;
        // A call goes to the Service that the set had when the plan was made.
        let planned = owed_step
            .action()
            .call
            .as_ref()
            .map(|call| &call.endpoint.service);
        let service = planned.or(job.set.map(|set| &set.service_name));
        let subject = Member {
            set: job.key.clone(),
            ordinal: owed_step.ordinal,
            pod: owed_step.pod.clone(),
            service: service.cloned().unwrap_or_default(),
        };
        let recipients = match timeout_at(deadline, self.recipients(job, owed_step, &subject)).await
        {
            Ok(Ok(recipients)) => recipients,
            Ok(Err(why)) => return problem(why),
            Err(_) => return problem("the pods to call cannot be read in time".into()),
        };
        let disruption = job
            .record
            .disruptions
            .get(owed_step.cause, owed_step.ordinal);
        let saved = disruption.map(|disruption| disruption.saved.clone());
        let script = Script::new(
            owed_step.action().clone(),
            variables.clone(),
            saved.unwrap_or_default(),
            self.process.wall(),
        );
        let script = &script;
        let subject = &subject;
        let attempts = stream::iter(recipients).map(|recipient| async move {
            let domain = self.domain(job.namespace);
            let script = script.clone().between(subject, &recipient.member, domain);
            let (Ok(attempt) | Err(attempt)) = self.follow(job, script, &recipient, deadline).await;
            attempt
        });
        let attempts = attempts.buffered(self.at_once(job)).collect().await;
        Attempt::of_all(attempts)
            .unwrap_or_else(|| problem("there is no ready pod that stays, to call".into()))
    }

    /// Takes the script through its calls to one pod. An attempt that ends early is returned as the
    /// error, only so that `?` can end it.
    async fn follow(
        &self,
        job: &Job<'_>,
        mut script: Script,
        recipient: &Recipient,
        deadline: Instant,
    ) -> Result<Attempt, Attempt> {
        let read = self
            .evaluate(job, &mut script, |script| script.read())
            .await;
        let mut last_read = None;
        if let Some(read) = read.map_err(Attempt::without_call)? {
            let exchange = self.send(job, &read, recipient, deadline).await;
            let reply = exchange.reply.clone();
            last_read = Some(exchange);
            self.evaluate(job, &mut script, move |script| script.note_read(&reply))
                .await
                .map_err(|finding| Attempt::after_read(finding, last_read.clone()))?;
        }
        let call = self
            .evaluate(job, &mut script, |script| script.call())
            .await;
        let call = call.map_err(|finding| Attempt::after_read(finding, last_read))?;
        let exchange = self.send(job, &call, recipient, deadline).await;
        let reply = exchange.reply.clone();
        let (Ok(finding) | Err(finding)) = self
            .evaluate(job, &mut script, move |script| script.judge(&reply))
            .await;
        Ok(Attempt::after_call(finding, exchange))
    }

    async fn evaluate<T: Send + 'static>(
        &self,
        job: &Job<'_>,
        script: &mut Script,
        work: impl FnOnce(&mut Script) -> Result<T, Finding> + Send + 'static,
    ) -> Result<T, Finding> {
        if !self.evaluates_apart || !job.plan.is_named() {
            return script.run(work);
        }
        let mut moved = std::mem::take(script);
        let _own_turn = job.evaluating.lock().await;
        let turn = EVALUATIONS.acquire().await;
        let evaluate = move || {
            let result = moved.run(work);
            drop(turn);
            (result, moved)
        };
        let evaluated = tokio::task::spawn_blocking(evaluate).await;
        let (result, moved) = evaluated
            .map_err(|_| Finding::Problem("its expressions cannot be worked out".into()))?;
        *script = moved;
        result
    }
}
