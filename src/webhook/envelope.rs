//! What every route shares: the limits, the deadline, the echo of version and uid, the recovery
//! from a panic, the log and the metric.

use std::{panic::AssertUnwindSafe, time::Duration};

use axum::{
    extract::Request,
    http::header,
    response::{IntoResponse, Response},
};
use futures::FutureExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, timeout_at};

use super::{
    Context,
    body::{self, Rejection},
    client,
    memory::Pools,
    review::{self, Review},
    verdict::Verdict,
};
use crate::{
    model::{duration::parse_go, names::is_dns_label, text::excerpt},
    telemetry::traces,
};

/// `?timeout=` is rounded up to whole seconds, so the API server may wait up to this much less than it says.
const ROUNDING: Duration = Duration::from_secs(1);
/// The HorizontalPodAutoscaler has five workers for the whole cluster, and each waits for our answer.
const TIME_FOR_AN_AUTOSCALER: Duration = Duration::from_millis(1500);
const LOGGED_CHARS: usize = 256;

/// One webhook, which turns a review into a verdict.
pub trait Route: Send + Sync + 'static {
    /// The last segment of its path.
    const NAME: &'static str;
    /// The log message for a denial.
    const REFUSED: &'static str;
    /// The few fields of each object that settle most reviews. Only these are parsed at first.
    type Object: DeserializeOwned + Send + Sync;

    fn decide(
        &self,
        admission: &Admission<'_, Self::Object>,
    ) -> impl Future<Output = Verdict> + Send;
}

/// One review, in a namespace that we watch.
pub struct Admission<'a, T> {
    pub request: &'a review::Request<T>,
    body: &'a [u8],
    pub deadline: Instant,
    pub is_autoscaler: bool,
}

impl<T> Admission<'_, T> {
    /// Parses the review again, for more of its objects than [`Route::Object`] holds. The error is
    /// the verdict on objects that cannot be read.
    pub fn parse_as<U: DeserializeOwned>(&self) -> Result<review::Request<U>, Verdict> {
        match Review::parse(self.body) {
            Ok(review) => Ok(review.request),
            Err(rejection) => Err(undecodable(&rejection)),
        }
    }
}

/// Answers one HTTP request to a route.
pub async fn serve<R: Route>(
    route: &R,
    context: &Context,
    pools: &Pools,
    request: Request,
) -> Response {
    match answer(route, context, pools, request).await {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(rejection) => {
            tracing::info!(route = R::NAME, reason = %rejection, "request rejected");
            context.metrics.decision(R::NAME, "rejected", "bad-request");
            rejection.into_response()
        }
    }
}

async fn answer<R: Route>(
    route: &R,
    context: &Context,
    pools: &Pools,
    request: Request,
) -> Result<Vec<u8>, Rejection> {
    let arrived = Instant::now();
    let mut deadline = arrived + time_to_work(context.request_timeout, request.uri().query());
    let mut charge = pools.open();
    let body = body::read(request, &mut charge, deadline).await?;
    match Review::<R::Object>::parse(&body) {
        Ok(review) => {
            let is_autoscaler = client::is_autoscaler(&review.request);
            if is_autoscaler {
                deadline = deadline.min(arrived + TIME_FOR_AN_AUTOSCALER);
            }
            let verdict = decide(
                route,
                context,
                &Admission {
                    request: &review.request,
                    body: &body,
                    deadline,
                    is_autoscaler,
                },
            )
            .await;
            reply::<R, _>(context, &review, &verdict)
        }
        // If only an object is at fault, the review can still be answered by its uid.
        Err(rejection) => reply::<R, _>(
            context,
            &Review::<IgnoredAny>::parse(&body)?,
            &undecodable(&rejection),
        ),
    }
}

/// The verdict on a review that is valid JSON, but lacks something that we need.
pub fn malformed(why: &str) -> Verdict {
    undecodable(&Rejection::Malformed(why.into()))
}

fn undecodable(rejection: &Rejection) -> Verdict {
    Verdict::deny(
        "bad-object",
        400,
        format!("stepdown cannot judge the change, because {rejection}"),
        None,
    )
}

async fn decide<R: Route>(
    route: &R,
    context: &Context,
    admission: &Admission<'_, R::Object>,
) -> Verdict {
    let namespace = &admission.request.namespace;
    if !is_dns_label(namespace) {
        return malformed("its request has no valid namespace");
    }
    if !context.scopes.iter().any(|scope| scope.covers(namespace)) {
        return Verdict::allow("namespace-not-watched").warn([format!(
            "stepdown does not watch the namespace {namespace}, so it has not checked this change"
        )]);
    }
    let failed = |what| {
        format!(
            "stepdown {what} while judging {} in {namespace}. Retry in a moment.",
            excerpt(&admission.request.name, 253)
        )
    };
    let verdict = match timeout_at(
        admission.deadline,
        AssertUnwindSafe(route.decide(admission)).catch_unwind(),
    )
    .await
    {
        Ok(Ok(verdict)) => verdict,
        Ok(Err(_)) => Verdict::deny("panic", 429, failed("met an internal error"), None),
        Err(_) => Verdict::deny("out-of-time", 429, failed("ran out of time"), Some(2)),
    };
    let manager = &admission.request.options.field_manager;
    if admission.request.dry_run && context.lenient_managers.contains(manager) {
        verdict.passing_if_temporary()
    } else if admission.is_autoscaler {
        // A resend would keep a worker busy, and ask for a count that may no longer be wanted. The
        // autoscaler asks again at its next sync.
        verdict.without_resend()
    } else {
        verdict
    }
}

/// Counts, traces and logs the verdict, and encodes it.
fn reply<R: Route, T>(
    context: &Context,
    review: &Review<T>,
    verdict: &Verdict,
) -> Result<Vec<u8>, Rejection> {
    let request = &review.request;
    let outcome = if verdict.denial.is_some() {
        "denied"
    } else {
        "allowed"
    };
    context.metrics.decision(R::NAME, outcome, verdict.reason);
    traces::annotate(&[
        (traces::REVIEW, &request.uid),
        ("k8s.namespace.name", &request.namespace),
        ("stepdown.object", &request.name),
        ("stepdown.outcome", outcome),
        ("stepdown.reason", verdict.reason),
    ]);
    if let Some(denial) = &verdict.denial {
        tracing::warn!(
            route = R::NAME,
            uid = excerpt(&request.uid, LOGGED_CHARS),
            user = excerpt(&request.user_info.username, LOGGED_CHARS),
            dry_run = request.dry_run,
            code = denial.code,
            reason = denial.message,
            "{}",
            R::REFUSED
        );
    }
    verdict
        .encode(review.api_version, &request.uid)
        .map_err(|error| Rejection::Malformed(error.to_string()))
}

/// How long a review may take: nine tenths of our own limit, or less if the API server says that it
/// will not wait that long.
fn time_to_work(limit: Duration, query: Option<&str>) -> Duration {
    let asked = form_urlencoded::parse(query.unwrap_or_default().as_bytes())
        .find(|(key, _)| key == "timeout");
    let asked = asked
        .and_then(|(_, value)| parse_go(&value).ok())
        .filter(|asked| !asked.is_zero());
    let theirs = asked.map_or(Duration::MAX, |asked| {
        asked.saturating_sub(ROUNDING).max(asked / 2)
    });
    (limit / 10 * 9).min(theirs)
}
