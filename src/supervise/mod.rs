//! The main thread.

mod process;

pub use process::*;
