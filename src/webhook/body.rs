//! Reads a request's body, as the first step of every webhook route. What cannot be a review is
//! turned away before any parsing, within limits on size, time, memory and nesting.

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::BodyExt;
use memchr::memchr_iter;
use tokio::time::{Instant, timeout_at};

use super::memory::Charge;

/// The limit on a body's size. A review holds two objects, each of which the API server caps at 3
/// MiB.
pub const MAX_BYTES: usize = 8 * 1024 * 1024;
/// A body that grows past this size is moved to a buffer of [`MAPPED`] bytes.
const LARGE: usize = 256 * 1024;
/// A size of buffer that the allocator gives back to the system as soon as it is freed. Only the
/// part that is written takes memory.
const MAPPED: usize = 33 * 1024 * 1024;
/// The limit on the nesting of JSON. Real objects nest a few dozen levels deep.
const MAX_DEPTH: usize = 1000;

/// A request that gets a plain HTTP error, since it is not a review that could be answered.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the method must be POST")]
    Method,
    #[error("the Content-Type must be application/json")]
    MediaType,
    #[error("the body is over the limit of 8 MiB")]
    TooLarge,
    #[error("too many requests are being read at once; retry in a moment")]
    Busy,
    #[error("the body did not arrive in time")]
    TooSlow,
    #[error("the body was cut off")]
    CutOff,
    #[error("the JSON nesting is deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the body is not a valid AdmissionReview: {0}")]
    Malformed(String),
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let body = format!("{self}\n");
        let status = match self {
            Self::Method => {
                let headers = [(header::ALLOW, "POST")];
                return (StatusCode::METHOD_NOT_ALLOWED, headers, body).into_response();
            }
            Self::Busy => {
                let headers = [(header::RETRY_AFTER, "1")];
                return (StatusCode::TOO_MANY_REQUESTS, headers, body).into_response();
            }
            Self::MediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::CutOff | Self::TooDeep | Self::Malformed(_) => StatusCode::BAD_REQUEST,
        };
        (status, body).into_response()
    }
}

/// Returns the JSON of a POSTed request, and charges its size to `charge`.
pub async fn read(
    request: Request,
    charge: &mut Charge<'_>,
    deadline: Instant,
) -> Result<Bytes, Rejection> {
    if request.method() != Method::POST {
        return Err(Rejection::Method);
    }
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let media_type = content_type
        .and_then(|value| value.split(';').next())
        .unwrap_or_default();
    if !media_type.trim().eq_ignore_ascii_case("application/json") {
        return Err(Rejection::MediaType);
    }
    let body = timeout_at(deadline, collect(request.into_body(), charge))
        .await
        .map_err(|_| Rejection::TooSlow)??;
    // Windows tools put a byte order mark before a file that is then sent with curl.
    let body = match body.strip_prefix(b"\xef\xbb\xbf") {
        Some(rest) => body.slice_ref(rest),
        None => body,
    };
    if nests_too_deep(&body) {
        Err(Rejection::TooDeep)
    } else {
        Ok(body)
    }
}

/// Gathers a body's frames, charging each as it arrives.
async fn collect(mut body: Body, charge: &mut Charge<'_>) -> Result<Bytes, Rejection> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    // A body that announces too large a size is refused before any of it is read.
    charge.add(0, announced)?;
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame
            .or(Err(Rejection::CutOff))?
            .into_data()
            .unwrap_or_default();
        let length = bytes.len() + data.len();
        charge.add(data.len(), announced.max(length))?;
        // A body that arrives in one frame needs no copy.
        if bytes.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        if length > LARGE {
            bytes.reserve_exact(MAPPED - bytes.len());
        } else if bytes.is_empty() {
            // An ordinary review is two TLS records, the first of them full.
            bytes.reserve_exact(announced.min(2 * length));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes.into())
}

/// Whether the JSON nests deeper than [`MAX_DEPTH`]. The parser skips the fields that we do not
/// read without looking at their depth, so that is checked here.
fn nests_too_deep(json: &[u8]) -> bool {
    // The depth cannot exceed the number of opening brackets. Counting those is quick, and most
    // reviews stop here.
    if memchr_iter(b'{', json).count() + memchr_iter(b'[', json).count() <= MAX_DEPTH {
        return false;
    }
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut escaped = false;
    for byte in json {
        match (byte, in_string) {
            _ if escaped => escaped = false,
            (b'\\', true) => escaped = true,
            (b'"', _) => in_string = !in_string,
            (b'{' | b'[', false) if depth == MAX_DEPTH => return true,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
