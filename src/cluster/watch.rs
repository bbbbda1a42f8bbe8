//! List and watch, with proof of life.
//!
//! kube's watcher does not show when an idle watch ends cleanly, so a stalled connection looks like a quiet cluster
//! for five minutes. Here the API server is asked to end each watch after 30 s; one that runs over has stalled.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http_body_util::BodyExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    client::{Client, Error},
    paths::with_query,
};
use crate::process::{Process, lock};

const WATCH_LENGTH: Duration = Duration::from_secs(30);
const STALLED_AFTER: Duration = Duration::from_secs(36);
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Update<T> {
    /// The whole collection, after a list.
    Replace(Vec<T>),
    Apply(T),
    Delete(T),
}

/// Whether what a watch has delivered is current.
#[derive(Debug, Default)]
pub struct Liveness {
    until: Mutex<Option<Instant>>,
}

impl Liveness {
    pub fn is_live(&self) -> bool {
        lock(&self.until).is_some_and(|until| Instant::now() < until)
    }

    pub fn set(&self, until: Option<Instant>) {
        *lock(&self.until) = until;
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// An object's version, or a failure's status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    metadata: Version,
    code: u16,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

struct Watch<W, T, S> {
    process: Arc<Process>,
    client: Client,
    path: String,
    convert: fn(W) -> T,
    sink: S,
    liveness: Arc<Liveness>,
}

/// Feeds `sink` for as long as the process runs. Objects are converted one by one, so no list is held in full size.
pub fn start<W, T>(
    process: &Arc<Process>,
    client: &Client,
    path: String,
    convert: fn(W) -> T,
    sink: impl FnMut(Update<T>) + Send + 'static,
) -> Arc<Liveness>
where
    W: DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    let liveness = Arc::new(Liveness::default());
    // Never rate limited: a cache that waits its turn is a stale one.
    let client = client.urgent(WATCH_LENGTH);
    process.spawn(Watch { process: process.clone(), client, path, convert, sink, liveness: liveness.clone() }.run());
    liveness
}

impl<W: DeserializeOwned, T, S: FnMut(Update<T>)> Watch<W, T, S> {
    async fn run(mut self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let started = Instant::now();
            let Err(error) = self.list_and_watch().await;
            self.liveness.set(None);
            self.process.announce_change();
            if error.code() != Some(410) {
                tracing::warn!(path = self.path, %error, "watch failed; listing again");
            }
            backoff = if started.elapsed() > WATCH_LENGTH { FIRST_BACKOFF } else { (backoff * 2).min(LONGEST_BACKOFF) };
            sleep(backoff).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<std::convert::Infallible, Error> {
        let (mut items, convert) = (Vec::new(), self.convert);
        let mut version = self.client.list(&self.path, |item| items.push(convert(item))).await?;
        (self.sink)(Update::Replace(items));
        loop {
            let started = Instant::now();
            let stalled = |_| Error::Unanswered("the watch has stalled".into());
            timeout_at(started + STALLED_AFTER, self.watch(&mut version, started)).await.map_err(stalled)??;
            // Something in between may be closing watches as soon as they open.
            sleep_until(started + FIRST_BACKOFF).await;
        }
    }

    async fn watch(&mut self, version: &mut String, started: Instant) -> Result<(), Error> {
        let path = with_query(&self.path, "resourceVersion", version);
        let path = with_query(&path, "timeoutSeconds", &WATCH_LENGTH.as_secs().to_string());
        let mut body = self.client.stream(&format!("{path}&watch=true&allowWatchBookmarks=true")).await?;
        self.liveness.set(Some(started + STALLED_AFTER));
        self.process.announce_change();
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|error| Error::transport(&error))?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    *version = self.deliver(&std::mem::take(&mut line))?;
                }
            }
        }
        Ok(())
    }

    /// Returns the version to resume from.
    fn deliver(&mut self, line: &[u8]) -> Result<String, Error> {
        let event: Event<'_> = serde_json::from_slice(line)?;
        let header: Header = serde_json::from_str(event.object.get())?;
        let update = match event.r#type {
            "ADDED" | "MODIFIED" => Update::Apply,
            "DELETED" => Update::Delete,
            "BOOKMARK" => return Ok(header.metadata.resource_version),
            _ => return Err(Error::Status { code: header.code, message: header.message }),
        };
        (self.sink)(update((self.convert)(serde_json::from_str(event.object.get())?)));
        Ok(header.metadata.resource_version)
    }
}
