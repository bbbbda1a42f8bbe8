//! The steps of a set's drain plan, as `stepdown plan` lists them. Users' scripts rely on the JSON
//! fields, which `docs/commands.md` gives.

use std::time::Duration;

use serde::Serialize;

use crate::{
    commands::{
        layout::{clean, hang},
        output::{Palette, Tone},
    },
    model::{
        call::Method,
        drain_plan::spec::Callee,
        duration::{Go, seconds_left},
        plan::{Plan, Stage, Step},
    },
};

/// A longer name pushes its own line out, and leaves the others as they are.
const WIDEST_NAME: usize = 24;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    name: String,
    max_concurrent: Option<usize>,
    /// The name of the step with which a pod passes the point of no return.
    point_of_no_return: Option<String>,
    steps: Vec<ListedStep>,
    #[serde(skip)]
    is_restart: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedStep {
    list: Stage,
    name: String,
    /// Who is called. A wait calls nobody, and has no method or path either.
    target: Option<String>,
    method: Option<Method>,
    path: Option<String>,
    wait_seconds: Option<u64>,
    conditional: bool,
    undoable: bool,
}

impl Outline {
    /// Returns `None` if the plan does not come from a DrainPlan.
    pub fn of(plan: &Plan, namespace: &str) -> Option<Self> {
        let first_removal = plan.stage(Stage::Remove).next();
        let steps = plan.steps.iter();
        Some(Self {
            name: clean(&plan.named.as_ref()?.name),
            max_concurrent: plan.max_concurrent(),
            point_of_no_return: first_removal.map(|step| clean(&step.name)),
            steps: steps.map(|step| ListedStep::of(step, namespace)).collect(),
            is_restart: false,
        })
    }

    /// The same for an eviction. It is also `None` if the plan has no step for one.
    pub fn of_eviction(plan: &Plan, namespace: &str) -> Option<Self> {
        let mut outline = Self::of(plan, namespace)?;
        outline.steps.retain(|step| step.list != Stage::IsLeader);
        outline.is_restart = true;
        (!outline.steps.is_empty()).then_some(outline)
    }

    pub fn render(&self, palette: Palette) -> String {
        if self.steps.is_empty() {
            let text = format!(
                "The drain plan {} has no step for a scale-down, so no pod would be prepared.",
                self.name
            );
            return hang("", 0, &text);
        }
        let pace = match self.max_concurrent {
            None => "all at once".to_owned(),
            Some(1) => "one at a time".to_owned(),
            Some(most) => format!("{most} at a time"),
        };
        let heading = if self.is_restart {
            format!("It would go through the drain plan {}:", self.name)
        } else {
            format!(
                "They would go through the drain plan {}, {pace}:",
                self.name
            )
        };
        let mut lines = vec![hang("", 0, &heading)];
        let widths = self.steps.iter().map(|step| step.name.len());
        let width = widths.max().unwrap_or(0).min(WIDEST_NAME);
        for list in self.steps.chunk_by(|one, next| one.list == next.list) {
            let milestone = list.first().and_then(|step| self.milestone(step.list));
            lines
                .extend(milestone.map(|(tone, text)| format!("  {}\n", palette.paint(tone, text))));
            for step in list {
                let lead = format!("    {:<8}  {:<width$}  ", step.list.name(), step.name);
                lines.push(hang(&lead, width + 16, &step.describe()));
            }
        }
        lines.concat()
    }

    /// What happens just before a list's first step, if that is worth a line.
    fn milestone(&self, list: Stage) -> Option<(Tone, &'static str)> {
        let has_checks = self.steps.iter().any(|step| step.list == Stage::Check);
        match list {
            Stage::Remove if has_checks => Some((
                Tone::Warning,
                "The checks again, then the point of no return. No cancel keeps the pod now:",
            )),
            Stage::Remove => Some((
                Tone::Warning,
                "The point of no return. No cancel keeps the pod now:",
            )),
            Stage::CleanUp => Some((Tone::Faint, "Once the pod has gone:")),
            Stage::Resume if self.is_restart => {
                Some((Tone::Faint, "Once its replacement is ready:"))
            }
            Stage::Resume => Some((Tone::Faint, "If its ordinal returns:")),
            Stage::Notice | Stage::IsLeader | Stage::Check | Stage::HandOver | Stage::Drain => None,
        }
    }
}

impl ListedStep {
    fn of(step: &Step, namespace: &str) -> Self {
        let action = &step.action;
        let call = action.call.as_ref();
        let target = match &action.callee {
            Callee::Itself => "self".to_owned(),
            Callee::Peer => "peer".to_owned(),
            Callee::Peers => "peers".to_owned(),
            Callee::Service(name) => {
                let namespace = name.namespace.as_deref().unwrap_or(namespace);
                clean(format_args!("service {namespace}/{}", name.service))
            }
        };
        Self {
            list: step.stage,
            name: clean(&step.name),
            target: call.map(|_| target),
            method: call.map(|call| call.method),
            path: call.map(|call| clean(&call.endpoint.path)),
            wait_seconds: call.is_none().then(|| seconds_left(action.wait)),
            conditional: action.condition.is_some(),
            undoable: step.undo.is_some(),
        }
    }

