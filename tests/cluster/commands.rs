//! `plan` and `status` agree with the server, and only read.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Fixture, Network, POD_PATH, POD_PORT, Reply, Workload, budget, eventually, text, wait_for,
    wait_until,
};
use crate::support::{LAST_DOWNSCALE, NOBODY, seconds_ago, setup, setup_alone, setup_with_budgets};

const BINARY: &str = env!("CARGO_BIN_EXE_stepdown");

/// Someone with an account of their own, so that the audit log tells their requests from the server's.
pub struct Person<'a> {
    fixture: &'a Fixture,
    home: TempDir,
}

#[derive(Debug)]
pub struct Answer {
    code: i32,
    pub stdout: String,
    stderr: String,
}

impl Answer {
    #[track_caller]
    pub fn is(&self, code: i32, phrase: &str) -> &Self {
        let said = format!("{} {}", self.stdout, self.stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert!(
            self.code == code && said.contains(phrase),
            "expected {code} {phrase:?} from {self:#?}"
        );
        self
    }

    #[track_caller]
    fn fails(&self, phrase: &str) {
        self.is(2, phrase);
        assert!(
            self.stdout.is_empty() && self.stderr.lines().count() == 1,
            "{self:#?}"
        );
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn answer(command: &mut Command) -> Answer {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Answer {
        code: output.status.code().unwrap(),
        stdout,
        stderr,
    }
}

impl<'a> Person<'a> {
    /// They may do anything to these resources, so a write would succeed.
    pub fn with(fixture: &'a Fixture, resources: &[&str]) -> Self {
        let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "person"}));
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
        fixture
            .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        fixture.create(
            &json!({"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        );
        fixture.create(&json!({
            "apiVersion": rbac,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": "person"},
            "subjects": [{"kind": "ServiceAccount", "name": "person"}],
        }));
        let token = fixture.api().post(
            &fixture.path("v1", "serviceaccounts/person/token"),
            &json!({"spec": {}}),
        );
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(fixture.cluster().kubeconfig()).unwrap())
                .unwrap();
        config["contexts"][0]["context"]["namespace"] = fixture.namespace().into();
        config["users"] = json!([]);
        let users =
            json!({"users": [{"name": "test", "user": {"token": text(&token, "/status/token")}}]});
        let person = Self {
            fixture,
            home: tempfile::tempdir().unwrap(),
        };
        for (name, contents) in [("cluster", config), ("user", users)] {
            std::fs::write(person.home.path().join(name), contents.to_string()).unwrap();
        }
        person.eventually("status sts/absent", 2, "no such object");
        person
    }

    fn command(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("KUBECONFIG", "cluster:absent:user")
            .current_dir(&self.home)
            .args(line.split(' '));
        command
    }

    pub fn run(&self, line: &str) -> Answer {
        answer(&mut self.command(BINARY.as_ref(), line))
    }

    #[track_caller]
    pub fn eventually(&self, line: &str, code: i32, phrase: &str) -> Answer {
        eventually(line, || match self.run(line) {
            found
                if found.code == code
                    && (found.stdout.contains(phrase) || found.stderr.contains(phrase)) =>
            {
                Ok(found)
            }
            other => Err(format!("{other:#?}")),
        })
    }

    #[track_caller]
    pub fn assert_only_read(&self) {
        let account = format!("system:serviceaccount:{}:person", self.fixture.namespace());
        let mut requests = self.fixture.cluster().requests_by(&account);
        assert!(
            requests.iter().any(|request| request.resource == "leases"),
            "{requests:?}"
        );
        requests.retain(|request| !["get", "list", "watch"].contains(&request.verb.as_str()));
        assert_eq!(requests, []);
    }
}

#[test]
fn a_plan_gives_the_servers_verdict_and_urls_and_touches_nothing() {
    let fixture = setup().start();
    let shrunk = |zone, wait| {
        Workload::zone("db", zone, 3)
            .min_time_between_zones(wait)
            .annotation(LAST_DOWNSCALE, "2020-01-01T00:00:00Z")
    };
    let (fixed, plain) = (
        Workload::stateful_set("fixed", 1).no_downscale(),
        Workload::stateful_set("plain", 1),
    );
    fixture.deploy_all(&[
        shrunk("a", "1h"),
        shrunk("b", "3h"),
        Workload::zone("db", "c", 3),
        fixed,
        plain,
    ]);
    let person = Person::with(&fixture, &["*"]);
    let url = |domain| {
        format!(
            "http://db-c-2.db-headless.{}.svc.{domain}:{POD_PORT}/{POD_PATH}",
            fixture.namespace()
        )
    };

    let allowed = person.run("plan sts/db-c --replicas 2 -o json");
    allowed.is(0, "default flags are assumed");
    assert_eq!(
        allowed.json()["pods"],
        json!([{"name": "db-c-2", "zone": "c", "url": url("cluster.local")}])
    );
    person.run("plan fixed --replicas 0").is(
        1,
        "Refused: it has the label 'grafana.com/no-downscale=true'",
    );
    person
        .run("plan fixed --replicas 2 -o yaml")
        .is(0, "verdict: allowed");
    person
        .run("plan plain --replicas 0")
        .is(0, "no pod would be asked");

    let mut server = Workload::of_kind("Deployment", "rollout-operator", 1)
        .json()
        .clone();
    server["spec"]["paused"] = true.into();
    server["spec"]["template"]["spec"]["containers"][0]["args"] = json!([
        "-kubernetes.namespace",
        fixture.namespace(),
        "-kubernetes.cluster-domain=found.example"
    ]);
    fixture.create(&server);
    person
        .run("plan db-c --replicas 2")
        .is(0, &url("found.example"));
    person
        .run("plan db-c --replicas 2 --server-flag -kubernetes.cluster-domain=given")
        .is(0, &url("given"));

    for set in ["db-a", "db-b"] {
        fixture
            .kubectl(&format!(
                "annotate --overwrite sts/{set} {LAST_DOWNSCALE}={}",
                seconds_ago(90)
            ))
            .run()
            .succeeds();
    }
    fixture.wait_for_verdict("db-c", 2, Some("statefulset db-a was downscaled at"));
    person
        .run("plan db-c --replicas 2")
        .is(1, "Refused: statefulset db-a was downscaled at")
        .is(1, "Z, in 2h5");

    person.assert_only_read();
    fixture.assert_untouched("db-c", 3);
}

#[test]
fn an_eviction_is_planned_without_spending_the_budget() {
    let fixture = setup_with_budgets().start();
    fixture.deploy_all(&["a", "b"].map(|zone| Workload::zone("db", zone, 2)));
    fixture.enforce(&budget("db", "db", &json!({"maxUnavailable": 1})));
    let person = Person::with(&fixture, &["*"]);
    person.run("plan evict db-a-0").is(0, "has room");
    person.run("status db").is(0, "db allows 1 eviction");

    fixture.pods_of("db-b").pending(true);
    assert_eq!(fixture.evict("db-b-0").code, 201);
    person
        .run("plan evict pod/db-a-0")
        .is(1, "the budget db lets only one zone have pods down");
    fixture
        .evict("db-a-0")
        .refused(429, "the budget db lets only one zone have pods down");
    person.run("status db").is(0, "db allows no eviction now");
    person
        .run("plan evict db-a-7")
        .fails("has a pod named db-a-7");
    person.assert_only_read();
}

#[test]
fn status_follows_a_drain_and_waits_for_its_end() {
    let fixture = setup().start();
    let deferring =
        Workload::zone("db", "a", 2).annotation("stepdown.dev/downscale-mode", "deferred");
    fixture.deploy_all(&[deferring, Workload::zone("db", "b", 2)]);
    let person = Person::with(&fixture, &["*"]);
    person.run("status --wait").is(0, "settled");

    fixture
        .pod("db-a-1")
        .on_post(Reply::status(202).header("retry-after", "1"));
    fixture.scale("db-a", 1).succeeds();
    person
        .run("status sts/db-b --wait --timeout 0s")
        .is(1, "#d 1 ready, 1 draining")
        .is(1, "db-a to 1, deferred");
    person
        .run("plan db-b --replicas 1")
        .is(1, "db-a is already in process of updating replicas");
    person.run("plan db-a --replicas 2").is(0, "would cancel");

    let mut command = person.command(
        BINARY.as_ref(),
        "status db --watch --wait --timeout 1m -o json",
    );
    let mut watching = command.stdout(Stdio::piped()).spawn().unwrap();
    let frames =
        serde_json::Deserializer::from_reader(BufReader::new(watching.stdout.take().unwrap()));
    let mut groups = frames
        .into_iter::<Value>()
        .map(|frame| frame.unwrap()["groups"][0].clone());
    assert_eq!(groups.next().unwrap()["state"], "busy");
    fixture.pod("db-a-1").on_post(Reply::ok());
    let last = groups.last().unwrap();
    assert_eq!(
        (&last["state"], &last["sets"][0]["replicas"]),
        (&json!("settled"), &json!(1))
    );
    assert!(watching.wait().unwrap().success());
    assert_eq!(fixture.pods_of("db-a").existing(), ["db-a-0"]);

    // As under `head -1`.
    let mut watching = person
        .command(BINARY.as_ref(), "status --watch")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first = BufReader::new(watching.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(first, format!("db in {}: settled", fixture.namespace()));
    fixture.pod("db-b-0").ready(false);
    wait_for("status to notice that nobody reads", || {
        watching.try_wait().unwrap()
    });
    assert!(watching.wait().unwrap().success());
    person.assert_only_read();
}

#[test]
fn a_ledger_in_memory_is_said_to_be_out_of_sight_and_no_lease_is_made() {
    let reading = ["get", "list", "watch"];
    let fixture = setup()
        .empty_role()
        .grant("apps", &["statefulsets"], &reading)
        .grant("", &["pods"], &reading)
        .start();
    fixture.deploy(&Workload::prepared("db", 2));
    let person = Person::with(&fixture, &["*"]);
    person.run("status").is(0, "keeps its ledger in memory");
    person.run("status --wait").is(2, "cannot tell");
    person
        .run("plan db --replicas 1")
        .is(2, "Cannot tell:")
        .is(2, "keeps its ledger in memory")
        .is(2, "db-1");
    person.assert_only_read();
    assert_eq!(fixture.pods_of("db").posted(), NOBODY);
}

#[test]
fn what_is_lacking_is_said_in_one_line() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 1));
    let person = Person::with(&fixture, &["statefulsets", "pods"]);
    person
        .run("plan db --replicas 0")
        .is(2, "you may not list and watch leases");
    person
        .run("plan sts/absent --replicas 0")
        .fails("no such object: sts/absent");
    person.run("status -A").fails("no permission");
    person
        .run("-n kube-system plan evict db-0")
        .fails("no permission");
    person.run("status --context absent").fails("no cluster");
    person.run("status --kubeconfig absent").fails("no cluster");
    person
        .run("status --server-flag=-nonsense")
        .fails("--server-flag");
    answer(
        person
            .command(BINARY.as_ref(), "status")
            .env("KUBECONFIG", "absent"),
    )
    .fails("no cluster");

