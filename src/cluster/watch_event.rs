//! Decodes one line of a watch.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    client::Error,
    objects::{Metadata, Object},
    paths::Resource,
};

pub enum Event<W> {
    Changed(W),
    Deleted(W),
    /// Nothing has changed up to this version.
    Bookmark(String),
}

#[derive(Deserialize)]
struct Line<T> {
    r#type: Type,
    object: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Type {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    code: u16,
    message: String,
}

/// A failure that the line reports is returned as an error.
pub fn read<W: Object + DeserializeOwned>(
    resource: Resource,
    line: &[u8],
) -> Result<Event<W>, Error> {
    // Nearly every line is about an object that fits its type, and is parsed only this once.
    let error = match serde_json::from_slice::<Line<W>>(line) {
        Ok(Line { r#type, object }) => match r#type {
            Type::Added | Type::Modified => return Ok(Event::Changed(object)),
            Type::Deleted => return Ok(Event::Deleted(object)),
            Type::Bookmark | Type::Error => Error::Content("it is not an object".into()),
        },
        Err(error) => error.into(),
    };
    let Line { r#type, object } = serde_json::from_slice::<Line<&RawValue>>(line)?;
    match r#type {
        Type::Added | Type::Modified => stand_in(resource, object, error).map(Event::Changed),
        Type::Deleted => stand_in(resource, object, error).map(Event::Deleted),
        Type::Bookmark => {
            let Metadata { metadata } = serde_json::from_str(object.get())?;
            Ok(Event::Bookmark(metadata.resource_version))
        }
        Type::Error => {
            let Failure { code, message } = serde_json::from_str(object.get())?;
            Err(Error::Status { code, message })
        }
    }
}

/// What takes the place of an object that cannot be decoded, so that it does not fail all others.
pub fn stand_in<W: Object>(resource: Resource, json: &RawValue, error: Error) -> Result<W, Error> {
    let Ok(Metadata { metadata }) = serde_json::from_str(json.get()) else {
        return Err(error);
    };
    tracing::warn!(
        resource = resource.to_string(),
        namespace = metadata.namespace,
        name = metadata.name,
        %error,
        "an object cannot be decoded; whatever depends on it is refused"
    );
    W::stand_in(metadata, &error.to_string()).ok_or(error)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::{objects::Pod, paths::PODS};

    fn summary(r#type: &str, object: &Value) -> Result<String, Error> {
        let line = json!({"type": r#type, "object": object}).to_string();
        let describe = |pod: Pod| {
            let version = pod.resource_version().to_owned();
            format!("{version}, undecodable: {}", pod.into_model().undecodable)
        };
        Ok(match read(PODS, line.as_bytes())? {
            Event::Changed(pod) => format!("changed at {}", describe(pod)),
            Event::Deleted(pod) => format!("deleted at {}", describe(pod)),
            Event::Bookmark(version) => format!("bookmark at {version}"),
        })
    }

    #[test]
    fn every_event_gives_its_version_even_if_its_object_cannot_be_decoded() {
        let good = json!({"metadata": {"name": "db-0", "resourceVersion": "7"}});
        let bad = json!({"metadata": good["metadata"], "spec": {"containers": 1}});
        for (r#type, object, expected) in [
            ("ADDED", &good, "changed at 7, undecodable: false"),
            ("MODIFIED", &bad, "changed at 7, undecodable: true"),
            ("DELETED", &good, "deleted at 7, undecodable: false"),
            ("DELETED", &bad, "deleted at 7, undecodable: true"),
            ("BOOKMARK", &good, "bookmark at 7"),
            ("BOOKMARK", &bad, "bookmark at 7"),
        ] {
            assert_eq!(summary(r#type, object).unwrap(), expected);
        }
    }

    #[test]
    fn a_failure_is_never_taken_for_an_object() {
        for status in [
            json!({"code": 410, "status": "Failure", "metadata": {}}),
            json!({"code": 410}),
        ] {
            assert_eq!(summary("ERROR", &status).unwrap_err().code(), Some(410));
        }
        assert!(summary("SURPRISE", &json!({})).is_err());
    }
}
