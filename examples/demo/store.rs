//! The set `store`, on which `docs/tutorial.md` is played.
//!
//! It starts with no guard. Its simulated pods stand for an application that must flush before it
//! is stopped, and they say what happens to them, since they have no log of their own.

use std::time::{Duration, Instant};

use http::Method;

use crate::harness::{Call, Fixture, Reply, Workload};

const SET: &str = "store";
/// Long enough for a person to notice that kubectl waits.
const FLUSH: Duration = Duration::from_secs(3);

pub fn deploy(fixture: &Fixture) {
    fixture.deploy(&Workload::stateful_set(SET, 4));
    fixture
        .pods_of(SET)
        .on_post(Reply::ok().draining_for(FLUSH));
    fixture
        .pod("store-1")
        .on_post(Reply::status(500).body("cannot flush: disk full"));
}

/// Returns a line for each answer that a pod has given and for each pod that was scaled away,
/// with its time, oldest first.
pub fn story(fixture: &Fixture) -> Vec<(Instant, String)> {
    // The departures are read first, so that the calls which led to them are all known.
    let departures = fixture.scaled_away();
    let calls = fixture.pods_of(SET).calls();
    let mut lines: Vec<_> = calls.iter().filter_map(describe_answer).collect();
    for departure in departures {
        let pod = &departure.pod;
        if pod.rsplit_once('-').is_none_or(|(set, _)| set != SET) {
            continue;
        }
        let last_call = calls.iter().rfind(|call| call.uid == departure.uid);
        let fate = if last_call.is_some_and(is_acknowledged) {
            "was stopped, and its data is safe"
        } else {
            "was stopped before it had flushed, so its data is lost"
        };
        lines.push((departure.at, format!("[{pod}] {fate}")));
    }
    lines.sort();
    // A pod that is flushing is asked again and again.
    lines.dedup_by(|later, earlier| later.1 == earlier.1);
    lines
}

fn is_acknowledged(call: &Call) -> bool {
    call.method == Method::POST && matches!(call.answer, Some((204, _)))
}

fn describe_answer(call: &Call) -> Option<(Instant, String)> {
    let (status, at) = call.answer?;
    let meaning = match (&call.method, status) {
        (&Method::POST, 202) => "still flushing",
        (&Method::POST, 204) => "flushed",
        (&Method::POST, _) => "cannot flush",
        (&Method::DELETE, _) => "back to work",
        _ => "nothing to do",
    };
    let line = format!("[{}] {} -> {status}, {meaning}", call.pod, call.line());
    Some((at, line))
}
