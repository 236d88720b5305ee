//! What works against a server directly works through standpipe: peers that stray from the
//! specification in ways that the official SDKs put up with.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod children;
mod clients;
mod merged;
