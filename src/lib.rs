//! Puts programs that speak over stdin and stdout behind HTTP.
//!
//! ```text
//!  clients ─ sockets ─► loop 0 ─ pipes ─► child a0, child b0     main thread: signals, spawn,
//!                        ▲ │   crossbeam channel + mio Waker      reap, reload
//!                        │ ▼                                      log thread: the only writer
//!  clients ─ sockets ─► loop 1 ─ pipes ─► child a1                of stderr
//! ```
//!
//! The path of one call:
//!
//! 1. `reactor` reads a request. If its session or its server lives on another loop, the
//!    connection moves there, so that the calls which follow cross nothing.
//! 2. `access` admits it, `wire` scans its body once, and `front` hands it to `route`.
//! 3. `route` gives the call an id of ours and splices it into the child's pipe buffer, which
//!    is written once a turn.
//! 4. The reply's frame is scanned, the client's id is spliced back, and head and body leave in
//!    one write.
//!
//! Each layer imports only from those before it: `sys`, `wire`, `mcp`, `config`, `observe`,
//! `access`, `route`, `front`, `reactor`, `supervise`, `client`, `cli`.
//!
//! The library's one stable interface is [`envelope`].

mod access;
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
