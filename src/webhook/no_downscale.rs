//! `/admission/no-downscale`: refuses to shrink a labelled workload.

use super::{
    envelope::{Admission, Route},
    scaling::{PartialObject, Scaling},
    verdict::Verdict,
};
use crate::{
    disruption::Services,
    model::{settings::NO_DOWNSCALE, workload::Workload},
    policy::opt_in,
};

pub struct NoDownscale {
    pub services: Services,
}

impl Route for NoDownscale {
    const NAME: &'static str = "no-downscale";
    const REFUSED: &'static str = "downscale refused";
    type Object = PartialObject;

    async fn decide(&self, admission: &Admission<'_, PartialObject>) -> Verdict {
        let shrink = match Scaling::of(admission).and_then(Scaling::shrink) {
            Ok(shrink) => shrink,
            Err(verdict) => return verdict,
        };
        let judge = |workload: &Workload| match opt_in::no_downscale(workload) {
            Ok(()) => Verdict::allow("not-labelled"),
            Err(refusal) => shrink
                .scaling
                .refuse(&refusal)
                .warn(workload.settings.spelling_warning(NO_DOWNSCALE)),
        };
        if !shrink.scaling.is_scale {
            let is_labelled_now = opt_in::no_downscale(&shrink.old).is_ok()
                && opt_in::no_downscale(&shrink.new).is_err();
            let warning = is_labelled_now.then(|| {
                format!("{NO_DOWNSCALE} comes with this change, and forbids only later scale-downs")
            });
            return judge(&shrink.old).warn(warning);
        }
        // A Scale has no labels.
        match shrink.stored(&self.services).await {
            Ok(parent) => judge(&parent),
            Err(refusal) => shrink.scaling.refuse(&refusal),
        }
    }
}
