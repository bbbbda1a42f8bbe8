//! The administrator's JSON client. It never retries, so a test sees each verdict as it was given.

use std::path::Path;

use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use super::wait::PATIENCE;
use super::{RUNTIME, text};

#[derive(Clone)]
pub struct Api(kube::Client);

#[derive(Debug)]
pub struct Response {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    pub fn message(&self) -> &str {
        text(&self.body, "/message")
    }
}

impl Api {
    pub(super) fn new(kubeconfig: &Path) -> Self {
        RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).expect("read the kubeconfig");
            let config =
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            let mut config = config.expect("load the kubeconfig");
            config.default_retry = false;
            config.proxy_url = None;
            Self(config.try_into().expect("build a client"))
        })
    }

    /// Starts a request and leaves its body unread. A PATCH is a merge patch.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<http::Response<Body>, String> {
        let media_type = media_type_of(&method);
        self.open_as(method, media_type, path, body).await
    }

    async fn open_as(
        &self,
        method: Method,
        media_type: &str,
        path: &str,
        body: &Value,
    ) -> Result<http::Response<Body>, String> {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", media_type);
        self.0
            .send(request.body(body.into()).expect("a valid request"))
            .await
            .map_err(|error| error.to_string())
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Response, String> {
        let media_type = media_type_of(&method);
        self.send_as(method, media_type, path, body).await
    }

    async fn send_as(
        &self,
        method: Method,
        media_type: &str,
        path: &str,
        body: &Value,
    ) -> Result<Response, String> {
        let exchange = async {
            let (head, body) = self
                .open_as(method, media_type, path, body)
                .await?
                .into_parts();
            let bytes = body
                .collect()
                .await
                .map_err(|error| error.to_string())?
                .to_bytes();
            let body = serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok(Response {
                code: head.status.as_u16(),
                headers: head.headers,
                body,
            })
        };
        tokio::time::timeout(PATIENCE, exchange)
            .await
            .map_err(|_| "no answer".to_owned())?
    }

    /// Reads a body in this format without parsing it, to its end or until `mark` has come.
    pub fn download(&self, path: &str, format: &str, mark: Option<&[u8]>) -> Vec<u8> {
        let request = http::Request::get(path).header("accept", format);
        let request = request.body(Body::empty()).expect("a valid request");
        let read = async {
            let response = self.0.send(request).await.expect("an answer");
            assert_eq!(response.status(), 200, "{path}");
            let (mut body, mut bytes) = (response.into_body(), Vec::new());
            while let Some(frame) = body.frame().await {
                bytes.extend_from_slice(&frame.expect("a frame").into_data().unwrap_or_default());
                let tail = &bytes[bytes.len().saturating_sub(1024)..];
                if mark.is_some_and(|mark| memchr::memmem::find(tail, mark).is_some()) {
                    break;
                }
            }
            bytes
        };
        RUNTIME
            .block_on(async { tokio::time::timeout(PATIENCE, read).await })
            .expect("the whole body")
    }

    /// Fails only if there is no answer.
    pub fn try_request(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Response, String> {
        RUNTIME.block_on(self.send(method, path, body))
    }

    /// Returns the answer, whatever its status.
    pub fn request(&self, method: Method, path: &str, body: &Value) -> Response {
        self.try_request(method, path, body)
            .unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// A server-side apply, whatever its status. The query must name a `fieldManager`.
    pub fn apply(&self, object: &Value, query: &str) -> Response {
        let path = format!("{}?{query}", path_of(object));
        RUNTIME
            .block_on(self.send_as(Method::PATCH, "application/apply-patch+yaml", &path, object))
            .unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    #[track_caller]
    fn demand(&self, method: Method, path: &str, body: &Value) -> Value {
        let response = self.request(method, path, body);
        assert!(
            response.is_success(),
            "{path}: {} {}",
            response.code,
            response.body
        );
        response.body
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.demand(Method::GET, path, &Value::Null)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.demand(Method::POST, path, body)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Value {
        self.demand(Method::PATCH, path, body)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.demand(Method::DELETE, path, &Value::Null)
    }

    /// Creates an object in the namespace that it names, or cluster-wide if it names none.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.post(&collection_of(object), object)
    }
}

fn media_type_of(method: &Method) -> &'static str {
    if method == Method::PATCH {
        "application/merge-patch+json"
    } else {
        "application/json"
    }
}

pub(super) fn collection_of(object: &Value) -> String {
    let version = text(object, "/apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = text(object, "/kind").to_lowercase();
    let plural = kind
        .strip_suffix('y')
        .map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies"));
    match text(object, "/metadata/namespace") {
        "" => format!("/{root}/{version}/{plural}"),
        namespace => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    }
}

pub(super) fn path_of(object: &Value) -> String {
    format!(
        "{}/{}",
        collection_of(object),
        text(object, "/metadata/name")
    )
}
