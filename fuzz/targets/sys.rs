//! The part of `sys` that `wire` imports.

#[path = "../../src/sys/vectors/mod.rs"]
pub mod vectors;
