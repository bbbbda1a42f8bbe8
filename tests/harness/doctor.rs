//! Runs `stepdown doctor --probe`.

use serde_json::Value;

use super::process::isolated;
use super::{Fixture, eventually, items, text};

impl Fixture {
    /// Returns a line for each finding of the probes, and for each reason why they could not tell.
    pub fn probe_as(&self, kubeconfig: &std::path::Path) -> Vec<String> {
        let output = isolated(&self.launch().binary, self.cluster().folder())
            .env("KUBECONFIG", kubeconfig)
            .args(["doctor", "--probe", "-n", self.namespace(), "-o", "json"])
            .output()
            .expect("run stepdown doctor");
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let findings = items(&report, "/findings")
            .iter()
            .filter(|finding| matches!(text(finding, "/code"), "endpoint-wrong" | "pod-prepared"))
            .map(|finding| {
                ["/code", "/problem", "/fix"]
                    .map(|field| text(finding, field))
                    .join(": ")
            });
        let unchecked = items(&report, "/unchecked")
            .iter()
            .filter(|unchecked| unchecked["check"] == "probe")
            .map(|unchecked| format!("not checked: {}", text(unchecked, "/reason")));
        findings.chain(unchecked).collect()
    }

    /// Waits until the administrator's probes give one line for each of these phrases, and returns the lines.
    #[track_caller]
    pub fn probes_say(&self, phrases: &[&str]) -> Vec<String> {
        eventually(&format!("the probes to say {phrases:?}"), || {
            let lines = self.probe_as(&self.cluster().kubeconfig());
            let mut pairs = lines.iter().zip(phrases);
            if lines.len() == phrases.len() && pairs.all(|(line, phrase)| line.contains(phrase)) {
                Ok(lines)
            } else {
                Err(format!("{lines:#?}"))
            }
        })
    }

    /// Runs the kubectl command with which a finding ends.
    #[track_caller]
    pub fn apply_fix(&self, line: &str) {
        let (_, arguments) = line.split_once("kubectl ").expect("a command");
        self.kubectl(arguments).run().succeeds();
    }
}
