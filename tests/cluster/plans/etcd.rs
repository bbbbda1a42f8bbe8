//! The built-in plan `etcd`, with real members as the pods' processes.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use crate::arrangements::stop_stepdown;
use crate::harness::{
    Authority, Etcd, EtcdMember, EtcdWriter, Fixture, Workload, eventually, items, plan_secret,
    text, within,
};
use crate::support::{NOBODY, replicas, setup};

const PORT: u16 = 2379;
const DENIED: &str = "the policy forbids this";

/// Bounds the removal of several members, each of which may have to wait for an election.
const SEVERAL_REMOVALS: Duration = Duration::from_mins(4);

/// Each member reserves over 100 MB, so the volumes are kept out of the temporary folder, which is in memory.
fn volumes() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn planned(set: Workload) -> Workload {
    set.annotation("stepdown.dev/drain-plan", "etcd")
}

fn first_pods(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("etcd-{index}")).collect()
}

/// Asks `etcd-0` for the member list whenever a pod's deletion begins, before its process is told to stop.
struct Endings(Arc<Mutex<Vec<(String, bool)>>>);

impl Endings {
    /// Deploys the set, since the pods must be watched from their start.
    fn of(fixture: &Fixture, etcd: &Etcd, set: &Workload) -> Self {
        let endings = Arc::new(Mutex::new(Vec::new()));
        let witness = Arc::new(OnceLock::<EtcdMember>::new());
        fixture.pods_of("etcd").before_stop({
            let endings = endings.clone();
            let witness = witness.clone();
            move |pod| {
                let witness = witness.get().unwrap();
                let is_listed = || witness.listed().iter().any(|name| name == pod);
                // The witness may lag behind the member that confirmed the removal.
                let was_member = is_listed() && (witness.catch_up().is_err() || is_listed());
                endings.lock().unwrap().push((pod.to_owned(), was_member));
            }
        });
        etcd.deploy(set);
        witness.get_or_init(|| etcd.member("etcd-0"));
        Self(endings)
    }

    /// The sorted names of the pods that ended while they were, or were not, members.
    fn pods(&self, were_members: bool) -> Vec<String> {
        let mut endings = self.0.lock().unwrap().clone();
        endings.retain(|(_, was_member)| *was_member == were_members);
        endings.sort();
        endings.into_iter().map(|(pod, _)| pod).collect()
    }
}

/// Waits until just this many pods are left, and asserts that they are the members.
#[track_caller]
fn assert_shrinks_to(fixture: &Fixture, etcd: &Etcd, count: usize) {
    within(SEVERAL_REMOVALS, &format!("{count} pods"), || {
        if fixture.pods_of("etcd").existing() == first_pods(count) {
            Ok(())
        } else {
            Err(status(fixture))
        }
    });
    assert_eq!(etcd.member("etcd-0").members(), first_pods(count));
}

fn status(fixture: &Fixture) -> String {
    let status = fixture.group_status(&fixture.launch().binary, "sts/etcd");
    status.map_or_else(|complaint| complaint, |status| status.to_string())
}

#[track_caller]
fn wait_for_status(fixture: &Fixture, phrase: &str) {
    eventually(&format!("the status to say {phrase:?}"), || {
        let status = status(fixture);
        status.contains(phrase).then_some(()).ok_or(status)
    });
}

/// Waits until a pod is held up by a step whose progress has this phrase.
#[track_caller]
fn wait_for_progress(fixture: &Fixture, phrase: &str) {
    eventually(&format!("the progress {phrase:?}"), || {
        let disruptions = fixture.disruptions();
        let has_it = |disruption| text(disruption, "/step/progress").contains(phrase);
        if disruptions.iter().any(has_it) {
            Ok(())
        } else {
            Err(format!("{disruptions:?}"))
        }
    });
}

/// The plan hands over only between pods that stepdown's cache shows as ready, and a watch may lag.
/// A new process lists the pods before it serves, so it knows that those of a deployed set are.
#[track_caller]
fn refresh_the_cache(fixture: &Fixture) {
    stop_stepdown(fixture);
    fixture.restart_replica(0);
    fixture.wait_for_verdict("etcd", 1, None);
}

/// The time for which a member leads, as its log tells it.
struct Leadership {
    log: PathBuf,
    offset: usize,
}

impl Leadership {
    fn give_to(etcd: &Etcd, pod: &str) -> Self {
        etcd.elect(pod);
        let log = etcd.log_of(pod);
        let output = fs::read_to_string(&log).unwrap();
        let offset = output.rfind("became leader").unwrap();
        Self { log, offset }
    }

    /// A leader that is removed without a hand-over is still the leader when it exits.
    #[track_caller]
    fn assert_given_up(&self) {
        let output = &fs::read_to_string(&self.log).unwrap()[self.offset..];
        assert!(output.contains("became follower"), "{output}");
    }
}

