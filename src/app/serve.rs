//! Builds the server from its configuration and runs it until it is told to stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use futures::future::OptionFuture;
use tokio::{runtime::Builder, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::services::Replica;
use crate::{
    cluster::{client::Client, leader_label::LeaderLabel, permissions::Feature},
    config::{self, Config},
    controller::certificates::Certificates,
    drain, server,
    telemetry::metrics::Metrics,
    webhook,
};

/// More threads than this only cost memory: the work is a few microseconds between waits.
const MOST_THREADS: usize = 4;
/// How long a probe or a scrape that is in flight may delay the exit.
const STATUS_DRAIN: Duration = Duration::from_secs(1);

pub fn run(config: &Config) -> anyhow::Result<()> {
    let runtime = match std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_THREADS)
    {
        // A second thread would only take turns with the first, and keep a heap of its own.
        1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()?,
    };
    runtime.spawn(super::memory::keep_returning());
    let result = runtime.block_on(Box::pin(serve(config)));
    runtime.shutdown_background();
    result
}

async fn serve(config: &Config) -> anyhow::Result<()> {
    // Everything that a wrong flag can break comes first, so that it fails at once and by name.
    let signal = server::on_signal().context("cannot handle signals")?;
    let metrics = Arc::new(Metrics::new());
    let pod_client = drain::client::Client::new(&config.pods, metrics.clone())?;
    let status_listener = server::bind(config.address, config.http_port, "server.port")?;
    let mut certificates = None;
    let webhook_listener = match &config.https {
        Some(https) => {
            let (opened, tls) = Certificates::open(&https.certificate, metrics.clone())?;
            certificates = Some(opened);
            Some((
                server::bind(config.address, https.port, "server-tls.port")?,
                tls,
                https.request_timeout,
            ))
        }
        None => None,
    };
    let client = Client::connect(&config.kubernetes, &config.home, metrics.clone()).await?;
    let label = config
        .leader_label
        .then(|| LeaderLabel::new(&client, &config.home, config.pod_name.as_deref()))
        .transpose()?;
    for flag in &config.without_effect {
        tracing::warn!(flag, "this flag is accepted and has no effect");
    }

    // From here on three futures run side by side: the two listeners, and the replica itself.
    let replica = Replica::new(config, client, Arc::new(pod_client), metrics.clone());
    let process = &replica.services.process;
    let ready = Arc::new(AtomicBool::new(false));
    let closing = CancellationToken::new();
    let with_cluster_check = |router| {
        config
            .cluster_check
            .iter()
            .fold(router, |router, check| check.guard(router, &metrics))
    };
    let status = with_cluster_check(server::status_router(
        process.clone(),
        metrics.clone(),
        ready.clone(),
    ));
    let shutdown = |drain| server::Shutdown {
        leaving: signal.clone(),
        closing: closing.clone(),
        drain,
    };
    let status = server::serve(
        status_listener,
        status,
        None,
        metrics.clone(),
        shutdown(STATUS_DRAIN),
    );
    let webhooks = async {
        let Some((listener, tls, request_timeout)) = webhook_listener else {
            tracing::warn!("the webhooks are off; turn them on with -server-tls.enabled");
            return Ok(());
        };
        let context = webhook::Context {
            metrics: metrics.clone(),
            events: replica.events.clone(),
            scopes: config.scopes.clone(),
            request_timeout,
            lenient_managers: config.lenient_managers.clone(),
        };
        let router = webhook::router(context, &replica.scale_downs);
        server::serve(
            listener,
            with_cluster_check(router),
            Some(tls),
            metrics.clone(),
            shutdown(request_timeout),
        )
        .await
    };
    let lifecycle = async {
        let election = run_replica(
            config,
            &replica,
            certificates,
            label.as_ref(),
            &ready,
            &signal,
        )
        .await;
        closing.cancel();
        Ok(election)
    };
    let ((), (), election) =
        tokio::try_join!(status, webhooks, lifecycle).context("cannot accept connections")?;
    replica.events.flush().await;
    if let Some(election) = election {
        // It has long since seen the signal, and its last write has a deadline.
        let _ = election.await;
    }
    process.stop();
    Ok(())
}

/// Starts the replica, keeps it ready until the signal, and winds it down. Returns the election's task.
async fn run_replica(
    config: &Config,
    replica: &Replica,
    certificates: Option<Certificates>,
    label: Option<&LeaderLabel>,
    ready: &AtomicBool,
    signal: &CancellationToken,
) -> Option<JoinHandle<()>> {
    let process = &replica.services.process;
    let has_certificate =
        certificates.map(|opened| opened.start(process, &replica.client, &config.home));
    let started = async {
        if config.leader_label {
            config::permissions::wait_for_shared_ledgers(config, &replica.client).await;
        }
        let missing = config::permissions::announce_missing(config, &replica.client, process).await;
        let has_leases = missing
            .iter()
            .all(|missing| missing.feature != Feature::Ledger);
        if has_leases {
            config::permissions::wait_for_group_ledgers(config, &replica.client).await;
        }
        let (_, election) = tokio::join!(
            OptionFuture::from(has_certificate),
            replica.start(config, has_leases, signal)
        );
        election
    };
    // This is `None` if the signal comes before the replica has started.
    let election = signal.run_until_cancelled(started).await;
    let serving = async {
        // Without its label a replica gets no reviews. It stays unready, so that a rolling update
        // does not stop the pods that do get them.
        OptionFuture::from(label.map(LeaderLabel::put_on)).await;
        ready.store(true, Ordering::Relaxed);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
        OptionFuture::from(label.map(LeaderLabel::keep_on)).await;
    };
    if election.is_some() {
        signal.run_until_cancelled(serving).await;
    }
    signal.cancelled().await;
    ready.store(false, Ordering::Relaxed);

    // The API server goes on sending requests here until it has heard that this pod is going.
    let patience = config
        .https
        .as_ref()
        .map_or(Duration::ZERO, |https| https.request_timeout);
    tokio::join!(
        tokio::time::sleep(config.shutdown_delay),
        replica.scale_downs.wind_down(patience),
        OptionFuture::from(label.map(LeaderLabel::take_off))
    );
    election.flatten()
}
