//! Which requests for a lower count are held, so that they succeed and leave the count as it is.
//!
//! The mutating webhook holds them, and stepdown lowers the count later. If a request that must be held
//! reaches the validating webhook all the same, that refuses it.

use std::time::Duration;

use super::{
    departure::Departure,
    gate::{self, Tracked, View},
    leaders,
    opt_in::{self, PrepareConfig, Rules},
    refusal::Refusal,
    scaling::{self, Move},
};
use crate::model::{
    duration::{Go, seconds_left},
    following::{self, Source},
    ledger::{Cause, Phase, Requester, SetRecord},
    names::counted,
    plan::Catalog,
    target::{OptIn, TARGET, Target},
    text::excerpt,
    workload::Workload,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// The set's count belongs to what it follows, so the request is not remembered.
    ForSource(Source),
    /// The count becomes the set's target, and must not be stored before that is carried out. The text
    /// says why, and completes "the set …".
    Required(String),
    /// The count becomes the set's target. Without the mutating webhook, the request blocks instead.
    Deferred,
}

/// Says how a change must be held, or returns `None` if it need not be. It goes by both the stored and
/// the new settings, so that one edit cannot slip past either.
pub fn decide(rules: Rules, old: &Workload, new: &Workload) -> Result<Option<Hold>, Refusal> {
    let replicas = new.shape.replicas;
    if replicas >= old.shape.replicas {
        return Ok(None);
    }
    if let Some(source) = rules.source(new)? {
        let is_forced = matches!(source, Source::Set(_))
            && new.settings.drain_plan().is_none()
            && following::forced(new).is_some_and(|forced| forced <= replicas);
        return Ok((!is_forced).then_some(Hold::ForSource(source)));
    }
    // A target waits by the settings that are stored with it.
    if delay_of(rules, new)? < delay_of(rules, old)? {
        return Err(Refusal::DelayShortened);
    }
    if let Some(source) = rules.source(old)? {
        return Ok(Some(Hold::Required(format!("follows {source}"))));
    }
    if let Some(length) = delay_of(rules, new)? {
        let why = format!("has a delayed downscale of {}", Go(length));
        return Ok(Some(Hold::Required(why)));
    }
    if let Some(name) = new.settings.drain_plan() {
        let why = format!("has the drain plan {}", excerpt(name, 64));
        return Ok(Some(Hold::Required(why)));
    }
    let opt_in = rules.opt_in(new)?;
    // Calls go only to an endpoint that is stored, so the label must be stored before any pod goes.
    if opts_in(old, new) {
        return Ok(Some(Hold::Required(
            "gets its prepare-downscale label with this very change".into(),
        )));
    }
    // A target shows by its count that it has been overtaken. If counts could go both ways without
    // replacing it, they could bring it back to life.
    if Target::of(new).is_ok_and(|target| target.is_some_and(|target| target.may_stand(opt_in))) {
        return Ok(Some(Hold::Required(format!(
            "has a target already, in {TARGET}"
        ))));
    }
    let is_deferred = changes_only_the_count(old, new) && opt_in == OptIn::Deferred;
    Ok(is_deferred.then_some(Hold::Deferred))
}

fn opts_in(old: &Workload, new: &Workload) -> bool {
    old.settings.prepares() == Ok(false) && new.settings.prepares() != Ok(false)
}

fn changes_only_the_count(old: &Workload, new: &Workload) -> bool {
    old.shape.with_replicas(new.shape.replicas) == new.shape
}

fn delay_of(rules: Rules, set: &Workload) -> Result<Option<Duration>, Refusal> {
    // If stepdown follows nothing, a follower's delay is for whoever scales it.
    if !rules.follows && following::source(set) != Ok(None) {
        return Ok(None);
    }
    Ok(following::delay(set)?.map(|delay| delay.length))
}

