//! Traces reach a real collector over each protocol. otel-tui is a build of the OpenTelemetry Collector that shows
//! what it receives in a terminal, so it runs in tmux, and the tests read its screen.

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{
    Cluster, Network, Reply, Setup, Workload, eventually, free_port, isolated, wait_until,
};
use crate::installed::installed;

const TOKEN: &str = "open-sesame";

/// A collector that demands [`TOKEN`]. It stops when this is dropped.
struct Collector {
    folder: PathBuf,
    grpc_port: u16,
    http_port: u16,
}

impl Collector {
    fn start(folder: &Path) -> Self {
        let collector = Self {
            folder: folder.to_owned(),
            grpc_port: free_port(),
            http_port: free_port(),
        };
        let started = collector
            .tmux()
            .env("AUTH_TOKEN", TOKEN)
            .args(["new-session", "-d", "-x", "260", "-y", "80"])
            .arg(installed("otel-tui"))
            .args(["--host=127.0.0.1", "--disable-internal-metrics"])
            .arg(format!("--grpc={}", collector.grpc_port))
            .arg(format!("--http={}", collector.http_port))
            .status();
        assert!(started.unwrap().success(), "start tmux");
        for port in [collector.grpc_port, collector.http_port] {
            wait_until("the collector to listen", || {
                TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
            });
        }
        collector
    }

    /// A command for this collector's own tmux server.
    fn tmux(&self) -> Command {
        let mut command = isolated(installed("tmux"), &self.folder);
        command.args(["-S", "tmux.socket", "-f", "/dev/null"]);
        command
    }

    fn press(&self, keys: &[&str]) {
        let pressed = self.tmux().arg("send-keys").args(keys).status();
        assert!(pressed.unwrap().success(), "press {keys:?}");
    }

    #[track_caller]
    fn wait_until_it_shows(&self, phrases: &[&str]) {
        eventually(&format!("the collector to show {phrases:?}"), || {
            let output = self.tmux().args(["capture-pane", "-p"]).output().unwrap();
            let screen = String::from_utf8_lossy(&output.stdout).into_owned();
            let has_all = phrases.iter().all(|phrase| screen.contains(phrase));
            has_all.then_some(()).ok_or(screen)
        });
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        // The collector would outlive its terminal, whereas tmux ends by itself once its program has.
        let kill = ["run-shell", "kill -KILL #{pane_pid}"];
        let _ = self.tmux().args(kill).status();
    }
}

/// Has a pod refuse a scale-down, and finds the trace that the log names in the collector.
fn the_logged_trace_arrives(protocol: &str) {
    let cluster = Cluster::start(Network::Sealed);
    let collector = Collector::start(cluster.folder());
    let port = match protocol {
        "grpc" => collector.grpc_port,
        _ => collector.http_port,
    };
    let endpoint = format!("http://127.0.0.1:{port}");
    let headers = format!("authorization=Bearer%20{TOKEN}");
    let fixture = Setup::new(&cluster, env!("CARGO_BIN_EXE_stepdown"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .env("OTEL_EXPORTER_OTLP_HEADERS", &headers)
        .env("OTEL_SERVICE_NAME", "guard")
        .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        .start();
    fixture.deploy(&Workload::prepared("db", 2));
    fixture.pod("db-1").on_post(Reply::status(500));

    fixture.scale("db", 1).fails_with("db-1");
    wait_until("the pod to be undone", || {
        fixture.pod("db-1").calls().len() == 2 && fixture.disruptions().is_empty()
    });
    // The shutdown sends the whole trace at once, so it is complete as soon as it shows.
    fixture.replica(0).process.stop();

    let trace = fixture.logged("pod call failed")[0]
        .field("trace_id")
        .to_owned();
    collector.wait_until_it_shows(&["POST /admission/prepare-downscale"]);
    // These keys filter the list down to that review, and open its trace.
    collector.press(&["/", "prepare-downscale", "Enter", "Enter"]);
    collector.wait_until_it_shows(&[
        "Trace Timeline",
        &format!("guard ({trace})"),
        "kind: Server",
        "http.response.status_code: 200",
        "stepdown.reason: prepare-failed",
        "GET core/v1/pods",
        "prepare pod",
        "undo pod",
        "DELETE",
    ]);
}

#[test]
fn a_trace_arrives_as_protobuf() {
    the_logged_trace_arrives("http/protobuf");
}

#[test]
fn a_trace_arrives_as_json() {
    the_logged_trace_arrives("http/json");
}

#[test]
fn a_trace_arrives_over_grpc() {
    the_logged_trace_arrives("grpc");
}
