//! Builds the OTLP exporter for each protocol, on the hyper and rustls that the rest of stepdown uses.

use std::{
    error::Error,
    iter,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_http::{HttpClient, HttpError, hyper::HyperClient};
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use rustls::ClientConfig;
use tonic::{metadata::MetadataMap, transport::Endpoint};

use super::Settings;
use crate::process::lock;

const KEEPALIVE: Duration = Duration::from_secs(15);

/// Builds the exporter. It must be called within the runtime that is to drive the connections.
pub(super) fn otlp_exporter(
    settings: &Settings,
    tls: Arc<ClientConfig>,
    network_error: NetworkError,
) -> Result<SpanExporter, ExporterBuildError> {
    let connector = connector(settings, tls);
    if settings.protocol == Protocol::Grpc {
        let channel = Endpoint::from(settings.endpoint.clone())
            .connect_timeout(settings.timeout)
            .connect_with_connector_lazy(connector);
        return SpanExporter::builder()
            .with_tonic()
            .with_channel(channel)
            .with_metadata(MetadataMap::from_headers(settings.headers.clone()))
            .with_timeout(settings.timeout)
            .build();
    }
    // The builder percent-decodes each value, and ours are decoded already.
    let headers = settings.headers.iter().map(|(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes());
        (name.to_string(), value.replace('%', "%25"))
    });
    SpanExporter::builder()
        .with_http()
        .with_http_client(Client {
            hyper: HyperClient::new(connector, settings.timeout, None),
            network_error,
        })
        .with_protocol(settings.protocol)
        .with_endpoint(settings.endpoint.to_string())
        .with_headers(headers.collect())
        .with_timeout(settings.timeout)
        .build()
}

/// Returns a connector that speaks TLS to an `https` endpoint, and plain TCP to an `http` one.
fn connector(settings: &Settings, tls: Arc<ClientConfig>) -> HttpsConnector<HttpConnector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A connection is kept between batches, so one to a collector that vanished must be noticed.
    tcp.set_keepalive(Some(KEEPALIVE));
    let mut tls = Arc::unwrap_or_clone(tls);
    if settings.protocol == Protocol::Grpc {
        tls.alpn_protocols = vec![b"h2".to_vec()];
    }
    HttpsConnector::from((tcp, tls))
}

/// Why the latest HTTP request got no answer. The exporter itself says only "network error", which
/// does not tell a wrong address from a wrong certificate.
#[derive(Clone, Debug, Default)]
pub(super) struct NetworkError(Arc<Mutex<Option<String>>>);

impl NetworkError {
    pub fn take(&self) -> Option<String> {
        lock(&self.0).take()
    }
}

/// OpenTelemetry's HTTP client, which here also notes the root cause of a failure.
#[derive(Debug)]
struct Client {
    hyper: HyperClient<HttpsConnector<HttpConnector>>,
    network_error: NetworkError,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let result = self.hyper.send_bytes(request).await;
        let error = result.as_ref().err().map(|error| &**error as &dyn Error);
        let root_cause = iter::successors(error, |&cause| cause.source()).last();
        *lock(&self.network_error.0) = root_cause.map(ToString::to_string);
        result
    }
}
