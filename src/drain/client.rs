//! The real [`super::Caller`]: it makes one bounded HTTP call to a pod. Its reply tells whether the
//! request can have arrived, because a pod that may have been prepared must later be undone.

mod message;

use std::{
    error::Error as _, future, io, iter, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration,
};

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tokio_rustls::TlsConnector;
use tracing::Span;

use crate::{
    model::{
        call::{Call, Credentials, Reply},
        duration::Go,
    },
    telemetry::{metrics::Metrics, mismatches::Mismatch, traces},
    tls::{self, ClientKeys},
};

const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The cap on a call's timeout, which keeps the arithmetic on deadlines from overflowing.
const MAX_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The authorities that sign pods' certificates. Without it, HTTPS needs a plan's Secret.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up TLS to pods (-pods.tls.*): {0}")]
pub struct Error(tls::Error);

/// Calls pods, each time on a new connection. A connection that was kept could outlive its pod,
/// whose address is then reused.
pub struct Client {
    /// What the flags give, and the connector that is made of it.
    keys: Option<ClientKeys>,
    tls: Option<TlsConnector>,
    metrics: Arc<Metrics>,
}

impl Client {
    pub fn new(options: &Options, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let identity = options
            .identity
            .as_ref()
            .map(|(cert, key)| (cert.as_path(), key.as_path()));
        let keys = options
            .ca_file
            .as_ref()
            .map(|ca| ClientKeys::load(ca, identity))
            .transpose()
            .map_err(Error)?;
        let tls = keys.as_ref().map(ClientKeys::config);
        let tls = tls.transpose().map_err(Error)?;
        Ok(Self {
            keys,
            tls: tls.map(TlsConnector::from),
            metrics,
        })
    }
}

#[async_trait::async_trait]
impl super::Caller for Client {
    fn speaks_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Makes the call, and ends within `timeout`. No task is spawned, so dropping the future closes
    /// the connection.
    async fn call(&self, call: &Call, timeout: Duration) -> Reply {
        let limit = TimeLimit {
            started: Instant::now(),
            timeout: timeout.min(MAX_TIMEOUT),
        };
        let span = traces::pod_call(&method(call), &call.host, &call.route);
        let attempt = self.attempt(call, limit, &span).await;
        let reply = attempt.unwrap_or_else(|failure| redact_failure(failure, call));
        let status = if let Reply::Answered { status, .. } = reply {
            Some(status)
        } else {
            None
        };
        traces::record_response(&span, status);
        self.metrics
            .pod_request(&method(call), &call.route, status, limit.started.elapsed());
        reply
    }
}

impl Client {
    /// Connects and sends the request. The error is any [`Reply`] other than an answer.
    async fn attempt(&self, call: &Call, limit: TimeLimit, span: &Span) -> Result<Reply, Reply> {
        let mut request = message::request(call)
            .map_err(|error| Reply::NotSent(format!("cannot form the request: {error}")))?;
        traces::inject(span, request.headers_mut());
        let tls = call.https.then(|| self.tls_for(call)).transpose()?;
        let mut tcp = connect(SocketAddr::new(call.ip, call.port), limit).await?;

        // An ordinary close leaves the kernel retransmitting, so an abandoned POST could land after
        // the DELETE that undoes it. Without lingering, a close discards whatever has not been
        // delivered.
        SockRef::from(&tcp)
            .set_linger(Some(Duration::ZERO))
            .and_then(|()| tcp.set_nodelay(true))
            .map_err(|error| Reply::NotSent(format!("cannot set up the connection: {error}")))?;

        let (reply, is_mismatch) = match tls {
            Some((connector, name)) => {
                let handshake = connector.connect(name, &mut tcp);
                let stream = timeout_at(limit.deadline(), handshake)
                    .await
                    .map_err(|_| {
                        Reply::NotSent(format!("no TLS handshake within {}", Go(limit.timeout)))
                    })?
                    .map_err(|error| Reply::NotSent(format!("TLS handshake failed: {error}")))?;
                exchange(stream, call, request, limit).await?
            }
            None => exchange(&mut tcp, call, request, limit).await?,
        };
        if is_mismatch && let Reply::Answered { body, .. } = &reply {
            self.metrics
                .mismatches
                .answered(&call.namespace, body.as_bytes());
        }
        // The request has arrived, so close normally and spare the pod a reset in its log. If this
        // fails, no harm is done.
        let _ = SockRef::from(&tcp).set_linger(None);
        Ok(reply)
    }

