//! Calls to the endpoints that pods serve.

pub mod client;

use std::time::Duration;

use crate::model::call::{Call, Reply};

/// The network between us and the pods. The simulation has its own.
#[async_trait::async_trait]
pub trait Caller: Send + Sync {
    async fn call(&self, call: &Call, timeout: Duration) -> Reply;
}

#[async_trait::async_trait]
impl Caller for client::Client {
    async fn call(&self, call: &Call, timeout: Duration) -> Reply {
        client::Client::call(self, call, timeout).await
    }
}
