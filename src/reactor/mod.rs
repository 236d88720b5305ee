//! The event loops. Each owns some sockets and pipes, and one router. It knows HTTP's framing and
//! lines, and leaves what they mean to `front` and `route`.
//!
//! A loop blocks only in `poll`. In one turn it handles messages, then events, then unfinished
//! work, then deadlines, and at the end writes each child's pipe and wakes each peer, once. Events
//! are edge-triggered, so a source that uses up its allowance goes on a list for the next turn.
//!
//! `outbox::Io` holds the tables, and never calls the router. `frames` and the four `*_server`
//! modules move input from those tables to the router.

mod alarm;
mod children;
mod conn;
mod envelope;
mod envelope_server;
mod event_loop;
mod frames;
mod http_server;
mod io;
mod listen;
mod mailbox;
mod messages;
mod outbox;
mod peers;
mod retirement;
mod share;
mod share_server;
mod source;
mod stdio;
mod stdio_server;
mod turn;

pub use event_loop::Loop;
pub use listen::{Listener, is_dead_socket};
pub use mailbox::Mailbox;
pub use messages::{
    Command, Forward, LoopMsg, Shared, SupervisorMsg, UpgradeAnswer, UpgradeFailure,
};
pub use share::{Arrival, ClientId, DaemonMsg, ShareMsg, Wanted};
