//! Plays scheduler and kubelet for the pods of every fixture's namespace.
//!
//! A pod is simulated, unless its image names a program on this machine: [`real_pod`] runs those.

mod real_pod;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use super::records::{Life, Namespace};
use super::script::Script;
use super::{Api, Change, Network, RUNTIME, items, lock, promises, text};

const RETRY: Duration = Duration::from_millis(100);

type Namespaces = Arc<Mutex<HashMap<String, Arc<Namespace>>>>;

pub(super) struct Kubelet {
    namespaces: Namespaces,
    _watch: AbortOnDropHandle<()>,
}

impl Kubelet {
    pub fn start(api: Api, network: Network) -> Self {
        let namespaces = Namespaces::default();
        let mut watcher = Watcher {
            api,
            network,
            namespaces: namespaces.clone(),
            workers: HashMap::new(),
        };
        let task = RUNTIME.spawn(async move {
            loop {
                // It ends when the API server restarts, and a new list catches up.
                let _ = watcher.list_and_watch().await;
                tokio::time::sleep(RETRY).await;
            }
        });
        Self {
            namespaces,
            _watch: AbortOnDropHandle::new(task),
        }
    }

    pub fn adopt(&self, name: &str) -> Arc<Namespace> {
        let namespace = Arc::new(Namespace::new(name));
        lock(&self.namespaces).insert(name.to_owned(), namespace.clone());
        namespace
    }
}

/// Gives each pod a worker, and tells it when the pod is being deleted and when it has gone.
struct Watcher {
    api: Api,
    network: Network,
    namespaces: Namespaces,
    /// By uid. The value says whether deletion has begun; closing the channel says that the pod has gone.
    workers: HashMap<String, watch::Sender<bool>>,
}

impl Watcher {
    async fn list_and_watch(&mut self) -> Option<()> {
        let list = self
            .api
            .send(Method::GET, "/api/v1/pods", &Value::Null)
            .await
            .ok()?;
        let pods = list.body["items"].as_array()?;
        let listed: HashSet<_> = pods.iter().map(|pod| text(pod, "/metadata/uid")).collect();
        self.workers.retain(|uid, _| listed.contains(uid.as_str()));
        for pod in pods {
            self.observe(pod);
        }

        let path = format!(
            "/api/v1/pods?watch=true&resourceVersion={}",
            text(&list.body, "/metadata/resourceVersion")
        );
        let mut stream = self
            .api
            .open(Method::GET, &path, &Value::Null)
            .await
            .ok()?
            .into_body();
        let mut buffer = Vec::new();
        loop {
            buffer.extend_from_slice(stream.frame().await?.ok()?.data_ref()?);
            while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                let event: Value = serde_json::from_slice(buffer.drain(..=end).as_slice()).ok()?;
                match text(&event, "/type") {
                    "ADDED" | "MODIFIED" => self.observe(&event["object"]),
                    "DELETED" => drop(self.workers.remove(text(&event, "/object/metadata/uid"))),
                    _ => return None,
                }
            }
        }
    }

    fn observe(&mut self, pod: &Value) {
        let Some(namespace) = lock(&self.namespaces)
            .get(text(pod, "/metadata/namespace"))
            .cloned()
        else {
            return;
        };
        let worker = self
            .workers
            .entry(text(pod, "/metadata/uid").to_owned())
            .or_insert_with(|| {
                let (sender, deleting) = watch::channel(false);
                let closed = namespace.closed.clone();
                let worker = Worker::new(
                    self.api.clone(),
                    namespace,
                    pod,
                    self.network.fresh_address(),
                );
                if real_pod::program_of(pod).is_some() {
                    tokio::spawn(closed.run_until_cancelled_owned(real_pod::run(worker, deleting)));
                } else {
                    tokio::spawn(closed.run_until_cancelled_owned(worker.run(deleting)));
                }
                sender
            });
        if !text(pod, "/metadata/deletionTimestamp").is_empty() {
            worker.send_if_modified(|deleting| !std::mem::replace(deleting, true));
        }
    }
}

/// Brings one pod in line with its script.
struct Worker {
    api: Api,
    endpoint: Endpoint,
    pod: Value,
    addresses: Vec<IpAddr>,
    server: Option<JoinSet<()>>,
    container: Option<Container>,
    reported: Value,
}

struct Container {
    started: String,
    restart_count: u32,
    restarts_ordered: u32,
    ready: bool,
    ready_changed: String,
}

