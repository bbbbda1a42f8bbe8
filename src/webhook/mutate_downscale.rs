//! `/admission/mutate-downscale`: holds scale-downs that are to happen later, cancels them, and stamps
//! `last-downscale` within a direct update.
//!
//! It has no side effect. All that it does is in its patch, which counts only if the request is stored.
//! Whatever it lets pass, the validating webhook judges next.

use std::sync::Arc;

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use super::{
    client::Authorship,
    envelope::{Admission, Route},
    owners,
    scaling::{Edit, PartialObject, Scaling},
    verdict::Verdict,
};
use crate::{
    disruption::scale_down::{Held, ScaleDowns},
    model::{
        ledger::{Basis, LedgerName, whole_second},
        names::first_few,
        settings::LAST_DOWNSCALE,
        target::{self, Annotations, Target},
        workload::Workload,
    },
    policy::{self, refusal::Refusal, start},
};

pub struct MutateDownscale {
    pub scale_downs: Arc<ScaleDowns>,
}

impl Route for MutateDownscale {
    const NAME: &'static str = "mutate-downscale";
    const REFUSED: &'static str = "downscale refused";
    type Object = PartialObject;

    async fn decide(&self, admission: &Admission<'_, PartialObject>) -> Verdict {
        let scaling = match Scaling::of(admission) {
            Ok(scaling) if scaling.key.kind.is_stateful() => scaling,
            Ok(_) => return Verdict::allow("other-kind"),
            Err(verdict) => return verdict,
        };
        let keeps_count = scaling.from == scaling.to;
        // A scale-up needs no patch. The stored count shows that the target has been overtaken.
        if !keeps_count && !scaling.removes_pods() {
            return Verdict::allow("no-pod-departs");
        }
        let authorship = match Authorship::of(&scaling) {
            Ok(authorship) => authorship,
            Err(verdict) => return verdict,
        };
        let edit = match scaling.edit() {
            Ok(edit) => edit,
            Err(verdict) => return verdict,
        };
        // These are boxed, so that the reviews that never get here do not carry their state around.
        if keeps_count {
            Box::pin(self.cancel(&edit, authorship)).await
        } else {
            let held = Box::pin(self.hold(&edit, authorship)).await;
            held.unwrap_or_else(|refusal| edit.scaling.refuse(&refusal))
        }
    }
}

impl MutateDownscale {
    /// Puts the count back and stores the target instead, if this scale-down is to happen later.
    /// Any other one passes, with a stamp.
    async fn hold(&self, edit: &Edit<'_>, authorship: Authorship) -> Result<Verdict, Refusal> {
        let scale_downs = &self.scale_downs;
        if edit.scaling.claims_to_be_ours() {
            return Ok(self.stamp(edit));
        }
        let (old, new) = edit.sets(&scale_downs.services).await?;
        let spelling = || scale_downs.spelling_warnings(&old);
        let Held {
            target,
            outcome,
            calls,
        } = match scale_downs.hold(&old, &new, &authorship.client) {
            Ok(Some(held)) => held,
            Ok(None) => return Ok(self.stamp(edit)),
            Err(refusal) => return Ok(edit.scaling.refuse(&refusal).warn(spelling())),
        };
        let mut operations = vec![add(["spec", "replicas"], json!(old.shape.replicas))];
        let is_scale = edit.scaling.is_scale;
        let changes = target::storing(if is_scale { &old } else { &new }, target.as_ref());
        // A Scale has no annotations, so its target is stored as a receipt in `managedFields`.
        let needs_receipt = is_scale && (old.receipt.is_some() || !changes.is_empty());
        operations.push(set_owners(
            authorship,
            target.as_ref().filter(|_| needs_receipt),
        ));
        if !is_scale {
            operations.extend(annotate(edit, changes));
        }
        let reason = if target.is_some() { "deferred" } else { "held" };
        Ok(patched(reason, operations)
            .warn([outcome])
            .warn(spelling())
            .warn(calls.filter(|_| edit.scaling.admission.request.dry_run)))
    }

