//! Finds the DrainPlan that a set names.

use std::sync::Arc;

use super::Plan;
use crate::model::{
    drain_plan::{DrainPlan, DrainPlans, built_in},
    index::Index,
    ledger::SetRecord,
    names::first_few_of,
    settings::{DRAIN_PLAN, Invalid},
    workload::{Key, Workload},
};

/// The plans that one set can use. The default has only the built-in ones.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The DrainPlans of the set's namespace.
    defined: Arc<DrainPlans>,
    /// The namespace may have DrainPlans that we have not seen.
    is_incomplete: bool,
    begun: Option<Plan>,
}

impl Catalog {
    pub fn new(defined: Arc<DrainPlans>) -> Self {
        Self {
            defined,
            ..Self::default()
        }
    }

    pub fn of(index: &Index, key: &Key) -> Self {
        let mut records = index.ledgers.records(key).map(|(_, record)| record);
        Self::for_record(index, records.find(|record| record.keeps_its_plan()))
    }

    /// The catalog of a set whose record is this one.
    pub fn for_record(index: &Index, record: Option<&SetRecord>) -> Self {
        let under_way = record.filter(|record| record.keeps_its_plan());
        Self {
            defined: index.drain_plans.clone(),
            is_incomplete: !index.knows_drain_plans(),
            begun: under_way.map(|record| record.plan.clone()),
        }
    }

    /// The plan of the set's drain, if one is under way. It holds even if its DrainPlan has since
    /// been edited or deleted.
    pub(super) fn begun(&self) -> Option<&Plan> {
        self.begun.as_ref()
    }

    /// Whether the set's plan cannot be known for now.
    pub fn is_in_doubt_for(&self, set: &Workload) -> bool {
        self.is_incomplete && self.begun.is_none() && set.settings.drain_plan().is_some()
    }

    pub fn find(&self, name: &str) -> Result<Arc<DrainPlan>, Invalid> {
        let invalid = |why: &str| Invalid::value(DRAIN_PLAN, name, why);
        if self.is_incomplete {
            return Err(invalid("the namespace's DrainPlans cannot be read for now"));
        }
        let built_in = || built_in::named(name).map(|built_in| &built_in.plan);
        let found = self.defined.get(name).or_else(built_in);
        found.cloned().ok_or_else(|| {
            let names = built_in::all().iter().map(|built_in| &built_in.plan.name);
            invalid(&format!(
                "stepdown sees no DrainPlan of that name in the set's namespace, and the built-in \
                 plans are {}",
                first_few_of(names, usize::MAX, ", ")
            ))
        })
    }
}
