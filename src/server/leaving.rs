//! Moves clients off their connections while the server is leaving.

use axum::{Router, extract::Request, middleware::Next};
use http::{HeaderValue, Version, header::CONNECTION};
use tokio_util::sync::CancellationToken;

/// Once `leaving` is cancelled, each answer ends its connection. The API server keeps using an open connection even
/// after its pod has left the Service, and does not retry a review that crosses our close on the wire.
pub fn shed_connections(router: Router, leaving: CancellationToken) -> Router {
    router.layer(axum::middleware::from_fn(move |request: Request, next: Next| {
        let leaving = leaving.clone();
        async move {
            // HTTP/2 has GOAWAY, which loses no request.
            let is_http1 = request.version() == Version::HTTP_11;
            let mut response = next.run(request).await;
            if is_http1 && leaving.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            response
        }
    }))
}

#[cfg(test)]
mod tests {
    use axum::{body::Body, routing::get};
    use tower::ServiceExt as _;

    use super::*;

    #[tokio::test]
    async fn an_answer_ends_its_connection_only_once_the_server_is_leaving() {
        let leaving = CancellationToken::new();
        let router = shed_connections(Router::new().route("/", get(async || "")), leaving.clone());
        let ask = || router.clone().oneshot(Request::new(Body::empty()));
        assert!(!ask().await.unwrap().headers().contains_key(CONNECTION));
        leaving.cancel();
        assert_eq!(ask().await.unwrap().headers()[CONNECTION], "close");
    }
}
