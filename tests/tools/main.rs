//! The scripts and commands around the server, run as a user runs them.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod get_tools;
