//! The zone tracker: a ConfigMap with one key for each set, holding `{"lastDownscaled":"<time>"}`.

use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    client::{Client, Error, JSON},
    paths::CONFIG_MAPS,
};
use crate::{model::Timestamp, policy::gate::Tracked};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    last_downscaled: Option<Timestamp>,
}

/// An absent ConfigMap means that nothing has shrunk yet.
pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Tracked, Error> {
    let data = client
        .get::<ConfigMap>(&CONFIG_MAPS.object(namespace, name))
        .await?
        .and_then(|map| map.data);
    let mut tracked = Tracked::new();
    for (set, value) in data.unwrap_or_default() {
        let invalid = |_| {
            Error::Content(format!(
                r#"its key {set} is not like {{"lastDownscaled":"2026-01-02T15:04:05Z"}}"#
            ))
        };
        let zone: Zone = serde_json::from_str(&value).map_err(invalid)?;
        tracked.extend(zone.last_downscaled.map(|at| (set, at)));
    }
    Ok(tracked)
}

/// By update rather than patch, which rollout-operator's Role does not grant. The caller retries a conflict.
pub async fn write(
    client: &Client,
    namespace: &str,
    name: &str,
    set: &str,
    at: Timestamp,
) -> Result<(), Error> {
    let path = CONFIG_MAPS.object(namespace, name);
    let (method, path, mut map) = match client.get::<ConfigMap>(&path).await? {
        Some(map) => (Method::PUT, path, map),
        None => (
            Method::POST,
            CONFIG_MAPS.collection(namespace),
            ConfigMap::default(),
        ),
    };
    map.metadata.name = Some(name.to_owned());
    let entry = serde_json::to_string(&Zone {
        last_downscaled: Some(at),
    })?;
    let data = map.data.get_or_insert_default();
    // Another replica may have been first.
    if data.insert(set.to_owned(), entry.clone()) == Some(entry) {
        return Ok(());
    }
    client
        .write::<IgnoredAny>(method, &path, JSON, &map)
        .await
        .map(drop)
}
