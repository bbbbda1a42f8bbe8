//! What a set's own labels and annotations say about scaling it down.

use super::refusal::Refusal;
use crate::model::{
    following::{self, Source},
    index::Index,
    plan::{Catalog, Plan},
    settings::{GROUP, Invalid, PREPARE},
    target::OptIn,
    workload::{Kind, Workload},
};

/// How a set wants its pods prepared.
#[derive(Clone, Debug, PartialEq)]
pub struct PrepareConfig {
    pub plan: Plan,
    pub skip_unreachable: bool,
}

/// What the server's flags say about every set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    /// Whether a set that names no mode is deferred.
    pub defers_by_default: bool,
    /// Whether sets follow other sets and objects at all.
    pub follows: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            defers_by_default: false,
            follows: true,
        }
    }
}

impl Rules {
    pub fn opt_in(self, set: &Workload) -> Result<OptIn, Invalid> {
        Ok(if !set.settings.prepares()? {
            OptIn::Nothing
        } else if set.settings.drain_plan().is_some()
            || set.settings.defers()?.unwrap_or(self.defers_by_default)
        {
            OptIn::Deferred
        } else {
            OptIn::Prepared
        })
    }

    /// What decides the set's count, if it follows anything.
    pub fn source(self, set: &Workload) -> Result<Option<Source>, Invalid> {
        if self.follows {
            following::source(set)
        } else {
            Ok(None)
        }
    }
}

pub fn no_downscale(workload: &Workload) -> Result<(), Refusal> {
    // A Deployment shrinks its old ReplicaSets to roll out, and they inherit its template's labels.
    let is_exempt = workload.key.kind == Kind::ReplicaSet && workload.owned_by_deployment;
    if !is_exempt && workload.settings.no_downscale()? {
        Err(Refusal::NoDownscale)
    } else {
        Ok(())
    }
}

/// Checks the set's own settings. Returns `None` if it has not opted in to preparation.
pub fn prepare_config(set: &Workload, catalog: &Catalog) -> Result<Option<PrepareConfig>, Refusal> {
    let settings = &set.settings;
    if !settings.prepares()? {
        return Ok(None);
    }
    // The other webhook would deny the change too, but only after the pods were called, and some
    // pods cannot undo that.
    no_downscale(set)?;
    if catalog.is_in_doubt_for(set) {
        return Err(Refusal::CacheUntrusted("DrainPlans"));
    }
    let plan = Plan::of(set, catalog)?;
    settings.drain_timeout()?;
    settings.checks_exit()?;
    settings.defers()?;
    settings.patience()?;
    Ok(Some(PrepareConfig {
        plan,
        skip_unreachable: settings.skips_unreachable()?,
    }))
}

/// The settings for stepdown's own scale-downs, which take their turn in the group whether or
/// not the set has opted in.
pub fn own_config(set: &Workload, catalog: &Catalog) -> Result<PrepareConfig, Refusal> {
    no_downscale(set)?;
    if let Some(config) = prepare_config(set, catalog)? {
        return Ok(config);
    }
    Ok(PrepareConfig {
        plan: Plan::of(set, catalog)?,
        skip_unreachable: set.settings.skips_unreachable()?,
    })
}

/// Whether the set asks for any care when it loses a pod. An invalid setting is taken to ask for it.
pub fn is_guarded(set: &Workload) -> bool {
    set.settings.prepares() != Ok(false)
        || set.settings.no_downscale() != Ok(false)
        || following::delay(set) != Ok(None)
}

/// Warnings about settings that take part in the decision, and that may not mean what they seem to.
pub fn spelling_warnings(index: &Index, set: &Workload) -> Vec<String> {
    let own = [PREPARE, GROUP]
        .into_iter()
        .filter_map(|key| set.settings.spelling_warning(key))
        .chain(set.settings.min_time_warning());
    let others = index.peers(set).filter_map(|peer| {
        let warning = peer.settings.min_time_warning()?;
        Some(format!("on {}, {warning}", peer.key.name))
    });
    own.chain(others).collect()
}
