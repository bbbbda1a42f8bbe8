//! The driver takes the disruptions of one set to their end, one action at a time. It is the only
//! task that calls pods.
//!
//! The caches only say when there may be something to do. Each action is decided again on a live
//! read, and is recorded only if the record is still as it was before that read. So any number of
//! replicas may drive the same record. Only what stays true for ever needs no such read: that a
//! change was stored, and when.

use std::{sync::Arc, time::Duration};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    RecordId, Services,
    reading::Reading,
    relocation,
    report::{self, Subject},
    scale_down::ScaleDowns,
};
use crate::{
    cluster::client,
    model::{
        ledger::{Disruption, DisruptionEvent, LedgerName, Now, SetRecord},
        workload::Workload,
    },
    policy::{
        admit::Purpose,
        driver::{self, Action, pacing::Pacing, window},
        refusal::Refusal,
    },
    process::Next,
};

/// The pause between live reads while the caches are behind or in doubt.
const PAUSE: Duration = Duration::from_secs(1);
/// A cache is usually this little behind.
pub(super) const CATCH_UP: Duration = Duration::from_millis(50);
/// Each look goes through all of a record's pods, so a large one is not looked at for every event.
const PACE_PER_POD: Duration = Duration::from_micros(200);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Api(#[from] client::Error),
    #[error(transparent)]
    Ledger(#[from] Refusal),
}

/// What a driver remembers between its actions.
#[derive(Default)]
pub struct Memory {
    pub(super) pacing: Pacing,
    /// The label of the refusal for which a deferred scale-down was last reported to be waiting.
    pub(super) blocked_by: Option<&'static str>,
    /// While this is held, a stopping process waits a moment for the call window to be closed.
    open_window: Option<TaskTrackerToken>,
}

/// One look at one record.
pub(super) struct Driver<'a> {
    pub(super) scale_downs: &'a ScaleDowns,
    pub(super) services: &'a Services,
    pub(super) id: &'a RecordId,
    /// The record as our copy of the ledger had it before anything was read.
    pub(super) record: SetRecord,
    pub(super) memory: &'a mut Memory,
}

/// Takes the record's next action, and says when to come back.
pub async fn drive(scale_downs: &ScaleDowns, id: &RecordId, memory: &mut Memory) -> Next {
    let services = &scale_downs.services;
    let record = services.view(&id.namespace, &id.ledger, |view| {
        view.ledger.record(&id.key)
    });
    memory.pacing.may_hold_window = !scale_downs.is_stopping();
    let mut driver = Driver {
        scale_downs,
        services,
        id,
        record,
        memory,
    };
    let next = driver.look().await.unwrap_or_else(|error| {
        tracing::warn!(
            namespace = id.namespace, set = id.key.name, %error,
            "cannot settle; trying again"
        );
        Next::Retry
    });
    memory.open_window = memory
        .pacing
        .window
        .map(|_| scale_downs.open_windows.token());
    next
}

