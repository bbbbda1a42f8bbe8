//! A seeded, deterministic cluster around the real transaction, on a paused clock.
//!
//! The replicas run the code that ships: requests, drivers, the ledger's writer and the leader's loop. Only the API
//! server, the set controller, the pods and the network between them are simulated.

mod control_plane;
mod network;
mod schedule;
mod tests;
mod world;

pub use self::{control_plane::Replica, world::Simulation};