/// Has an admission policy deny each update of the set by the usual user. It takes effect shortly.
fn deny_the_administrator(fixture: &Fixture) {
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": fixture.namespace()}},
            "resourceRules": [{
                "apiGroups": ["apps"],
                "apiVersions": ["v1"],
                "operations": ["UPDATE"],
                "resources": ["statefulsets", "statefulsets/scale"],
            }],
        },
        "validations": [{"expression": "request.userInfo.username != 'admin'", "message": DENIED}],
    });
    let name = format!("deny-{}", fixture.namespace());
    fixture.cluster().enforce_policy(&name, policy);
}

#[test]
fn five_members_shrink_to_two_and_lose_no_write_although_leaders_leave_and_stepdown_is_killed() {
    let volumes = volumes();
    let fixture = setup().start();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    let endings = Endings::of(&fixture, &etcd, &planned(etcd.set(5, &[])));
    let first = etcd.member("etcd-0");
    refresh_the_cache(&fixture);
    fixture.probes_say(&[]);

    let leadership = Leadership::give_to(&etcd, "etcd-4");
    let writer = EtcdWriter::start(first);
    fixture.scale("etcd", 3).warns("is deferred");
    within(SEVERAL_REMOVALS, "the first removal", || {
        let is_removed = first.listed().len() < 5;
        is_removed.then_some(()).ok_or_else(|| status(&fixture))
    });
    fixture.restart_replica(0);
    assert_shrinks_to(&fixture, &etcd, 3);
    leadership.assert_given_up();
    writer.wait_for_write();

    let leadership = Leadership::give_to(&etcd, "etcd-2");
    fixture.scale("etcd", 2).warns("is deferred");
    assert_shrinks_to(&fixture, &etcd, 2);
    leadership.assert_given_up();
    writer.wait_for_write();

    let writes = writer.stop();
    println!("{writes}");
    for pod in first_pods(2) {
        assert_eq!(etcd.member(&pod).missing(&writes.acknowledged), NOBODY);
    }
    assert_eq!(endings.pods(true), NOBODY);
    assert_eq!(endings.pods(false), ["etcd-2", "etcd-3", "etcd-4"]);
}

#[test]
fn without_the_plan_five_members_that_shrink_to_two_lose_their_quorum() {
    let volumes = volumes();
    let fixture = setup().start();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    let endings = Endings::of(&fixture, &etcd, &etcd.set(5, &[]));
    let first = etcd.member("etcd-0");
    etcd.elect("etcd-4");
    let writer = EtcdWriter::start(first);

    fixture.scale("etcd", 2).succeeds();
    fixture.wait_for_size("etcd", 2);

    assert_eq!(endings.pods(true), ["etcd-2", "etcd-3", "etcd-4"]);
    assert_eq!(first.listed(), first_pods(5));
    let refusal = first.put("too-late").unwrap_err();
    println!("{} Then: {refusal}", writer.stop());
}

#[test]
fn a_dry_run_a_denied_request_and_a_count_of_zero_remove_nobody() {
    let volumes = volumes();
    let fixture = setup().start();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    etcd.deploy(&planned(etcd.set(3, &[])));

    fixture.scale("etcd", 0).fails_with("drain plan");
    let dry_run = fixture.kubectl("scale sts/etcd --replicas=1 --dry-run=server");
    dry_run.run().succeeds();
    deny_the_administrator(&fixture);
    fixture.wait_for_verdict("etcd", 1, Some(DENIED));
    fixture.scale("etcd", 1).fails_with(DENIED);
    fixture.patch("etcd", &replicas(1)).fails_with(DENIED);
    fixture.wait_until_idle();
    assert_eq!(etcd.member("etcd-0").members(), first_pods(3));

    // By the end of a real scale-down, whatever was asked earlier has had its chance to happen.
    let scale = fixture.kubectl("scale sts/etcd --replicas=2 --as=other --as-group=system:masters");
    scale.run().warns("is deferred");
    assert_shrinks_to(&fixture, &etcd, 2);
    fixture.wait_until_idle();
    assert_eq!(etcd.member("etcd-0").members(), first_pods(2));
}