impl Driver<'_> {
    /// Takes one action, if this replica drives the record and one is due.
    async fn look(&mut self) -> Result<Next, Error> {
        let RecordId {
            namespace,
            ledger,
            key,
        } = self.id;
        let (is_unreadable, is_arriving) = self.services.view(namespace, ledger, |view| {
            let is_arriving = !view.records_elsewhere(key).all(SetRecord::is_idle);
            (view.index.ledgers.unreadable(ledger).is_some(), is_arriving)
        });
        if is_unreadable {
            return Ok(Next::within(None));
        }
        let is_ours = self.scale_downs.drives(self.id);
        let cached = self.read_cache();
        let is_misplaced = cached
            .set
            .as_ref()
            .is_some_and(|set| !self.may_act_for(set));
        // A driver that is about to let go of the record first gives its call window back.
        if !self.memory.pacing.holds_window(&self.record) {
            self.memory.pacing.window = None;
        } else if !is_ours || is_misplaced || self.scale_downs.is_stopping() {
            self.close_window().await?;
            return Ok(Next::Now);
        }
        if !is_ours {
            return Ok(Next::Forget);
        }
        if is_misplaced {
            return Ok(relocation::relocate(self.services, self.id).await?);
        }
        // Until the other ledger has let go of the record, this copy of it may be made again.
        if is_arriving && cached.set.is_some() {
            return Ok(Next::within(None));
        }

        let at_least = PACE_PER_POD * self.record.disruptions.len().try_into().unwrap_or(u32::MAX);
        // A set that cannot be decoded is read live, which fails until it has been repaired.
        let is_decodable = |set: &Arc<Workload>| set.why_undecodable.is_none();
        let is_current = self.services.cache.is_current(namespace, key.kind)
            && cached.set.as_ref().is_none_or(is_decodable);
        // The cache suggests an action. Those that are matched here are safe without a live read.
        let hint = is_current.then(|| self.next_action(&cached));
        match (&hint, &cached.set) {
            (None | Some(Action::Wait(_)), _) if self.record.is_idle() => return Ok(Next::Forget),
            (&Some(Action::Wait(at_most)), _) => return Ok(Next::OnChange { at_least, at_most }),
            (Some(Action::Advance), Some(set)) if driver::shows_commit(&self.record, set) => {
                self.commit(set.clone()).await?;
                return Ok(Next::Now);
            }
            (Some(Action::CloseWindow), _) => {
                self.close_window().await?;
                return Ok(Next::Now);
            }
            (Some(Action::Stamp(_)), _) => {
                self.act(cached).await?;
                return Ok(Next::Now);
            }
            _ => {}
        }
        // To prepare pods, the set matters only for its selector. All else rests on its being current.
        let only_prepares = matches!(hint, Some(Action::Call(_)))
            && self
                .record
                .disruptions
                .scale_downs()
                .all(Disruption::is_open);
        let live = self.read_live(cached, only_prepares).await?;
        if live.set.as_ref().is_none_or(|set| self.may_act_for(set)) && self.act(live).await? {
            return Ok(Next::Now);
        }
        // The live read has found nothing to do, so the cache is behind or in doubt.
        Ok(Next::OnChange {
            at_least: at_least.max(CATCH_UP),
            at_most: Some(PAUSE),
        })
    }

    /// Whether this is the ledger that the set's record belongs in. A spare one is, for as long as
    /// the group's own cannot be read.
    fn may_act_for(&self, set: &Workload) -> bool {
        let home = LedgerName::of(set);
        let is_unreadable = || {
            self.services.cache.read(&self.id.namespace, |index| {
                index.ledgers.unreadable(&home).is_some()
            })
        };
        home == self.id.ledger || (self.id.ledger.is_spare() && is_unreadable())
    }

    /// Whether the set and the other sets of its group could all be decoded.
    fn knows_group_of(&self, set: &Workload) -> bool {
        self.services
            .view(&self.id.namespace, &self.id.ledger, |view| {
                view.sets_are_decodable(set, None).is_ok()
            })
    }

    pub(super) fn now(&self) -> Now {
        self.services
            .view(&self.id.namespace, &self.id.ledger, |view| view.now.clone())
    }

    fn next_action(&self, reading: &Reading) -> Action {
        let timing = &self.services.ledgers.timing;
        driver::next(
            &self.record,
            reading.facts(self.id),
            &self.memory.pacing,
            timing,
            &self.now(),
        )
    }

    /// Takes the action that this reading calls for. Returns whether there was one.
    async fn act(&mut self, live: Reading) -> Result<bool, Error> {
        let action = self.next_action(&live);
        if action != Action::Advance {
            self.memory.pacing.called_last = matches!(action, Action::Call(_));
        }
        match (action, live.set.clone()) {
            (Action::Advance, _) => self.advance(live).await?,
            // A step that goes to the peers would miss those of a set that cannot be decoded.
            (Action::Call(_), Some(set)) if !self.knows_group_of(&set) => return Ok(false),
            (Action::Call(owed_steps), set) => self.call(set.as_deref(), owed_steps).await?,
            (Action::CloseWindow, _) => self.close_window().await?,
            (Action::Fence, Some(set)) => self.fence(&set).await?,
            (Action::Stamp(at), Some(set)) => self.stamp(&set, at).await?,
            (Action::Lower(count), Some(set)) => self.step_down(set, count, Purpose::Lower).await?,
            (Action::Remove(count), Some(set)) => {
                self.step_down(set, count, Purpose::Remove).await?;
            }
            (Action::InspectVolumes(pods), Some(set)) => self.inspect_volumes(set, pods).await?,
            (Action::Delete(pod), _) => {
                self.services
                    .api
                    .delete_pod(&self.id.namespace, &pod)
                    .await?;
                let namespace = &self.id.namespace;
                tracing::info!(
                    namespace,
                    pod = pod.name,
                    "departing pod deleted, since its set's controller never would"
                );
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn subject(&self) -> Subject {
        // A record that held only history does not say which set it is about.
        let set = self.services.cache.set(&self.id.namespace, &self.id.key);
        let uid = set.map_or_else(|| self.record.uid.clone(), |set| set.uid.clone());
        Subject {
            id: self.id.clone(),
            uid,
            requester: self.record.requester.clone(),
        }
    }

    /// Changes the stored record, and reports the events of that change.
    pub(super) async fn amend<T: Send + 'static>(
        &self,
        mut change: impl FnMut(&mut SetRecord, &Now) -> (T, Vec<DisruptionEvent>) + Send + 'static,
    ) -> Result<T, Refusal> {
        let key = self.id.key.clone();
        report::edit_and_report(
            self.services,
            &self.scale_downs.reporter,
            self.subject(),
            move |ledger, now| ledger.update(&key, |record| change(record, now)),
        )
        .await
    }

    /// Amends the record by a change that has no result but its events.
    pub(super) async fn amend_and_report<E: IntoIterator<Item = DisruptionEvent>>(
        &self,
        mut change: impl FnMut(&mut SetRecord, &Now) -> E + Send + 'static,
    ) -> Result<(), Refusal> {
        self.amend(move |record, now| ((), Vec::from_iter(change(record, now))))
            .await
    }

    /// Amends the record by a change that nobody need hear of.
    pub(super) async fn amend_quietly(
        &self,
        mut change: impl FnMut(&mut SetRecord, &Now) + Send + 'static,
    ) -> Result<(), Refusal> {
        self.amend_and_report(move |record, now| {
            change(record, now);
            None
        })
        .await
    }

    /// Records that the set no longer wants the pods whose scale-down we admitted.
    async fn commit(&self, set: Arc<Workload>) -> Result<(), Refusal> {
        self.amend_and_report(move |record, now| {
            if driver::shows_commit(record, &set) {
                driver::follow_generation(record, &set, now)
            } else {
                Vec::new()
            }
        })
        .await
    }

    async fn advance(&self, live: Reading) -> Result<(), Error> {
        let before = self.record.clone();
        let id = self.id.clone();
        let timing = self.services.ledgers.timing;
        let gained = live.watched.gained.clone();
        let stamped = self.memory.pacing.stamped;
        let advance = self.amend(move |record, now| {
            if !record.is_in_step_with(&before) {
                return (false, Vec::new());
            }
            driver::note_stamp(record, stamped);
            (true, driver::advance(record, live.facts(&id), &timing, now))
        });
        if advance.await? && !gained.is_empty() {
            self.services.cache.change(&self.id.namespace, |index| {
                index.gain_is_recorded(&self.id.key, &gained);
            });
        }
        Ok(())
    }

    async fn close_window(&mut self) -> Result<(), Error> {
        let pacing = self.memory.pacing.clone();
        self.amend_quietly(move |record, now| window::close(record, &mut pacing.clone(), now))
            .await?;
        self.memory.pacing.window = None;
        Ok(())
    }
}
