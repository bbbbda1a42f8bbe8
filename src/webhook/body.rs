//! Reads a request's body, and turns away what cannot be a review before any parsing.

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::{Instant, timeout_at};

/// A review holds two objects, each of which the API server caps at 3 MiB.
pub const MAX_BYTES: usize = 8 * 1024 * 1024;
/// Real objects nest a few dozen levels deep.
pub const MAX_DEPTH: usize = 1000;

/// A request that gets a plain HTTP error, since it is not a review that could be answered.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the method must be POST")]
    Method,
    #[error("the Content-Type must be application/json")]
    MediaType,
    #[error("the body is over the limit of 8 MiB")]
    TooLarge,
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
        let status = match self {
            Self::Method => {
                return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")], format!("{self}\n"))
                    .into_response();
            }
            Self::MediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::CutOff | Self::TooDeep | Self::Malformed(_) => StatusCode::BAD_REQUEST,
        };
        (status, format!("{self}\n")).into_response()
    }
}

pub async fn read(request: Request, deadline: Instant) -> Result<Bytes, Rejection> {
    if request.method() != Method::POST {
        return Err(Rejection::Method);
    }
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    if !media_type.trim().eq_ignore_ascii_case("application/json") {
        return Err(Rejection::MediaType);
    }
    let body = timeout_at(deadline, collect(request.into_body())).await.map_err(|_| Rejection::TooSlow)??;
    // Windows tools put a byte order mark before a file that is then sent with curl.
    let body = body.strip_prefix(b"\xef\xbb\xbf").map_or_else(|| body.clone(), |rest| body.slice_ref(rest));
    if nests_too_deep(&body) { Err(Rejection::TooDeep) } else { Ok(body) }
}

async fn collect(body: Body) -> Result<Bytes, Rejection> {
    if body.size_hint().lower() > MAX_BYTES as u64 {
        return Err(Rejection::TooLarge);
    }
    match Limited::new(body, MAX_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Rejection::TooLarge),
        Err(_) => Err(Rejection::CutOff),
    }
}

/// The parser skips fields that we do not read without looking at their depth, so that is checked here.
fn nests_too_deep(json: &[u8]) -> bool {
    // `{` and `[` differ in one bit. Counting in bytes, a chunk at a time, vectorises; most reviews stop here.
    let openers =
        |chunk: &[u8]| usize::from(chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).fold(0, u8::wrapping_add));
    if json.chunks(128).map(openers).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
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
