//! The kinds of overload. Each is bounded, and returns what it saw or what was wrong with that.

use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt, future::join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::client::{Client, PATIENCE, Stream, ask, dribble};
use crate::harness::{Fixture, Reply, Workload, eventually};
use crate::ordinary::{Reviews, check};

pub type Seen = Result<String, String>;

const CONNECTION_LIMIT: usize = 1024;
/// The connections of the ordinary reviews and of the API server count toward the limit too.
const OTHER_CONNECTIONS: usize = 10;
const HEAD_LIMIT: usize = 16 * 1024;
const HOLD: Duration = Duration::from_secs(3);

pub struct Floods<'a> {
    pub fixture: &'a Fixture,
    pub reviews: &'a Reviews,
    pub client: Client,
}

impl Floods<'_> {
    async fn connect(&self, protocol: &str) -> Result<Stream, String> {
        self.client
            .connect(protocol)
            .await
            .map_err(|error| format!("no connection: {error}"))
    }

    /// Each has a review answered first, so that the server has given it buffers and keeps it.
    async fn open(&self, count: usize) -> Result<Vec<Stream>, String> {
        let one = async |_| {
            let mut stream = self.connect("http/1.1").await?;
            check(ask(&mut stream, &self.reviews.allowed).await, true).map(|()| stream)
        };
        stream::iter(0..count)
            .map(one)
            .buffered(64)
            .try_collect()
            .await
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn idle(&self, count: usize) -> Seen {
        let mut streams = self.open(count).await?;
        let ends = join_all(
            streams
                .iter_mut()
                .map(|stream| timeout(HOLD, stream.read_u8())),
        )
        .await;
        let closed = ends.iter().filter(|end| end.is_ok()).count();
        let due = count.saturating_sub(CONNECTION_LIMIT)
            ..=(count + OTHER_CONNECTIONS).saturating_sub(CONNECTION_LIMIT);
        let seen = format!("{} kept, {closed} closed", count - closed);
        if due.contains(&closed)
            && ends[count - CONNECTION_LIMIT / 2..]
                .iter()
                .all(Result::is_err)
        {
            Ok(seen)
        } else {
            Err(seen)
        }
    }

    /// Half of them dribble a body until it is refused. The others dribble a head meanwhile, and then hang up.
    #[tokio::main(flavor = "current_thread")]
    pub async fn dribbling(&self, count: usize) -> Seen {
        let (request, mut streams) = (&self.reviews.denied, self.open(count).await?);
        let (heads, bodies) = streams.split_at_mut(count / 2);
        let mut heads: FuturesUnordered<_> = heads
            .iter_mut()
            .map(|stream| dribble(stream, request, 30))
            .collect();
        let bodies = join_all(
            bodies
                .iter_mut()
                .map(|stream| dribble(stream, request, request.len() - 100)),
        );
        let answers = tokio::select! {
            answers = bodies => answers,
            end = heads.next() => return Err(format!("a head ended before its time: {end:?}")),
        };
        match answers.iter().find(|it| {
            !it.as_ref()
                .is_ok_and(|it| it.status == 408 && it.body.contains("in time"))
        }) {
            Some(other) => Err(format!("a body got {other:?}")),
            None => Ok(format!(
                "{0} bodies got 408, while {0} heads were held",
                answers.len()
            )),
        }
    }

    /// Each holds a head that is nearly as long as it may be, and then runs over.
    #[tokio::main(flavor = "current_thread")]
    pub async fn long_heads(&self, count: usize) -> Seen {
        let head = long_head();
        let mut streams = self.open(count).await?;
        for stream in &mut streams {
            stream
                .write_all(head.as_bytes())
                .await
                .and(stream.flush().await)
                .map_err(|error| error.to_string())?;
        }
        tokio::time::sleep(HOLD).await;
        let answers = join_all(streams.iter_mut().map(|stream| ask(stream, &[b'x'; 200]))).await;
        match answers
            .iter()
            .find(|it| !it.as_ref().is_ok_and(|it| it.status == 431))
        {
            Some(other) => Err(format!("a head got {other:?}")),
            None => Ok(format!(
                "all {count} were held, and got 431 when they ran over"
            )),
        }
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn large_bodies(&self, count: usize, bytes: usize) -> Seen {
        let request = self.reviews.denied_of_size(bytes);
        let mut streams = self.open(count).await?;
        let mut refused = 0;
        for answer in join_all(streams.iter_mut().map(|stream| ask(stream, &request))).await {
            match answer {
                Ok(it)
                    if it.status == 429
                        && it.head.contains("retry-after: ")
                        && it.body.contains("retry") =>
                {
                    refused += 1;
                }
                other => check(other, false)?,
            }
        }
        check(
            ask(&mut self.connect("http/1.1").await?, &request).await,
            false,
        )?;
        let seen = format!(
            "{} judged, {refused} got 429 with Retry-After; a retry was judged",
            count - refused
        );
        if refused > 0 {
            Ok(seen)
        } else {
            Err(format!("the limit was never reached: {seen}"))
        }
    }

    /// Each connection opens streams and cancels them at once, without waiting for the server.
    #[tokio::main(flavor = "current_thread")]
    pub async fn resets(&self, connections: usize, streams: u32) -> Seen {
        self.reset_streams(connections, streams).await
    }

    async fn reset_streams(&self, connections: usize, streams: u32) -> Seen {
        let frames = reset_frames(streams);
        let one = async |_| {
            let (mut reader, mut writer) = tokio::io::split(self.connect("h2").await?);
            let send = async { writer.write_all(&frames).await.and(writer.flush().await) };
            let mut received = Vec::new();
            // Both end in an error when the server hangs up with frames unread.
            let exchange = async { tokio::join!(send, reader.read_to_end(&mut received)) };
            let _ = timeout(PATIENCE, exchange)
                .await
                .map_err(|_| "a connection was left open")?;
            if received
                .windows(CALM_DOWN.len())
                .any(|bytes| bytes == CALM_DOWN)
            {
                Ok(())
            } else {
                Err(format!(
                    "a connection was closed without the reason, after {} bytes",
                    received.len()
                ))
            }
        };
        stream::iter(0..connections)
            .map(one)
            .buffer_unordered(50)
            .try_collect::<()>()
            .await?;
        Ok(format!("all {connections} closed with ENHANCE_YOUR_CALM"))
    }

    /// Holds as much as it can in every way at once. It asks nothing of the answers, since any of its connections may
    /// be closed to make room for another.
    #[tokio::main(flavor = "current_thread")]
    pub async fn all_at_once(&self) -> Seen {
        const KIB: usize = 1024;
        let all_but_the_end = |bytes| {
            let mut request = self.reviews.denied_of_size(bytes);
            request.truncate(request.len() - 100);
            request
        };
        // The pool for small bodies is left some room, since ordinary reviews must still be judged.
        // Each load has a name, its connections, how many of those must be held, and their request.
        let loads = [
            ("heads", 3000, 700, long_head().into_bytes()),
            ("small bodies", 200, 200, all_but_the_end(60 * KIB)),
            ("of 1 MB", 20, 16, all_but_the_end(1000 * KIB)),
            ("of 7 MiB", 5, 3, all_but_the_end(7 * KIB * KIB)),
        ];
        let mut held = Vec::new();
        for (_, count, _, request) in &loads {
            let hold = async |_| {
                let mut stream = self.connect("http/1.1").await?;
                check(ask(&mut stream, &self.reviews.allowed).await, true)?;
                // A write fails if the body has been refused.
                let _ = stream.write_all(request).await.and(stream.flush().await);
                Ok::<_, String>(stream)
            };
            // Large bodies that arrive together could all be refused.
            let at_once = if request.len() > 64 * KIB { 1 } else { 64 };
            let opened = stream::iter(0..*count).map(hold).buffered(at_once);
            held.push(opened.try_collect::<Vec<_>>().await?);
        }
        self.reset_streams(50, 5000).await?;
        let count_kept = async |streams: &mut Vec<Stream>| {
            let ends = streams.iter_mut().map(|it| timeout(HOLD, it.read_u8()));
            join_all(ends).await.iter().filter(|it| it.is_err()).count()
        };
        let kept = join_all(held.iter_mut().map(count_kept)).await;
        let outcomes = || loads.iter().zip(&kept);
        let seen: Vec<_> = outcomes()
            .map(|((name, ..), kept)| format!("{kept} {name}"))
            .collect();
        let seen = format!("{} were held", seen.join(", "));
        if outcomes().all(|((_, _, least, _), kept)| kept >= least) {
            Ok(seen)
        } else {
            Err(format!("the load was too light: only {seen}"))
        }
    }

    /// The status decides, however long the body is. Without a status, the pod has not acknowledged.
    pub fn endless_replies(&self) -> Seen {
        let fixture = self.fixture;
        fixture.deploy(&Workload::prepared("db", 2));
        for (reply, stays) in [
            (Reply::status(500).endless(), 2),
            (Reply::hang(), 2),
            (Reply::status(200).endless(), 1),
        ] {
            fixture.pod("db-1").on_post(reply.clone());
            let asked = fixture.pod("db-1").posted().len();
            let response = eventually("the pod to be asked", || {
                let response = fixture.request_scale("db", 1);
                if fixture.pod("db-1").posted().len() > asked {
                    Ok(response)
                } else {
                    Err(response.body.to_string())
                }
            });
            let is_clear = if stays == 1 {
                response.is_success()
            } else {
                response.message().contains("db-1")
            };
            if !is_clear || fixture.replicas_of("db") != stays {
                return Err(format!("to {reply:?}, the answer was {}", response.body));
            }
        }
        fixture.settle("db");
        Ok(
            "an endless 500 and silence were denied, naming the pod; an endless 200 was allowed"
                .to_owned(),
        )
    }
}

fn long_head() -> String {
    let padding = "x".repeat(HEAD_LIMIT - 100);
    format!("POST / HTTP/1.1\r\npadding: {padding}")
}

/// The end of a GOAWAY frame: the code `ENHANCE_YOUR_CALM`, and the start of its explanation.
const CALM_DOWN: &[u8] = b"\0\0\0\x0btoo_many";

fn reset_frames(streams: u32) -> Vec<u8> {
    const HEADERS: [u8; 2] = [1, 4];
    const RST_STREAM: [u8; 2] = [3, 0];
    const SETTINGS: [u8; 2] = [4, 0];
    const CANCEL: [u8; 4] = [0, 0, 0, 8];
    /// In HPACK: POST, https, the path, the authority and the content type.
    const HEAD: &[u8] =
        b"\x83\x87\x04\x17/admission/no-downscale\x01\x09localhost\x0f\x10\x10application/json";

    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let mut frame = |kind_and_flags: [u8; 2], stream: u32, payload: &[u8]| {
        let length = [0, 0, u8::try_from(payload.len()).unwrap()];
        bytes.extend([&length[..], &kind_and_flags, &stream.to_be_bytes(), payload].concat());
    };
    frame(SETTINGS, 0, &[]);
    for stream in (0..streams).map(|index| 2 * index + 1) {
        frame(HEADERS, stream, HEAD);
        frame(RST_STREAM, stream, &CANCEL);
    }
    bytes
}
