//! Gives freed memory back to the system. The C library's allocator may keep what a burst of connections took.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(2);

/// By itself, mimalloc does so only while it is busy.
pub async fn keep_returning() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        mimalloc::collect(true);
    }
}
