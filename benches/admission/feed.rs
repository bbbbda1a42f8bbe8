//! A stand-in for the API server that lists any number of copies of a real set and pod, and logs every call.
//!
//! It keeps Leases, grants every permission, and has no other objects.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::stream::{self, StreamExt};
use http::{Method, StatusCode, Uri, header};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{BUDGET_VERSION, Fixture, Launch, text};
use crate::objects::{BUDGETS, Objects, ZONES};

/// What the open watches are told.
#[derive(Clone)]
enum News {
    /// A line for the watches of one resource, or of one Lease by its name.
    Event { about: String, line: String },
    /// "410 Gone", which forces a relist.
    Expired,
    /// The connection breaks.
    Reset,
}

pub struct Feed {
    url: String,
    shared: Arc<Shared>,
    runtime: Runtime,
}

struct Shared {
    objects: Objects,
    calls: Mutex<BTreeMap<String, u32>>,
    leases: Mutex<BTreeMap<String, Value>>,
    news: broadcast::Sender<News>,
}

impl Feed {
    pub fn start(objects: Objects) -> Self {
        let (calls, leases) = Default::default();
        let shared = Arc::new(Shared {
            objects,
            calls,
            leases,
            news: broadcast::Sender::new(16_384),
        });
        let runtime = Runtime::new().expect("start a runtime");
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .expect("bind the feed");
        let url = format!(
            "http://{}",
            listener.local_addr().expect("the feed's address")
        );
        runtime.spawn(
            axum::serve(
                listener,
                axum::Router::new()
                    .fallback(answer)
                    .with_state(shared.clone()),
            )
            .into_future(),
        );
        Self {
            url,
            shared,
            runtime,
        }
    }

    /// How to start the fixture's server with this feed as its API server.
    pub fn launch(&self, fixture: &Fixture) -> Launch {
        let url = format!("-kubernetes.api-url={}", self.url);
        fixture.launch().flag(&url)
    }

    pub fn objects(&self) -> &Objects {
        &self.shared.objects
    }

    /// How often each kind of call, such as `watch pods`, has come since this was last cleared.
    pub fn calls(&self) -> MutexGuard<'_, BTreeMap<String, u32>> {
        self.shared.calls.lock().expect("no panic")
    }

    /// Ends every watch with "410 Gone", which forces a relist.
    pub fn expire_watches(&self) {
        assert!(self.shared.news.send(News::Expired).is_ok(), "no watch");
    }

    pub fn reset_watches(&self) {
        assert!(self.shared.news.send(News::Reset).is_ok(), "no watch");
    }

    pub fn modify(&self, resource: &str, object: &str) {
        self.shared.modify(resource, object);
    }

    /// Until the result is dropped, the pods of all groups but the first take turns to go unready and to recover.
    pub fn change_pods(&self, per_second: u32) -> AbortOnDropHandle<()> {
        let shared = self.shared.clone();
        AbortOnDropHandle::new(self.runtime.spawn(async move {
            let objects = &shared.objects;
            let pods = ZONES * objects.size.replicas..objects.pods_of_sets();
            // This stride goes to another group each time.
            let scattered = pods.cycle().step_by(ZONES * objects.size.replicas + 1);
            let mut ticks = tokio::time::interval(Duration::from_secs(1) / per_second);
            for pod in scattered {
                for is_ready in [false, true] {
                    ticks.tick().await;
                    shared.modify("pods", &objects.pod(pod, is_ready));
                }
            }
        }))
    }
}

impl Shared {
    fn modify(&self, about: &str, object: &str) {
        // It may have no watch just now.
        let _ = self.news.send(News::Event {
            about: about.to_owned(),
            line: format!("{{\"type\":\"MODIFIED\",\"object\":{object}}}\n"),
        });
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    body: String,
) -> Response {
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let number = |key| query.get(key).and_then(|value| value.parse::<usize>().ok());
    let (path, mut object) = (
        uri.path(),
        serde_json::from_str(&body).unwrap_or(Value::Null),
    );
    let last = path.rsplit('/').next().unwrap_or_default();
    let selected = query
        .get("fieldSelector")
        .and_then(|selector| selector.strip_prefix("metadata.name="));
    let mut leases = shared.leases.lock().expect("no panic");

    let (call, response) = if query.contains_key("sendInitialEvents") {
        // As before Kubernetes 1.32. The client then lists.
        let response = StatusCode::UNPROCESSABLE_ENTITY.into_response();
        (format!("stream {last}"), response)
    } else if let Some(seconds) = number("timeoutSeconds") {
        (
            format!("watch {last}"),
            watch(&shared, selected.unwrap_or(last).to_owned(), seconds as u64),
        )
    } else if let Some(limit) = number("limit") {
        let from = number("continue").unwrap_or(0);
        let page = if let Some(lease) = selected.and_then(|name| leases.get(name)) {
            json!({"metadata": {"resourceVersion": "1"}, "items": [lease]}).to_string()
        } else {
            let is_selective = query.contains_key("labelSelector");
            shared.objects.page(last, is_selective, from..from + limit)
        };
        (format!("list {last}"), page.into_response())
    } else if path.contains("/leases") && method != Method::GET {
        let name = text(&object, "/metadata/name").to_owned();
        let version = text(&object, "/metadata/resourceVersion")
            .parse()
            .unwrap_or(0_u64)
            + 1;
        let stored = json!({"uid": name, "namespace": shared.objects.namespace, "resourceVersion": version.to_string()});
        json_patch::merge(&mut object["metadata"], &stored);
        leases.insert(name.clone(), object.clone());
        shared.modify(&name, &object.to_string());
        (
            format!("{method} Lease {name}"),
            object.to_string().into_response(),
        )
    } else {
        let found = match last {
            "selfsubjectaccessreviews" => Some(json!({"status": {"allowed": true}})),
            "status" => Some(object),
            _ if path.ends_with(BUDGET_VERSION) => Some(json!({"resources": [{"name": BUDGETS}]})),
            _ => leases.get(last).cloned(),
        };
        let response = found
            .map(|found| found.to_string())
            .ok_or(StatusCode::NOT_FOUND)
            .into_response();
        (format!("{method} {path}"), response)
    };
    *shared
        .calls
        .lock()
        .expect("no panic")
        .entry(call)
        .or_default() += 1;
    ([(header::CONTENT_TYPE, "application/json")], response).into_response()
}

fn watch(shared: &Shared, subject: String, seconds: u64) -> Response {
    const GONE: &str = r#"{"type":"ERROR","object":{"code":410,"message":"too old"}}"#;
    let news = stream::unfold(shared.news.subscribe(), async |mut news| {
        Some((news.recv().await.expect("a watch that keeps up"), news))
    });
    let lines = news.filter_map(move |news| {
        std::future::ready(match news {
            News::Event { about, line } => (about == subject).then_some(Ok(line)),
            News::Expired => Some(Ok(format!("{GONE}\n"))),
            News::Reset => Some(Err(io::Error::from(io::ErrorKind::ConnectionReset))),
        })
    });
    Body::from_stream(lines.take_until(tokio::time::sleep(Duration::from_secs(seconds))))
        .into_response()
}
