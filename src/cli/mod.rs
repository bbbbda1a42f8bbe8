//! The command line.

mod argv;
pub mod config;
pub mod flags;
