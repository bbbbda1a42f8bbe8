//! The [`Verdict`] that every webhook route returns, and the AdmissionReview that carries it back
//! to the API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;

use crate::{model::text::excerpt, policy::refusal::Refusal};

/// The limit on a warning's length. The API server drops a warning that holds a control character,
/// and cuts them all once they total 4,096 characters.
const WARNING_CHARS: usize = 2000;
/// The room reserved for an encoded answer, which is enough for most.
const USUAL_BYTES: usize = 512;

/// A route's answer to one review.
#[derive(Debug)]
pub struct Verdict {
    /// The `reason` label of the decisions metric. It must be one of a fixed few values.
    pub reason: &'static str,
    /// Why the request is denied, or `None` if it is allowed.
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
    pub patch: Option<json_patch::Patch>,
}

/// The status that a denied request's client sees.
#[derive(Debug)]
pub struct Denial {
    pub code: u16,
    pub message: String,
    /// The seconds after which a retry may succeed.
    pub retry_after: Option<u64>,
}

impl Verdict {
    pub fn allow(reason: &'static str) -> Self {
        Self {
            reason,
            denial: None,
            warnings: Vec::new(),
            patch: None,
        }
    }

    pub fn deny(
        reason: &'static str,
        code: u16,
        message: String,
        retry_after: Option<u64>,
    ) -> Self {
        Self {
            denial: Some(Denial {
                code,
                message: without_immutability(message),
                retry_after,
            }),
            ..Self::allow(reason)
        }
    }

    /// Denies `what`, which names the request, for this reason.
    pub fn refuse(what: &str, refusal: &Refusal) -> Self {
        Self::deny(
            refusal.label(),
            refusal.code(),
            refusal.denying(what),
            refusal.retry_after(),
        )
    }

    /// Takes away the hint on which a client would resend the request by itself.
    pub fn without_resend(mut self) -> Self {
        if let Some(denial) = &mut self.denial {
            denial.retry_after = None;
        }
        self
    }

    /// Turns a refusal that is only for now into a warning. One refused dry run would keep Flux or
    /// Argo CD from applying or comparing any object at all.
    pub fn passing_if_temporary(mut self) -> Self {
        let Some(denial) = self.denial.take_if(|denial| denial.code == 429) else {
            return self;
        };
        self.reason = "lenient-dry-run";
        self.warn([format!(
            "this change would be refused for now: {}",
            denial.message
        )])
    }

    /// Adds warnings for the client, each made safe and short enough for the API server to pass on.
    pub fn warn(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(
            warnings
                .into_iter()
                .map(|warning| excerpt(&warning, WARNING_CHARS)),
        );
        self
    }

    /// Encodes the AdmissionReview that answers the request with this uid.
    pub fn encode(&self, api_version: &str, uid: &str) -> serde_json::Result<Vec<u8>> {
        let patch_json = self.patch.as_ref().map(serde_json::to_vec).transpose()?;
        let patch = patch_json.map(|json| STANDARD.encode(json));
        let status = self.denial.as_ref().map(|denial| Status {
            code: denial.code,
            reason: match denial.code {
                400 => "BadRequest",
                403 => "Forbidden",
                409 => "Conflict",
                429 => "TooManyRequests",
                _ => "InternalError",
            },
            message: &denial.message,
            details: denial.retry_after.map(|retry_after_seconds| Details {
                retry_after_seconds,
            }),
        });
        let patch_type = patch.is_some().then_some("JSONPatch");
        let response = Response {
            uid,
            allowed: status.is_none(),
            status,
            warnings: &self.warnings,
            patch,
            patch_type,
        };
        let document = Document {
            api_version,
            kind: "AdmissionReview",
            response,
        };
        let mut json = Vec::with_capacity(USUAL_BYTES);
        serde_json::to_writer(&mut json, &document)?;
        Ok(json)
    }
}

/// With `force`, Flux deletes an object if a refusal says that a field is immutable. A message can
/// quote a pod or the API server, so it may say anything.
fn without_immutability(message: String) -> String {
    if !message.contains("immutable") {
        return message;
    }
    let words: Vec<_> = message.split_whitespace().collect();
    words
        .join(" ")
        .replace("is immutable", "is unchangeable")
        .replace("immutable field", "unchangeable field")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'a str>,
}

#[derive(Serialize)]
struct Status<'a> {
    code: u16,
    reason: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    retry_after_seconds: u64,
}
