//! Asks a pod through the API server, for a command that runs outside the cluster's network.

use http::Method;
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use super::client::{Client, Error, JSON};
use crate::model::call::Reply;

const LONGEST_ANSWER: usize = 64 * 1024;
/// How the API server words a plain answer to its TLS handshake.
const NOT_TLS: [&str; 2] = [
    "HTTP response to HTTPS client",
    "does not look like a TLS handshake",
];

impl Client {
    /// Sends a GET to a path from [`super::paths::through_pod_proxy`].
    pub async fn ask_pod(&self, path: &str) -> Reply {
        let ask = async {
            let response = self
                .send_for_any_status(Method::GET, path, JSON, Vec::new())
                .await?;
            let status = response.status().as_u16();
            let body = Limited::new(response.into_body(), LONGEST_ANSWER)
                .collect()
                .await;
            let body = body
                .map_err(|error| Error::Unanswered(format!("cannot read the answer: {error}")))?;
            Ok(reply(status, &String::from_utf8_lossy(&body.to_bytes())))
        };
        let answer = self.bounded(ask).await;
        answer.unwrap_or_else(|error| Reply::Unanswered(error.to_string()))
    }
}

/// Tells the pod's own answer from the API server's, which is a `Status` object.
fn reply(status: u16, body: &str) -> Reply {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let from_the_api_server = json["kind"] == "Status" && json["status"] == "Failure";
    match json["message"].as_str().filter(|_| from_the_api_server) {
        Some(message) if message.ends_with("connection refused") => Reply::Unreachable(
            "nothing listens on that port, or a firewall rejects the API server".into(),
        ),
        Some(message) if NOT_TLS.iter().any(|phrase| message.contains(phrase)) => {
            Reply::Unreachable("that port does not serve HTTPS".into())
        }
        Some(message) => Reply::NotSent(format!("the API server did not pass it on: {message}")),
        None => Reply::Answered {
            status,
            retry_after: None,
            body: body.to_owned(),
        },
    }
}
