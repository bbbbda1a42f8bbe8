//! What the topics share.

use std::sync::{Arc, Barrier, OnceLock};

use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Fixture, Network, Response, Setup, eventually, items, text, wait_for, wait_until,
};

pub const NO_DOWNSCALE: &str = "grafana.com/no-downscale";
pub const PREPARE: &str = "grafana.com/prepare-downscale";
pub const PORT: &str = "grafana.com/prepare-downscale-http-port";
pub const PATH: &str = "grafana.com/prepare-downscale-http-path";
pub const MIN_TIME: &str = "grafana.com/min-time-between-zones-downscale";
pub const LAST_DOWNSCALE: &str = "grafana.com/last-downscale";
pub const SCHEME: &str = "stepdown.dev/prepare-downscale-scheme";
pub const UNREACHABLE: &str = "stepdown.dev/unreachable-pods";

pub const LABELLED: &str =
    "is not allowed because it has the label 'grafana.com/no-downscale=true'";
pub const PODS_FAILED: &str =
    "is not allowed because one or more pods failed to prepare for shutdown";
pub const STILL_PREPARING: &str = "still preparing for shutdown";

/// Lets a pod hang for as long as a test needs, however busy the machine is.
pub const PATIENT: &str = "-pods.client-timeout=1m";

pub const NOBODY: [&str; 0] = [];

const BINARY: &str = env!("CARGO_BIN_EXE_stepdown");

/// A namespace of the shared cluster.
pub fn setup() -> Setup {
    static CLUSTER: Shared = OnceLock::new();
    setup_in(&CLUSTER, |_| ())
}

/// A namespace of a second shared cluster, which has Kruise's CRD.
pub fn setup_with_kruise() -> Setup {
    static CLUSTER: Shared = OnceLock::new();
    setup_in(&CLUSTER, |cluster| {
        cluster.install_kruise();
        cluster.install_budgets();
        cluster.install_replica_templates();
        cluster.install_drain_plans();
    })
}

/// A namespace of that second cluster, which has the shipped CRDs too.
pub fn setup_with_budgets() -> Setup {
    setup_with_kruise()
}

/// A namespace of the same cluster, which has the shipped CRD of DrainPlans too.
pub fn setup_with_drain_plans() -> Setup {
    setup_with_kruise()
}

/// A Role with no rule for Events or Leases.
pub fn setup_with_least_rights() -> Setup {
    let reads = ["get", "list", "watch"];
    setup().empty_role().grant("", &["pods"], &reads).grant(
        "apps",
        &["statefulsets"],
        &["get", "list", "watch", "patch"],
    )
}

/// Never dropped: it ends with the PID namespace. The error is kept, so that every test reports why there is no cluster
/// and not just the first.
type Shared = OnceLock<Result<Arc<Cluster>, String>>;

fn setup_in(shared: &Shared, furnish: fn(&Cluster)) -> Setup {
    let start = || {
        let cluster = Cluster::start(Network::Sealed);
        furnish(&cluster);
        cluster
    };
    let cluster = shared.get_or_init(|| {
        std::panic::catch_unwind(start).map_err(|cause| {
            let text = cause.downcast_ref::<String>().map(String::as_str);
            text.or_else(|| cause.downcast_ref().copied())
                .unwrap_or("the cluster did not start")
                .to_owned()
        })
    });
    Setup::new(
        cluster.as_ref().unwrap_or_else(|cause| panic!("{cause}")),
        BINARY,
    )
}

/// A namespace of a new cluster, for a test that would disturb the others.
pub fn setup_alone(network: Network) -> Setup {
    Setup::new(&Cluster::start(network), BINARY)
}

pub fn replicas(count: i32) -> Value {
    json!({"spec": {"replicas": count}})
}

pub fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// The time that many seconds ago, as `last-downscale` holds it.
pub fn seconds_ago(seconds: i64) -> String {
    Timestamp::from_second(Timestamp::now().as_second() - seconds)
        .unwrap()
        .to_string()
}

