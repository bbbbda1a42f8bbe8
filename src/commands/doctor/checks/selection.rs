//! Finds the workloads whose pods a selector matches. It looks them up by label, so that a
//! namespace with many budgets is not searched once for each.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Facts;
use crate::{
    cluster::objects,
    commands::{
        doctor::inventory::{BUDGETS, Set},
        json,
    },
    model::{budget::Budget, labels::Labels},
};

/// A workload, with the labels of its pod template.
pub struct Pods<'a> {
    pub set: &'a Set<'a>,
    pub labels: Labels,
    /// The zone budget that selects the pods. Several that overlap have a finding of their own.
    pub zone_budget: Option<Budget>,
}

/// A namespace, and a label's key and value. Without the label it stands for the whole namespace.
type Key = (String, Option<(String, String)>);

pub struct Selection<'a> {
    pub all: Vec<Pods<'a>>,
    positions: BTreeMap<Key, Vec<usize>>,
}

fn key(namespace: &str, label: Option<(&str, &str)>) -> Key {
    let label = label.map(|(key, value)| (key.to_owned(), value.to_owned()));
    (namespace.to_owned(), label)
}

impl<'a> Selection<'a> {
    pub fn of(facts: &'a Facts<'a>) -> Self {
        let mut all = Vec::new();
        let mut positions = BTreeMap::<_, Vec<_>>::new();
        for (position, set) in facts.sets.iter().enumerate() {
            let labels = json::labels(&set.object.json, "/spec/template/metadata/labels");
            for label in labels.iter().map(Some).chain([None]) {
                let key = key(set.object.namespace(), label);
                positions.entry(key).or_default().push(position);
            }
            all.push(Pods {
                set,
                labels,
                zone_budget: None,
            });
        }
        let mut selection = Self { all, positions };
        for object in facts.inventory.in_scope(BUDGETS) {
            // A budget that cannot be read is reported by the check of budgets.
            if let Ok(budget) = objects::Budget::deserialize(&object.json) {
                selection.assign(object.namespace(), &budget.into_model());
            }
        }
        selection
    }

    fn assign(&mut self, namespace: &str, budget: &Budget) {
        for position in self.narrow(namespace, &budget.selector).to_vec() {
            let pods = &mut self.all[position];
            if pods.set.model.key.kind.is_stateful() && pods.labels.contains_all(&budget.selector) {
                pods.zone_budget.get_or_insert_with(|| budget.clone());
            }
        }
    }

    /// Returns every workload whose pods have all the `required` labels, and perhaps some others.
    pub fn candidates(&self, namespace: &str, required: &Labels) -> Vec<&Pods<'a>> {
        let positions = self.narrow(namespace, required).iter();
        positions.map(|position| &self.all[*position]).collect()
    }

    /// Returns the positions of the workloads that have the rarest of the required labels.
    fn narrow(&self, namespace: &str, required: &Labels) -> &[usize] {
        let labels = required.iter().map(Some).chain([None]);
        labels
            .map(|label| self.positions.get(&key(namespace, label)))
            .map(|positions| positions.map_or(&[][..], Vec::as_slice))
            .min_by_key(|positions| positions.len())
            .unwrap_or_default()
    }
}
