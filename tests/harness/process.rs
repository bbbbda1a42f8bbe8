//! Child processes that log to a file and end with their owner.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use super::wait_for;

/// Finds a program in `.tools/bin`, then on `PATH`.
pub(super) fn program(name: &str) -> PathBuf {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::iter::once(tools)
        .chain(std::env::split_paths(&path))
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
        .unwrap_or_else(|| {
            panic!("{name} is neither in .tools/bin nor on PATH: run scripts/get-tools {name}")
        })
}

/// A command that sees none of the user's home, kubeconfig or proxy settings.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", home)
        .current_dir(home)
        .stdin(Stdio::null());
    for kept in ["PATH", "LLVM_PROFILE_FILE", "RUST_BACKTRACE"] {
        command.envs(std::env::var_os(kept).map(|value| (kept, value)));
    }
    command
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).expect("create a log file");
        command
            .stdout(file.try_clone().expect("share the log file"))
            .stderr(file);
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("start {}: {error}", command.get_program().display()));
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything written to standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("ask for a child's status")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.exited())
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exited() {
            panic!(
                "the process behind {} ended with {status}:\n{}",
                self.log.display(),
                self.output()
            );
        }
    }

    /// Sends a signal by name, such as `TERM`.
    pub fn signal(&mut self, name: &str) {
        // Until it has been waited for, the id cannot belong to another process.
        self.assert_running();
        let sent = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()])
            .status();
        assert!(sent.is_ok_and(|status| status.success()), "send SIG{name}");
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert!(self.wait().success(), "{}", self.output());
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        // Both fail only if the process has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The cores that this process may run on.
pub fn allowed_cores() -> Vec<u32> {
    let allowed = status_field(std::process::id(), "Cpus_allowed_list");
    let expand = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().expect("a core")..=last.parse().expect("a core")
    };
    allowed.split(',').flat_map(expand).collect()
}

pub fn status_field(process: u32, name: &str) -> String {
    let status =
        std::fs::read_to_string(format!("/proc/{process}/status")).expect("a running process");
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value
        .unwrap_or_else(|| panic!("process {process} has no {name}"))
        .trim()
        .to_owned()
}

/// The scheduler's count of user and system time, over all threads of a process.
pub fn cpu_time(process: u32) -> std::time::Duration {
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).expect("the process must be running");
    let counts = threads
        .flatten()
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    let nanoseconds = counts
        .filter_map(|counts| counts.split(' ').next()?.parse::<u64>().ok())
        .sum();
    assert_ne!(
        nanoseconds, 0,
        "this kernel does not count a thread's time in schedstat"
    );
    std::time::Duration::from_nanos(nanoseconds)
}
