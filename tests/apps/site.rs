//! Where an application runs: a control plane, a namespace with its stepdown, and a folder for the pods' volumes.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Method;
use serde_json::Value;

use crate::harness::{Cluster, Fixture, Network, Setup, call, eventually, text, within};

/// Bounds a step in which several real programs stop and start, one after another.
pub const SEVERAL_RESTARTS: Duration = Duration::from_mins(5);

/// How much of each program's output a failed test shows.
const LAST_LINES: usize = 15;

pub struct Site {
    pub fixture: Fixture,
    /// The port on which each of the application's components serves HTTP.
    port: u16,
}

impl Site {
    pub fn start(port: u16) -> Self {
        // The test runner has printed the test's name, and has not ended that line.
        println!();
        let cluster = Cluster::start(Network::Sealed);
        cluster.install_budgets();
        cluster.install_replica_templates();
        cluster.install_drain_plans();
        let fixture = Setup::new(&cluster, env!("CARGO_BIN_EXE_stepdown"))
            .flag("-reconcile.interval=1s")
            .start();
        Self { fixture, port }
    }

    /// The folder of the pods' volumes and output. It is removed with the cluster.
    pub fn volumes(&self) -> PathBuf {
        self.fixture.cluster().folder().join("volumes")
    }

    /// The names of these sets' pods, sorted.
    pub fn pods(&self, sets: &[&str]) -> Vec<String> {
        sets.iter()
            .flat_map(|set| self.fixture.pods_of(set).existing())
            .collect()
    }

    pub fn ip(&self, pod: &str) -> IpAddr {
        let path = self.fixture.path("v1", &format!("pods/{pod}"));
        let object = self.fixture.api().get(&path);
        let address = text(&object, "/status/podIP").parse();
        address.unwrap_or_else(|_| panic!("{pod} has no address"))
    }

    pub fn address(&self, pod: &str) -> SocketAddr {
        SocketAddr::new(self.ip(pod), self.port)
    }

    /// The body of the pod's answer, which must have the status 200.
    pub fn get(&self, pod: &str, path: &str) -> Result<String, String> {
        let answer = call(self.address(pod), &Method::GET, path, "")?;
        if answer.status == 200 {
            Ok(answer.body)
        } else {
            Err(format!("{pod} answered {path} with {answer:?}"))
        }
    }

    pub fn get_json(&self, pod: &str, path: &str) -> Result<Value, String> {
        let body = self.get(pod, path)?;
        serde_json::from_str(&body).map_err(|error| format!("{pod} answered {path}: {error}"))
    }

    /// The sum of the pod's series with this name, which must be whole numbers, or 0 if there is none yet.
    pub fn counter(&self, pod: &str, name: &str) -> u64 {
        let metrics = eventually("the metrics", || self.get(pod, "/metrics"));
        metrics
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    /// Waits until a set wants this many pods and has just those, all ready.
    #[track_caller]
    pub fn wait_for_replicas(&self, set: &str, count: i64) {
        let what = format!("{set} to have {count} replicas");
        within(SEVERAL_RESTARTS, &what, || {
            match self.fixture.replicas_of(set) {
                found if found == count => Ok(()),
                found => Err(format!("it has {found}")),
            }
        });
        self.fixture.settle(set);
    }

    /// Asks to evict the pod until it is allowed, as a drain does. Returns the refusals before that.
    #[track_caller]
    pub fn evict(&self, pod: &str) -> Vec<String> {
        let mut refusals = Vec::new();
        within(SEVERAL_RESTARTS, &format!("the eviction of {pod}"), || {
            let response = self.fixture.evict(pod);
            if response.is_success() {
                return Ok(());
            }
            refusals.push(response.message().to_owned());
            Err(response.body.to_string())
        });
        refusals
    }

    /// Waits until a pod is held up by a step of its plan whose progress has this phrase.
    #[track_caller]
    pub fn wait_for_progress(&self, phrase: &str) {
        eventually(&format!("the progress {phrase:?}"), || {
            let disruptions = self.fixture.disruptions();
            let has_it = |disruption| text(disruption, "/step/progress").contains(phrase);
            if disruptions.iter().any(has_it) {
                Ok(())
            } else {
                Err(format!("{disruptions:?}"))
            }
        });
    }

    /// Prepares a pod behind stepdown's back, and expects the doctor to find that and to give a fix that works.
    #[track_caller]
    pub fn assert_the_doctor_finds_a_post(&self, pod: &str, path: &str) {
        self.fixture.probes_say(&[]);
        eventually(&format!("{pod} to accept {path}"), || {
            let answer = call(self.address(pod), &Method::POST, path, "")?;
            (answer.status < 300)
                .then_some(())
                .ok_or(format!("{answer:?}"))
        });
        let phrase = format!("No scale-down is under way, but {path} shows");
        let lines = self.fixture.probes_say(&[&phrase]);
        self.fixture.apply_fix(&lines[0]);
        self.fixture.probes_say(&[]);
    }

    /// Waits until each pod of these sets says, at its prepare-downscale endpoint, that it is not prepared.
    #[track_caller]
    pub fn wait_until_none_is_prepared(&self, sets: &[&str], path: &str) {
        for pod in self.pods(sets) {
            eventually(&format!("{pod} not to be prepared"), || {
                match self.get(&pod, &format!("/{path}"))?.trim() {
                    "unset" => Ok(()),
                    other => Err(format!("it answers {other:?}")),
                }
            });
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_last_output(&self.volumes());
        }
    }
}

fn print_last_output(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut logs: Vec<_> = entries.map(|entry| entry.path()).collect();
    logs.retain(|path| path.is_file());
    logs.sort();
    for log in logs {
        eprintln!("--- the end of {}", log.display());
        let output = std::fs::read_to_string(&log).unwrap_or_default();
        let earlier = output.lines().count().saturating_sub(LAST_LINES);
        for line in output.lines().skip(earlier) {
            eprintln!("{line}");
        }
    }
}
