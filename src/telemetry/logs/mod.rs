//! The `tracing` subscriber. It writes one line on stderr for each event, in logfmt or JSON, and hands
//! spans to the exporter of traces if there is one.
//!
//! The lines are a released interface, which the stock JSON layers cannot write: they nest a span's
//! fields or add its name, repeat a key that a span and an event share, and leave some control
//! characters unescaped.

mod line;

use std::io::{self, Write as _};

use k8s_openapi::jiff::Timestamp;
use opentelemetry::trace::SpanContext;
use tracing::{
    Event, Level, Subscriber,
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    registry::{LookupSpan, Scope},
};

use self::line::Fields;
use super::traces::{self, Exporter};

/// The room reserved for a line's fields, so that most lines need only one allocation for them.
const USUAL_FIELDS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Logfmt,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub format: Format,
    /// The least severe level that is logged.
    pub level: Level,
}

/// Sends the process's logs to stderr, and its spans to `exporter`. Only the first call has an effect.
pub fn init(options: Options, exporter: Option<&Exporter>) {
    // A line that cannot be written is dropped: losing the log must not stop the webhook.
    let sink = |line: &[u8]| drop(io::stderr().write_all(line));
    let _ = tracing::subscriber::set_global_default(subscriber(options, exporter, sink));
}

fn subscriber<W>(
    Options { format, level }: Options,
    exporter: Option<&Exporter>,
    sink: W,
) -> impl Subscriber + Send + Sync + use<W>
where
    W: Fn(&[u8]) + Send + Sync + 'static,
{
    // Each call site caches this filter's answer, so a disabled one costs an atomic load. Libraries
    // are heard only at warn and above.
    let trace_spans = exporter.map_or(LevelFilter::OFF, |_| LevelFilter::INFO);
    let filter = Targets::new()
        .with_default(level.min(Level::WARN))
        .with_target(env!("CARGO_CRATE_NAME"), level)
        .with_target(traces::TARGET, trace_spans);
    tracing_subscriber::registry()
        .with(exporter.map(Exporter::layer))
        .with(Lines { format, sink })
        .with(filter)
}

/// The layer that gathers the fields of each event and of its spans, and hands the line to `sink`.
///
/// A span is filtered by its level as an event is. One whose fields every line needs must therefore be
/// an `error_span!`.
struct Lines<W> {
    format: Format,
    sink: W,
}

impl<S, W> Layer<S> for Lines<W>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: Fn(&[u8]) + 'static,
{
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if attributes.metadata().target() != traces::TARGET
            && let Some(span) = context.span(id)
        {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().replace(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields(Vec::with_capacity(USUAL_FIELDS));
        let level = event.metadata().level().as_str();
        fields.set("ts", format!("{:.6}", Timestamp::now()));
        fields.set("level", level.to_ascii_lowercase());
        fields.set("msg", "");
        // The outermost span comes first, so that an inner span's field wins, and the event's last.
        let spans = context
            .event_scope(event)
            .into_iter()
            .flat_map(Scope::from_root);
        for span in spans {
            if let Some(span_fields) = span.extensions().get::<Fields>() {
                for (key, value) in &span_fields.0 {
                    fields.set(key, value.clone());
                }
            }
        }
        event.record(&mut fields);
        // The ids of a trace that is not sampled would lead nowhere.
        if let Some(span) = traces::current().filter(SpanContext::is_sampled) {
            fields.set("trace_id", span.trace_id().to_string());
            fields.set("span_id", span.span_id().to_string());
        }

        let mut line = Vec::with_capacity(512);
        let written = match self.format {
            Format::Logfmt => fields.write_logfmt(&mut line),
            Format::Json => fields.write_json(&mut line),
        };
        if written.is_ok() {
            line.push(b'\n');
            (self.sink)(&line);
        }
    }
}

#[cfg(test)]
mod tests;
