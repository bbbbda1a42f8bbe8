//! Finds the servers that watch a namespace, for the checks whose answer depends on a flag.

use std::collections::BTreeMap;

use crate::{
    commands::doctor::installation::{Installation, Server},
    config::Config,
};

/// The servers whose flags are known, by the namespace that they watch. `None` stands for all.
pub struct Watchers<'a>(BTreeMap<Option<&'a str>, Vec<Watcher<'a>>>);

#[derive(Clone, Copy)]
pub struct Watcher<'a> {
    pub server: &'a Server<'a>,
    pub config: &'a Config,
}

impl<'a> Watchers<'a> {
    pub fn of(installation: &'a Installation<'a>) -> Self {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for server in &installation.servers {
            let Ok(config) = &server.config else { continue };
            for scope in &config.scopes {
                let watchers = by_namespace.entry(scope.namespace()).or_default();
                watchers.push(Watcher { server, config });
            }
        }
        Self(by_namespace)
    }

    /// Whether a server is known to watch the namespace, and all that do pass the test. Files often
    /// hold no server, and then nothing is known about the flags.
    pub fn all(&self, namespace: &'a str, test: impl Fn(Watcher<'a>) -> bool) -> bool {
        let mut watchers = [Some(namespace), None]
            .into_iter()
            .filter_map(|key| self.0.get(&key))
            .flatten()
            .copied()
            .peekable();
        watchers.peek().is_some() && watchers.all(test)
    }
}
