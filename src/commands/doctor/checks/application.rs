//! Recognizes the application that a set runs, from its containers' images and arguments. Checks
//! use this to name the right built-in plan, and to leave alone what needs none.

use serde_json::Value;

use crate::commands::{
    doctor::{installation::flag, inventory::Set},
    json::{arguments, items, text},
};

/// Components of Loki, Mimir and Tempo that have no call by which a pod could be prepared.
const NOTHING_TO_PREPARE: [&str; 13] = [
    "alertmanager",
    "backend-scheduler",
    "backend-worker",
    "block-builder",
    "bloom-gateway",
    "compactor",
    "distributor",
    "index-gateway",
    "metrics-generator",
    "querier",
    "query-frontend",
    "read",
    "ruler",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Application {
    LokiIngester,
    /// Whether it reads from Kafka is often set in a file that the doctor does not see.
    MimirIngester,
    MimirStoreGateway,
    TempoLiveStore,
    Etcd,
    OpenSearch,
    Patroni,
    /// A cache, or one of [`NOTHING_TO_PREPARE`].
    NothingToPrepare,
}

impl Application {
    /// Returns `None` unless the application is plain to see.
    pub fn of(set: &Set<'_>) -> Option<Self> {
        let containers = items(&set.object.json, "/spec/template/spec/containers");
        let known = || containers.iter().map(Self::in_container);
        // A cache may be the sidecar of anything, so it counts only as the first container.
        let mut with_plans = known().flatten().filter(|found| found.plans().is_some());
        with_plans.next().or_else(|| known().next()?)
    }

    fn in_container(container: &Value) -> Option<Self> {
        let image = text(container, "/image").rsplit('/').next()?;
        let image = image.split([':', '@']).next()?;
        let args = arguments(container, "");
        // One process can run several components, as in -target=ingester,querier.
        let targets = flag(&args, "target").unwrap_or_default().split(',');
        let mut found = targets.map(|target| Self::running(image, target.trim()));
        let with_plans = found
            .clone()
            .flatten()
            .find(|found| found.plans().is_some());
        with_plans.or_else(|| {
            found
                .all(|found| found.is_some())
                .then_some(Self::NothingToPrepare)
        })
    }

    fn running(image: &str, target: &str) -> Option<Self> {
        let product = match image {
            "enterprise-logs" => "loki",
            "enterprise-metrics" => "mimir",
            "enterprise-traces" => "tempo",
            other => other,
        };
        Some(match (product, target) {
            ("loki", "ingester" | "write" | "all") => Self::LokiIngester,
            ("mimir", "ingester") => Self::MimirIngester,
            ("mimir", "store-gateway") => Self::MimirStoreGateway,
            ("tempo", "live-store") => Self::TempoLiveStore,
            ("loki" | "mimir" | "tempo", _) if NOTHING_TO_PREPARE.contains(&target) => {
                Self::NothingToPrepare
            }
            ("memcached", _) => Self::NothingToPrepare,
            ("etcd", _) => Self::Etcd,
            ("opensearch", _) => Self::OpenSearch,
            ("patroni", _) => Self::Patroni,
            // Spilo is an image of PostgreSQL with Patroni, and its name ends in a version.
            _ if image.starts_with("spilo-") => Self::Patroni,
            _ => return None,
        })
    }

    /// The application of the set's first container, if that is plain to see and this built-in plan
    /// fits none of the containers.
    pub fn other_than_that_of(plan: &str, set: &Set<'_>) -> Option<Self> {
        let containers = items(&set.object.json, "/spec/template/spec/containers");
        let mut known = containers.iter().filter_map(Self::in_container);
        let first = Self::in_container(containers.first()?)?;
        known
            .all(|found| !found.plan_names().contains(&plan))
            .then_some(first)
    }

    fn plan_names(self) -> &'static [&'static str] {
        match self {
            Self::LokiIngester => &["loki-ingester"],
            Self::MimirIngester => &["mimir-ingester", "mimir-ingest-storage"],
            Self::MimirStoreGateway => &["mimir-store-gateway"],
            Self::TempoLiveStore => &["tempo-live-store"],
            Self::Etcd => &["etcd"],
            Self::OpenSearch => &["opensearch"],
            Self::Patroni => &["patroni"],
            Self::NothingToPrepare => &[],
        }
    }

    /// Names the built-in plan that fits, in words that complete "Set the annotation to".
    pub fn plans(self) -> Option<String> {
        match self.plan_names() {
            [] => None,
            [plain, on_kafka] => Some(format!("{plain} ({on_kafka} if it uses Kafka)")),
            [only, ..] => Some((*only).to_owned()),
        }
    }

    /// Whether it is a part of Loki, Mimir or Tempo that must be told before a pod leaves. The other
    /// applications often have an operator of their own that sees to this.
    pub fn expects_preparation(self) -> bool {
        self.flushes_at_exit() || matches!(self, Self::MimirStoreGateway | Self::TempoLiveStore)
    }

    /// Whether a pod uploads its data only as it stops, after it has acknowledged.
    pub fn flushes_at_exit(self) -> bool {
        matches!(self, Self::LokiIngester | Self::MimirIngester)
    }
}
