//! Everything that talks to the API server.

pub mod access;
pub mod api;
pub mod cache;
pub mod client;
pub mod events;
pub mod journal;
pub mod leader;
pub mod objects;
mod paths;
mod throttle;
mod tracker;
mod watch;