    fn tls_for(&self, call: &Call) -> Result<(TlsConnector, ServerName<'static>), Reply> {
        let connector = self
            .connector(call.credentials.as_deref())
            .map_err(|error| Reply::NotSent(format!("the plan's Secret cannot be used: {error}")))?
            .ok_or_else(|| {
                let nor_secret = if call.credentials.is_some() {
                    ", and the plan's Secret has no ca.crt"
                } else {
                    ""
                };
                Reply::NotSent(format!(
                    "the endpoint is https, but stepdown was started without \
                     -pods.tls.ca-file{nor_secret}"
                ))
            })?;
        let name = ServerName::try_from(call.host.clone()).map_err(|error| {
            Reply::NotSent(format!(
                "the pod's host name cannot be used for TLS: {error}"
            ))
        })?;
        Ok((connector, name))
    }

    /// Returns `None` if there is no authority to trust. A Secret gets a connector of its own each
    /// time, so that no TLS session is resumed under another's identity.
    fn connector(
        &self,
        credentials: Option<&Credentials>,
    ) -> Result<Option<TlsConnector>, tls::Error> {
        let Some(credentials) = credentials else {
            return Ok(self.tls.clone());
        };
        let keys = ClientKeys::of(credentials, self.keys.as_ref())?;
        keys.map(|keys| keys.config().map(TlsConnector::from))
            .transpose()
    }
}

/// The time that one call may take.
#[derive(Clone, Copy)]
struct TimeLimit {
    started: Instant,
    timeout: Duration,
}

impl TimeLimit {
    fn deadline(self) -> Instant {
        self.started + self.timeout
    }
}

fn method(call: &Call) -> http::Method {
    call.method.into()
}

/// Takes the call's credentials out of a failure's text, which can quote what the pod sent.
fn redact_failure(mut failure: Reply, call: &Call) -> Reply {
    if let Some(credentials) = &call.credentials
        && let Reply::Unreachable(why) | Reply::NotSent(why) | Reply::Unanswered(why) = &mut failure
    {
        *why = credentials.redact(why.as_bytes(), false);
    }
    failure
}

async fn connect(address: SocketAddr, limit: TimeLimit) -> Result<TcpStream, Reply> {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};

    // Connecting gets only part of the time. A connection made at the last moment would only turn
    // "not delivered" into "perhaps delivered".
    let patience = limit.timeout * 3 / 5;
    match timeout_at(limit.started + patience, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(error))
            if matches!(
                error.kind(),
                ConnectionRefused | HostUnreachable | NetworkUnreachable | TimedOut
            ) =>
        {
            Err(Reply::Unreachable(format!(
                "cannot connect to {address}: {error}"
            )))
        }
        // Our own trouble, such as running out of descriptors, must not pass for a dead pod, which
        // may be skipped.
        Ok(Err(error)) => Err(Reply::NotSent(format!(
            "cannot open a connection to {address}: {error}"
        ))),
        Err(_) => Err(Reply::Unreachable(format!(
            "no connection to {address} within {}",
            Go(patience)
        ))),
    }
}

/// Sends the request and reads the answer. It also returns whether the answer may be a refusal of
/// our `X-Cluster` header.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    call: &Call,
    request: Request<Full<Bytes>>,
    limit: TimeLimit,
) -> Result<(Reply, bool), Reply> {
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(|error| Reply::NotSent(with_causes(&error)))?;
    let drive = async {
        // The connection's errors also reach the request, where they are reported.
        let _ = connection.await;
        future::pending().await
    };
    let ask = async {
        let response = timeout_at(limit.deadline(), sender.send_request(request))
            .await
            .map_err(|_| Reply::Unanswered(format!("no answer within {}", Go(limit.timeout))))?
            .map_err(|error| Reply::Unanswered(with_causes(&error)))?;
        let is_mismatch = Mismatch::is_announced(response.status(), response.headers());
        let reply = message::answer(response, call, limit).await?;
        Ok((reply, is_mismatch))
    };
    tokio::select! {
        reply = ask => reply,
        never = drive => never,
    }
}

/// Words an error with its causes, because hyper's own text is only a category, such as "connection
/// error".
fn with_causes(error: &hyper::Error) -> String {
    iter::successors(error.source(), |&cause| cause.source())
        .fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

#[cfg(test)]
mod tests;