#[test]
fn a_dead_member_can_be_scaled_away_but_a_live_one_stays_while_the_quorum_needs_it() {
    let volumes = volumes();
    let fixture = setup().start();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    etcd.deploy(&planned(etcd.set(4, &[])));
    let first = etcd.member("etcd-0");

    // The others take it for their leader for some seconds yet.
    etcd.elect("etcd-3");
    etcd.signal("etcd-3", "KILL");
    fixture.scale("etcd", 3).succeeds();
    assert_shrinks_to(&fixture, &etcd, 3);

    // A frozen member keeps its port open, and so stays ready.
    etcd.elect("etcd-0");
    etcd.signal("etcd-1", "STOP");
    fixture.scale("etcd", 2).succeeds();
    wait_for_status(&fixture, "step quorum: POST http://etcd-1.");
    assert_eq!(first.members(), first_pods(3));

    etcd.signal("etcd-1", "KILL");
    wait_for_progress(&fixture, "too few of the voters");
    assert_eq!(first.members(), first_pods(3));

    fixture.delete_pod("etcd-1");
    assert_shrinks_to(&fixture, &etcd, 2);
}

#[test]
fn a_pod_that_is_no_member_goes_only_once_every_member_is_accounted_for() {
    let volumes = volumes();
    let fixture = setup().start();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    etcd.deploy(&planned(etcd.set(2, &[])));
    let first = etcd.member("etcd-0");
    fixture.scale("etcd", 1).succeeds();
    assert_shrinks_to(&fixture, &etcd, 1);

    // This member never starts. For all that anyone can tell, it is meant for either of the new pods.
    let stranger = json!({"peerURLs": ["unix://stranger:2380"], "isLearner": true});
    let id = eventually("the member to be added", || {
        let added = first.post("cluster/member/add", &stranger);
        let list = first.post("cluster/member/list", &json!({}))?;
        let mut members = items(&list, "/members").iter();
        let learner = members.find(|member| member["isLearner"] == true);
        learner
            .map(|learner| learner["ID"].clone())
            .ok_or(format!("{added:?}"))
    });
    // etcd-1 returns on its old volume, and etcd-2 is not in its own initial cluster. Both exit.
    fixture.scale("etcd", 3).succeeds();
    fixture.settle_with_unready("etcd", 2);

    fixture.scale("etcd", 1).succeeds();
    wait_for_progress(&fixture, "cannot tell which member is etcd-2");
    assert_eq!(fixture.replicas_of("etcd"), 3);
    assert_eq!(first.members(), ["", "etcd-0"]);

    let known = json!({"ID": id, "peerURLs": ["unix://etcd-2:2380"]});
    eventually("the new peer URL", || {
        first.post("cluster/member/update", &known)
    });
    assert_shrinks_to(&fixture, &etcd, 1);
}

#[test]
fn a_pod_stays_if_its_member_is_not_named_after_it() {
    let volumes = volumes();
    let fixture = setup().start();
    let etcd = Etcd::new(&fixture, volumes.path(), PORT);
    let flags = [
        "--name=my-$(POD_NAME)",
        "--initial-cluster=my-etcd-0=unix://etcd-0:2380,my-etcd-1=unix://etcd-1:2380",
    ];
    etcd.deploy(&planned(etcd.set(2, &flags)));

    fixture.scale("etcd", 1).succeeds();

    wait_for_progress(&fixture, "the member in etcd-0 is not named after its pod");
    assert_eq!(fixture.replicas_of("etcd"), 2);
    assert_eq!(etcd.member("etcd-0").members(), ["my-etcd-0", "my-etcd-1"]);
}

#[test]
fn a_member_is_removed_over_tls_with_a_client_certificate() {
    let volumes = volumes();
    let fixture = setup().grant_secrets().start();
    let authority = Authority::new("etcd");
    let hosts = format!("*.etcd-headless.{}.svc.cluster.local", fixture.namespace());
    let (cert, key) = authority.issue(&[&hosts]).write(volumes.path(), "server");
    let ca = volumes.path().join("ca.crt");
    fs::write(&ca, authority.pem()).unwrap();
    let client = authority.issue(&["stepdown"]);
    let credentials =
        json!({"ca.crt": authority.pem(), "tls.crt": client.cert, "tls.key": client.key});
    fixture.create(&plan_secret("etcd-client", &credentials));

    // The test's own client uses a second port, without TLS.
    let etcd = Etcd::new(&fixture, volumes.path(), 2381);
    let flags = [
        "--listen-client-urls=https://$(POD_IP):2379,http://$(POD_IP):2381",
        "--client-cert-auth",
        &format!("--trusted-ca-file={}", ca.display()),
        &format!("--cert-file={}", cert.display()),
        &format!("--key-file={}", key.display()),
    ];
    let set = planned(etcd.set(2, &flags))
        .annotation("stepdown.dev/drain-plan.scheme", "https")
        .annotation("stepdown.dev/drain-plan.auth", "etcd-client");
    etcd.deploy(&set);
    refresh_the_cache(&fixture);
    let leadership = Leadership::give_to(&etcd, "etcd-1");

    fixture.scale("etcd", 1).succeeds();

    assert_shrinks_to(&fixture, &etcd, 1);
    leadership.assert_given_up();
}
