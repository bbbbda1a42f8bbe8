//! Calls to the endpoints that pods serve.

pub mod client;
