//! Real etcd is rolled and drained under a steady writer, with the built-in plan and without stepdown.
//!
//! Each test prints the longest gap between two writes that succeeded. `docs/built-in-plans.md` has the figures.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::json;

use super::rolled;
use crate::arrangements::NEW;
use crate::harness::{
    Api, Etcd, EtcdMember, Fixture, Registration, eventually, items, text, wait_until, within,
};
use crate::plans::scene::PLAN;
use crate::support::setup;

const PORT: u16 = 2379;
const WRITE_EVERY: Duration = Duration::from_millis(50);
/// Bounds three restarts, each of which may have to wait for an election.
const THREE_RESTARTS: Duration = Duration::from_mins(4);

/// What was so of a member just before it was stopped.
#[derive(Debug)]
struct Stop {
    was_leader: bool,
    others_serving: usize,
}

/// Each pod's name, with its member if it has an address.
fn members(api: &Api, pods_path: &str) -> Vec<(String, EtcdMember)> {
    let pods = api.get(pods_path);
    let member = |pod| {
        Some((
            text(pod, "/metadata/name").to_owned(),
            EtcdMember::of(pod, PORT)?,
        ))
    };
    items(&pods, "/items").iter().filter_map(member).collect()
}

fn record_stops(fixture: &Fixture) -> Arc<Mutex<Vec<Stop>>> {
    let stops = Arc::new(Mutex::new(Vec::new()));
    let (api, path, recorded) = (
        fixture.api().clone(),
        fixture.path("v1", "pods"),
        stops.clone(),
    );
    fixture.pods_of("etcd").before_stop(move |pod| {
        let (own, others): (Vec<_>, Vec<_>) = members(&api, &path)
            .into_iter()
            .partition(|(name, _)| name == pod);
        recorded.lock().unwrap().push(Stop {
            was_leader: own[0].1.leads().unwrap(),
            others_serving: others
                .iter()
                .filter(|(_, member)| member.catch_up().is_ok())
                .count(),
        });
    });
    stops
}

/// Writes to each member in turn while `work` runs, without waiting for one write before the next. Returns the keys
/// that were acknowledged, and the longest gap between two acknowledgements.
fn write_during(fixture: &Fixture, name: &str, work: impl FnOnce()) -> (Vec<String>, Duration) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (is_over, written) = (&AtomicBool::new(false), &Mutex::new(Vec::new()));
    let (api, path) = (fixture.api(), &fixture.path("v1", "pods"));
    let wait_for_write = || {
        let before = written.lock().unwrap().len();
        wait_until("a write", || written.lock().unwrap().len() > before);
    };
    scope(|scope| {
        scope.spawn(move || {
            for round in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let members = members(api, path);
                for (index, (_, member)) in members.into_iter().cycle().take(6).enumerate() {
                    let key = format!("{name}-{round}-{index}");
                    scope.spawn(move || {
                        if member.put(&key).is_ok() {
                            written.lock().unwrap().push((key, Instant::now()));
                        }
                    });
                    sleep(WRITE_EVERY);
                }
            }
        });
        let _stop = StopOnDrop(is_over);
        wait_for_write();
        work();
        wait_for_write();
        // Writes that hang at this moment must not count as the end of a gap.
        is_over.store(true, Ordering::Relaxed);
        let written = written.lock().unwrap();
        let gaps = written
            .windows(2)
            .map(|pair| pair[1].1.saturating_duration_since(pair[0].1));
        (
            written.iter().map(|(key, _)| key.clone()).collect(),
            gaps.max().unwrap(),
        )
    })
}

/// Rolls three members, and then drains the node that has them all. Returns the six stops.
fn roll_and_drain(has_stepdown: bool, is_killed: bool) -> Vec<Stop> {
    let registration = if has_stepdown {
        Registration::Shipped
    } else {
        Registration::None
    };
    let fixture = setup().registration(registration).start();
    let volumes = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    if is_killed {
        fixture.pods_of("etcd").stop_by_sigkill();
    }
    let stops = record_stops(&fixture);
    let mut set = etcd.set(3, &[]);
    if has_stepdown {
        set = rolled(set).annotation(PLAN, "etcd");
    } else {
        // This is the best that Kubernetes alone can do: a probe that needs a quorum, and a budget.
        let mut containers = set.json()["spec"]["template"]["spec"]["containers"].clone();
        containers[0]["readinessProbe"] = json!({"httpGet": {"port": PORT, "path": "/health"}});
        set = set.spec("template", json!({"spec": {"containers": containers}}));
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "etcd"}}});
        fixture.create(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "etcd"}, "spec": spec}));
    }
    etcd.deploy(&set);
    let settle = || {
        fixture.settle("etcd");
        for pod in fixture.pods_of("etcd").existing() {
            eventually("each member to serve", || etcd.member(&pod).catch_up());
        }
    };

    etcd.elect("etcd-0");
    let (rollout_keys, rollout_gap) = write_during(&fixture, "rollout", || {
        fixture.release(&["etcd"], NEW);
        within(THREE_RESTARTS, "the rollout", || fixture.rolled("etcd"));
        settle();
    });
    if has_stepdown {
        assert_eq!(
            super::stopped(&fixture, &["etcd"]).last().unwrap(),
            "etcd-0"
        );
    }
    let (drain_keys, drain_gap) = write_during(&fixture, "drain", || {
        let mut drain = fixture.drain("default").spawn();
        within(THREE_RESTARTS, "the drain", || {
            (!drain.is_waiting()).then_some(()).ok_or(String::new())
        });
        drain.wait().succeeds();
        settle();
    });

    let missing = etcd
        .member("etcd-0")
        .missing(&[rollout_keys, drain_keys].concat());
    assert_eq!(missing, [""; 0]);
    let stops = std::mem::take(&mut *stops.lock().unwrap());
    assert_eq!(stops.len(), 6, "{stops:?}");
    println!(
        "{} stepdown, {}: the longest gap was {rollout_gap:.2?} in the rollout and {drain_gap:.2?} in the drain. \
         A leader was stopped {} times.",
        if has_stepdown { "with" } else { "without" },
        if is_killed { "SIGKILL" } else { "SIGTERM" },
        stops.iter().filter(|stop| stop.was_leader).count()
    );
    stops
}

#[track_caller]
fn assert_careful(stops: &[Stop]) {
    assert!(
        stops
            .iter()
            .all(|stop| !stop.was_leader && stop.others_serving == 2),
        "{stops:?}"
    );
}

#[test]
fn neither_a_rollout_nor_a_drain_stops_the_leader_or_two_members_with_sigterm() {
    assert_careful(&roll_and_drain(true, false));
}

#[test]
fn neither_a_rollout_nor_a_drain_stops_the_leader_or_two_members_with_sigkill() {
    assert_careful(&roll_and_drain(true, true));
}

#[test]
fn without_stepdown_the_leader_gets_sigterm() {
    assert!(
        roll_and_drain(false, false)
            .iter()
            .any(|stop| stop.was_leader)
    );
}

#[test]
fn without_stepdown_the_leader_gets_sigkill() {
    assert!(
        roll_and_drain(false, true)
            .iter()
            .any(|stop| stop.was_leader)
    );
}
