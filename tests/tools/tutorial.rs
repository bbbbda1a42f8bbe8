//! Follows `docs/tutorial.md` as a reader does, beside a running `make dev`.
//!
//! A `console` block holds commands, each with all that it prints. A `text` block holds lines from
//! the terminal of `make dev`. In both, `…` stands for any text, and neither spacing nor the value
//! of a time counts.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::ROOT;
use crate::harness::eventually;

/// `export` is the line that `make dev` says to paste, and `terminal` returns what it has printed.
pub fn follow(home: &Path, export: &str, terminal: impl Fn() -> String) {
    let page = fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let mut commands = 0;
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            // The caller has started that.
            ("sh", command) => assert_eq!(command, "make dev\n"),
            ("text", shown) => eventually(shown, || has_lines(&terminal(), shown)),
            ("console", session) => {
                for (command, shown) in steps(session) {
                    check(home, export, &command, &shown);
                    commands += 1;
                }
            }
            (language, _) => panic!("nothing checks a block of {language:?}"),
        }
    }
    assert!(commands >= 10, "only {commands} commands were found");
}

/// Splits a session into its commands, each with the output that is shown for it.
fn steps(session: &str) -> Vec<(String, String)> {
    let mut steps: Vec<(String, String)> = Vec::new();
    for line in session.replace("\\\n", " ").lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push((command.to_owned(), String::new()));
        } else {
            let (_, shown) = steps.last_mut().expect("a command before any output");
            shown.push_str(line);
            shown.push('\n');
        }
    }
    steps
}

fn check(home: &Path, export: &str, command: &str, shown: &str) {
    let attempt = || {
        let output = Command::new("sh")
            .args(["-ec", &format!("exec 2>&1\n{export}\n{command}")])
            .current_dir(ROOT)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        let should_fail = shown.starts_with("Error from server");
        if output.status.success() != should_fail && is_shown_as(&printed, shown) {
            Ok(())
        } else {
            let status = output.status;
            Err(format!(
                "it ended with {status}, and printed:\n{printed}The page shows:\n{shown}"
            ))
        }
    };
    // A reader is slower than the cluster, so a command that only looks may look again. One that
    // changes something must be right the first time.
    let only_looks = ["kubectl get ", "stepdown "]
        .iter()
        .any(|start| command.starts_with(start));
    if only_looks {
        eventually(command, attempt);
    } else if let Err(difference) = attempt() {
        panic!("{command}: {difference}");
    }
}

/// Whether the whole output is what the page shows, which may break its lines elsewhere.
fn is_shown_as(printed: &str, shown: &str) -> bool {
    let [printed, shown] = [printed, shown].map(|text| text.replace('\n', " "));
    let pattern = Regex::new(&format!("^{}$", pattern_of(&shown))).unwrap();
    pattern.is_match(&normalized(&printed))
}

/// Checks that the terminal has these lines in this order. stepdown's log may lie between them.
fn has_lines(terminal: &str, shown: &str) -> Result<(), String> {
    let lines: Vec<_> = shown.lines().map(pattern_of).collect();
    let pattern = Regex::new(&format!("(?m)^{}$", lines.join("\n(?:.*\n)*"))).unwrap();
    if pattern.is_match(&normalized(terminal)) {
        Ok(())
    } else {
        Err(terminal.to_owned())
    }
}

fn pattern_of(shown: &str) -> String {
    regex::escape(&normalized(shown)).replace('…', ".*")
}

/// Evens out what differs from run to run: timestamps, ages and the widths of columns.
fn normalized(text: &str) -> String {
    let time = Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\b(\d+[hms])+\b").unwrap();
    let lines: Vec<_> = time
        .replace_all(text, "TIME")
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    lines.join("\n")
}

#[test]
fn output_may_differ_from_the_page_only_in_times_spacing_and_what_is_elided() {
    let shown = "store  3/3  9s\nrefused: … full\n";
    assert!(is_shown_as("store 3/3 1m2s\nrefused: disk full\n", shown));
    for printed in [
        "store 2/3 9s\nrefused: disk full\n",
        "store 3/3 9s\n",
        "store 3/3 9s\nrefused: disk full\nand more\n",
    ] {
        assert!(!is_shown_as(printed, shown), "{printed}");
    }
    assert!(has_lines("a\nlog\nb\n", "a\nb\n").is_ok());
    assert!(has_lines("b\nlog\na\n", "a\nb\n").is_err());
}
