//! Everything that talks to the API server.

pub mod access;
pub mod api;
pub mod cache;
pub mod client;
mod definition;
pub mod discovery;
pub mod events;
pub mod feed;
pub mod leader;
pub mod leader_label;
pub mod member_lists;
pub mod objects;
mod page;
pub mod paths;
pub mod permissions;
mod pod_proxy;
pub mod proxy;
pub mod references;
pub mod registrations;
pub mod secrets;
mod services;
mod throttle;
mod tracker;
pub mod watch;
mod watch_event;
