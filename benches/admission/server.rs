//! Loads and measures any webhook server that runs on this machine.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::workloads::Workload;

/// The unit of the times in `/proc`, which Linux fixes at a hundredth of a second.
const TICK: Duration = Duration::from_millis(10);

pub struct Server {
    pub name: &'static str,
    pid: u32,
    address: SocketAddr,
    tls: TlsConnector,
}

impl Server {
    pub fn new(name: &'static str, pid: u32, address: SocketAddr, ca_file: &Path) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca_file).expect("read the CA")).expect("a usable CA");
        #[expect(deprecated, reason = "ring is the one provider that this project builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = Arc::new(tls.expect("TLS versions").with_root_certificates(roots).with_no_client_auth()).into();
        Self { name, pid, address, tls }
    }

    pub fn resident_mib(&self) -> f64 {
        let status = self.proc("status");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        kib.expect("VmRSS").trim().parse::<f64>().expect("a size") / 1024.0
    }

    /// Sends about this many reviews, checking every verdict. Handshakes are not counted.
    #[tokio::main(flavor = "current_thread")]
    pub async fn cpu_per_review(&self, workload: &Workload, connections: u32, reviews: u32) -> Duration {
        let mut open = join_all((0..connections).map(|_| self.connect())).await;
        let each = reviews / connections;
        let before = self.cpu();
        join_all(open.iter_mut().map(|connection| send(connection, workload, each))).await;
        self.cpu().saturating_sub(before) / (each * connections)
    }

    /// User and system time, of all threads.
    fn cpu(&self) -> Duration {
        let stat = self.proc("stat");
        // The name before this bracket may hold spaces. utime and stime are the 12th and 13th fields after it.
        let (_, fields) = stat.rsplit_once(") ").expect("a process name");
        TICK * fields.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u32>().expect("a time")).sum()
    }

    fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).expect("the server must be running")
    }

    async fn connect(&self) -> SendRequest<Full<Bytes>> {
        let tcp = TcpStream::connect(self.address).await.expect("connect");
        tcp.set_nodelay(true).expect("set TCP_NODELAY");
        let tls = self.tls.connect(self.address.ip().into(), tcp).await.expect("a TLS handshake");
        let (sender, connection) = http1::handshake(TokioIo::new(tls)).await.expect("start HTTP");
        tokio::spawn(connection);
        sender
    }
}

async fn send(connection: &mut SendRequest<Full<Bytes>>, workload: &Workload, count: u32) {
    for _ in 0..count {
        let request = http::Request::post(format!("/admission/{}?timeout=10s", workload.route))
            .header("host", "localhost")
            .header("content-type", "application/json")
            .body(Full::new(workload.body.clone()));
        connection.ready().await.expect("a connection that is kept alive");
        let response = connection.send_request(request.expect("a valid request")).await.expect("a response");
        assert_eq!(response.status(), 200);
        let body = response.collect().await.expect("a whole body").to_bytes();
        workload.check(&serde_json::from_slice(&body).expect("a JSON reply"));
    }
}
