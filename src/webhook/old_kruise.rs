//! `/admission/kruise-v1alpha1`: refuses a write that would remove pods by way of Kruise's old version.
//!
//! That version has neither `ordinals` nor `reserveOrdinals`, so any write through it drops both, and
//! the review shows neither. Only the stored set tells what would be lost.

use super::{
    envelope::{Admission, Route},
    scaling::{Edit, PartialObject, Scaling},
    verdict::Verdict,
};
use crate::{
    disruption::Services,
    model::workload::Kind,
    policy::{refusal::Refusal, start},
};

pub struct OldKruise {
    pub services: Services,
}

impl Route for OldKruise {
    const NAME: &'static str = "kruise-v1alpha1";
    const REFUSED: &'static str = "downscale refused";
    type Object = PartialObject;

    async fn decide(&self, admission: &Admission<'_, PartialObject>) -> Verdict {
        let edit = match Scaling::of(admission).and_then(Scaling::edit) {
            Ok(edit) => edit,
            Err(verdict) => return verdict,
        };
        match check(&self.services, &edit).await {
            Ok(()) => Verdict::allow("no-pod-departs"),
            Err(refusal) => {
                let namespace = &admission.request.namespace;
                let name = &edit.scaling.key.name;
                let what = format!("this write to statefulsets/{name} in {namespace}");
                Verdict::refuse(&what, &refusal)
            }
        }
    }
}

/// Refuses the edit if it came through the old version, and would lose ordinals by that.
pub async fn check(services: &Services, edit: &Edit<'_>) -> Result<(), Refusal> {
    let Scaling { admission, key, .. } = &edit.scaling;
    if key.kind != Kind::AdvancedStatefulSet
        || admission.request.original_resource.version != "v1alpha1"
    {
        return Ok(());
    }
    let stored = edit.stored(services).await?;
    let (_, new) = edit.sets(services).await?;
    start::may_lose_ordinals(&stored, &new)
}
