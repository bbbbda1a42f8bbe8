//! The program itself: it tells a command from the server, and wires the server together.

mod memory;
mod serve;
mod services;
mod traces;

use std::{ffi::OsString, process::ExitCode, sync::Arc};

use crate::{commands, config::flags, tls};

/// Runs the `stepdown` command with these arguments, the first of which is the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    // It fails only if a provider is installed already, which is as good.
    let _ = Arc::unwrap_or_clone(tls::provider()).install_default();
    let args = Vec::from_iter(args);
    if let Some(line) = commands::recognize(&args) {
        return commands::run(line);
    }
    let config = match flags::parse(args) {
        Ok(config) => config,
        Err(code) => return code,
    };
    let exporter = traces::start_with_logs(config.log);
    let code = match serve::run(&config) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "cannot serve");
            ExitCode::FAILURE
        }
    };
    if let Some(exporter) = exporter {
        exporter.finish();
    }
    code
}
