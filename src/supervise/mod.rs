//! The main thread.

mod process;

pub use process::*;

use crate::config::Config;

/// Why `serve` could not run.
pub enum Failure {
    Config(String),
    Unavailable(String),
}

pub fn serve(_: Config, _: &dyn Fn() -> Result<Config, String>, _: Vec<u8>) -> Result<(), Failure> {
    Err(Failure::Unavailable("this build cannot serve".into()))
}
