//! Finds a set that names the built-in plan of another application. Its scale-downs would fail only
//! when somebody first needs one.

use super::{Facts, application::Application};
use crate::{
    commands::doctor::report::{Code, Report},
    model::{drain_plan::built_in, settings::DRAIN_PLAN},
};

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    for set in &facts.sets {
        let is_built_in =
            |name: &&str| built_in::named(name).is_some() && !facts.drain_plans.is_named_by(set);
        let Some(name) = set.drain_plan().filter(is_built_in) else {
            continue;
        };
        let Some(application) = Application::other_than_that_of(name, set) else {
            continue;
        };
        let fix = match application.plans() {
            Some(plan) => format!("Set the annotation {DRAIN_PLAN} to {plan}."),
            None => format!(
                "Remove the annotation {DRAIN_PLAN}, since its pods have nothing to prepare."
            ),
        };
        let problem = format!(
            "It names the plan {name}, but its image and arguments show another application."
        );
        report.find(Code::DrainPlanMismatch, set.object, problem, fix);
    }
}
