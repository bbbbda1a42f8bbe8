//! Works out where each pod stands in its drain plan, with the driver's own decisions.

use super::report::{PodStep, StepState};
use crate::{
    commands::layout::clean,
    model::{
        duration::seconds_left,
        ledger::{Cause, Disruption, Now, Phase, SetRecord},
        workload::Workload,
    },
    policy::{
        driver::{
            calls::{self, Direction, Turns},
            stuck,
        },
        gate::View,
    },
};

/// Lists the set's pods that have steps to take, from the highest ordinal down, as they go.
pub fn of(view: View<'_>, set: &Workload) -> Vec<PodStep> {
    let mut records = view.records(&set.key);
    let Some(record) = records.find(|record| !record.disruptions.is_empty()) else {
        return Vec::new();
    };
    let turns = Turns::of(record);
    let scale_downs = record.disruptions.scale_downs().rev();
    let disruptions = scale_downs.chain(record.disruptions.reservations());
    disruptions
        .filter(|disruption| record.plan_of(disruption.cause).is_named())
        .filter_map(|disruption| of_pod(set, record, &turns, disruption, view.now))
        .collect()
}

fn of_pod(
    set: &Workload,
    record: &SetRecord,
    turns: &Turns,
    disruption: &Disruption,
    now: &Now,
) -> Option<PodStep> {
    let mut shown = PodStep {
        set: set.key.name.clone(),
        pod: set.key.pod(disruption.ordinal),
        cause: disruption.cause,
        state: StepState::Done,
        list: None,
        step: None,
        undo: false,
        progress: None,
        seconds_left: None,
        past_no_return: disruption.is_removed(),
        skip_command: None,
    };
    let is_restart = disruption.cause != Cause::ScaleDown;
    let Some((step, direction)) = calls::next_call(disruption, record.plan_of(disruption.cause))
    else {
        if is_restart {
            return (disruption.phase == Phase::Draining).then_some(shown);
        }
        let held_back = disruption.first_not_done(record.plan.before_leaving());
        // Only a `remove` step is held back, until the pod may pass the point of no return.
        if let Some(step) = held_back.filter(|_| disruption.is_open()) {
            shown.state = StepState::Queued;
            shown.list = Some(step.stage);
            shown.step = Some(clean(&step.name));
        }
        return (disruption.is_open() || disruption.phase == Phase::Stopping).then_some(shown);
    };
    let undo = step.undo.as_ref().filter(|_| direction == Direction::Back);
    let action = undo.unwrap_or(&step.action);
    shown.list = Some(step.stage);
    shown.step = Some(clean(&step.name));
    shown.undo = undo.is_some();
    shown.state = if !is_restart && disruption.is_open() && !turns.includes(disruption.ordinal) {
        StepState::Queued
    } else if disruption.failing {
        StepState::Failing
    } else {
        StepState::Running
    };
    let under_way = disruption.step.as_ref();
    if let Some(tried) = under_way.filter(|tried| tried.name == step.name) {
        let is_wait = action.call.is_none();
        shown.progress = tried.progress.as_ref().map(clean);
        shown.seconds_left =
            is_wait.then(|| seconds_left(now.left_on_wall(tried.since, action.wait)));
        let is_overdue = !is_wait
            && now
                .left_on_wall(tried.since, stuck::OVERDUE_AFTER)
                .is_zero();
        shown.skip_command = stuck::skip_command(&set.namespace, &set.key, disruption)
            .filter(|_| disruption.failing || is_overdue)
            .map(|command| clean(command.trim_matches('`')));
    }
    let restart = disruption
        .restart
        .as_ref()
        .filter(|_| direction == Direction::Forward);
    if let Some(problem) = restart.and_then(|restart| restart.problem.as_ref()) {
        shown.state = StepState::Failing;
        let own_words = problem.strip_prefix(&format!("step {}: ", step.name));
        shown.progress = Some(clean(own_words.unwrap_or(problem)));
    }
    Some(shown)
}