impl Worker {
    fn new(api: Api, namespace: Arc<Namespace>, pod: &Value, address: Ipv4Addr) -> Self {
        let (name, uid) = (
            text(pod, "/metadata/name").to_owned(),
            text(pod, "/metadata/uid").to_owned(),
        );
        let owner = items(pod, "/metadata/ownerReferences")
            .iter()
            .find(|owner| owner["kind"] == "StatefulSet");
        let set = owner.map(|owner| {
            let (version, set) = (text(owner, "/apiVersion"), text(owner, "/name"));
            format!(
                "/apis/{version}/namespaces/{}/statefulsets/{set}",
                namespace.name
            )
        });
        namespace.records().lives.insert(
            uid.clone(),
            Life {
                name: name.clone(),
                set,
                ..Life::default()
            },
        );
        let addresses = namespace
            .records()
            .script(&name)
            .families
            .addresses(address);
        let endpoint = Endpoint {
            namespace,
            pod: name,
            uid,
        };
        Self {
            api,
            endpoint,
            pod: pod.clone(),
            addresses,
            server: None,
            container: None,
            reported: Value::Null,
        }
    }

    async fn run(mut self, mut deleting: watch::Receiver<bool>) {
        let namespace = self.endpoint.namespace.clone();
        let mut scripts = namespace.version.subscribe();
        while deleting.has_changed().is_ok() {
            let version = *scripts.borrow_and_update();
            let script = namespace.records().script(&self.endpoint.pod);
            let is_deleting = *deleting.borrow_and_update();
            let step = if is_deleting {
                self.terminate(&script).await
            } else {
                self.keep(&script).await
            };
            if step.is_none() {
                tokio::time::sleep(RETRY).await;
                continue;
            }
            namespace.records().life(&self.endpoint.uid).obeyed = version;
            tokio::select! {
                _ = deleting.changed() => {}
                _ = scripts.changed() => {}
            }
        }
        self.listen(false).await;
        while self.judge_removal().await.is_none() {
            tokio::time::sleep(RETRY).await;
        }
        namespace.records().note(&self.endpoint.uid, Change::Gone);
    }

    async fn keep(&mut self, script: &Script) -> Option<()> {
        if self.container.is_none() {
            if script.pending {
                return Some(());
            }
            self.bind().await?;
            self.endpoint
                .namespace
                .records()
                .life(&self.endpoint.uid)
                .started = true;
        }
        let container = self.container.get_or_insert_with(|| Container {
            started: now(),
            restart_count: 0,
            restarts_ordered: script.restarts,
            ready: false,
            ready_changed: now(),
        });
        if container.ready == script.unready {
            (container.ready, container.ready_changed) = (!script.unready, now());
        }
        if std::mem::replace(&mut container.restarts_ordered, script.restarts) != script.restarts {
            container.restart_count += 1;
            container.started = now();
            self.listen(false).await;
            self.endpoint
                .namespace
                .records()
                .life(&self.endpoint.uid)
                .acknowledged = false;
        }
        self.listen(!script.deaf).await;

        let status = self.status(self.container.as_ref()?);
        if status != self.reported {
            // Noted first, so that the history never trails what others can see.
            let change = if script.unready {
                Change::Down
            } else {
                Change::Up
            };
            self.endpoint
                .namespace
                .records()
                .note(&self.endpoint.uid, change);
            let patch = json!({"metadata": {"uid": self.endpoint.uid}, "status": status});
            self.write(Method::PATCH, &self.path("/status"), &patch)
                .await?;
            self.reported = status;
        }
        Some(())
    }

