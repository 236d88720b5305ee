//! `standpipe share` and its daemon.

#[path = "../support/mod.rs"]
mod support;

mod conversation;
mod faults;
mod keys;
mod lifetime;
mod recovery;
mod roots;
