//! A plan's probes: the requests that are safe to send to a pod at any time. Only the doctor sends them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::named;
use crate::model::{
    drain_plan::{built_in, spec::Spec},
    endpoint::Endpoint,
    expression::{self, Variables},
    workload::Workload,
};

/// A GET request to each pod of one set.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub endpoint: Endpoint,
    pub needs_credentials: bool,
    /// Whether a pod may lack the path.
    pub is_optional: bool,
    /// An expression that holds if the pod is prepared to leave.
    pub(super) prepared: Option<String>,
    pub(super) params: BTreeMap<String, String>,
}

impl Probe {
    /// The probes of the plan that a set names, with the set's parameters filled in.
    pub fn declared_in(spec: &Spec, set: &Workload) -> Result<Vec<Self>, String> {
        named::probes(set, spec)
    }

    /// The probe for an endpoint that annotations name, if some built-in plan probes its path.
    pub fn built_in_for(endpoint: &Endpoint) -> Option<Self> {
        let specs = built_in::all()
            .iter()
            .flat_map(|built_in| &built_in.plan.spec);
        let mut probes = specs.flat_map(|spec| &spec.probes);
        let probe = probes.find(|probe| probe.path == endpoint.path)?;
        Some(Self {
            endpoint: endpoint.clone(),
            needs_credentials: false,
            is_optional: false,
            prepared: probe.prepared.clone(),
            params: BTreeMap::new(),
        })
    }

    /// Whether a successful answer says that the pod is prepared to leave.
    pub fn says_prepared(&self, pod: &str, status: u16, text: &str) -> Result<bool, String> {
        let Some(prepared) = &self.prepared else {
            return Ok(false);
        };
        let parsed: Value = serde_json::from_str(text).unwrap_or_default();
        let variables = Variables::from_iter([
            ("pod".to_owned(), json!({"name": pod})),
            ("params".to_owned(), json!(self.params)),
            (
                "response".to_owned(),
                json!({"status": status, "text": text, "json": parsed}),
            ),
        ]);
        let value = expression::evaluate(prepared, &variables)?;
        value
            .as_bool()
            .ok_or_else(|| "its value is neither true nor false".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        model::{
            drain_plan::{DrainPlan, DrainPlans},
            plan::{Catalog, Plan},
            settings::DRAIN_PLAN,
        },
        testing::fixtures::set,
    };

    /// Otherwise a release that adds a probe to a built-in plan would disown the steps that pods have done.
    #[test]
    fn a_probe_leaves_the_steps_of_a_drain_as_they_are() {
        let compiled = |probes: Value| {
            let spec = json!({"drain": [{"name": "a", "wait": "1s"}], "probes": probes});
            let plans = DrainPlans::from([("p".into(), Arc::new(DrainPlan::read("p", spec)))]);
            let set = set("db", 3).annotated(DRAIN_PLAN, "p");
            Plan::of(&set, &Catalog::new(Arc::new(plans))).unwrap()
        };
        assert_eq!(compiled(json!([])), compiled(json!([{"path": "/a"}])));
    }
}
