//! Domain types.

pub mod call;
pub mod duration;
pub mod text;
