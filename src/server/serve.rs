//! Serves a router on a listener until told to stop. Both ports use this, so the timeouts, the
//! limits on a connection, the request metrics and the graceful shutdown are all here.

use std::{convert::Infallible, io, net::TcpListener, pin::pin, sync::Arc, time::Duration};

use axum::{Router, ServiceExt as _, body::HttpBody, response::Response};
use axum_server::{
    Handle,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use http::{HeaderValue, Request, Version, header::CONNECTION};
use hyper::body::Incoming;
use hyper_util::rt::TokioTimer;
use tokio_util::sync::CancellationToken;
use tower::{ServiceExt as _, service_fn};
use tracing::Instrument;

use super::connections::Connections;
use crate::telemetry::{metrics::Metrics, traces};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The time allowed for a request's headers. This clock also runs while an HTTP/1.1 connection is
/// idle, so it must outlast the 90 s for which the API server keeps one. Otherwise our close could
/// cross a review on the wire and fail it.
const HEADER_TIMEOUT: Duration = Duration::from_mins(2);
/// How often a quiet HTTP/2 connection is pinged, to find peers that vanished.
const PING_INTERVAL: Duration = Duration::from_mins(1);
// These three bound what one connection can make us hold before a route has seen it.
const HEAD_BYTES: usize = 16 * 1024;
const WINDOW_BYTES: u32 = 128 * 1024;
const STREAMS: u32 = 100;

/// The steps by which a server stops.
pub struct Shutdown {
    /// Once this is cancelled, each answer ends its connection. The API server keeps using an open
    /// connection even after our pod has left the Service, and it does not retry a review that
    /// crosses our close on the wire.
    pub leaving: CancellationToken,
    /// Once this is cancelled, no new request is accepted.
    pub closing: CancellationToken,
    /// How long the requests in flight have to finish after `closing`.
    pub drain: Duration,
}

struct Service {
    router: Router,
    metrics: Arc<Metrics>,
    leaving: CancellationToken,
}

/// Serves HTTP/1.1 and HTTP/2, over TLS if `tls` is given, and returns when the shutdown is over.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    tls: Option<Arc<rustls::ServerConfig>>,
    metrics: Arc<Metrics>,
    Shutdown {
        leaving,
        closing,
        drain,
    }: Shutdown,
) -> io::Result<()> {
    let name = if tls.is_some() { "https" } else { "http" };
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;

    let handle = Handle::new();
    let mut server = axum_server::from_tcp(listener)?
        .acceptor(Connections::new(tls.is_some()))
        .handle(handle.clone())
        .first_request_timeout(FIRST_REQUEST_TIMEOUT)
        .accept_error_handler(move |peer, error| match peer {
            // A port probe hangs up without sending anything, which is routine. A failed handshake,
            // as when a client rejects our certificate, deserves a warning.
            Some(peer) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(server = name, %peer, %error, "TLS handshake failed");
            }
            Some(peer) => {
                tracing::debug!(
                    server = name, %peer, %error,
                    "connection ended before its first request"
                );
            }
            None => tracing::warn!(server = name, %error, "cannot accept a connection"),
        });
    server
        .http_builder()
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(HEAD_BYTES);
    server
        .http_builder()
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(STREAMS)
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES);

    // Giving the state turns handlers into routes once, instead of on each request.
    let service = Arc::new(Service {
        router: router.with_state(()),
        metrics,
        leaving,
    });
    let service = service_fn(move |request| answer(service.clone(), request)).into_make_service();
    let mut serving = pin!(async {
        match tls {
            Some(config) => {
                let tls = RustlsAcceptor::new(RustlsConfig::from_config(config))
                    .handshake_timeout(HANDSHAKE_TIMEOUT);
                server.map(|tcp| tls.acceptor(tcp)).serve(service).await
            }
            None => server.serve(service).await,
        }
    });

    tracing::info!(server = name, %address, "listening");
    tokio::select! {
        result = &mut serving => result,
        () = closing.cancelled() => {
            handle.graceful_shutdown(Some(drain));
            serving.await
        }
    }
}

/// Passes one request to the router, and records its metrics and its span.
async fn answer(service: Arc<Service>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let Service {
        router,
        metrics,
        leaving,
    } = &*service;
    // Only HTTP/1.1 needs `Connection: close`. HTTP/2 has GOAWAY, which loses no request.
    let is_http1 = request.version() == Version::HTTP_11;
    let serving = metrics.serving(
        request.method(),
        request.uri().path(),
        request.body().size_hint().lower(),
    );
    let span = traces::review(&request);
    let routed = router.clone().oneshot(request);
    let mut response = routed.instrument(span.clone()).await?;
    if is_http1 && leaving.is_cancelled() {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    traces::record_answer(&span, response.status().as_u16());
    serving.answered(
        response.status().as_u16(),
        response.body().size_hint().lower(),
    );
    Ok(response)
}
