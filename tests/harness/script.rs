//! How a simulated pod is told to behave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::{Authority, Call, Families, Identity};

pub(super) type Hook = Arc<dyn Fn(&str) + Send + Sync>;

/// By default a pod starts, turns ready, answers 204 to everything and stops when it is deleted.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent faults")]
pub(super) struct Script {
    pub pending: bool,
    pub unready: bool,
    pub deaf: bool,
    pub holds_termination: bool,
    /// A real program may end before its pod is deleted.
    pub may_exit: bool,
    /// Gets the pod's name when its deletion has begun, before a real program is told to stop.
    pub before_stop: Option<Hook>,
    /// A real program gets SIGKILL in place of SIGTERM.
    pub is_killed: bool,
    /// The zone of its node, in place of the one that its label `zone` names.
    pub zone: Option<String>,
    /// It gets its node's zone as a label when it is bound, as Kubernetes 1.35 does by default.
    pub has_zone_label: bool,
    /// A running container restarts whenever this grows.
    pub restarts: u32,
    pub families: Families,
    /// A port that the pod listens on although no container declares it.
    pub undeclared_port: Option<u16>,
    pub tls: Option<Tls>,
    pub post: Reply,
    pub delete: Reply,
    /// For every other method.
    pub other: Reply,
    /// Replies by how a call's method and path begin. They come before the three above, and the last that fits counts.
    pub routes: Vec<(String, Reply)>,
}

impl Script {
    pub fn route(&self, call: &Call) -> Option<Reply> {
        let line = call.line();
        let mut routes = self.routes.iter();
        let (_, reply) = routes.rfind(|(start, _)| line.starts_with(start))?;
        Some(reply.clone())
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: String,
    pub(super) delay: Duration,
    pub(super) hangs: bool,
    pub(super) endless: bool,
    drain: Duration,
}

impl Default for Reply {
    fn default() -> Self {
        Self::status(204)
    }
}

impl Reply {
    pub fn status(status: u16) -> Self {
        let zero = Duration::ZERO;
        Self {
            status,
            headers: Vec::new(),
            body: String::new(),
            delay: zero,
            hangs: false,
            endless: false,
            drain: zero,
        }
    }

    pub fn ok() -> Self {
        Self::default()
    }

    pub fn json(body: &serde_json::Value) -> Self {
        Self::status(200).body(body.to_string())
    }

    /// Keeps each call waiting until the pod is given another reply, which those calls then get.
    pub fn hang() -> Self {
        Self {
            hangs: true,
            ..Self::ok()
        }
    }

    pub fn redirect(status: u16, location: &str) -> Self {
        Self::status(status).header("location", location)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn body(self, body: impl Into<String>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    /// Sends a body for as long as the caller reads it.
    pub fn endless(self) -> Self {
        Self {
            endless: true,
            ..self
        }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Answers 202 instead, for this long after the POST that marked the pod as prepared.
    pub fn draining_for(self, drain: Duration) -> Self {
        Self { drain, ..self }
    }

    /// A router or an authentication layer gives these answers before the endpoint's own code runs.
    pub(super) fn reaches_handler(&self) -> bool {
        !matches!(self.status, 401 | 404 | 405 | 501)
    }

    pub(super) fn status_now(&self, prepared_since: Option<Instant>) -> u16 {
        if prepared_since.is_some_and(|since| since.elapsed() < self.drain) {
            202
        } else {
            self.status
        }
    }
}

/// The TLS side of a pod's endpoint.
#[derive(Clone)]
pub struct Tls(pub Arc<ServerConfig>);

impl Tls {
    /// With `clients`, a caller must show a certificate from that authority.
    pub fn new(identity: &Identity, clients: Option<&Authority>) -> Self {
        let certificate =
            |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).expect("a certificate");
        #[expect(
            deprecated,
            reason = "ring is the one provider that this project builds"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
            let mut roots = RootCertStore::empty();
            roots.add(certificate(&authority.pem())).expect("a CA");
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .expect("a verifier")
        });
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("a key");
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder
            .expect("TLS versions")
            .with_client_cert_verifier(verifier);
        Self(Arc::new(
            builder
                .with_single_cert(vec![certificate(&identity.cert)], key)
                .expect("a matching pair"),
        ))
    }
}
