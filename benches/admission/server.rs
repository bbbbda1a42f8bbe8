//! Starts, loads and measures a server: stepdown or its peer.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::harness::{
    Cluster, Fixture, Launch, Process, Registration, Setup, cpu_time, eventually, status_field,
    wait_until,
};
use crate::reviews::Review;
use crate::table::spread;

const ROUND: Duration = Duration::from_millis(500);
/// A slow server's round lasts until it has answered this many reviews.
const LEAST_REVIEWS: u32 = 8;
const LONGEST_START: Duration = Duration::from_mins(5);

pub struct Program {
    pub binary: PathBuf,
    /// The one that it is pinned to.
    pub core: Option<u32>,
    pub is_peer: bool,
}

impl Program {
    /// A namespace for it, with the registrations that rollout-operator's users have, and no server yet.
    pub fn install(&self, cluster: &Arc<Cluster>) -> Fixture {
        let setup = Setup::new(cluster, &self.binary)
            .replicas(0)
            .registration(Registration::RolloutOperator);
        let setup = setup
            .flag("-log.level=info")
            .flag("-kubernetes.client-qps=0");
        if self.is_peer {
            setup.grant("", &["pods"], &["patch"])
        } else {
            setup
        }
        .start()
    }

    /// How to start it in a namespace that was installed for either server.
    pub fn launch_in(&self, fixture: &Fixture) -> Launch {
        Launch {
            binary: self.binary.clone(),
            ..fixture.launch()
        }
    }

    /// Starts it behind the fixture's webhooks.
    pub fn serve(&self, fixture: &Fixture) -> Server {
        let server = self.start(fixture.launch());
        fixture.route_to_address(server.address);
        server
    }

    /// Returns as soon as `/ready` says so.
    pub fn start(&self, launch: Launch) -> Server {
        // The sealed network is ours alone, and the harness takes its ports from higher up.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);
        let [http, https] = [(); 2].map(|()| NEXT_PORT.fetch_add(1, Ordering::Relaxed));
        let launch = launch
            .flag(&format!("-server.port={http}"))
            .flag(&format!("-server-tls.port={https}"));
        let launch = self
            .core
            .into_iter()
            .fold(launch.without("-server.address"), Launch::pinned_to);

        let started = Instant::now();
        let mut process = launch.spawn().process;
        while is_ready(http) != Some(true) {
            assert!(
                process.exited().is_none() && started.elapsed() < LONGEST_START,
                "{}",
                process.output()
            );
            sleep(Duration::from_millis(1));
        }
        Server {
            start_to_ready: started.elapsed(),
            name: if self.is_peer {
                "rollout-operator"
            } else {
                "stepdown"
            },
            process,
            address: (Ipv4Addr::LOCALHOST, https).into(),
            ca_file: launch.home.join("ca.crt"),
        }
    }
}

fn is_ready(port: u16) -> Option<bool> {
    let (mut stream, mut status) = (
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?,
        [0; 12],
    );
    stream.set_read_timeout(Some(LONGEST_START)).ok()?;
    stream
        .write_all(b"GET /ready HTTP/1.0\r\nHost: localhost\r\n\r\n")
        .ok()?;
    stream.read_exact(&mut status).ok()?;
    Some(status.ends_with(b"200"))
}

/// Dropping it kills the process.
pub struct Server {
    pub name: &'static str,
    pub start_to_ready: Duration,
    process: Process,
    pub address: SocketAddr,
    ca_file: PathBuf,
}

/// Of one review, in microseconds.
pub struct Cost {
    pub cpu: f64,
    /// The median time from sending to the whole answer. It means little with several connections.
    pub latency: f64,
}

impl Server {
    pub fn stop(mut self) {
        self.process.stop();
    }

    pub fn connect(&self, count: usize) -> Vec<Connection> {
        Connection::open(self.address, &self.ca_file, count)
    }

    /// Waits until its caches have what this review needs.
    pub fn wait_for_verdict(&self, review: &Review) {
        let connection = &mut self.connect(1)[0];
        eventually("the expected verdict", || {
            connection.send(&review.request);
            review.check(&connection.receive())
        });
    }

    /// Waits until it uses under 1% of its core.
    pub fn wait_until_idle(&self) {
        wait_until("the server to be idle", || {
            let before = self.cpu();
            sleep(ROUND);
            self.cpu().saturating_sub(before) < ROUND / 100
        });
    }

    /// One round of this review, sent on each connection and then read from each. Every verdict is checked.
    pub fn load(&self, review: &Review, connections: usize) -> Cost {
        let mut connections = self.connect(connections);
        let (mut count, mut latencies, mut checked) = (0, Vec::new(), None);
        let (before, started) = (self.cpu(), Instant::now());
        while count < LEAST_REVIEWS || started.elapsed() < ROUND {
            let sent = Instant::now();
            for connection in &mut connections {
                connection.send(&review.request);
            }
            for connection in &mut connections {
                let reply = connection.receive();
                latencies.push(sent.elapsed().as_secs_f64() * 1e6);
                // The same bytes are the same verdict.
                if checked.as_ref() != Some(&reply) {
                    review
                        .check(&reply)
                        .unwrap_or_else(|wrong| panic!("{}: {wrong}", self.name));
                    checked = Some(reply);
                }
                count += 1;
            }
        }
        let cpu = self.cpu().saturating_sub(before).as_secs_f64() * 1e6 / f64::from(count);
        Cost {
            cpu,
            latency: spread(&mut latencies)[0],
        }
    }

    pub fn resident_mib(&self) -> f64 {
        self.mib("VmRSS")
    }

    pub fn anonymous_mib(&self) -> f64 {
        self.mib("RssAnon")
    }

    pub fn peak_mib(&self) -> f64 {
        self.mib("VmHWM")
    }

    fn mib(&self, field: &str) -> f64 {
        status_field(self.process.id(), field)
            .trim_end_matches(" kB")
            .parse::<f64>()
            .expect("a size")
            / 1024.0
    }

    pub fn cpu(&self) -> Duration {
        cpu_time(self.process.id())
    }
}
