//! Lists and then watches a resource, for every cache in the process, and keeps the health of its
//! [`Feed`] up to date.
//!
//! We do not use kube's watcher. It does not show when an idle watch ends cleanly, so a stalled
//! connection looks like a quiet cluster for five minutes. Here the API server is asked to end each
//! watch after 30 s, so one that runs over is known to have stalled.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use super::{
    access,
    client::{Client, Error},
    discovery,
    feed::{Feed, Health, STALLED_AFTER, WATCH_LENGTH, watch_path},
    objects::Object,
    page::Undecodable,
    paths::Resource,
    watch_event::{self, Event, stand_in},
};
use crate::{
    model::{change::Change, scope::Scope, update::Update},
    process::Process,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A watch whose connection breaks is resumed within this time. A random part of it is waited, so
/// that the watches of all replicas do not come back at once.
const RESUME_WITHIN: Duration = Duration::from_millis(250);
const RESUMED_LENGTH: Duration = Duration::from_secs(1);
/// After this many watches in a row have broken, the cache is no longer trusted.
const MOST_BREAKS: u8 = 3;
/// How often a forbidden watch is tried again. It must be polled, because nothing that we may watch
/// announces a new permission.
const LOOK_FOR_FORBIDDEN: Duration = Duration::from_mins(1);

/// How a watch ended that can be resumed from the version that it had reached.
enum End {
    Closed,
    /// Its connection broke. The feed stays live, since it is resumed or doubted within a moment.
    Broken(Error),
}

/// The task behind one feed. `W` is an object as it comes over the wire, and `T` is what the sink
/// keeps of it.
struct Watch<W, T> {
    process: Arc<Process>,
    client: Client,
    feed: Arc<Feed>,
    convert: Box<dyn Fn(W) -> T + Send + Sync>,
    sink: Sink<T>,
    /// The namespaces that the sink has heard of. It must be told that one is empty if a later list
    /// has nothing in it.
    namespaces: BTreeSet<String>,
}

type Sink<T> = Box<dyn FnMut(&str, Update<T>) + Send>;

/// Starts a task that sends updates to `sink`, namespace by namespace, for as long as the process
/// runs.
///
/// Objects are converted one by one, so no list is held in full size.
pub fn start<W: Object + DeserializeOwned + Send + 'static, T: Send + 'static>(
    process: &Arc<Process>,
    client: &Client,
    feed: Feed,
    convert: impl Fn(W) -> T + Send + Sync + 'static,
    sink: impl FnMut(&str, Update<T>) + Send + 'static,
) -> Arc<Feed> {
    spawn(process, client, feed, convert, sink).0
}

/// Starts a watch as [`start`] does, and also returns the handle by which it can be ended sooner.
pub fn spawn<W: Object + DeserializeOwned + Send + 'static, T: Send + 'static>(
    process: &Arc<Process>,
    client: &Client,
    feed: Feed,
    convert: impl Fn(W) -> T + Send + Sync + 'static,
    sink: impl FnMut(&str, Update<T>) + Send + 'static,
) -> (Arc<Feed>, JoinHandle<()>) {
    let feed = Arc::new(feed);
    let watch = Watch {
        process: process.clone(),
        // A watch is never rate limited, because a cache that waits its turn is a stale one.
        client: client.urgent(WATCH_LENGTH),
        feed: feed.clone(),
        convert: Box::new(convert),
        sink: Box::new(sink),
        namespaces: BTreeSet::new(),
    };
    (feed, process.spawn(watch.run()))
}

/// Checks once, and cheaply, that a resource can be listed and watched. A real watch would retry
/// for ever instead of failing.
pub async fn probe(client: &Client, resource: Resource, scope: &Scope) -> Result<(), Error> {
    let path = Feed::new(resource, scope).named("stepdown-probe").path();
    let version = client.list(&path, |_: serde::de::IgnoredAny| ()).await?;
    // Without a version, the API server first waits for its own cache to catch up.
    client
        .stream(&watch_path(&path, &version, WATCH_LENGTH))
        .await
        .map(drop)
}

impl<W: Object + DeserializeOwned, T> Watch<W, T> {
    async fn run(mut self) {
        let feed = self.feed.clone();
        let mut backoff = FIRST_BACKOFF;
        loop {
            let started = Instant::now();
            let Err(error) = self.list_and_watch().await;
            let before = feed.health();
            let (health, pause) = match (feed.needed_for, error.code()) {
                (Some(_), Some(404)) => (Health::Absent, feed.pause_while_absent),
                (Some(_), Some(403)) => (Health::Forbidden, LOOK_FOR_FORBIDDEN),
                // An outage says nothing new about a resource that we already do without.
                _ if matches!(before, Health::Absent | Health::Forbidden) => {
                    (before, LONGEST_BACKOFF)
                }
                _ => (Health::Doubted, Duration::ZERO),
            };
            self.log_failure(&error, before, health);
            // A resource that has become absent or forbidden must not leave old objects behind.
            if health != Health::Doubted && health != before {
                self.replace(BTreeMap::new());
            }
            self.set_health(health, started);
            // Only failures in quick succession lengthen the backoff.
            backoff = if started.elapsed() > WATCH_LENGTH || health != Health::Doubted {
                FIRST_BACKOFF
            } else {
                (backoff * 2).min(LONGEST_BACKOFF)
            };
            // Listen before the sleep, so that a `look_again` during it is not lost.
            let wanted = feed.wanted.notified();
            sleep(backoff).await;
            let _ = timeout(pause, wanted).await;
        }
    }

    /// Logs why a watch ended. A resource that stays absent or forbidden is mentioned only once.
    fn log_failure(&self, error: &Error, before: Health, health: Health) {
        let resource = self.feed.resource.to_string();
        let feature = self.feed.needed_for;
        match health {
            // A 410 only means that our resourceVersion has grown too old, which is routine.
            Health::Doubted if error.code() != Some(410) => {
                tracing::warn!(resource, %error, "watch failed; listing again");
            }
            Health::Absent if before != health => {
                tracing::info!(
                    resource,
                    feature,
                    "not installed; the feature is off until it is"
                );
            }
            Health::Forbidden if access::is_news(&self.process, "watch", self.feed.resource) => {
                tracing::warn!(
                    missing = format!("list, watch on {resource}"),
                    feature,
                    "not permitted; the feature is off until it is"
                );
            }
            _ => {}
        }
    }

    fn set_health(&self, health: Health, until: Instant) {
        let before = self.feed.health();
        self.feed.set_health(health, until);
        if before != health {
            self.process.announce(&Change::Everywhere);
        }
    }

    /// Lists once, and then runs one watch after another until something fails.
    async fn list_and_watch(&mut self) -> Result<std::convert::Infallible, Error> {
        let is_custom = self.feed.resource.is_custom();
        if is_custom && !discovery::is_served(&self.client, self.feed.resource).await? {
            return Err(Error::Status {
                code: 404,
                message: "it is not served".into(),
            });
        }
        let mut items = BTreeMap::<String, Vec<T>>::new();
        let (convert, resource) = (&self.convert, self.feed.resource);
        let keep = |item: Result<W, Undecodable>| {
            let item = item.or_else(|bad| stand_in(resource, &bad.json, bad.error))?;
            items
                .entry(item.namespace().to_owned())
                .or_default()
                .push(convert(item));
            Ok(())
        };
        let mut version = self.client.list_leniently(&self.feed.path(), keep).await?;
        self.replace(items);
        let mut breaks = 0;
        let mut trusted_until = Instant::now();
        loop {
            let started = Instant::now();
            // A watch that broke may have stalled before. So the one that resumes it earns no new
            // trust, and is short: its orderly end shows that nothing has been held back.
            let length = if breaks == 0 {
                trusted_until = started + STALLED_AFTER;
                WATCH_LENGTH
            } else {
                RESUMED_LENGTH
            };
            let stalled = |_| Error::Unanswered("the watch has stalled".into());
            let end = timeout_at(
                trusted_until,
                self.watch(&mut version, length, trusted_until),
            );
            let End::Broken(error) = end.await.map_err(stalled)?? else {
                breaks = 0;
                // Something in between may be closing watches as soon as they open.
                sleep_until(started + FIRST_BACKOFF).await;
                continue;
            };
            breaks += 1;
            if breaks >= MOST_BREAKS {
                return Err(error);
            }
            tracing::debug!(resource = self.feed.resource.to_string(), %error, "watch broke; resuming");
            sleep(RESUME_WITHIN.mul_f64(fastrand::f64())).await;
        }
    }

    /// Hands a whole list to the sink.
    fn replace(&mut self, mut items: BTreeMap<String, Vec<T>>) {
        let known = std::mem::replace(&mut self.namespaces, items.keys().cloned().collect());
        // The sink must also hear of each namespace that is empty, now or from the start.
        let watched = self.feed.scope.namespace().map(str::to_owned);
        for namespace in known.into_iter().chain(watched) {
            items.entry(namespace).or_default();
        }
        for (namespace, items) in items {
            (self.sink)(&namespace, Update::Replace(items));
        }
    }

    /// Runs one watch to its end, and advances `version` with each event.
    async fn watch(
        &mut self,
        version: &mut String,
        length: Duration,
        trusted_until: Instant,
    ) -> Result<End, Error> {
        let started = Instant::now();
        let path = watch_path(&self.feed.path(), version, length);
        let opened = self
            .client
            .stream(&format!("{path}&allowWatchBookmarks=true"))
            .await;
        let mut body = match opened {
            // It may have been sent on a pooled connection that had broken too.
            Err(error @ Error::Unanswered(_)) if started.elapsed() < Duration::from_secs(1) => {
                return Ok(End::Broken(error));
            }
            other => other?,
        };
        self.set_health(Health::Live, trusted_until);
        self.feed.note_life();
        // Each event is one line of JSON, but frames may begin and end anywhere in it.
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = match frame {
                Ok(frame) => frame.into_data().unwrap_or_default(),
                Err(error) => return Ok(End::Broken(Error::transport(&error))),
            };
            let mut rest = &data[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                line.extend_from_slice(&rest[..end]);
                *version = self.deliver(&std::mem::take(&mut line))?;
                self.feed.note_life();
                rest = &rest[end + 1..];
            }
            line.extend_from_slice(rest);
        }
        Ok(End::Closed)
    }

    /// Hands one event to the sink, and returns the version to resume from.
    fn deliver(&mut self, line: &[u8]) -> Result<String, Error> {
        let (object, update): (W, fn(T) -> Update<T>) =
            match watch_event::read(self.feed.resource, line)? {
                Event::Changed(object) => (object, Update::Apply),
                Event::Deleted(object) => (object, Update::Delete),
                Event::Bookmark(version) => return Ok(version),
            };
        let namespace = object.namespace().to_owned();
        let version = object.resource_version().to_owned();
        (self.sink)(&namespace, update((self.convert)(object)));
        self.namespaces.insert(namespace);
        Ok(version)
    }
}