    fn describe(&self) -> String {
        let action = if let (Some(target), Some(method), Some(path)) =
            (&self.target, self.method, &self.path)
        {
            format!("{target}: {method} {path}")
        } else {
            let seconds = self.wait_seconds.unwrap_or(0);
            format!("wait {}", Go(Duration::from_secs(seconds)))
        };
        let condition = if self.conditional { ", if needed" } else { "" };
        // A wait or a GET leaves nothing to undo, and the other lists have no undos at all.
        let may_leave_a_trace = matches!(self.list, Stage::HandOver | Stage::Drain)
            && self.method.is_some_and(|method| method != Method::Get);
        let undo = match (self.undoable, may_leave_a_trace) {
            (true, _) => " (undoable)",
            (false, true) => " (no undo)",
            (false, false) => "",
        };
        format!("{action}{condition}{undo}")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::{
        model::{
            drain_plan::{DrainPlan, DrainPlans},
            plan::{Catalog, Named},
            settings::{DRAIN_PLAN, UNDO},
            workload::Workload,
        },
        testing::fixtures::{self, set},
    };

    fn outline(set: Workload) -> Outline {
        let call = |method: &str, path: &str| json!({"method": method, "path": path});
        let spec = json!({
            "port": 80,
            "maxConcurrent": 2,
            "params": {"delay": "1m"},
            "check": [{"name": "green", "target": "peers", "http": call("GET", "/health")}],
            "handOver": [{"name": "lead", "if": "pod.ordinal > 0", "http": call("POST", "/yield")}],
            "drain": [
                {
                    "name": "exclude", "target": "peer", "http": call("PUT", "/out/{{ pod.name }}"),
                    "undo": {"http": call("DELETE", "/out/{{ pod.name }}")},
                },
                {"name": "settle", "wait": "{{ params.delay }}"},
            ],
            "remove": [{"name": "leave", "http": call("POST", "/leave")}],
            "cleanUp": [{"name": "forget", "target": {"service": "api"}, "http": call("POST", "/forget")}],
            "resume": [{"name": "join", "http": call("POST", "/join")}],
        });
        let plans = DrainPlans::from([("store".into(), Arc::new(DrainPlan::read("store", spec)))]);
        let set = set
            .annotated(DRAIN_PLAN, "store")
            .annotated("stepdown.dev/drain-plan.delay", "35s");
        let plan = Plan::of(&set, &Catalog::new(Arc::new(plans))).unwrap();
        Outline::of(&plan, "ns").unwrap()
    }

    #[test]
    fn the_steps_are_listed_in_order_with_the_point_of_no_return() {
        let wanted = "\
They would go through the drain plan store, 2 at a time:
    check     green    peers: GET /health
    handOver  lead     self: POST /yield, if needed (no undo)
    drain     exclude  peer: PUT /out/{{ pod.name }} (undoable)
    drain     settle   wait 35s
  The checks again, then the point of no return. No cancel keeps the pod now:
    remove    leave    self: POST /leave
  Once the pod has gone:
    cleanUp   forget   service ns/api: POST /forget
  If its ordinal returns:
    resume    join     self: POST /join
";
        assert_eq!(outline(set("db", 3)).render(Palette::default()), wanted);
    }

    #[test]
    fn the_json_of_the_steps_stays_as_it_is() {
        let mut found = json!(outline(set("db", 3)));
        found["steps"] = Value::from(&found["steps"].as_array().unwrap()[2..4]);
        let wanted = json!({"name": "store", "maxConcurrent": 2, "pointOfNoReturn": "leave", "steps": [
            {
                "list": "drain", "name": "exclude", "target": "peer", "method": "PUT",
                "path": "/out/{{ pod.name }}", "waitSeconds": null, "conditional": false, "undoable": true,
            },
            {
                "list": "drain", "name": "settle", "target": null, "method": null,
                "path": null, "waitSeconds": 35, "conditional": false, "undoable": false,
            },
        ]});
        assert_eq!(found, wanted);
    }

    #[test]
    fn a_set_that_turns_undos_off_is_promised_none() {
        let text = outline(set("db", 3).annotated(UNDO, "false")).render(Palette::default());
        assert!(text.contains("/out/{{ pod.name }} (no undo)"), "{text}");
    }

    #[test]
    fn a_plan_for_restarts_alone_is_said_to_prepare_nobody() {
        let plan = Plan {
            steps: Vec::new(),
            named: Some(Named::default()),
        };
        let text = Outline::of(&plan, "ns").unwrap().render(Palette::default());
        assert!(text.contains("has no step for a scale-down"), "{text}");
    }

    #[test]
    fn the_prepare_downscale_annotations_are_not_shown_as_a_plan() {
        assert!(Outline::of(&fixtures::plan(&set("db", 3)), "ns").is_none());
    }
}
