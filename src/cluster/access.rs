//! Asks the API server what we are permitted to do.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::{Client, Error, JSON};
use crate::model::scope::Scope;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Review {
    status: Verdict,
}

#[derive(Deserialize)]
struct Verdict {
    allowed: bool,
}

/// Every authenticated user may ask this about themselves.
async fn is_allowed(client: &Client, attributes: serde_json::Value) -> Result<bool, Error> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    });
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    Ok(client.write::<Review>(Method::POST, path, JSON, &review).await?.status.allowed)
}

/// Waits for a definite answer: an API server that is briefly away must not cost us the durable ledger.
pub async fn missing_lease_verbs(client: &Client, scopes: &[Scope], home: &str) -> Vec<&'static str> {
    let client = &client.urgent(Duration::from_secs(5));
    let check = |verb: &'static str| async move {
        // A Role may be narrowed to our Leases' names, except for `create`, whose name RBAC cannot see.
        let ledgers = scopes.iter().map(|scope| (scope.namespace().unwrap_or_default(), super::journal::lease::NAME));
        let reviews = ledgers.chain([(home, super::leader::NAME)]).map(|(namespace, name)| {
            let name = if verb == "create" { "" } else { name };
            is_allowed(client, json!({"group": "coordination.k8s.io", "resource": "leases", "namespace": namespace, "name": name, "verb": verb}))
        });
        Ok::<_, Error>(futures::future::try_join_all(reviews).await?.contains(&false).then_some(verb))
    };
    loop {
        match futures::future::try_join_all(["get", "list", "watch", "create", "update"].map(check)).await {
            Ok(missing) => return missing.into_iter().flatten().collect(),
            Err(error) => tracing::warn!(%error, "cannot check the permission for Leases; trying again"),
        }
        tokio::time::sleep(RETRY).await;
    }
}