/// Refuses a change that removes pods, if it should have been held.
pub fn may_pass(rules: Rules, old: &Workload, new: &Workload) -> Result<(), Refusal> {
    if !changes_only_the_count(old, new)
        && delay_of(rules, old)?.or(delay_of(rules, new)?).is_some()
    {
        return Err(Refusal::CannotDelay);
    }
    let held = decide(rules, old, new)?;
    let names_a_plan = new.settings.drain_plan().is_some();
    if names_a_plan && held.is_none() {
        return Err(Refusal::NeedsTarget);
    }
    if opts_in(old, new) && !names_a_plan && !matches!(held, Some(Hold::ForSource(_))) {
        return Err(Refusal::OptsInTooLate);
    }
    match held {
        Some(Hold::ForSource(source)) => Err(Refusal::NotHeld(format!("follows {source}"))),
        Some(Hold::Required(why)) => Err(Refusal::NotHeld(why)),
        Some(Hold::Deferred) | None => Ok(()),
    }
}

/// Whether this change is one that stepdown has cleared for itself. Anyone can use stepdown's field
/// manager, so only the ledger can show that.
pub fn is_own_step(view: View<'_>, old: &Workload, new: &Workload) -> bool {
    let departing = old.shape.departing(&new.shape);
    let has_cleared = |record: &SetRecord| {
        let is_cleared = |ordinal| {
            let disruption = record.disruptions.get(Cause::ScaleDown, ordinal);
            disruption.is_some_and(|disruption| disruption.phase == Phase::Cleared)
        };
        let is_own =
            record.deferred.is_some() || record.requester == Requester::scaling_controller();
        is_own
            && view
                .index
                .pods_of(old)
                .filter(|(ordinal, pod)| pod.started && departing.contains(*ordinal))
                .all(|(ordinal, _)| is_cleared(ordinal))
    };
    view.records(&old.key).any(has_cleared)
}

/// Refuses a target that a setting or a label forbids. Whatever time can heal only makes it wait.
pub fn check_settings(
    view: View<'_>,
    set: &Workload,
    departure: &Departure,
) -> Result<PrepareConfig, Refusal> {
    let config = opt_in::own_config(set, &Catalog::of(view.index, &set.key))?;
    let others_have_pods = view.index.peers(set).any(|peer| peer.shape.replicas > 0);
    let leaves_no_peer = departure.replicas == 0 && !others_have_pods;
    if let Some(named) = &config.plan.named
        && leaves_no_peer
        && config.plan.needs_a_peer()
    {
        let plan = named.name.clone();
        return Err(Refusal::TooFewReplicas {
            plan,
            least: config.plan.min_replicas().max(1),
        });
    }
    let spacings = view
        .index
        .peers(set)
        .map(|peer| gate::spacing(view, peer, &Tracked::new()));
    let mut refusals = spacings
        .chain([departure.check(set, &config, false)])
        .filter_map(Result::err);
    refusals
        .find(|refusal| !refusal.is_temporary())
        .map_or(Ok(config), Err)
}

/// Says what the set follows and when it will move, or refuses if a setting keeps it from moving at all.
pub fn describe_source(view: View<'_>, set: &Workload, source: &Source) -> Result<String, Refusal> {
    let mut when = String::new();
    if let Ok(Some(delay)) = following::delay(set) {
        when = format!(", after its delay of {}", Go(delay.length));
    }
    let Source::Set(name) = source else {
        return Ok(format!(
            "it follows {source}, and shrinks in its turn when that is lowered{when}"
        ));
    };
    let followed = leaders::followed(view.index, set, name)?;
    let replicas = counted(followed.shape.replicas, "replica");
    let (next, _) = scaling::follow(view, set, followed, &Tracked::new())?;
    Ok(match next {
        Move::Wait(left) => format!(
            "it follows {source}, and goes to that set's {replicas} in {} at the earliest{when}",
            Go(Duration::from_secs(seconds_left(left)))
        ),
        Move::Shrink(count) | Move::Set(count) => {
            let replicas = counted(count, "replica");
            format!("it follows {source}, and goes to {replicas} in its turn{when}")
        }
        Move::Stay | Move::AwaitStamp => {
            let wait = set.settings.min_time()?.unwrap_or_default();
            format!(
                "it follows {source}, which has {replicas}, and shrinks {} after that set \
                 does{when}",
                Go(wait)
            )
        }
    })
}
