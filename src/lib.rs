//! stepdown makes it safe to take pods away from a StatefulSet.

mod cli;
mod model;
mod pods;
mod server;
mod telemetry;
mod tls;
