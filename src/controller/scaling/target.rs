//! A set with a stored target. The leader keeps its annotations true, and begins its drain in its turn.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Again,
    pass::{AFTER_CONFLICT, Error, Pass},
};
use crate::{
    disruption::report::Subject,
    model::{
        Timestamp, following,
        ledger::{Basis, DisruptionEvent, Requester, SetRecord},
        names::counted,
        target::{self, TARGET, TARGET_STATE, Target},
    },
    policy::{
        admit::Purpose,
        gate::Tracked,
        queue,
        refusal::Refusal,
        scaling,
        target::{Fate, News, failed, fate, of_old_drain},
    },
};

/// How often an autoscaler's silence is measured, at the least.
const LONGEST_TICK: Duration = Duration::from_secs(5);
/// How long a zone that could begin leaves that to one which is ahead of it in the queue. The other may
/// be held up by something of its own, and must not hold this one for longer.
const COURTESY: Duration = Duration::from_secs(3);

/// What is remembered about a set's target.
#[derive(Default)]
pub struct Pursuit {
    silence: Option<Silence>,
    /// The target that was last reported to be queued, with the label of what it waited for.
    reported: Option<(u32, &'static str)>,
    /// Since when the set could begin, and has let another zone go first.
    yields_since: Option<Instant>,
}

/// For how long this leader has watched an autoscaler not ask again.
struct Silence {
    asked_at: Timestamp,
    length: Duration,
    measured_at: Instant,
}

impl Pursuit {
    pub fn is_queued(&self) -> bool {
        self.reported.is_some()
    }

    /// While the watches are in doubt, a request may have been stored unseen.
    pub fn forget_silence(&mut self) {
        self.silence = None;
    }

    fn measure_silence(&mut self, asked_at: Option<Timestamp>, tick: Duration) -> Duration {
        let earlier = self.silence.take();
        let Some(asked_at) = asked_at else {
            return Duration::ZERO;
        };
        // A longer gap means that this process stood still, and then nobody could ask.
        let length = earlier
            .filter(|earlier| earlier.asked_at == asked_at)
            .map_or(Duration::ZERO, |earlier| {
                earlier.length + earlier.measured_at.elapsed().min(2 * tick)
            });
        self.silence = Some(Silence {
            asked_at,
            length,
            measured_at: Instant::now(),
        });
        length
    }
}

impl Pass<'_> {
    fn tick(&self) -> Duration {
        target::renewed_after(&self.set).clamp(AFTER_CONFLICT, LONGEST_TICK)
    }

    /// When to measure the autoscaler's silence again, if the target is an autoscaler's.
    pub(super) fn next_tick(&self) -> Again {
        let is_measuring = self.memory.pursuit.silence.is_some();
        Again {
            after: is_measuring.then(|| self.tick()),
            on_any_change: false,
        }
    }

    fn report(&self, event: &DisruptionEvent) {
        let subject = Subject::of(&self.set, &Requester::target());
        self.scaling.scale_downs.reporter.report(&subject, event);
    }

    /// Makes the set's annotations say what has become of its target. Returns when to come back if
    /// they had to be changed, since the rest of the pass must not go by the old ones.
    pub(super) async fn keep_target(&mut self) -> Result<Option<Again>, Error> {
        let set = self.set.clone();
        let stored = Target::of(&set).unwrap_or_else(|invalid| {
            // This must not stop a set from following its source.
            self.complain(&invalid.to_string());
            None
        });
        let failure = self.view(|view| {
            let failure = view.records(&set.key).find_map(SetRecord::target_failure);
            failure.map(str::to_owned)
        });
        let tick = self.tick();
        let asked_at = stored.as_ref().and_then(|target| target.asked_at);
        let silence = self.memory.pursuit.measure_silence(asked_at, tick);
        let news = News {
            failure: failure.as_deref(),
            has_lapsed: silence >= target::lapses_after(&set),
        };
        let again = match stored {
            Some(target) => {
                self.hand_drain_to_target().await?;
                let catalog = self.services.catalog(&set);
                let fate = fate(self.scaling.scale_downs.rules, &set, &catalog, target, news);
                self.store(fate, failure.is_some()).await?
            }
            None => self.without_target().await?,
        };
        if failure.is_some() && (again.is_none() || self.has_written) {
            self.amend(|record, _| {
                record.failure.as_mut()?.fails_target = false;
                None
            })
            .await?;
        }
        Ok(again)
    }

