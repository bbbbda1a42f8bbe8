//! What only the tests use: fixtures, fuzzing, the simulation, and checks of the repository itself.

pub mod certificates;
mod decisions;
pub mod fixtures;
pub mod fuzz;
mod layers;
mod links;
mod shipped;
pub mod simulation;
mod tables;
