//! Sessions, calls, the choice of a child, subscriptions and the merged catalog. Nothing here does
//! I/O or reads a clock: events and `now` come in through a [`Router`], and actions go out through
//! an [`Outbox`].
//!
//! `frontend` faces clients and `pool` faces children. They exchange `messages`, and import nothing
//! of each other. `bridge` holds what one protocol era needs to talk to the other.

mod backend;
mod bridge;
mod client;
mod context;
mod faults;
mod frontend;
mod ids;
mod jsonrpc;
mod lists;
mod messages;
mod naming;
mod plan;
mod pool;
mod router;
pub mod session_id;
#[cfg(test)]
mod sim;

pub use backend::Backend;
pub use client::{Credentials, Identity, TenantEnv};
pub use context::{Outbox, Stop, ToClient};
pub use faults::draining;
pub use frontend::{Accepted, Client, Handle, Mirror, SharedState};
pub use ids::{ChildId, EndpointId, Id, SessionId, Sink};
pub use jsonrpc::trim;
pub use messages::RouterMsg;
pub use plan::Plan;
pub use pool::{Departure, EnvelopeOutcome};
pub use router::Router;
