//! The command line of the real binary: flags, exit statuses, completions and the manual.

#[path = "../support/mod.rs"]
mod support;

mod flags;
mod manual;
mod released;
