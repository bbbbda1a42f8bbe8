//! Steps that cannot be given up, such as those after the point of no return. If one keeps failing or
//! takes long, a person is told how to skip it.

use std::{sync::Arc, time::Duration};

use crate::model::{
    duration::Go,
    ledger::{Disruption, DisruptionEvent, Now, Phase},
    plan::{Plan, Step},
    settings::SKIP_STEP,
    workload::{Key, Workload},
};

/// A step that cannot be given up is reported after this long, even if none of its calls fails.
pub const OVERDUE_AFTER: Duration = Duration::from_mins(5);

/// Skips the pod's current step if a person has asked for that, and reports it if it is overdue.
pub(super) fn skip_or_report(
    disruption: &mut Disruption,
    plan: &Plan,
    set: &Workload,
    now: &Now,
) -> Option<DisruptionEvent> {
    skip_if_asked(disruption, set).or_else(|| report_if_overdue(disruption, plan, set, now))
}

/// The value of the annotation that skips the pod's current step, if the step cannot be given up.
/// It holds the time at which the step began, so that it cannot skip a later drain's.
fn skip_value(key: &Key, disruption: &Disruption) -> Option<String> {
    let step = disruption.step.as_ref()?;
    let pod = key.pod(disruption.ordinal);
    let is_undoing_restart = disruption.restart.is_some() && disruption.phase == Phase::Undoing;
    (disruption.must_go_on() || is_undoing_restart)
        .then(|| format!("{pod}/{}@{}", step.name, step.since))
}

/// The command that skips the pod's current step, if the step cannot be given up.
pub fn skip_command(namespace: &str, key: &Key, disruption: &Disruption) -> Option<String> {
    let value = skip_value(key, disruption)?;
    Some(key.annotate_command(namespace, &format!("{SKIP_STEP}={value}")))
}

/// The event for a step that has begun to fail, if it is one that cannot be given up.
pub(super) fn report_failure(
    namespace: &str,
    key: &Key,
    disruption: &Disruption,
    problem: &str,
) -> Option<DisruptionEvent> {
    let skip = skip_command(namespace, key, disruption)?;
    Some(DisruptionEvent::StepStuck(format!(
        "A step that cannot be given up fails, and is tried again. If you have done its work by \
         hand, skip it with {skip}. {problem}"
    )))
}

/// Takes the pod's current step for done, if a person has said so.
fn skip_if_asked(disruption: &mut Disruption, set: &Workload) -> Option<DisruptionEvent> {
    let asked = set.settings.annotations.get(SKIP_STEP)?;
    skip_value(&set.key, disruption).filter(|value| value == asked.trim())?;
    let step = disruption.step.take()?.name;
    if disruption.phase == Phase::Undoing && !disruption.must_go_on() {
        disruption.owed.remove(&step);
    } else {
        disruption.done.insert(step.clone());
    }
    disruption.failing = false;
    Some(DisruptionEvent::StepSkipped(disruption.ordinal, step))
}

/// Says, once, that the group has long been waiting for the pod's current step, and how to free it.
fn report_if_overdue(
    disruption: &mut Disruption,
    plan: &Plan,
    set: &Workload,
    now: &Now,
) -> Option<DisruptionEvent> {
    let skip = skip_command(&set.namespace, &set.key, disruption)?;
    let state = disruption.step.as_mut()?;
    let is_wait = |step: &Arc<Step>| step.name == state.name && step.action.call.is_none();
    let is_overdue = now.left_on_wall(state.since, OVERDUE_AFTER).is_zero();
    if state.overdue || !is_overdue || plan.steps.iter().any(is_wait) {
        return None;
    }
    state.overdue = true;
    Some(DisruptionEvent::StepStuck(format!(
        "The step {} of {} is not done after {}, and the group waits for it. If you have done its \
         work by hand, skip it with {skip}",
        state.name,
        set.key.pod(disruption.ordinal),
        Go(OVERDUE_AFTER)
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::ledger::{Cause, StepState},
        testing::fixtures,
    };

    #[test]
    fn a_removal_that_takes_long_is_reported_once_unless_it_is_a_wait() {
        let steps =
            json!([{"name": "leave", "http": {"path": "/"}}, {"name": "rest", "wait": "1h"}]);
        let plan = fixtures::named_plan(json!({"port": 80, "remove": steps}), &[]).unwrap();
        let set = fixtures::set("db", 3);
        let start = Now::default();
        let late = Now {
            wall: start.wall + OVERDUE_AFTER,
            ..Now::default()
        };
        let at_step = |name: &str| Disruption {
            removed_at: Some(start.wall),
            step: Some(StepState {
                name: name.into(),
                since: start.wall,
                progress: None,
                overdue: false,
            }),
            ..Disruption::new(&set.key, 2, Cause::ScaleDown, Phase::Draining, 1)
        };

        let mut leaving = at_step("leave");
        assert_eq!(report_if_overdue(&mut leaving, &plan, &set, &start), None);
        assert!(matches!(
            report_if_overdue(&mut leaving, &plan, &set, &late),
            Some(DisruptionEvent::StepStuck(text)) if text.contains("skip-step=db-2/leave@")
        ));
        assert_eq!(report_if_overdue(&mut leaving, &plan, &set, &late), None);
        assert_eq!(
            report_if_overdue(&mut at_step("rest"), &plan, &set, &late),
            None
        );
    }
}
