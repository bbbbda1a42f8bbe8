//! A set that follows another set of its group.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Again,
    pass::{Error, Pass},
};
use crate::{
    model::{following, settings::Invalid},
    policy::{
        gate::{Tracked, View},
        leaders,
        scaling::{self, Move},
    },
};

/// A release that raises every zone may reach a follower first. For this long, that follower is not
/// taken back to the count of the set that it follows.
const HEAD_START: Duration = Duration::from_secs(10);

/// When this leader last saw the follower's count go up.
#[derive(Default)]
pub struct Growth {
    replicas: Option<u32>,
    at: Option<Instant>,
}

impl Growth {
    /// Notes the follower's count, and returns what is left of its head start.
    fn note(&mut self, replicas: u32, followed: u32) -> Duration {
        let earlier = self.replicas.replace(replicas);
        if replicas <= followed {
            self.at = None;
        } else if earlier.is_some_and(|earlier| earlier < replicas) {
            self.at = Some(Instant::now());
        }
        let left = self.at.map(|at| HEAD_START.saturating_sub(at.elapsed()));
        left.unwrap_or_default()
    }
}

impl Pass<'_> {
    pub(super) async fn follow(&mut self, name: &str) -> Result<Again, Error> {
        let set = self.set.clone();
        let followed = self.view(|view| leaders::followed(view.index, &set, name).cloned())?;
        let target = following::forced(&set).unwrap_or(followed.shape.replicas);
        let destination = scaling::destination(&set, &followed);
        self.heading = Some(destination);
        let head_start = self.memory.growth.note(set.shape.replicas, target);
        let delay = following::delay(&set);
        let has_delay = matches!(delay, Ok(Some(_))) && following::forced(&set).is_none();
        self.keeps_queue = has_delay && target < set.shape.replicas;
        if target >= set.shape.replicas || following::forced(&set).is_some() {
            // A scale-up must not depend on the ledger being writable.
            let (next, _) =
                self.view(|view| scaling::follow(view, &set, &followed, &Tracked::new()))?;
            if let Move::Set(replicas) = next {
                return self.resize(replicas).await;
            }
        }
        self.cancel_deferral_below(target).await?;
        if has_delay {
            self.repair_staying_pods(destination).await?;
        }
        if target >= set.shape.replicas {
            return self.forget_notice().await.map(|()| Again::default());
        }
        delay?;
        if !head_start.is_zero() {
            return Ok(Again::after(head_start));
        }
        // The delay runs while the set waits for its turn.
        let due = if has_delay {
            self.due_count(target).await?
        } else {
            target
        };

        self.record_is_usable()?;
        let tracked = self.scaling.scale_downs.tracked(&set).await?;
        // The watch on sets may be ahead of our copy of the ledger, which has the time at which the
        // followed set shrank.
        let handle = self.services.ledgers.of(&set.namespace, &self.ledger)?;
        handle.refresh();
        let grace = self.services.ledgers.timing.grace;
        let decided = self.services.decide(
            &self.set.namespace,
            &self.ledger,
            move |index, ledger, now| {
                let (next, noticed) = scaling::follow(
                    View {
                        index,
                        ledger,
                        now,
                        grace,
                    },
                    &set,
                    &followed,
                    &tracked,
                )?;
                ledger.update(&set.key, |record| record.noticed = noticed);
                Ok::<Move, Invalid>(next)
            },
        );
        match decided.await?? {
            Move::Stay => Ok(Again::default()),
            Move::Set(replicas) => self.resize(replicas).await,
            Move::Shrink(_) => self.shrink(due).await,
            Move::AwaitStamp => Ok(Again::after(Duration::from_secs(1))),
            Move::Wait(left) => Ok(Again::after(left)),
        }
    }
}
