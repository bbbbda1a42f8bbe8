//! Reads an inventory's DrainPlans as the server would, and compiles the plan that a set names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::json;

use super::inventory::{DRAIN_PLANS, Inventory, Object, Set};
use crate::model::{
    drain_plan::{DrainPlan, DrainPlans, spec::Callee},
    plan::{Action, Catalog, Plan},
    settings::Invalid,
};

/// The DrainPlans that are being checked.
pub struct Defined<'a> {
    pub objects: Vec<(&'a Object, Arc<DrainPlan>)>,
    by_namespace: BTreeMap<&'a str, Arc<DrainPlans>>,
}

impl<'a> Defined<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let mut objects = Vec::new();
        let mut by_namespace = BTreeMap::<_, Arc<DrainPlans>>::new();
        for object in inventory.in_scope(DRAIN_PLANS) {
            let spec = object.json.get("spec").filter(|spec| !spec.is_null());
            let spec = spec.cloned().unwrap_or_else(|| json!({}));
            let plan = Arc::new(DrainPlan::read(object.name(), spec));
            let plans = by_namespace.entry(object.namespace()).or_default();
            Arc::make_mut(plans).insert(plan.name.clone(), plan.clone());
            objects.push((object, plan));
        }
        Self {
            objects,
            by_namespace,
        }
    }

    pub fn beside(&self, set: &Set<'_>) -> Arc<DrainPlans> {
        let plans = self.by_namespace.get(set.object.namespace());
        plans.cloned().unwrap_or_default()
    }

    /// Whether the set names one of these, and not a built-in plan.
    pub fn is_named_by(&self, set: &Set<'_>) -> bool {
        let plans = self.beside(set);
        set.drain_plan()
            .is_some_and(|name| plans.contains_key(name))
    }

    /// Returns `None` if the set names no plan.
    pub fn compile(&self, set: &Set<'_>) -> Option<Result<Plan, Invalid>> {
        set.drain_plan()?;
        Some(Plan::of(&set.model, &Catalog::new(self.beside(set))))
    }

    /// The steps of a scale-down, from a plan or from annotations. An invalid plan has none.
    pub fn for_scale_down(&self, set: &Set<'_>) -> Plan {
        Plan::of(&set.model, &Catalog::new(self.beside(set))).unwrap_or_default()
    }

    /// The steps of an eviction or a rollout. An invalid plan has none.
    pub fn for_restart(&self, set: &Set<'_>) -> Plan {
        Plan::for_restart(&set.model, &Catalog::new(self.beside(set))).unwrap_or_default()
    }

    /// What the set's plan uses. That is nothing if it has no plan, or one that does not compile.
    pub fn uses(&self, set: &Set<'_>) -> Uses {
        let mut uses = Uses::default();
        let plan = self.compile(set).and_then(Result::ok).unwrap_or_default();
        for action in actions(&plan) {
            let auths = action.requests().filter_map(|call| call.auth.as_ref());
            uses.secrets.extend(auths.map(|auth| auth.secret.clone()));
            if let Callee::Service(name) = &action.callee {
                let namespace = name.namespace.as_ref().unwrap_or(&set.model.namespace);
                uses.services
                    .insert((namespace.clone(), name.service.clone()));
            }
        }
        uses
    }
}

/// The objects that stepdown must read to carry out a set's plan.
#[derive(Default)]
pub struct Uses {
    /// The names of Secrets in the set's namespace.
    pub secrets: BTreeSet<String>,
    /// The namespaces and the names of Services.
    pub services: BTreeSet<(String, String)>,
}

/// The actions of all the plan's steps, and of their undos.
pub fn actions(plan: &Plan) -> impl Iterator<Item = &Action> {
    plan.steps.iter().flat_map(|step| step.actions())
}
