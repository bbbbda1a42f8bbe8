//! `make demo` and `make dev` do what they say and leave nothing behind.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::{wait_for, wait_until, within};
use crate::{ROOT, tutorial};

/// Between two phrases the demo may make several waits of its own, of up to a minute each.
const NEXT_PHRASE: Duration = Duration::from_mins(3);

/// The demo as a shell would start it, for a user with an empty home and an empty temporary folder.
struct Demo {
    child: Child,
    folder: TempDir,
}

impl Demo {
    fn start(arguments: &[&str]) -> Self {
        let program = Path::new(env!("CARGO_BIN_EXE_stepdown")).with_file_name("examples/demo");
        assert!(
            program.is_file(),
            "build the demo first: cargo build --example demo"
        );
        let folder = tempfile::tempdir().unwrap();
        let [home, temporary] = ["home", "tmp"].map(|name| folder.path().join(name));
        for empty in [&home, &temporary] {
            fs::create_dir(empty).unwrap();
        }
        let output = File::create(folder.path().join("output")).unwrap();
        let child = Command::new(program)
            .args(arguments)
            .env("KUBECONFIG", home.join("kubeconfig"))
            .env("HOME", home)
            .env("TMPDIR", temporary)
            .env("DEV_PORT", "0")
            .env("DEV_CERTS", folder.path().join("my certs"))
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child, folder }
    }

    fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join("output")).unwrap()
    }

    fn wait_for_output(&self, phrase: &str) {
        within(NEXT_PHRASE, phrase, || {
            if self.output().contains(phrase) {
                Ok(())
            } else {
                Err(self.output())
            }
        });
    }

    /// The control plane and stepdown, which all work in the temporary folder.
    fn servers(&self) -> usize {
        let folder = self.folder.path().canonicalize().unwrap();
        let working_folders = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|process| fs::read_link(process.ok()?.path().join("cwd")).ok());
        working_folders
            .filter(|working| working.starts_with(&folder))
            .count()
    }

    /// Signals the whole job, as a terminal does.
    fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} -- -{}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    fn wait(&mut self) -> ExitStatus {
        let status = wait_for("the demo to end", || self.child.try_wait().unwrap());
        wait_until("its servers to end", || self.servers() == 0);
        status
    }

    fn assert_ends_cleanly(mut self) {
        assert!(self.wait().success(), "{}", self.output());
        for name in ["home", "tmp"] {
            let left: Vec<_> = fs::read_dir(self.folder.path().join(name))
                .unwrap()
                .collect();
            assert!(left.is_empty(), "{left:?}");
        }
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn the_demo_plays_to_its_end_and_cleans_up() {
    let demo = Demo::start(&[]);
    for phrase in [
        "ingester-zone-a scaled",
        "ingester-zone-a-1: DELETE",
        "no-downscale=true",
        "zone-c-2 is ready again",
        "ingester-zone-c serverside-applied",
        "3. ingester-zone-c to 1",
        "ingester-zone-c  #  1 ready",
        "These pods are a real etcd",
        "etcd-2 leads, and a client is writing",
        "etcd scaled",
        "etcd-2 is no longer a member",
        "its pod has gone",
        "Every acknowledged key was read back",
        "is stopped",
    ] {
        demo.wait_for_output(phrase);
    }
    demo.assert_ends_cleanly();
}

#[test]
fn the_commands_that_dev_prints_and_those_of_the_tutorial_work_until_ctrl_c() {
    let demo = Demo::start(&["dev"]);
    demo.wait_for_output("Ctrl-C stops everything");
    assert_eq!(demo.servers(), 4);

    let commands: Vec<_> = demo
        .output()
        .lines()
        .filter(|line| line.starts_with("  "))
        .map(str::to_owned)
        .collect();
    let pasted = Command::new("sh")
        .args(["-ec", &commands.join("\n")])
        .current_dir(ROOT)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", demo.folder.path())
        .output()
        .unwrap();
    let answers = String::from_utf8_lossy(&pasted.stdout);
    assert!(
        pasted.status.success(),
        "{}",
        String::from_utf8_lossy(&pasted.stderr)
    );
    for phrase in [
        "ingester-zone-a scaled",
        "it has the label 'grafana.com/no-downscale=true'",
        "# TYPE",
    ] {
        assert!(answers.contains(phrase), "{answers}");
    }
    demo.wait_for_output("ingester-zone-a-2");

    tutorial::follow(demo.folder.path(), &commands[0], || demo.output());

    demo.signal("INT");
    demo.assert_ends_cleanly();
}

#[test]
fn ctrl_c_during_start_up_cleans_up() {
    let demo = Demo::start(&[]);
    wait_until("the first servers", || demo.servers() >= 2);
    demo.signal("INT");
    demo.assert_ends_cleanly();
}

#[test]
fn the_servers_end_even_if_the_demo_is_killed_outright() {
    let mut demo = Demo::start(&["dev"]);
    wait_until("the first servers", || demo.servers() >= 2);
    demo.signal("KILL");
    assert!(!demo.wait().success());
}
