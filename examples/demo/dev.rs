//! `make dev`: keeps the cluster running and shows stepdown's log, with what the tutorial's pods do.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use crate::harness::Setup;
use crate::stage::{self, NAMESPACE, ROOT};
use crate::store;

pub fn run(setup: Setup) {
    let certificates =
        env::var_os("DEV_CERTS").map_or_else(|| Path::new(ROOT).join("certs/out"), PathBuf::from);
    // Another `make dev`, or a real cluster, may be using a certificate that is there already.
    if !is_valid_for_a_day(&certificates) {
        stage::generate_certificate(&certificates);
    }
    let fixture = stage::start(
        setup.flag(&format!("-server-tls.port={}", https_port())),
        &certificates,
    );
    fixture
        .kubectl(&format!(
            "config set-context --current --namespace={NAMESPACE}"
        ))
        .run()
        .succeeds();
    store::deploy(&fixture);

    let binary = fixture.launch().binary;
    let mut stepdown = fixture.replica(0);
    let (https, http) = (stepdown.address("https"), stepdown.address("http"));
    let mut shown = stepdown.process.output().len();
    println!(
        "
Ready. In another terminal, from this folder:

  export KUBECONFIG={kubeconfig} PATH=\"$PWD/.tools/bin:{binaries}:$PATH\"
  kubectl get statefulsets
  kubectl scale statefulset ingester-zone-a --replicas=2

  curl --cacert {ca} https://{https}/admission/no-downscale \\
    -H 'Content-Type: application/json' -d @tests/smoke/reviews/v1/protected-scale-down.json
  curl http://{http}/metrics

docs/tutorial.md has more to try. stepdown's log follows. Ctrl-C stops everything.",
        kubeconfig = shell_word(&fixture.cluster().kubeconfig()),
        binaries = path_entry(binary.parent().expect("the binary's folder")),
        ca = shell_word(&certificates.join("ca.crt")),
    );

    let mut told = BTreeSet::new();
    loop {
        let exited = stepdown.process.exited();
        let log = stepdown.process.output();
        let whole_lines = log.rfind('\n').map_or(0, |end| end + 1);
        print!("{}", log.get(shown..whole_lines).unwrap_or_default());
        shown = whole_lines;
        for (at, line) in store::story(&fixture) {
            if told.insert((at, line.clone())) {
                println!("{line}");
            }
        }
        assert!(exited.is_none(), "stepdown ended: {exited:?}");
        thread::sleep(Duration::from_millis(200));
    }
}

fn is_valid_for_a_day(folder: &Path) -> bool {
    let check = Command::new("openssl")
        .args(["x509", "-checkend", "86400", "-in"])
        .arg(folder.join("tls.crt"))
        .output();
    check.is_ok_and(|check| check.status.success())
        && ["ca.crt", "tls.key"]
            .iter()
            .all(|file| folder.join(file).exists())
}

/// `DEV_PORT` or 8443 if it is free, or else 0, which lets the kernel choose.
fn https_port() -> u16 {
    let wanted = env::var("DEV_PORT").map_or(8443, |port| {
        port.parse().expect("DEV_PORT must be a port number")
    });
    if TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).is_ok() {
        return wanted;
    }
    println!("Port {wanted} is taken, so stepdown will use another.");
    0
}

/// The folder as it would be typed between double quotes, in the project's folder.
fn path_entry(folder: &Path) -> String {
    let (mut entry, rest) = match folder.strip_prefix(ROOT) {
        Ok(inside) => (String::from("$PWD/"), inside),
        Err(_) => (String::new(), folder),
    };
    for character in rest.to_string_lossy().chars() {
        if "\"$`\\".contains(character) {
            entry.push('\\');
        }
        entry.push(character);
    }
    entry
}

/// The path as it would be typed in the project's folder.
fn shell_word(path: &Path) -> String {
    let path = path.strip_prefix(ROOT).unwrap_or(path).to_string_lossy();
    if path
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    {
        path.into_owned()
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    }
}