    let link = person.home.path().join("kubectl-stepdown");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    answer(&mut person.command(&link, "--help")).is(0, "Usage: kubectl stepdown <COMMAND>");
    answer(&mut person.command(&link, "status")).is(0, "1 ready");
    person.run("completion bash").is(0, "--replicas");
}

#[test]
fn a_plan_keeps_its_verdict_when_only_the_queue_needs_the_zone_tracker() {
    let fixture = setup().start();
    fixture.deploy(&Workload::prepared("db", 2));
    let all_but_config_maps = ["statefulsets", "pods", "leases", "deployments"];
    let person = Person::with(&fixture, &all_but_config_maps);

    person
        .run("plan sts/db --replicas 1 --server-flag=-use-zone-tracker")
        .is(0, "db-1")
        .is(0, "the zone tracker cannot be read");
}

#[test]
fn only_a_terminal_gets_colour_and_redrawing_and_no_color_turns_the_colour_off() {
    let fixture = setup().start();
    fixture.deploy(&Workload::zone("db", "a", 1));
    let person = Person::with(&fixture, &["*"]);
    let on_terminal = |line: &str, no_color: &str| {
        let mut script = person.command(
            "/usr/bin/script".as_ref(),
            "--quiet --return /dev/null --command",
        );
        script.arg(format!("\"$STEPDOWN\" {line}")).envs([
            ("STEPDOWN", BINARY),
            ("TERM", "xterm"),
            ("NO_COLOR", no_color),
        ]);
        answer(&mut script).is(0, "db-a").stdout.clone()
    };

    assert!(!person.run("status").is(0, "db-a").stdout.contains('\u{1b}'));
    assert!(on_terminal("status", "").contains("\u{1b}[32m"));
    assert!(!on_terminal("status", "1").contains('\u{1b}'));
    assert!(on_terminal("status --watch --wait", "1").contains("\u{1b}[2K"));
}

