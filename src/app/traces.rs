//! Turns the export of traces on at start-up if the environment asks for it. A mistake in those
//! variables is logged, and never keeps the webhooks down.

use std::{env, path::Path};

use crate::{
    telemetry::{
        logs,
        traces::{Exporter, Settings, Variables},
    },
    tls::{self, ClientKeys},
};

const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Starts the log, and the export of traces if that is asked for. They start together because one
/// subscriber serves both, so what became of the export can be logged only afterwards.
pub fn start_with_logs(options: logs::Options) -> Option<Exporter> {
    let all = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut variables = Variables::new(all);
    let started = match start(&mut variables) {
        Ok(started) => started,
        Err(error) => {
            logs::init(options, None);
            tracing::warn!(error = format!("{error:#}"), "tracing is off");
            return None;
        }
    };
    logs::init(options, started.as_ref().map(|(exporter, _)| exporter));

    let unread = variables.unread();
    if !unread.is_empty() {
        tracing::warn!(
            variables = unread.join(", "),
            hint = "traces go over OTLP to OTEL_EXPORTER_OTLP_ENDPOINT, which Jaeger also accepts",
            "these environment variables have no effect"
        );
    }
    let (exporter, settings) = started?;
    tracing::info!(host = settings.endpoint.host(), "exporting traces");
    Some(exporter)
}

/// Starts the export that the variables describe, or returns `None` if tracing is off.
fn start(variables: &mut Variables) -> anyhow::Result<Option<(Exporter, Settings)>> {
    let Some(settings) = Settings::read(variables)? else {
        return Ok(None);
    };
    let authorities = settings
        .authorities
        .as_deref()
        .unwrap_or(Path::new(SYSTEM_AUTHORITIES));
    let identity = settings
        .identity
        .as_ref()
        .map(|(cert, key)| (cert.as_path(), key.as_path()));
    let tls = if settings.is_https() {
        tls::client_config(authorities, identity)?
    } else {
        ClientKeys::none().config()?
    };
    Ok(Some((Exporter::start(&settings, tls)?, settings)))
}
