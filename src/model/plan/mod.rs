//! A plan: the steps that a pod of one set goes through when it is scaled away, in order.
//! A restart has a plan too, with fewer steps.
//!
//! A plan is compiled from the DrainPlan that the set names (`named.rs`), or else from its
//! prepare-downscale annotations. The driver runs its steps forward, and their undos backward if the
//! pod stays after all. The ledger stores the plan with the set's record, so that an undo fits the
//! call that was made, whatever has become of the set's settings.

mod catalog;
mod named;
mod probe;
mod step;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::{
    catalog::Catalog,
    named::Named,
    probe::Probe,
    step::{Action, DELAY_STEP, PREPARE_STEP, Request, Stage, Step, Until},
};
use super::{
    drain_plan::spec::Occasion,
    following::{self, Source},
    ledger::is_default,
    settings::{Invalid, PREPARE},
    workload::Workload,
};

/// The delay's call without its wait, for a mirror whose count is forced.
const NOTICE_STEP: &str = "notice";

/// Stored fields that a later release added. They are written back as they were read.
pub type UnknownFields = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub steps: Vec<Arc<Step>>,
    /// What the DrainPlan says besides its steps, if the plan comes from one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: Option<Named>,
}

impl Plan {
    /// The plan by which the set's pods go. It is empty if the set has opted in to nothing.
    pub fn of(set: &Workload, catalog: &Catalog) -> Result<Self, Invalid> {
        let mut plan = match (catalog.begun(), set.settings.drain_plan()) {
            (Some(begun), _) => begun.clone(),
            (None, Some(name)) => named::compile(set, &*catalog.find(name)?, Occasion::ScaleDown)?,
            (None, None) => Self::of_annotations(set)?,
        };
        // A plan for restarts alone must not switch off what the annotations ask of a scale-down.
        if plan.is_named() && plan.steps.is_empty() {
            let annotated = Self::of_annotations(set)?;
            if !annotated.steps.is_empty() {
                plan = annotated;
            }
        }
        if set.settings.prepares()? && !set.settings.has_undo()? {
            plan.drop_undos();
        }
        Ok(plan)
    }

    /// The plan by which the set's pods are evicted and rolled. It is empty unless the set names one.
    pub fn for_restart(set: &Workload, catalog: &Catalog) -> Result<Self, Invalid> {
        match set.settings.drain_plan() {
            Some(name) => named::compile(set, &*catalog.find(name)?, Occasion::Restart),
            None => Ok(Self::default()),
        }
    }

    fn of_annotations(set: &Workload) -> Result<Self, Invalid> {
        let mut steps = Vec::new();
        // An invalid delay holds the set's count, and is reported there. It must not also stop the
        // undos of the other steps.
        let delay = following::delay(set).ok().flatten();
        if let Some(delay) = &delay {
            steps.push(Step::delay(delay.endpoint.clone(), delay.length));
        }
        if set.settings.switch(PREPARE)? {
            // A forced mirror's pods may skip the delay, and some refuse to prepare without its call.
            let is_forced_mirror = following::forced(set).is_some()
                && matches!(following::source(set), Ok(Some(Source::Mirror(_))));
            if let Some(delay) = delay.filter(|_| is_forced_mirror) {
                steps.push(Step {
                    name: NOTICE_STEP.into(),
                    ..Step::prepare(delay.endpoint)
                });
            }
            steps.push(Step::prepare(set.settings.endpoint(&set.service_name)?));
        }
        Ok(Self {
            steps: steps.into_iter().map(Arc::new).collect(),
            named: None,
        })
    }

    /// Leaves out whatever a pod that stays would get. A delay's call keeps its undo.
    pub fn drop_undos(&mut self) {
        self.steps.retain(|step| step.stage != Stage::Resume);
        for step in &mut self.steps {
            if step.undo.is_some() && (self.named.is_some() || step.name == PREPARE_STEP) {
                Arc::make_mut(step).undo = None;
            }
        }
    }

    pub fn is_named(&self) -> bool {
        self.named.is_some()
    }

    pub fn stage(&self, stage: Stage) -> impl DoubleEndedIterator<Item = &Arc<Step>> {
        self.steps.iter().filter(move |step| step.stage == stage)
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        self.stage(stage).next().is_some()
    }

    /// The steps that a pod must finish in its zone's turn, before it may leave.
    pub fn before_leaving(&self) -> impl DoubleEndedIterator<Item = &Arc<Step>> {
        let steps = self.steps.iter();
        steps.filter(|step| step.stage.is_before_leaving())
    }

    /// Whether there are any such steps.
    pub fn prepares(&self) -> bool {
        self.before_leaving().next().is_some()
    }

    pub fn undoable(&self) -> impl Iterator<Item = &Arc<Step>> {
        self.steps.iter().filter(|step| step.undo.is_some())
    }

    /// The steps that an ordinal is owed when it returns. The values that a DrainPlan's undos need
    /// have gone with the pod, so such a plan has steps of its own for this.
    pub fn owed_on_return(&self) -> impl Iterator<Item = &Arc<Step>> {
        self.steps.iter().filter(|step| {
            if self.is_named() {
                step.stage == Stage::Resume
            } else {
                step.undo.is_some()
            }
        })
    }

    /// Whether a pod that stays after this step needs anything. Most steps of a DrainPlan do not,
    /// but a preparation that cannot be undone must at least be reported.
    pub fn leaves_debt(&self, step: &Step) -> bool {
        step.undo.is_some() || !self.is_named()
    }

    /// Whether this plan has a step like that one.
    pub fn keeps(&self, step: &Step) -> bool {
        self.steps.iter().any(|own| own.is_like(step))
    }

    /// Whether pods that were prepared under one plan count as prepared under the other.
    pub fn drains_like(&self, other: &Self) -> bool {
        self.before_leaving().all(|step| other.keeps(step))
            && other.before_leaving().all(|step| self.keeps(step))
    }

    /// The lowest count to which a set may go. A count of 0 is usually meant as a pause, and must
    /// not remove a quorum's members one by one.
    pub fn min_replicas(&self) -> u32 {
        let stated = self.named.as_ref().and_then(|named| named.min_replicas);
        stated
            .unwrap_or(0)
            .max(self.has_stage(Stage::Remove).into())
    }

    /// Whether a pod's departure calls a pod of the group that stays.
    pub fn needs_a_peer(&self) -> bool {
        let mut steps = self.before_leaving().chain(self.stage(Stage::CleanUp));
        steps.any(|step| step.calls_a_peer())
    }

    pub fn max_concurrent(&self) -> Option<usize> {
        self.named.as_ref()?.max_concurrent?.try_into().ok()
    }
}

#[cfg(test)]
mod tests;
