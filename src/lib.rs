//! Puts programs that speak over stdin and stdout behind HTTP.
//!
//! The library's one stable interface is [`envelope`]. To read or change the rest, begin with
//! `docs/architecture.md`.

mod access;
mod adopt;
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod front;
mod mcp;
mod observe;
mod reactor;
mod route;
mod supervise;
mod sys;
mod wire;

pub use wire::envelope;
