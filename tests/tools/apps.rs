//! `scripts/test-apps` and `scripts/get-apps`, with stand-ins for Cargo and the installers that note their arguments.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::Outcome;
use crate::shell::shell;

/// Installs programs that print the variable that OpenSearch needs, and their arguments.
const MICROMAMBA: &str = r#"
echo "$*" >>"$HOME/installs"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/bin"
for program in opensearch psql; do
  echo 'echo "$OPENSEARCH_JAVA_HOME|$1"' >"$2/bin/$program" && chmod +x "$2/bin/$program"
done"#;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        // The space is deliberate: people keep projects in such folders.
        let machine = Self(TempDir::with_prefix("test apps").unwrap());
        machine.put_on_path("cargo", r#"echo "cargo $*.""#);
        machine.put_on_path("micromamba", MICROMAMBA);
        machine
    }

    /// As if an earlier run had unpacked Patroni and Prometheus, so that apt is never asked.
    fn with_debian_packages() -> Self {
        let machine = Self::new();
        let line = r#"for app in "$HOME"/apps/{patroni-3.0.2,prometheus-2.42.0}; do mkdir -p "$app"; touch "$app/.complete"; done"#;
        machine.run(line).succeeds();
        machine
    }

    /// A child writes the file. If this process did, another test's fork could inherit it while it is
    /// open, and running it would fail with "Text file busy".
    fn put_on_path(&self, name: &str, script: &str) {
        let written = Command::new("sh")
            .args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#])
            .arg(self.0.path().join(name))
            .arg(format!("#!/usr/bin/env bash\n{script}\n"))
            .status();
        assert!(written.unwrap().success(), "write {name}");
    }

    fn run(&self, line: &str) -> Outcome {
        let line = format!(r#"export PATH="$HOME:$PATH" TOOLS_DIR="$HOME"; {line}"#);
        shell(self.0.path(), &line)
    }

    /// The packages of each installation so far.
    fn installs(&self) -> Vec<String> {
        let noted = fs::read_to_string(self.0.path().join("installs")).unwrap_or_default();
        let packages = |line: &str| {
            let (_, packages) = line
                .split_once("--override-channels --channel conda-forge ")
                .unwrap();
            packages.to_owned()
        };
        noted.lines().map(packages).collect()
    }
}

#[test]
fn by_default_four_applications_are_installed_once_and_the_others_are_named_as_not_tested() {
    let machine = Machine::with_debian_packages();
    for _ in 0..2 {
        machine
            .run("scripts/test-apps")
            .succeeds()
            .says("--nocapture opensearch:: otel:: patroni:: prometheus::.")
            .says("LOKI is not set, so loki is not tested")
            .says("TEMPO is not set, so tempo is not tested")
            .says("KRUISE is not set, so kruise is not tested");
    }
    assert_eq!(
        machine.installs(),
        [
            "opensearch==3.5.0 openjdk=21",
            "otel-tui==0.7.1 tmux",
            "postgresql==15.18"
        ]
    );

    machine
        .run(r#""$HOME/apps/bin/opensearch" "two words""#)
        .says("/apps/opensearch-3.5.0/lib/jvm|two words");
}

#[test]
fn a_program_that_is_given_is_tested_too() {
    Machine::with_debian_packages()
        .run("LOKI=/bin/sh scripts/test-apps")
        .says("--nocapture opensearch:: otel:: patroni:: prometheus:: loki::.");
}

#[test]
fn only_the_applications_that_are_picked_are_installed_and_tested() {
    let machine = Machine::new();
    machine
        .run("APPS=loki LOKI=/bin/sh TEMPO=/bin/sh scripts/test-apps")
        .says("--nocapture loki::.")
        .says("patroni is not in APPS, so it is not tested")
        .says("tempo is not in APPS, so it is not tested");
    assert!(machine.installs().is_empty());

    machine
        .run("APPS=opensearch,loki LOKI=/bin/sh OPENSEARCH_VERSION=2.19.1 scripts/test-apps")
        .says("--nocapture opensearch:: loki::.");
    assert_eq!(machine.installs(), ["opensearch==2.19.1 openjdk=21"]);
}

#[test]
fn bad_input_is_refused_before_anything_is_installed() {
    let machine = Machine::new();
    for (variables, complaint) in [
        ("APPS=", "APPS is empty"),
        ("APPS='opensearch redis'", "APPS names 'redis'"),
        ("APPS=loki", "LOKI is not set"),
        ("LOKI=/no/such/file", "not an executable file"),
        ("TEMPO=/bin/sh", "Tempo needs a broker"),
        ("KRUISE=/bin/sh", "Kruise needs its CRDs"),
        (
            "OPENSEARCH_VERSION=../3",
            "'../3' is not a version of opensearch",
        ),
    ] {
        machine
            .run(&format!("{variables} scripts/test-apps"))
            .fails_with(complaint);
    }
    assert!(machine.installs().is_empty());
}

#[test]
fn a_failed_installation_stops_the_run_and_is_tried_again_by_the_next() {
    let machine = Machine::new();
    let line = "APPS=opensearch scripts/test-apps";
    machine.put_on_path(
        "micromamba",
        &format!("{MICROMAMBA}\necho the disk is full; exit 1"),
    );
    let outcome = machine.run(line);
    outcome
        .fails_with("the disk is full")
        .fails_with("could not install opensearch 3.5.0");
    assert!(!outcome.stdout.contains("cargo"), "{}", outcome.stdout);

    machine.put_on_path("micromamba", MICROMAMBA);
    machine.run(line).succeeds();
    assert_eq!(machine.installs().len(), 2);
}

#[test]
fn loki_is_tested_on_kafka_only_if_a_broker_is_given() {
    let machine = Machine::new();
    machine
        .run("APPS=loki LOKI=/bin/sh scripts/test-apps")
        .says("KAFKA is not set, so Loki is not tested on Kafka")
        .says("-- --skip loki::plan::on_kafka --test-threads");
    machine
        .run("APPS=loki LOKI=/bin/sh KAFKA=/bin/sh scripts/test-apps")
        .says("-- --test-threads 1 --nocapture loki::.");
}
