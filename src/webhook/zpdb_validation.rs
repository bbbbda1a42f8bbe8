//! `/admission/zpdb-validation`: checks what the CRD's schema cannot, such as the regex's groups.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    envelope::{Admission, Route},
    verdict::Verdict,
};
use crate::{
    cluster::{cache::Cache, paths::BUDGETS},
    model::{budget::Spec, text::excerpt},
};

pub struct ZpdbValidation {
    pub cache: Arc<Cache>,
}

/// Its spec is not decoded yet, since one that cannot be must not keep itself from being corrected.
#[derive(Deserialize)]
pub struct Budget {
    #[serde(default)]
    spec: Value,
}

impl Budget {
    fn problem(&self) -> Option<String> {
        match Option::<Spec>::deserialize(&self.spec) {
            Ok(spec) => spec.unwrap_or_default().rule().err(),
            Err(error) => Some(format!(
                "invalid spec: {}",
                excerpt(&error.to_string(), 200)
            )),
        }
    }
}

impl Route for ZpdbValidation {
    const NAME: &'static str = "zpdb-validation";
    const REFUSED: &'static str = "budget refused";
    type Object = Budget;

    async fn decide(&self, admission: &Admission<'_, Budget>) -> Verdict {
        let request = admission.request;
        // The first budget may come moments after its CRD.
        if let Some(feed) = self.cache.feed(&request.namespace, BUDGETS) {
            feed.look_again();
        }
        // An invalid budget that is stored already must not block its own labels, finalizers or deletion.
        let changed = request.object.as_ref().filter(|new| {
            request
                .old_object
                .as_ref()
                .is_none_or(|old| old.spec != new.spec)
        });
        match changed.and_then(Budget::problem) {
            Some(problem) => Verdict::deny(
                "invalid",
                400,
                format!("{problem} (in {})", excerpt(&request.name, 253)),
                None,
            ),
            None => Verdict::allow("valid"),
        }
    }
}
