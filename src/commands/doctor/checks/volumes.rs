//! Checks what becomes of a pod's volumes when it is scaled away. An application that flushes as it
//! stops needs them kept, and one whose members are removed for good needs them deleted.

use super::{Facts, application::Application};
use crate::{
    commands::{
        doctor::{
            inventory::Set,
            report::{Code, Report},
        },
        json::{items, text},
    },
    model::{plan::Stage, settings::CHECK_EXIT},
};

const FIELD: &str = "spec.persistentVolumeClaimRetentionPolicy.whenScaled";
/// The built-in plans whose last call only sets a marker, so that the upload happens at SIGTERM.
const FLUSHING_PLANS: [&str; 3] = ["loki-ingester", "mimir-ingester", "mimir-ingest-storage"];

pub fn check(facts: &Facts<'_>, report: &mut Report) {
    for set in &facts.sets {
        if set.forbids_downscale() {
            continue;
        }
        if set.model.claim_templates.is_empty() {
            check_empty_dir(set, report);
            continue;
        }
        let pointer = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
        let deletes = text(&set.object.json, pointer) == "Delete";
        let plan = facts.drain_plans.for_scale_down(set);
        if plan.has_stage(Stage::Remove) {
            if !deletes {
                report.find(
                    Code::VolumeKept,
                    set.object,
                    "Its drain plan removes a member for good, but the member's volume is kept. \
                     When the set grows again, a pod starts on that volume and cannot rejoin.",
                    format!("Set {FIELD} to Delete."),
                );
            }
        } else if deletes && let Some(fix) = fix_for_late_flush(set) {
            report.find(
                Code::VolumeDeleted,
                set.object,
                "A pod's volume is deleted as soon as the pod is scaled away. If the pod fails to \
                 flush its data as it stops, that data is lost for good.",
                fix,
            );
        }
    }
}

/// An `emptyDir` goes with its pod, just as a claim does under `whenScaled: Delete`.
fn check_empty_dir(set: &Set<'_>, report: &mut Report) {
    let volumes = items(&set.object.json, "/spec/template/spec/volumes");
    let has = |source: &str| volumes.iter().any(|volume| volume.get(source).is_some());
    let has_lasting_volume = ["persistentVolumeClaim", "hostPath", "nfs", "csi"]
        .into_iter()
        .any(has);
    let flushes = Application::of(set).is_some_and(Application::flushes_at_exit);
    if flushes && set.model.key.kind.is_stateful() && has("emptyDir") && !has_lasting_volume {
        report.find(
            Code::VolumeDeleted,
            set.object,
            "Its pods keep their data in an emptyDir. If a pod fails to flush its data as it stops, \
             that data is lost for good.",
            "Give the set a volumeClaimTemplate, by turning persistence on in its chart.",
        );
    }
}

/// Returns the fix if the set's pods may still have data to upload when they are told to stop.
fn fix_for_late_flush(set: &Set<'_>) -> Option<String> {
    let retain = format!("Set {FIELD} to Retain, and delete claims after a clean scale-down.");
    let application = Application::of(set);
    let flushes = application.is_some_and(Application::flushes_at_exit)
        || set
            .drain_plan()
            .is_some_and(|name| FLUSHING_PLANS.contains(&name));
    // An endpoint may acknowledge first and flush later, whereas a plan can wait for the flush.
    let may_flush = application.is_none()
        && set.prepares()
        && set.drain_plan().is_none()
        && set.model.settings.checks_exit() != Ok(false);
    if flushes {
        Some(retain)
    } else {
        may_flush.then(|| {
            format!(
                "{retain} If a pod has nothing left to flush once it has acknowledged, set \
                 {CHECK_EXIT} to \"false\" instead."
            )
        })
    }
}