    /// A request that states the current count takes a target back.
    async fn cancel(&self, edit: &Edit<'_>, authorship: Authorship) -> Verdict {
        let name = &edit.scaling.key.name;
        let operations = if edit.scaling.is_scale {
            match edit.sets(&self.scale_downs.services).await {
                Ok((set, _)) if self.has_target(&set) => {
                    let cancel = Target::new(&set, set.shape.replicas);
                    vec![set_owners(authorship, Some(&cancel))]
                }
                Ok(_) => Vec::new(),
                Err(refusal) => {
                    let message = format!(
                        "a deferred scale-down of {name} cannot be cancelled because {}",
                        refusal.message()
                    );
                    return Verdict::deny(refusal.label(), 429, message, refusal.retry_after());
                }
            }
        } else if policy::target::is_reverted_by(&edit.new, &authorship.client) {
            annotate(edit, target::storing(&edit.new, None))
        } else {
            Vec::new()
        };
        if operations.is_empty() {
            return Verdict::allow("no-pod-departs");
        }
        patched("cancelled", operations)
            .warn([format!("the deferred scale-down of {name} is cancelled")])
            .warn(self.past_no_return(edit))
    }

    /// The warning that a cancel comes too late for some pods, if it does.
    fn past_no_return(&self, edit: &Edit<'_>) -> Option<String> {
        let Scaling { admission, key, .. } = &edit.scaling;
        let cache = &self.scale_downs.services.cache;
        let pods = cache.read(&admission.request.namespace, |index| {
            let records = index.ledgers.records(key);
            let ordinals = records.flat_map(|(_, record)| record.past_no_return());
            first_few(ordinals.map(|ordinal| key.pod(ordinal)))
        });
        (!pods.is_empty()).then(|| {
            format!("these pods are past the point of no return, and go all the same: {pods}")
        })
    }

    /// Whether the set has a target, or a drain from ledger format 1 that is about to get one.
    fn has_target(&self, set: &Workload) -> bool {
        let has_drain = || {
            let services = &self.scale_downs.services;
            services.view(&set.namespace, &LedgerName::of(set), |view| {
                let mut deferrals = view.records(&set.key).filter_map(|record| record.deferred);
                deferrals.any(|deferral| deferral.basis == Basis::Ledger)
            })
        };
        match Target::of(set) {
            Ok(Some(target)) => target.why_void(set).is_none(),
            Ok(None) => has_drain(),
            Err(_) => true,
        }
    }

    /// Adds `last-downscale` to a direct update. The stamp is stored with the change or not at all, so
    /// it never tells of a scale-down that did not happen.
    fn stamp(&self, edit: &Edit<'_>) -> Verdict {
        // Such a change may turn out to remove no pod. If it does remove one, the stamp follows the
        // commit.
        let is_unsure = start::is_in_question(&edit.old, &edit.scaling.to);
        if edit.scaling.is_scale
            || is_unsure
            || self.scale_downs.zone_tracker.is_some()
            || edit.old.settings.prepares() != Ok(true)
        {
            return Verdict::allow("unchanged");
        }
        let now = whole_second(self.scale_downs.services.process.wall());
        let stamp = Annotations::from([(LAST_DOWNSCALE, Some(now.to_string()))]);
        patched("stamped", annotate(edit, stamp))
    }
}

fn add<const N: usize>(path: [&str; N], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(path),
        value,
    })
}

fn annotate(edit: &Edit<'_>, changes: Annotations) -> Vec<PatchOperation> {
    if !edit.new_has_annotations && !changes.is_empty() {
        return vec![add(["metadata", "annotations"], json!(changes))];
    }
    let operation = |(key, value): (&str, Option<String>)| {
        let path = ["metadata", "annotations", key];
        match value {
            Some(value) => add(path, json!(value)),
            None => PatchOperation::Remove(RemoveOperation {
                path: PointerBuf::from_tokens(path),
            }),
        }
    };
    changes.into_iter().map(operation).collect()
}

fn set_owners(authorship: Authorship, receipt: Option<&Target>) -> PatchOperation {
    let entries = owners::with_receipt(authorship.managed_fields, receipt);
    add(["metadata", "managedFields"], entries.into())
}

fn patched(reason: &'static str, operations: Vec<PatchOperation>) -> Verdict {
    Verdict {
        patch: Some(Patch(operations)),
        ..Verdict::allow(reason)
    }
}
