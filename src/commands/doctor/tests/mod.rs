//! The doctor's tests. Each starts from the shipped manifests, which are healthy, and introduces
//! one fault with the helpers here.

mod drain_plans;
mod election;
mod evictions;
mod findings;
mod groups_at_risk;
mod input;
mod mirrors;
mod wiring;

use std::path::Path;

use serde_json::{Value, json};

use super::{
    checks, files,
    inventory::{Inventory, Object},
    report::{Code, Finding, Report},
};

const SET: &str = "StatefulSet/ingester-zone-b";
const ZONES: [&str; 3] = [
    "StatefulSet/ingester-zone-a",
    SET,
    "StatefulSet/ingester-zone-c",
];
const SERVER: &str = "Deployment/stepdown";
const HOOKS: &str = "ValidatingWebhookConfiguration/stepdown";

fn shipped() -> Inventory {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["manifests", "manifests/example"].map(|folder| root.join(folder));
    let (inventory, _) = files::read(&folders, false, None).unwrap();
    inventory
}

impl Inventory {
    fn json(&mut self, name: &str) -> &mut Value {
        let mut objects = self.objects.iter_mut();
        let object = objects.find(|object| object.to_string() == name).unwrap();
        &mut object.json
    }

    fn merge(mut self, name: &str, patch: &Value) -> Self {
        json_patch::merge(self.json(name), patch);
        self
    }

    fn merge_zones(self, patch: &Value) -> Self {
        let zones = ZONES.into_iter();
        zones.fold(self, |inventory, zone| inventory.merge(zone, patch))
    }

    /// Replaces text within an object's JSON.
    fn edit(mut self, name: &str, from: &str, to: &str) -> Self {
        let text = self.json(name).to_string();
        assert!(text.contains(from), "{text}");
        *self.json(name) = text.replace(from, to).parse().unwrap();
        self
    }

    fn annotate(self, key: &str, value: impl Into<Value>) -> Self {
        self.merge(
            SET,
            &json!({"metadata": {"annotations": {key: value.into()}}}),
        )
    }

    fn with(mut self, version: &str, kind: &str, name: &str, mut json: Value) -> Self {
        let metadata = json!({"name": name, "namespace": "stepdown"});
        let head = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
        json_patch::merge(&mut json, &head);
        self.objects.push(Object {
            json,
            source: String::new(),
        });
        self
    }

    /// Asserts that there are findings of this code alone, and that one says `phrase`.
    #[track_caller]
    fn finds(self, code: Code, phrase: &str) -> Report {
        let report = checks::run(self);
        assert!(
            report.findings.iter().all(|finding| finding.code == code),
            "{report:#?}"
        );
        let says_phrase =
            |finding: &Finding| format!("{} {}", finding.problem, finding.fix).contains(phrase);
        assert!(report.findings.iter().any(says_phrase), "{report:#?}");
        assert_eq!(report.exit_code(), 1);
        report
    }

    #[track_caller]
    fn assert_healthy(self) {
        let report = checks::run(self);
        assert_eq!(report.exit_code(), 0, "{report:#?}");
    }
}

#[test]
fn the_shipped_manifests_have_no_finding_and_only_skip_what_needs_a_cluster() {
    let report = checks::run(shipped());
    assert_eq!(
        (report.exit_code(), report.findings.len()),
        (0, 0),
        "{report:#?}"
    );
    assert_eq!(
        report
            .unchecked
            .iter()
            .map(|unchecked| unchecked.check)
            .collect::<Vec<_>>(),
        ["certificate", "dry-run"]
    );
}

#[test]
fn the_manual_lists_every_code() {
    let manual = include_str!("../../../../docs/doctor.md");
    for code in Code::ALL {
        assert!(
            manual.contains(&format!("| `{}` |", code.name())),
            "{code:?}"
        );
    }
}
