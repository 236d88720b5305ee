//! Flags and files, made into one validated value.

mod model;

pub use model::*;
