//! Sets up OpenTelemetry's SDK, which gathers finished spans and sends them in batches from a thread
//! of its own. A batch that fails is dropped, so a collector that is down costs nothing but spans.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{KeyValue, global, trace::TracerProvider as _};
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    propagation::TraceContextPropagator,
    trace::{
        BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter,
        SpanLimits,
    },
};
use tokio::runtime::{self, Runtime};
use tracing::Subscriber;
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use super::{
    Settings, TARGET,
    transport::{self, NetworkError},
};

/// How many finished spans may wait for export. Any more are dropped.
const QUEUE: usize = 2048;
const BATCH: usize = 256;
/// How long a shutdown waits for the remaining spans to be sent.
const LAST_EXPORT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start the exporter's runtime")]
    Runtime(#[from] io::Error),
    #[error("cannot build the exporter")]
    Build(#[from] ExporterBuildError),
}

/// The running export of spans.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// Starts the export, without connecting yet. `tls` is used only for an `https` endpoint.
    pub fn start(settings: &Settings, tls: Arc<rustls::ClientConfig>) -> Result<Self, Error> {
        // The collector's connection has a runtime of its own, so that it takes no turn from a review
        // and outlasts the server's. It is never dropped, because an export that is stuck at shutdown
        // still uses it while the process exits.
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("traces")
            .enable_all()
            .build()?;
        let runtime = Box::leak(Box::new(runtime));
        let network_error = NetworkError::default();
        let otlp = {
            let _entered = runtime.enter();
            transport::otlp_exporter(settings, tls, network_error.clone())?
        };
        let sender = Sender {
            otlp,
            runtime,
            timeout: settings.timeout,
            network_error,
            is_failing: AtomicBool::new(false),
        };

        // The SDK would take the sizes and the limits from the environment unchecked, where a wrong
        // one could exhaust the webhook's memory.
        let batches = BatchConfigBuilder::default()
            .with_scheduled_delay(settings.delay)
            .with_max_queue_size(QUEUE)
            .with_max_export_batch_size(BATCH)
            .build();
        let attributes = settings
            .resource
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let provider = SdkTracerProvider::builder()
            .with_span_processor(BatchSpanProcessor::new(sender, batches))
            .with_span_limits(SpanLimits::default())
            .with_sampler(settings.sampler.clone())
            .with_resource(
                Resource::builder_empty()
                    .with_attributes(attributes)
                    .build(),
            )
            .build();
        if settings.propagates {
            global::set_text_map_propagator(TraceContextPropagator::new());
        }
        Ok(Self(provider))
    }

    /// Returns the layer that exports our spans. It sees no log line and no other span, since those
    /// can quote users and pods.
    pub(in crate::telemetry) fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("stepdown"))
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(|metadata| metadata.target() == TARGET))
    }

    /// Sends the spans that are left, but does not hold up a shutdown for long.
    pub fn finish(self) {
        if let Err(error) = self.0.shutdown_with_timeout(LAST_EXPORT) {
            tracing::debug!(%error, "the last spans were not exported");
        }
    }
}

/// Runs each export on the runtime, within the timeout, and logs the first failure of a run.
#[derive(Debug)]
struct Sender {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: &'static Runtime,
    timeout: Duration,
    network_error: NetworkError,
    is_failing: AtomicBool,
}

impl SpanExporter for Sender {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        // Only the SDK's own thread calls this, and it has nothing else to do meanwhile.
        let send = async { tokio::time::timeout(self.timeout, self.otlp.export(batch)).await };
        let sent = self.runtime.block_on(send);
        let result = sent.unwrap_or(Err(OTelSdkError::Timeout(self.timeout)));
        let cause = self.network_error.take();
        let was_failing = self.is_failing.swap(result.is_err(), Ordering::Relaxed);
        if !was_failing && let Err(error) = &result {
            tracing::warn!(
                error = cause.unwrap_or_else(|| error.to_string()),
                "cannot export traces; spans are dropped until it works again"
            );
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
