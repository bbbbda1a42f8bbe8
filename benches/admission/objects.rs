//! The objects of a synthetic cluster, which are copies of a real set and pod.

use std::ops::Range;

use serde_json::{Value, json};

use crate::harness::{BUDGET_VERSION, Fixture, budget, text};
use crate::reviews::realistic;

pub const ZONES: usize = 4;
pub const BUDGETS: &str = "zoneawarepoddisruptionbudgets";

#[derive(Clone, Copy)]
pub struct Size {
    pub name: &'static str,
    pub sets: usize,
    /// The pods of each set.
    pub replicas: usize,
    /// The pods that belong to no set.
    pub other_pods: usize,
}

/// The most pods that Kubernetes supports.
pub const LARGEST: Size = Size {
    name: "150,000 pods, 30,000 of them in 1,000 sets",
    sets: 1000,
    replicas: 30,
    other_pods: 120_000,
};

/// A set and its first pod, as a real API server has stored them.
pub struct Models {
    pub set: Value,
    pub pod: Value,
}

impl Models {
    pub fn deploy(fixture: &Fixture) -> Self {
        fixture.deploy(&realistic("a", 1));
        Self {
            set: fixture.set("ingester-a"),
            pod: fixture.api().get(&fixture.path("v1", "pods/ingester-a-0")),
        }
    }
}

/// Groups of four zones, each group with a budget. The first pod of all is unready.
pub struct Objects {
    pub size: Size,
    pub namespace: String,
    set: Template,
    pod: Template,
    other_pod: Template,
}

impl Objects {
    pub fn like(models: &Models, size: Size) -> Self {
        let (mut set, mut pod) = (models.set.clone(), models.pod.clone());
        set["spec"]["replicas"] = size.replicas.into();
        for count in [
            "replicas",
            "readyReplicas",
            "availableReplicas",
            "currentReplicas",
            "updatedReplicas",
        ] {
            set["status"][count] = size.replicas.into();
        }
        for condition in pod["status"]["conditions"]
            .as_array_mut()
            .expect("conditions")
        {
            condition["status"] = "§ready§".into();
        }
        let mut other_pod = pod.clone();
        other_pod["metadata"]["labels"] = json!({"app": "web"});
        other_pod["metadata"]["ownerReferences"][0]["kind"] = "ReplicaSet".into();
        let blanks = [
            (text(&pod, "/metadata/uid"), "§uid§"),
            (text(&set, "/metadata/uid"), "§owner§"),
            ("\"ingester-a-0\"", "\"§set§-§ordinal§\""),
            ("ingester-a", "§set§"),
            ("\"ingester\"", "\"§group§\""),
        ];
        Self {
            size,
            namespace: text(&set, "/metadata/namespace").to_owned(),
            set: Template::new(&set, &blanks),
            pod: Template::new(&pod, &blanks),
            other_pod: Template::new(&other_pod, &blanks),
        }
    }

    /// The set `ingester-<index / 4>-zone-<index % 4>`.
    pub fn set(&self, index: usize) -> String {
        self.set.fill(index, 0, true)
    }

    pub fn pods_of_sets(&self) -> usize {
        self.size.sets * self.size.replicas
    }

    /// The pods of sets come first.
    pub fn pod(&self, index: usize, is_ready: bool) -> String {
        let template = if index < self.pods_of_sets() {
            &self.pod
        } else {
            &self.other_pod
        };
        let replicas = self.size.replicas;
        template.fill(index / replicas, index % replicas, is_ready)
    }

    fn budget(&self, index: usize) -> String {
        let name = format!("ingester-{index}");
        let mut budget = budget(&name, &name, &json!({"maxUnavailable": 1}));
        budget["metadata"] =
            json!({"name": name, "uid": name, "namespace": self.namespace, "generation": 1});
        budget.to_string()
    }

    /// One page of a list. A pod that belongs to no set has none of the labels that a server selects by.
    pub fn page(&self, resource: &str, is_selective: bool, wanted: Range<usize>) -> String {
        let first_is_unready = |objects: &Self, index| objects.pod(index, index != 0);
        let other_pods = if is_selective {
            0
        } else {
            self.size.other_pods
        };
        let (version, kind, count, item): (_, _, _, fn(&Self, usize) -> String) = match resource {
            "statefulsets" => ("apps/v1", "StatefulSet", self.size.sets, Self::set),
            "pods" => (
                "v1",
                "Pod",
                self.pods_of_sets() + other_pods,
                first_is_unready,
            ),
            BUDGETS => (
                BUDGET_VERSION,
                "ZoneAwarePodDisruptionBudget",
                self.size.sets / ZONES,
                Self::budget,
            ),
            _ => return r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#.to_owned(),
        };
        let next = if wanted.end < count {
            wanted.end.to_string()
        } else {
            String::new()
        };
        let items: Vec<_> = (wanted.start..wanted.end.min(count))
            .map(|index| item(self, index))
            .collect();
        format!(
            r#"{{"kind":"{kind}List","apiVersion":"{version}","metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":[{}]}}"#,
            items.join(",")
        )
    }
}

/// JSON text, in which every second piece names a blank to fill.
struct Template(Vec<String>);

impl Template {
    fn new(model: &Value, blanks: &[(&str, &str)]) -> Self {
        let json = blanks
            .iter()
            .fold(model.to_string(), |json, (value, blank)| {
                json.replace(value, blank)
            });
        Self(json.split('§').map(str::to_owned).collect())
    }

    fn fill(&self, set: usize, ordinal: usize, is_ready: bool) -> String {
        let value = |blank: &String| match blank.as_str() {
            "group" => format!("ingester-{}", set / ZONES),
            "set" => format!("ingester-{}-zone-{}", set / ZONES, set % ZONES),
            "ordinal" => ordinal.to_string(),
            "owner" => format!("{set:08}-0000-4000-8000-000000000000"),
            "uid" => format!("{set:08}-0000-4000-9000-{ordinal:012}"),
            "ready" if is_ready => "True".to_owned(),
            "ready" => "False".to_owned(),
            other => panic!("no such blank: {other}"),
        };
        self.0.chunks(2).fold(String::new(), |json, pair| {
            json + &pair[0] + &pair.get(1).map(value).unwrap_or_default()
        })
    }
}
