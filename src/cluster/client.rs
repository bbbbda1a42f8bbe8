//! The client through which every request to the API server goes. Each request has a deadline, none
//! is retried, and each answer is parsed straight into a struct with just the fields that we read.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderName, HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    client::{AuthError, Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout};

use super::{
    page::{self, Undecodable},
    paths::with_query,
    proxy,
    throttle::Throttle,
};
use crate::{
    model::{duration::Go, text::excerpt},
    telemetry::{labels, metrics::Metrics, mismatches::Mismatch, traces},
};

/// The cap on any call's timeout. No call is worth a longer wait, because everything that we do is
/// tried again.
const LONGEST_CALL: Duration = Duration::from_secs(30);
/// The number of objects in one page of a list.
const PAGE: &str = "200";
const USER_AGENT: &str = concat!("stepdown/", env!("CARGO_PKG_VERSION"));

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

#[derive(Clone, Debug)]
pub struct Options {
    pub api_url: Option<Uri>,
    pub config_file: Option<PathBuf>,
    /// The longest wait for one call. It is never zero.
    pub timeout: Duration,
    /// The calls a second, which is finite and above zero, and the burst, which is at least 1.
    pub rate_limit: Option<(f64, u32)>,
}

/// Why a call to the API server failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the API server answered {code}: {message}")]
    Status { code: u16, message: String },
    /// No answer came, so a write may or may not have happened.
    #[error("{0}")]
    Unanswered(String),
    #[error("its content is not as expected: {0}")]
    Content(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self {
            Some(*code)
        } else {
            None
        }
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether permissions or a policy stand in the way, so that trying again is of no use.
    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 405 | 422))
    }

    /// Whether a write failed because its namespace is being deleted, or has been. The message is
    /// checked too, because a bare 404 could be a proxy's.
    pub fn is_namespace_gone(&self) -> bool {
        match self {
            Self::Status { code: 403, message } => {
                message.ends_with("because it is being terminated")
            }
            Self::Status { code: 404, message } => message.starts_with("namespaces \""),
            _ => false,
        }
    }

    /// Words a network failure by its root cause, since the layers above it add only noise.
    pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |error| error.source());
        if let Some(AuthError::Oidc(why)) = causes().find_map(|cause| cause.downcast_ref()) {
            return Self::Unanswered(format!("cannot log in with OIDC: {why}"));
        }
        let root = causes().last().unwrap_or(error);
        Self::Unanswered(format!("no answer from the API server: {root}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Content(excerpt(&error.to_string(), 200))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use -kubernetes.config-file {}", .0.display())]
    File(PathBuf, #[source] kube::config::KubeconfigError),
    #[error("not running in a cluster; give -kubernetes.config-file")]
    NotInCluster(#[source] kube::config::InClusterError),
    // The URL is not repeated, as it can hold a password.
    #[error("the proxy's URL must begin with http://, https:// or socks5://")]
    ProxyScheme,
    #[error("cannot set up the connection to the API server")]
    Setup(#[from] kube::Error),
}

/// A connection pool to the API server. Clones share the pool and the rate limit.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    cluster: Arc<str>,
    timeout: Duration,
    throttle: Option<Arc<Throttle>>,
    metrics: Arc<Metrics>,
}

impl Client {
    /// Builds a client from the flags, without making a request. `cluster` is sent with each later
    /// request as `X-Cluster`.
    pub async fn connect(
        options: &Options,
        cluster: &str,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConnectError> {
        let mut config = match (&options.config_file, &options.api_url) {
            (Some(file), _) => {
                let named = |error| ConnectError::File(file.clone(), error);
                let kubeconfig = Kubeconfig::read_from(file).map_err(named)?;
                let proxy_url = proxy::in_kubeconfig(&kubeconfig, None);
                let mut config =
                    kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                        .await
                        .map_err(named)?;
                // kube falls back on HTTPS_PROXY, which the server must not follow.
                config.proxy_url = proxy_url;
                config
            }
            (None, Some(url)) => kube::Config::new(url.clone()),
            (None, None) => kube::Config::incluster().map_err(ConnectError::NotInCluster)?,
        };
        if let Some(url) = &options.api_url {
            config.cluster_url = url.clone();
        }
        Self::from_config(config, options, cluster, metrics)
    }

    /// Builds a client like [`Self::connect`], from a kubeconfig that is already loaded.
    pub fn from_config(
        mut config: kube::Config,
        options: &Options,
        cluster: &str,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConnectError> {
        config
            .headers
            .push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        config.headers.extend(
            HeaderValue::from_str(cluster)
                .map(|value| (HeaderName::from_static("x-cluster"), value)),
        );

        // We assemble the HTTP stack ourselves, because kube's own retries for minutes and sets no
        // TCP options.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        tcp.set_connect_timeout(Some(Duration::from_secs(5)));
        let connector = proxy::connector(&config, tcp)?;
        let connections = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(16)
            .build::<_, Body>(config.rustls_https_connector_with_connector(connector)?);
        let service = tower::ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(tower::BoxError::from)
            .service(connections);
        Ok(Self {
            kube: kube::Client::new(service, config.default_namespace),
            cluster: cluster.into(),
            timeout: options.timeout.min(LONGEST_CALL),
            throttle: options
                .rate_limit
                .map(|(per_second, burst)| Arc::new(Throttle::new(per_second, burst))),
            metrics,
        })
    }

    /// Returns a client with no rate limit and at most this timeout. It is for the ledger and
    /// leader election, whose safety depends on being prompt.
    pub fn urgent(&self, timeout: Duration) -> Self {
        Self {
            throttle: None,
            timeout: timeout.min(self.timeout),
            ..self.clone()
        }
    }

    /// Reads an object, or returns `None` if it does not exist.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.exchange(Method::GET, path, JSON, Vec::new()).await {
            Ok(body) => Ok(Some(serde_json::from_slice(&body)?)),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists a collection consistently, page by page, and passes each object to `each`. It returns
    /// the list's resourceVersion.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        mut each: impl FnMut(T),
    ) -> Result<String, Error> {
        self.list_leniently(path, |item| item.map(&mut each).map_err(|bad| bad.error))
            .await
    }

    /// Lists as [`Self::list`] does, but lets `each` decide what becomes of an object that cannot be
    /// decoded.
    pub(super) async fn list_leniently<T: DeserializeOwned>(
        &self,
        path: &str,
        mut each: impl FnMut(Result<T, Undecodable>) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let path = with_query(path, "limit", PAGE);
        let mut token = String::new();
        loop {
            let page_path = with_query(&path, "continue", &token);
            self.wait_for_turn(&page_path).await?;
            let read_page = async {
                let response = self.send(Method::GET, &page_path, JSON, Vec::new()).await?;
                let chunks = response.into_body().into_data_stream();
                page::read(chunks.map_err(|error| Error::transport(&error)), &mut each).await
            };
            let metadata = self.bounded(read_page).await?;
            token = metadata.r#continue;
            if token.is_empty() {
                return Ok(metadata.resource_version);
            }
        }
    }

    /// Sends a body with any method, and parses the answer.
    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        media_type: &'static str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let reply = self
            .exchange(method, path, media_type, serde_json::to_vec(body)?)
            .await?;
        Ok(serde_json::from_slice(&reply)?)
    }

    /// Has the API server admit a merge patch without storing it, and returns the warnings.
    pub async fn dry_run(&self, path: &str, patch: &impl Serialize) -> Result<Vec<String>, Error> {
        let path = with_query(path, "dryRun", "All");
        let body = serde_json::to_vec(patch)?;
        let response = self
            .bounded(self.send(Method::PATCH, &path, MERGE_PATCH, body))
            .await?;
        let warnings = response.headers().get_all(header::WARNING).iter();
        Ok(warnings
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()).into_owned())
            .collect())
    }

    /// Deletes the object with this uid, and never a successor of the same name. It is not an error
    /// if the object is gone already.
    pub async fn delete(
        &self,
        path: &str,
        uid: &str,
        resource_version: Option<&str>,
    ) -> Result<(), Error> {
        let options =
            serde_json::json!({"preconditions": {"uid": uid, "resourceVersion": resource_version}});
        let body = serde_json::to_vec(&options)?;
        match self.exchange(Method::DELETE, path, JSON, body).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Starts a watch. The caller bounds the time that it reads for.
    pub(super) async fn stream(&self, path: &str) -> Result<Body, Error> {
        let request = self.send(Method::GET, path, JSON, Vec::new());
        Ok(self.bounded(request).await?.into_body())
    }

    /// Waits for the rate limit, then sends a request and reads the whole answer within the
    /// timeout.
    async fn exchange(
        &self,
        method: Method,
        path: &str,
        media_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Bytes, Error> {
        self.wait_for_turn(path).await?;
        let call = async {
            let response = self.send(method, path, media_type, body).await?;
            read(response).await
        };
        self.bounded(call).await
    }

    async fn wait_for_turn(&self, path: &str) -> Result<(), Error> {
        if let Some(throttle) = &self.throttle {
            let Some(wait) = throttle.take(labels::api_group(path), self.timeout) else {
                self.metrics.api_rate_limited(path);
                return Err(Error::Unanswered(
                    "too many calls are waiting for -kubernetes.client-qps".into(),
                ));
            };
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    pub(super) async fn bounded<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = |_| {
            Error::Unanswered(format!(
                "no answer from the API server within {}",
                Go(self.timeout)
            ))
        };
        timeout(self.timeout, call).await.map_err(late)?
    }

    /// Sends one request, and records its span and metrics.
    pub(super) async fn send_for_any_status(
        &self,
        method: Method,
        path: &str,
        media_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Response<Body>, Error> {
        let mut request = Request::builder()
            .method(&method)
            .uri(path)
            .header(header::ACCEPT, JSON)
            .header(header::CONTENT_TYPE, media_type)
            .body(Body::from(body))
            .map_err(|error| Error::Content(error.to_string()))?;
        let span = traces::api_call(&method, path);
        traces::inject(&span, request.headers_mut());
        let started = Instant::now();
        let response = self.kube.send(request).await;
        let status = response
            .as_ref()
            .ok()
            .map(|response| response.status().as_u16());
        self.metrics
            .api_request(&method, path, status, started.elapsed());
        traces::record_response(&span, status);
        response.map_err(|error| Error::transport(&error))
    }

    /// Sends one request, for which a status other than 2xx is an error.
    async fn send(
        &self,
        method: Method,
        path: &str,
        media_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Response<Body>, Error> {
        let response = self
            .send_for_any_status(method, path, media_type, body)
            .await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let may_be_mismatch = Mismatch::is_announced(response.status(), response.headers());
        let body = read(response).await.unwrap_or_default();
        // A proxy that refuses our X-Cluster header answers in a format of its own.
        if may_be_mismatch
            && let Some(mismatch) = self.metrics.mismatches.answered(&self.cluster, &body)
        {
            let message = excerpt(&mismatch.message, 600);
            return Err(Error::Status { code, message });
        }
        Err(failure(code, &body))
    }
}

async fn read(response: Response<Body>) -> Result<Bytes, Error> {
    response
        .into_body()
        .collect_bytes()
        .await
        .map_err(|error| Error::transport(&error))
}

/// Turns a failed response into an error, with the message of its `Status` or else its raw text.
fn failure(code: u16, body: &[u8]) -> Error {
    let status = serde_json::from_slice::<kube::core::Status>(body);
    let message = status.map_or_else(
        |_| String::from_utf8_lossy(body).into_owned(),
        |status| status.message,
    );
    Error::Status {
        code,
        message: excerpt(&message, 600),
    }
}