/// Runs `work` for each item, all starting at the same moment.
pub fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let start = Barrier::new(items.len());
    let run = |item| {
        start.wait();
        work(item)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| run(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

#[track_caller]
pub fn wait_for_event(fixture: &Fixture, set: &str, reason: &str, phrase: &str) {
    eventually(&format!("{reason} with {phrase:?} on {set}"), || {
        let events = fixture.api().get(&fixture.path(
            "v1",
            &format!("events?fieldSelector=involvedObject.name%3D{set}"),
        ));
        let told: Vec<_> = items(&events, "/items")
            .iter()
            .map(|it| (text(it, "/reason"), text(it, "/message")))
            .collect();
        if told
            .iter()
            .any(|it| it.0 == reason && it.1.contains(phrase))
        {
            Ok(())
        } else {
            Err(format!("{told:?}"))
        }
    });
}

impl Response {
    #[track_caller]
    pub fn refused(&self, code: u16, phrase: &str) -> &Self {
        assert!(
            self.code == code && self.message().contains(phrase),
            "expected {code} {phrase:?} from {self:?}"
        );
        self
    }

    pub fn retry_after(&self) -> Option<u32> {
        self.headers
            .get("retry-after")
            .map(|value| value.to_str().unwrap().parse().unwrap())
    }
}

impl Fixture {
    /// Waits until a dry run gets this refusal, or with `None` is allowed, and so until stepdown's caches have caught up
    /// with what the test arranged.
    #[track_caller]
    pub fn wait_for_verdict(&self, set: &str, count: i32, refusal: Option<&str>) {
        let path = format!("{}/scale?dryRun=All", self.set_path(set));
        eventually(&format!("the verdict {refusal:?} on {set}"), || {
            let response = self.api().request(Method::PATCH, &path, &replicas(count));
            let reached = refusal.map_or(response.is_success(), |phrase| {
                response.message().contains(phrase)
            });
            if reached {
                Ok(())
            } else {
                Err(response.body.to_string())
            }
        });
    }

    /// Waits until stepdown has nothing left to do, after which what it has not done will not happen.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        wait_until("the ledger to be empty", || {
            let gauges = ["stepdown_ledger_open_entries", "stepdown_ledger_undo_debts"];
            gauges
                .iter()
                .all(|gauge| self.replica(0).metric(gauge, &[]) == Some(0.0))
        });
    }

    #[track_caller]
    pub fn wait_for_stamp(&self, set: &str) -> String {
        wait_for(&format!("{set} to be stamped"), || {
            self.annotation(set, LAST_DOWNSCALE)
        })
    }

    #[track_caller]
    pub fn wait_for_posts(&self, set: &str, pods: &[&str]) {
        self.wait_for_calls(&Method::POST, set, pods);
    }

    #[track_caller]
    pub fn wait_for_deletes(&self, set: &str, pods: &[&str]) {
        self.wait_for_calls(&Method::DELETE, set, pods);
    }

    #[track_caller]
    fn wait_for_calls(&self, method: &Method, set: &str, pods: &[&str]) {
        eventually(&format!("a {method} to each of {pods:?}"), || {
            let called = self.pods_of(set).called(method);
            if called == pods {
                Ok(())
            } else {
                Err(format!("{called:?}"))
            }
        });
    }

    /// The set still has this count, and none of its pods was ever called.
    #[track_caller]
    pub fn assert_untouched(&self, set: &str, count: i64) {
        let calls = self.pods_of(set).calls();
        assert!(calls.is_empty(), "{calls:?}");
        assert_eq!(self.replicas_of(set), count, "{set}");
    }
}

/// Asks for a count until the refusal says that pods are preparing. On a busy machine, a short
/// request timeout can run out before the scale-down has begun.
pub fn request_until_preparing(fixture: &Fixture, set: &str, replicas: i32) -> Response {
    eventually("a refusal for pods that are preparing", || {
        let response = fixture.request_scale(set, replicas);
        if response.message().contains(STILL_PREPARING) {
            Ok(response)
        } else {
            Err(format!("{response:?}"))
        }
    })
}

/// Plays the volume controller for the claim that the StatefulSet controller made.
pub fn bind_claim(fixture: &Fixture, pod: &str) {
    let claim = fixture.path("v1", &format!("persistentvolumeclaims/data-{pod}"));
    fixture.api().patch(
        &claim,
        &json!({"spec": {"volumeName": format!("{}-{pod}", fixture.namespace())}}),
    );
    fixture.api().patch(
        &format!("{claim}/status"),
        &json!({"status": {"phase": "Bound"}}),
    );
}
