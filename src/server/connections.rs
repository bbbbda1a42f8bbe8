//! Bounds the number of a listener's open connections. Past the limit, the connection that was
//! answered longest ago is closed, so that idle peers cannot lock others out.

use std::{
    collections::BTreeMap,
    future::{Ready, ready},
    io,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use axum_server::accept::Accept;
use futures::task::AtomicWaker;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use crate::process::lock;

/// A connection can hold 45 KiB. With the bodies' pools full as well, the process stays under 128 MiB.
const MOST_FOR_WEBHOOKS: usize = 1024;
const MOST_FOR_STATUS: usize = 100;

/// What the listener knows of one open connection, and the means to close it from outside.
#[derive(Default)]
struct State {
    /// When the connection was last written to, on the clock of [`Shared::ticks`]. Writes count and
    /// reads do not, because a peer that dribbles a request is never written to.
    answered: AtomicU64,
    /// Whether the connection has been chosen to close. Its next read or write then fails.
    shed: AtomicBool,
    reader: AtomicWaker,
    writer: AtomicWaker,
}

struct Shared {
    limit: usize,
    /// A logical clock that orders accepts and writes. A connection's id is its tick of accept.
    ticks: AtomicU64,
    open: Mutex<BTreeMap<u64, Arc<State>>>,
}

/// The acceptor that keeps count of one listener's connections.
#[derive(Clone)]
pub struct Connections(Arc<Shared>);

impl Connections {
    /// Sets the limit. The webhooks get at most half of the process's file descriptors, so that
    /// calls to pods and to the API server never lack one.
    pub fn new(for_webhooks: bool) -> Self {
        let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
        let line = limits
            .lines()
            .find_map(|line| line.strip_prefix("Max open files"));
        let descriptors = line
            .and_then(|line| line.split_whitespace().next()?.parse().ok())
            .unwrap_or(usize::MAX);
        Self::up_to(if for_webhooks {
            MOST_FOR_WEBHOOKS.min(descriptors / 2)
        } else {
            MOST_FOR_STATUS
        })
    }

    fn up_to(limit: usize) -> Self {
        Self(Arc::new(Shared {
            limit,
            ticks: AtomicU64::new(0),
            open: Mutex::default(),
        }))
    }

    fn admit(&self, stream: TcpStream) -> Connection {
        let id = self.0.ticks.fetch_add(1, Relaxed);
        let state = Arc::new(State {
            answered: id.into(),
            ..State::default()
        });
        let mut open = lock(&self.0.open);
        if open.len() >= self.0.limit {
            let stalest_id = open
                .iter()
                .min_by_key(|(_, state)| state.answered.load(Relaxed))
                .map(|(id, _)| *id);
            if let Some(stalest) = stalest_id.and_then(|id| open.remove(&id)) {
                // The connection's own task owns the socket, so it is woken to find the flag.
                stalest.shed.store(true, Relaxed);
                stalest.reader.wake();
                stalest.writer.wake();
            }
        }
        open.insert(id, state.clone());
        Connection {
            stream,
            id,
            state,
            shared: self.0.clone(),
        }
    }
}

impl<S> Accept<TcpStream, S> for Connections {
    type Stream = Connection;
    type Service = S;
    type Future = Ready<io::Result<(Connection, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(
            stream
                .set_nodelay(true)
                .map(|()| (self.admit(stream), service)),
        )
    }
}

/// A TCP stream that fails its reads and writes once it has been shed.
pub struct Connection {
    stream: TcpStream,
    id: u64,
    state: Arc<State>,
    shared: Arc<Shared>,
}

impl Connection {
    /// Fails if the connection has been shed, and otherwise arranges a wake-up for when it is.
    fn check(&self, waker: &AtomicWaker, context: &Context<'_>) -> io::Result<()> {
        waker.register(context.waker());
        if self.state.shed.load(Relaxed) {
            Err(io::Error::other(
                "closed to make room: too many connections",
            ))
        } else {
            Ok(())
        }
    }

    fn before_write(&self, context: &Context<'_>) -> io::Result<()> {
        let now = self.shared.ticks.fetch_add(1, Relaxed);
        self.state.answered.store(now, Relaxed);
        self.check(&self.state.writer, context)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.shared.open).remove(&self.id);
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check(&self.state.reader, context)?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.before_write(context)?;
        Pin::new(&mut self.stream).poll_write(context, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.before_write(context)?;
        Pin::new(&mut self.stream).poll_write_vectored(context, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn past_the_limit_the_connection_that_was_answered_longest_ago_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connections = Connections::up_to(2);
        let connect = async || {
            let peer = TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap();
            (connections.admit(listener.accept().await.unwrap().0), peer)
        };
        let (mut busy, _busy_peer) = connect().await;
        let (mut idle, _idle_peer) = connect().await;
        busy.write_all(b"answer").await.unwrap();
        let (read, third) = tokio::join!(idle.read_u8(), connect());
        assert!(
            read.unwrap_err()
                .to_string()
                .contains("too many connections")
        );
        drop(third);
        let _fourth = connect().await;
        busy.write_all(b"still open").await.unwrap();
    }
}
