//! `/admission/prepare-downscale`: holds a scale-down until its pods have acknowledged.
//!
//! It never returns a patch, so it may be registered as validating or as mutating.

use std::sync::Arc;

use super::{
    envelope::{Admission, Route},
    old_kruise,
    scaling::{Edit, PartialObject, Scaling},
    verdict::Verdict,
};
use crate::{
    disruption::scale_down::ScaleDowns,
    policy::{admit::Purpose, refusal::Refusal},
};

pub struct PrepareDownscale {
    pub scale_downs: Arc<ScaleDowns>,
}

impl Route for PrepareDownscale {
    const NAME: &'static str = "prepare-downscale";
    const REFUSED: &'static str = "downscale refused";
    type Object = PartialObject;

    async fn decide(&self, admission: &Admission<'_, PartialObject>) -> Verdict {
        match Scaling::of(admission).and_then(Scaling::shrink) {
            // Boxed, so that the many reviews that never get here do not carry its state around.
            Ok(shrink) => Box::pin(prepare(&self.scale_downs, &shrink))
                .await
                .unwrap_or_else(|refusal| shrink.scaling.refuse(&refusal)),
            Err(verdict) => verdict,
        }
    }
}

async fn prepare(scale_downs: &ScaleDowns, shrink: &Edit<'_>) -> Result<Verdict, Refusal> {
    let Scaling { admission, key, .. } = &shrink.scaling;
    if !key.kind.is_stateful() {
        let warning = format!(
            "the pods of a {} have no addresses of their own, so they are not prepared",
            key.kind.name()
        );
        return Ok(Verdict::allow("other-kind").warn([warning]));
    }
    // The webhooks are called side by side, so this one must not prepare pods for a write that
    // another refuses.
    old_kruise::check(&scale_downs.services, shrink).await?;
    let (old, new) = shrink.sets(&scale_downs.services).await?;
    scale_downs
        .require_hold(&old, &new, shrink.scaling.claims_to_be_ours())
        .await?;
    let purpose = if shrink.scaling.claims_to_be_a_step() {
        Purpose::Lower
    } else {
        Purpose::Block
    };
    let Some(request) = shrink.request(&scale_downs.services, purpose).await? else {
        return Ok(Verdict::allow("not-labelled"));
    };
    Ok(
        match scale_downs.request(&request, admission.deadline).await {
            Ok(warnings) => Verdict::allow(if request.dry_run {
                "dry-run"
            } else {
                "prepared"
            })
            .warn(warnings),
            Err(refusal) => shrink
                .scaling
                .refuse(&refusal)
                .warn(scale_downs.spelling_warnings(&request.set)),
        },
    )
}
