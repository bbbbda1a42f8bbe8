//! Traces of admission reviews and of the calls that they cause.
//!
//! The functions here make ordinary `tracing` spans, which [`Exporter::layer`] hands to
//! OpenTelemetry. While tracing is off, the log's filter disables their call sites, so none of their
//! fields is worked out.

mod export;
mod settings;
mod transport;

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    time::{Duration, Instant},
};

use http::{HeaderMap, HeaderValue, Method, Request};
use opentelemetry::{
    Context, KeyValue, global,
    trace::{SpanContext, Status, TraceContextExt, get_active_span},
};
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use self::{
    export::Exporter,
    settings::{Settings, Variables},
};
use super::labels;
use crate::{model::text::excerpt, process::lock};

/// The target of the spans that exist only for traces. Their fields stay out of the log.
pub(super) const TARGET: &str = "stepdown::spans";
/// The attribute that ties a review to its calls, even when another replica makes those calls in a
/// trace of its own.
pub const REVIEW: &str = "stepdown.review.uid";
/// The only header that is read or sent. `tracestate` is a caller's free text, which we do not pass
/// on to pods.
const HEADER: &str = "traceparent";
const LONGEST_VALUE: usize = 256;
const REVIEWS_REMEMBERED: usize = 256;
/// How long a review's span can be the parent of later calls. This covers an undo after the grace
/// period, but keeps a drain of hours from growing one trace without end.
const REMEMBERED_FOR: Duration = Duration::from_mins(5);

/// The latest reviews, newest first: each one's uid, its span, and when it was remembered.
static REVIEWS: Mutex<VecDeque<(String, SpanContext, Instant)>> = Mutex::new(VecDeque::new());

/// Starts the span of an incoming review, under the caller's span if it names one. Probes and
/// scrapes get none.
pub fn review<B>(request: &Request<B>) -> Span {
    let path = request.uri().path();
    if !labels::route(path).starts_with("admission") {
        return Span::none();
    }
    let span = info_span!(
        target: TARGET,
        parent: None,
        "review",
        otel.name = format!("{} {path}", labels::method(request.method())),
        otel.kind = "server",
        http.request.method = labels::method(request.method()),
        url.path = path,
    );
    if !span.is_disabled()
        && let Some(Ok(header)) = request.headers().get(HEADER).map(HeaderValue::to_str)
    {
        let carrier = HashMap::from([(HEADER.to_owned(), header.to_owned())]);
        let caller = global::get_text_map_propagator(|propagator| propagator.extract(&carrier));
        // This fails only for a span that has been entered already.
        let _ = span.set_parent(caller);
    }
    span
}

/// Starts the span of one attempt at a pod's step. Its parent is the review with this uid, if
/// [`remember`] noted that recently. Otherwise it begins a new trace.
pub fn pod_step(name: &str, namespace: &str, pod: &str, review_uid: &str) -> Span {
    let span = info_span!(
        target: TARGET,
        parent: None,
        "pod step",
        otel.name = name,
        k8s.namespace.name = bounded(namespace),
        k8s.pod.name = bounded(pod),
        { REVIEW } = bounded(review_uid),
    );
    if !span.is_disabled()
        && let Some(review) = recall(review_uid)
    {
        // This fails only for a span that has been entered already.
        let _ = span.set_parent(Context::new().with_remote_span_context(review));
    }
    span
}

/// Starts the span of a call to the API server. Outside any trace it starts nothing, because watches
/// and Lease renewals would drown the other traces.
pub fn api_call(method: &Method, path: &str) -> Span {
    if !is_in_trace() {
        return Span::none();
    }
    info_span!(
        target: TARGET,
        "API call",
        otel.name = format!("{method} {}", labels::api_path(path)),
        otel.kind = "client",
        http.request.method = labels::method(method),
        // The query is left out, as it can hold a secret.
        url.path = bounded(labels::without_query(path)),
    )
}

/// Starts the span of a call to a pod. Outside any trace it starts nothing.
pub fn pod_call(method: &Method, host: &str, path: &str) -> Span {
    if !is_in_trace() {
        return Span::none();
    }
    info_span!(
        target: TARGET,
        "pod call",
        otel.name = method.as_str(),
        otel.kind = "client",
        http.request.method = labels::method(method),
        url.path = bounded(labels::without_query(path)),
        server.address = bounded(host),
    )
}

/// Adds the `traceparent` header to an outgoing request, so that the callee can join the trace.
pub fn inject(span: &Span, headers: &mut HeaderMap) {
    if span.is_disabled() {
        return;
    }
    let context = span.context();
    let mut carrier = HashMap::new();
    global::get_text_map_propagator(|propagator| propagator.inject_context(&context, &mut carrier));
    if let Some(Ok(value)) = carrier.remove(HEADER).map(HeaderValue::try_from) {
        headers.insert(HEADER, value);
    }
}

/// Records the status with which we answered a review. By OpenTelemetry's convention, a 4xx status
/// is no failure of the server.
pub fn record_answer(span: &Span, status: u16) {
    record_status(span, status, 500);
}

/// Records the status of the response to one of our calls, which is `None` if no response came.
pub fn record_response(span: &Span, status: Option<u16>) {
    match status {
        Some(status) => record_status(span, status, 400),
        None => fail(span),
    }
}

fn record_status(span: &Span, status: u16, first_failure: u16) {
    span.set_attribute("http.response.status_code", i64::from(status));
    if status >= first_failure {
        fail(span);
    }
}

/// Marks a span as failed. The cause is left to the log, since it can quote what a pod sent.
pub fn fail(span: &Span) {
    span.set_status(Status::error(""));
}

/// Sets attributes of the span that this task runs in.
pub fn annotate(attributes: &[(&'static str, &str)]) {
    get_active_span(|span| {
        if span.is_recording() {
            for (key, value) in attributes {
                span.set_attribute(KeyValue::new(*key, bounded(value)));
            }
        }
    });
}

/// Notes the current span under a review's uid, for the task that will make the review's calls.
pub fn remember(review_uid: &str) {
    let Some(span) = current() else { return };
    let mut reviews = lock(&REVIEWS);
    reviews.truncate(REVIEWS_REMEMBERED - 1);
    reviews.push_front((review_uid.to_owned(), span, Instant::now()));
}

fn recall(review_uid: &str) -> Option<SpanContext> {
    lock(&REVIEWS)
        .iter()
        .find(|(uid, _, since)| uid == review_uid && since.elapsed() < REMEMBERED_FOR)
        .map(|(_, span, _)| span.clone())
}

/// Returns the ids of the span that this task runs in, if there is one.
pub(super) fn current() -> Option<SpanContext> {
    get_active_span(|span| {
        let ids = span.span_context();
        ids.is_valid().then(|| ids.clone())
    })
}

fn is_in_trace() -> bool {
    current().is_some()
}

fn bounded(value: &str) -> String {
    excerpt(value, LONGEST_VALUE)
}
