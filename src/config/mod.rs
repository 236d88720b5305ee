//! Flags and files, made into one validated value.
//!
//! `settings` defines each flag once. `load` applies the flags, and a file's keys, to the
//! `defaults`. Only this layer reads the environment on a child's behalf.

mod defaults;
mod environment;
mod expand;
mod file;
mod filter;
mod load;
mod model;
mod name;
pub mod settings;
pub mod units;
pub mod url;

pub use environment::Environment;
pub use expand::expand_argument;
pub use load::{Error, Flags, Loaded, Source};
pub use model::*;