    /// `is_reported` says whether the driver has reported the target's failure already.
    async fn store(&mut self, fate: Fate, is_reported: bool) -> Result<Option<Again>, Error> {
        let set = self.set.clone();
        let had_failed = matches!(Target::of(&set), Ok(Some(target)) if target.failed.is_some());
        let (target, event) = match fate {
            Fate::Stands(target) => {
                let is_news = !had_failed
                    && !is_reported
                    && !self.any_record(|record| record.deferred.is_some());
                let failure = target.failed.clone().filter(|_| is_news);
                (Some(target), failure.map(DisruptionEvent::Abandoned))
            }
            Fate::Ends(why) => {
                // Once the annotations have gone, the driver could not tell why.
                self.cancel_deferral(why, |deferral| deferral.basis == Basis::Target)
                    .await?;
                (None, Some(DisruptionEvent::Cancelled(why.into())))
            }
        };
        let changes = target::storing(&set, target.as_ref());
        if changes.is_empty() && set.receipt.is_none() {
            return Ok(None);
        }
        let again = self.annotate(&changes).await?;
        if let Some(event) = event.filter(|_| self.has_written) {
            self.memory.pursuit = Pursuit::default();
            self.report(&event);
        }
        Ok(Some(again))
    }

    /// A drain from ledger format 1 is the target's from now on, whatever that says.
    async fn hand_drain_to_target(&self) -> Result<(), Error> {
        let is_old = |record: &SetRecord| {
            record
                .deferred
                .is_some_and(|deferral| deferral.basis == Basis::Ledger)
        };
        if !self.any_record(is_old) {
            return Ok(());
        }
        self.amend(move |record, _| {
            if is_old(record) {
                record.deferred.as_mut()?.basis = Basis::Target;
            }
            None
        })
        .await
    }

    /// Gives a drain from ledger format 1 its target, or clears up after a target that was removed.
    async fn without_target(&mut self) -> Result<Option<Again>, Error> {
        let set = self.set.clone();
        if self.memory.pursuit.reported.take().is_some() {
            self.report(&DisruptionEvent::Cancelled(format!(
                "{TARGET} was removed."
            )));
        }
        if set.settings.annotations.contains_key(TARGET) {
            // It is invalid, and its author's to correct.
            return Ok(None);
        }
        if set.settings.annotations.contains_key(TARGET_STATE) {
            // The target was stored and has been removed, so it must not be stored again.
            self.hand_drain_to_target().await?;
        }
        let adopted = self.view(|view| {
            let mut records = view.records(&set.key);
            records.find_map(|record| of_old_drain(&set, record))
        });
        let changes = target::storing(&set, adopted.as_ref());
        if changes.is_empty() {
            return Ok(None);
        }
        let again = self.annotate(&changes).await?;
        if self.has_written {
            self.hand_drain_to_target().await?;
        }
        Ok(Some(again))
    }

    /// Takes a set that follows nothing toward its target.
    pub(super) async fn pursue_target(&mut self) -> Result<Again, Error> {
        let set = self.set.clone();
        let target = Target::wanted_by(&set);
        let delay = following::delay(&set);
        // If stepdown follows nothing, a follower's delay is for whoever scales it.
        let is_ours = target.is_some() || following::source(&set) == Ok(None);
        let has_delay = matches!(delay, Ok(Some(_))) && is_ours;
        self.keeps_queue = has_delay && target.is_some();
        let why = "the set no longer follows anything.";
        self.cancel_deferral(why, |deferral| deferral.basis == Basis::Source)
            .await?;
        self.forget_notice().await?;
        if has_delay {
            self.repair_staying_pods(queue::heading(&set)).await?;
        }
        let Some(target) = target else {
            return Ok(Again::default());
        };
        match self.take_turn(&target, has_delay).await {
            Err(Error::Refused(refusal)) => self.wait_or_fail(target, &refusal).await,
            other => other,
        }
    }

