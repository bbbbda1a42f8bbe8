//! A request for a lower count that is held. Judging one writes nothing and calls no pod, since the
//! request may be forged, rehearsed or denied later. What it asks for counts only once it is stored.

use super::ScaleDowns;
use crate::{
    model::{ledger::LedgerName, names::counted, target::Target, workload::Workload},
    policy::{
        departure::Departure,
        hold::{self, Hold},
        opt_in,
        refusal::Refusal,
        target::{self, Client},
    },
};

#[derive(Clone, Debug)]
pub struct Held {
    /// What the request is to store on the set. A set that follows something gets no target.
    pub target: Option<Target>,
    /// What becomes of the request, for the client.
    pub outcome: String,
    /// The warning that a dry run adds, to say which calls would follow.
    pub calls: Option<String>,
}

impl ScaleDowns {
    /// Returns `None` if the change from `old` to `new` is not one to hold.
    pub fn hold(
        &self,
        old: &Workload,
        new: &Workload,
        client: &Client,
    ) -> Result<Option<Held>, Refusal> {
        let Some(hold) = hold::decide(self.rules, old, new)? else {
            return Ok(None);
        };
        // The webhook for this label will not see the count go down.
        opt_in::no_downscale(old)?;
        opt_in::no_downscale(new)?;
        let ledger = LedgerName::of(new);
        // This is the set as it will be stored.
        let held = Workload {
            shape: new.shape.with_replicas(old.shape.replicas),
            uid: old.uid.clone(),
            ..new.clone()
        };
        let opening = |state: &str| {
            format!(
                "the scale-down of {} to {} is {state}: it stays at {}",
                old.key.name,
                counted(new.shape.replicas, "replica"),
                old.shape.replicas
            )
        };
        self.services.view(&old.namespace, &ledger, |view| {
            if let Hold::ForSource(source) = &hold {
                let when = hold::describe_source(view, &held, source)?;
                return Ok(Some(Held {
                    target: None,
                    outcome: format!("{} because {when}", opening("held")),
                    calls: None,
                }));
            }
            // With the override, a blocking request can go on without the ledger. A target cannot.
            if hold == Hold::Deferred && view.index.ledgers.unreadable(&ledger).is_some() {
                return Ok(None);
            }
            let departure = Departure::cached(view.index, &held, &new.shape);
            let config = hold::check_settings(view, &held, &departure)?;
            self.can_call(&held, &config.plan)?;
            let target = target::requested(self.rules, old, new, client, view.now)?;
            if let Some(why) = &target.failed {
                return Ok(Some(Held {
                    outcome: format!(
                        "{}. To try again, use `kubectl scale`. It was given up because {why}",
                        opening("not tried again")
                    ),
                    target: Some(target),
                    calls: None,
                }));
            }
            let why = match &hold {
                Hold::Required(why) => format!(" since it {why},"),
                _ => String::new(),
            };
            Ok(Some(Held {
                target: Some(target),
                outcome: format!(
                    "{}{why} until its turn has come and its pods have drained. `stepdown status` \
                     shows the queue. To cancel, scale it to its current count",
                    opening("deferred")
                ),
                calls: Some(self.calls_left_out(&held, &config, &departure)),
            }))
        })
    }

    /// Refuses a change that should have been held, unless it is stepdown's own step.
    pub async fn require_hold(
        &self,
        old: &Workload,
        new: &Workload,
        claims_to_be_ours: bool,
    ) -> Result<(), Refusal> {
        let verdict = hold::may_pass(self.rules, old, new);
        if verdict.is_ok() || !claims_to_be_ours {
            return verdict;
        }
        // The leader has only just written the ledger, so our copy may be behind.
        let ledger = LedgerName::of(old);
        self.services.reload(&old.namespace, [&ledger]).await?;
        let is_own = self.services.view(&old.namespace, &ledger, |view| {
            hold::is_own_step(view, old, new)
        });
        if is_own { Ok(()) } else { verdict }
    }
}