    async fn terminate(&mut self, script: &Script) -> Option<()> {
        self.judge_removal().await?;
        if script.holds_termination {
            return Some(());
        }
        self.listen(false).await;
        let reports_exits = self.endpoint.namespace.records().reports_exits;
        if let Some(container) = self.container.as_ref().filter(|_| reports_exits) {
            let mut status = self.status(container);
            status["containerStatuses"][0]["state"] = json!({"terminated": {"exitCode": 0}});
            let patch = json!({"metadata": {"uid": self.endpoint.uid}, "status": status});
            self.write(Method::PATCH, &self.path("/status"), &patch)
                .await?;
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.endpoint.uid}});
        self.write(Method::DELETE, &self.path(""), &options).await
    }

    /// Records, once, whether the pod was scaled away and whether it had acknowledged by then.
    async fn judge_removal(&self) -> Option<()> {
        let Endpoint {
            namespace,
            pod,
            uid,
        } = &self.endpoint;
        let life = namespace.records().life(uid).clone();
        if life.ended {
            return Some(());
        }
        namespace.records().note(uid, Change::Down);
        if let Some(path) = &life.set {
            let set = self.api.send(Method::GET, path, &Value::Null).await.ok()?;
            if set.code != 404 && !set.is_success() {
                return None;
            }
            let mut records = namespace.records();
            if set.code == 404 || !promises::wants(&records, &set.body, pod) {
                records.prepared.remove(pod);
                records.life(uid).scaled_away = true;
            }
            if promises::leaves_unprepared(&records, &set.body, &life) {
                records.removed_unprepared.push(pod.clone());
            }
        }
        namespace.records().life(uid).ended = true;
        Some(())
    }

    /// Each zone of each namespace has a node of its own, so that a drain disturbs no other test.
    async fn bind(&self) -> Option<()> {
        let script = self.endpoint.namespace.records().script(&self.endpoint.pod);
        let labelled = self.pod["metadata"]["labels"]["zone"].as_str();
        let zone = script.zone.as_deref().or(labelled).unwrap_or("default");
        if script.has_zone_label {
            let labels = json!({"topology.kubernetes.io/zone": zone});
            let patch = json!({"metadata": {"uid": self.endpoint.uid, "labels": labels}});
            self.write(Method::PATCH, &self.path(""), &patch).await?;
        }
        let name = format!("{}-{zone}", self.endpoint.namespace.name);
        if !self.endpoint.namespace.records().nodes.contains(&name) {
            let node = json!({"metadata": {"name": name, "labels": {"topology.kubernetes.io/zone": zone}}});
            self.write(Method::POST, "/api/v1/nodes", &node).await?;
            self.endpoint.namespace.records().nodes.insert(name.clone());
        }
        let pod = json!({"name": self.endpoint.pod, "uid": self.endpoint.uid});
        self.write(
            Method::POST,
            &self.path("/binding"),
            &json!({"metadata": pod, "target": {"name": name}}),
        )
        .await
    }

    async fn listen(&mut self, wanted: bool) {
        if wanted && self.server.is_none() {
            let ports = items(&self.pod, "/spec/containers")
                .iter()
                .flat_map(|container| items(container, "/ports"));
            let ports: Vec<u16> = ports
                .filter_map(|port| port["containerPort"].as_u64()?.try_into().ok())
                .collect();
            let address = *self.addresses.last().expect("an address");
            self.server = Some(self.endpoint.listen(address, &ports).await);
        } else if !wanted && let Some(mut server) = self.server.take() {
            server.shutdown().await;
        }
    }

    fn status(&self, state: &Container) -> Value {
        let created = text(&self.pod, "/metadata/creationTimestamp");
        let condition = |name: &str, holds: bool, since: &str| {
            let status = if holds { "True" } else { "False" };
            json!({"type": name, "status": status, "lastTransitionTime": since})
        };
        let containers = items(&self.pod, "/spec/containers").iter().map(|container| {
            json!({
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "containerID": format!("simulated://{}-{}", self.endpoint.uid, state.restart_count),
                "started": true,
                "ready": state.ready,
                "restartCount": state.restart_count,
                "state": {"running": {"startedAt": state.started}},
            })
        });
        json!({
            "phase": "Running",
            "startTime": created,
            "podIP": self.addresses[0],
            "podIPs": self.addresses.iter().map(|ip| json!({"ip": ip})).collect::<Vec<_>>(),
            "conditions": [
                condition("PodScheduled", true, created),
                condition("Initialized", true, created),
                condition("ContainersReady", state.ready, &state.ready_changed),
                condition("Ready", state.ready, &state.ready_changed),
            ],
            "containerStatuses": containers.collect::<Vec<_>>(),
        })
    }

    fn path(&self, subresource: &str) -> String {
        format!(
            "/api/v1/namespaces/{}/pods/{}{subresource}",
            self.endpoint.namespace.name, self.endpoint.pod
        )
    }

    /// 404 and 409 mean that the work is done already or that the pod has gone, which the watch will report.
    async fn write(&self, method: Method, path: &str, body: &Value) -> Option<()> {
        let response = self.api.send(method, path, body).await.ok()?;
        (response.is_success() || matches!(response.code, 404 | 409)).then_some(())
    }
}

pub(super) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