    async fn take_turn(&mut self, target: &Target, has_delay: bool) -> Result<Again, Error> {
        let set = self.set.clone();
        let scale_downs = &self.scaling.scale_downs;
        if !self.view(|view| target.is_fresh(&set, view.now)) {
            return Ok(Again::default());
        }
        let mut replicas = target.to;
        if has_delay {
            replicas = self.due_count(target.to).await?;
        }
        if replicas >= set.shape.replicas {
            self.report_queued(target, "delay", "its pods are waiting out their delay.");
            return Ok(Again::on_change(None));
        }
        // A blocking request that is under way ends the target if it is stored.
        if self.is_on_its_way(replicas, Basis::Target) || self.any_record(SetRecord::is_blocking) {
            return Ok(Again::on_change(None));
        }
        scale_downs.check_cached(&set, &self.ledger)?;
        if let Some(left) = self.courtesy_left() {
            return Ok(Again::on_change(Some(left)));
        }
        // The cache may still show a target that has been cancelled, or has failed.
        let live = self.services.api.workload(&set.namespace, &set.key).await;
        let live = live.map_err(|error| Refusal::unreadable("the set", error))?;
        if live.is_none_or(|live| Target::wanted_by(&live).is_none_or(|live| live.to != target.to))
        {
            return Ok(Again::after(AFTER_CONFLICT));
        }
        let purpose = Purpose::Defer(Basis::Target);
        let request = self.request(replicas, purpose, Requester::target());
        scale_downs.ask_once(&request, None).await?;
        self.memory.pursuit.reported = None;
        self.memory.pursuit.yields_since = None;
        Ok(Again::on_change(None))
    }

    /// How much longer to leave the turn to a zone that is ahead in the queue, and could take it now.
    fn courtesy_left(&mut self) -> Option<Duration> {
        if !self.view(|view| queue::should_yield(view, &self.set)) {
            return None;
        }
        let since = self
            .memory
            .pursuit
            .yields_since
            .get_or_insert_with(Instant::now);
        Some(COURTESY.saturating_sub(since.elapsed())).filter(|left| !left.is_zero())
    }

    async fn wait_or_fail(&mut self, target: Target, refusal: &Refusal) -> Result<Again, Error> {
        self.memory.pursuit.yields_since = None;
        // Another zone's setting is not this target's fault, and may be corrected.
        if !refusal.is_temporary() && !matches!(refusal, Refusal::PeerSetting { .. }) {
            let fate = Fate::Stands(failed(target, &refusal.to_string()));
            return Ok(self.store(fate, false).await?.unwrap_or_default());
        }
        if let Some(seconds) = refusal.retry_after().filter(|_| refusal.wait().is_none()) {
            return Ok(Again::after(Duration::from_secs(seconds)));
        }
        self.report_queued(&target, refusal.label(), &refusal.to_string());
        Ok(match scaling::turn(refusal) {
            Some(turn) => Again::on_change(turn.at_most),
            None => Again::after(self.scaling.interval),
        })
    }

    /// Reports the target's place in the queue, once for each thing that it waits for.
    fn report_queued(&mut self, target: &Target, label: &'static str, why: &str) {
        let reported = Some((target.to, label));
        if std::mem::replace(&mut self.memory.pursuit.reported, reported) == reported {
            return;
        }
        let rules = self.scaling.scale_downs.rules;
        let place = self.view(|view| queue::describe(view, rules, &self.set, &Tracked::new()));
        self.report(&DisruptionEvent::Queued(format!(
            "The target of {}{place} waits because {why}",
            counted(target.to, "replica")
        )));
    }
}
