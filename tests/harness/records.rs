//! One namespace's pods: what they are told to do, and what happened to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use http::{HeaderMap, Method};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lock;
use super::script::Script;

/// A request that reached a pod's endpoint.
#[derive(Clone, Debug)]
pub struct Call {
    pub pod: String,
    pub uid: String,
    pub method: Method,
    /// With the query.
    pub path: String,
    pub host: String,
    pub headers: HeaderMap,
    pub body: String,
    pub at: Instant,
    /// The status and its time. Absent while the pod is busy, and for good if the caller hung up first.
    pub answer: Option<(u16, Instant)>,
}

impl Call {
    /// For example, `GET /shards?wait=1`.
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.path)
    }
}

#[derive(Clone, Debug)]
pub struct Transition {
    pub pod: String,
    pub uid: String,
    pub change: Change,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It turned ready.
    Up,
    /// It turned unready, or its deletion began.
    Down,
    /// Its object no longer exists.
    Gone,
}

/// One pod, from its creation on. A replacement of the same name is another.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct Life {
    pub name: String,
    /// The API path of the StatefulSet that controls it, if one does.
    pub set: Option<String>,
    pub started: bool,
    pub up: bool,
    /// The running container acknowledged a POST, and no DELETE has undone that.
    pub acknowledged: bool,
    /// Its deletion began, and has been judged.
    pub ended: bool,
    /// By then its set no longer wanted it.
    pub scaled_away: bool,
    pub gone: bool,
    /// The version of the scripts that the kubelet has carried out.
    pub obeyed: u64,
}

#[derive(Default)]
pub(super) struct Records {
    /// Each simulated pod says that it has exited cleanly before it goes.
    pub reports_exits: bool,
    /// By the name of a pod, or of a set for all its pods that have none of their own.
    pub scripts: BTreeMap<String, Script>,
    /// By uid.
    pub lives: BTreeMap<String, Life>,
    /// By pod name, since the marker lies on the ordinal's volume and outlives the pod.
    pub prepared: BTreeMap<String, Instant>,
    pub nodes: BTreeSet<String>,
    /// The names of the sets that are Kruise's.
    pub kruise_sets: BTreeSet<String>,
    /// Kruise's `StatefulSetStartOrdinal` feature gate.
    pub kruise_honors_start: bool,
    /// Kruise's own controller runs, so the stand-in must not.
    pub kruise_is_real: bool,
    pub calls: Vec<Call>,
    pub history: Vec<Transition>,
    pub removed_unprepared: Vec<String>,
    /// The simulation's own failures.
    pub faults: Vec<String>,
}

impl Records {
    pub fn script(&self, pod: &str) -> Script {
        self.scripts
            .get(pod)
            .or_else(|| self.scripts.get(set_of(pod)))
            .cloned()
            .unwrap_or_default()
    }

    pub fn life(&mut self, uid: &str) -> &mut Life {
        self.lives
            .get_mut(uid)
            .expect("a pod that the kubelet has seen")
    }

    pub fn note(&mut self, uid: &str, change: Change) {
        let life = self.life(uid);
        let was_up = std::mem::replace(&mut life.up, change == Change::Up);
        life.gone = change == Change::Gone;
        if life.gone || was_up != life.up {
            let pod = life.name.clone();
            self.history.push(Transition {
                pod,
                uid: uid.to_owned(),
                change,
                at: Instant::now(),
            });
        }
    }
}

/// What a fixture shares with the kubelet and the endpoints.
#[derive(Default)]
pub(super) struct Namespace {
    pub name: String,
    /// Counts the changes to the scripts.
    pub version: watch::Sender<u64>,
    pub closed: CancellationToken,
    records: Mutex<Records>,
}

impl Namespace {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        lock(&self.records)
    }
}

pub(super) fn set_of(pod: &str) -> &str {
    pod.rsplit_once('-').map_or(pod, |(set, _)| set)
}