#[test]
fn all_namespaces_are_shown_and_checked_at_once() {
    let fixture = setup_alone(Network::Sealed).start();
    fixture.deploy(&Workload::zone("db", "a", 1));
    let stray = Workload::zone("db", "a", 0).annotation("stepdown.dev/drain-timeout", "soon");
    fixture.api().create(
        stray
            .merge(&json!({"metadata": {"namespace": "default"}}))
            .json(),
    );
    let run = |line: &str| {
        answer(
            Command::new(BINARY)
                .env_clear()
                .env("KUBECONFIG", fixture.cluster().kubeconfig())
                .args(line.split(' ')),
        )
    };

    run("status -A")
        .is(0, "db in default:")
        .is(0, &format!("db in {}: settled", fixture.namespace()));
    run("doctor -A")
        .is(1, "drain-timeout is \"soon\"")
        .is(1, "db-headless");
    assert!(
        !run(&format!("doctor -n {}", fixture.namespace()))
            .is(1, "db-headless")
            .stdout
            .contains("soon")
    );
}

#[test]
fn status_says_why_a_drain_is_stuck_and_that_a_zone_is_absent() {
    let fixture = setup().start();
    let deferring =
        Workload::zone("db", "a", 2).annotation("stepdown.dev/downscale-mode", "deferred");
    fixture.deploy_all(&[deferring, Workload::zone("db", "b", 2)]);
    let person = Person::with(&fixture, &["*"]);
    fixture.pod("db-a-1").on_post(Reply::status(503));
    fixture.scale("db-a", 1).succeeds();

    wait_until("status to name the failure", || {
        let status = person.run("status db").stdout;
        status.contains("cannot finish its drain") && status.contains("503")
    });
    fixture.pod("db-a-1").on_post(Reply::ok());
    person.run("status db --wait --timeout 1m").is(0, "settled");

    fixture
        .kubectl("delete statefulset db-b --cascade=orphan")
        .run()
        .succeeds();
    person
        .run("status db --wait --timeout 0s")
        .is(1, "db-b was deleted without its pods");
}
