//! `standpipe relay`: a stdio server that forwards its messages to a remote server. It only does
//! transport: handshakes pass through, so its parent finds the remote's era as for any child.
//! Every call that is not cancelled gets one response, and one that may have run is never repeated.

mod auto_login;
mod bearer;
mod calls;
mod cookies;
mod dispatch;
mod error;
mod events;
mod framing;
mod helper;
mod inbound;
mod inflow;
mod legacy;
mod log;
mod loss;
mod manager;
mod one_way;
mod opener;
mod pending;
mod questions;
mod remote;
mod replay;
mod session;
mod stand_in;
mod stateless;
mod stdout;
mod threads;

pub use calls::error_of;
pub use dispatch::{WHICH_TRANSPORT, launch, relay};
pub use error::Errors;
