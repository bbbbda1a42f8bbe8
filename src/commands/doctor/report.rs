//! The doctor's report: what the checks found, and what they could not look at. Users' scripts rely
//! on its JSON and on its codes, so both must stay as they are.

use serde::Serialize;

use super::inventory::Object;
use crate::model::text::excerpt;

const LONGEST_TEXT: usize = 800;
/// A new finding is dropped if it repeats one of this many findings before it.
const REPEAT_WINDOW: usize = 32;
/// One object can have a million faulty values, which nobody would read and which would fill the memory.
pub const MOST_FINDINGS: usize = 10_000;

/// Defines [`Code`] from one list, so that the text and the JSON spell each code alike.
macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Code {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    NotInstalled = "not-installed",
    FlagsInvalid = "flags-invalid",
    NoReadyReplica = "no-ready-replica",
    ReplicasUncoordinated = "replicas-uncoordinated",
    NamespaceNotWatched = "namespace-not-watched",
    RbacMissing = "rbac-missing",
    CrdMissing = "crd-missing",
    RegistrationMissing = "registration-missing",
    RegistrationOmitsScale = "registration-omits-scale",
    RegistrationObjectSelector = "registration-object-selector",
    RegistrationIgnoresFailures = "registration-ignores-failures",
    RegistrationOrder = "registration-order",
    RegistrationService = "registration-service",
    CaBundle = "ca-bundle",
    CertificateName = "certificate-name",
    CertificateInvalid = "certificate-invalid",
    WebhookUnreachable = "webhook-unreachable",
    WebhookBypassed = "webhook-bypassed",
    ServiceNotHeadless = "service-not-headless",
    SettingInvalid = "setting-invalid",
    SettingMisspelt = "setting-misspelt",
    SettingIgnored = "setting-ignored",
    AutoscalerConflict = "autoscaler-conflict",
    BudgetInvalid = "budget-invalid",
    BudgetOverlap = "budget-overlap",
    DrainPlanInvalid = "drain-plan-invalid",
    DrainPlanUnusable = "drain-plan-unusable",
    ServiceTargetPort = "service-target-port",
    GroupNotOnDelete = "group-not-on-delete",
    GroupUnprepared = "group-unprepared",
    MirrorUnresolvable = "mirror-unresolvable",
    MirrorSetsReplicas = "mirror-sets-replicas",
    BudgetUndercut = "budget-undercut",
    GuardWithoutBudget = "guard-without-budget",
    VolumeDeleted = "volume-deleted",
    VolumeKept = "volume-kept",
    PodCaMissing = "pod-ca-missing",
    GroupMissing = "group-missing",
    DrainPlanMismatch = "drain-plan-mismatch",
    EndpointWrong = "endpoint-wrong",
    PodPrepared = "pod-prepared",
    NotAString = "not-a-string",
}

/// The overall result, ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Healthy,
    /// Nothing was found, but something that should have been checked was not.
    Unknown,
    Unhealthy,
}

/// One problem with one object, and how to fix it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub code: Code,
    /// The object, written as `Kind/name`.
    pub object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The file and the document that the object was read from, if any.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    pub problem: String,
    pub fix: String,
}

/// A check that was not made, and the reason.
#[derive(Debug, PartialEq, Serialize)]
pub struct Unchecked {
    pub check: &'static str,
    pub reason: String,
}

/// The outcome of all checks. All text passes through `excerpt` on its way in, so that no output
/// format can carry a terminal escape.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub verdict: Health,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// What the dry runs and the probes proved.
    #[serde(skip)]
    pub proofs: Vec<String>,
}

fn clean(text: impl AsRef<str>) -> String {
    excerpt(text.as_ref(), LONGEST_TEXT)
}

impl Report {
    /// Records a finding, which makes the installation unhealthy.
    pub fn find(
        &mut self,
        code: Code,
        object: &Object,
        problem: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) {
        if self.findings.len() >= MOST_FINDINGS {
            let reason = format!("only the first {MOST_FINDINGS} are listed");
            return self.skip("findings", reason);
        }
        let finding = Finding {
            code,
            object: clean(object.to_string()),
            namespace: clean(object.namespace()),
            source: clean(&object.source),
            problem: clean(problem),
            fix: clean(fix),
        };
        // Several webhooks of one configuration often share a fault. They are checked one after
        // another, so only the latest findings need to be searched for a repeat.
        let mut latest = self.findings.iter().rev().take(REPEAT_WINDOW);
        if !latest.any(|earlier| *earlier == finding) {
            self.findings.push(finding);
        }
        self.verdict = Health::Unhealthy;
    }

    /// Records that a check had nothing to work on. This does not change the overall result.
    pub fn skip(&mut self, check: &'static str, reason: impl AsRef<str>) {
        let unchecked = Unchecked {
            check,
            reason: clean(reason),
        };
        if !self.unchecked.contains(&unchecked) {
            self.unchecked.push(unchecked);
        }
    }

    /// Records that a check applied but could not be made, so that a report without findings no
    /// longer means that the installation is healthy.
    pub fn fail(&mut self, check: &'static str, reason: impl AsRef<str>) {
        self.skip(check, reason);
        self.verdict = self.verdict.max(Health::Unknown);
    }

    /// Records something that a dry run or a probe showed to work.
    pub fn prove(&mut self, proof: impl AsRef<str>) {
        self.proofs.push(clean(proof));
    }

    pub fn exit_code(&self) -> u8 {
        match self.verdict {
            Health::Healthy => 0,
            Health::Unhealthy => 1,
            Health::Unknown => 2,
        }
    }
}
