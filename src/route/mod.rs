//! Sessions, calls, the choice of a child, subscriptions and the merged catalog. Nothing here does
//! I/O or reads a clock: events and `now` come in through a [`Router`], and actions go out through
//! an [`Outbox`].
//!
//! `frontend` faces clients and `pool` faces children. They exchange `messages`, and import nothing
//! of each other. `bridge` holds what one protocol era needs to talk to the other.

mod backend;
mod backlog;
mod bridge;
mod budget;
mod client;
mod context;
mod faults;
mod frontend;
mod ids;
mod lists;
mod messages;
mod naming;
mod permit;
mod plan;
mod pool;
mod router;
pub mod session_id;
mod shared;
#[cfg(test)]
mod sim;
mod slice;
mod spares;
mod tally;

use backend::Health;
pub use backend::{Backend, Origin};
pub use budget::{Budget, Charge, SMALL, Severity};
use client::{ClientContext, Profile};
pub use client::{Credentials, Identity, TenantEnv};
use context::{Cx, LocalFrontend, LocalPools};
pub use context::{Outbox, Reply, Stop, ToClient};
pub use faults::draining;
pub use frontend::{Accepted, Client, Handle, McpHeaders, Refusal, parked_in};
use ids::{
    BatchId, CallId, Map, Owner, PoolAddress, PoolKey, QuestionId, RequestId, RoundId, ServerId,
    Tenant, has_tenants,
};
pub use ids::{ChildId, EndpointId, Id, SessionId, Sink};
pub use lists::{ListKind, Part, Save};
pub use messages::RouterMsg;
use messages::{Change, ListSource, Outcome, PoolCall, Resume, ToFrontend, ToPool};
pub use plan::Plan;
pub use pool::{Departure, EnvelopeOutcome, Skipped, places_of_one_session};
pub use router::{Router, Routing};
pub use shared::SharedState;
use spares::{Boxed, Spares};
pub use tally::Tally;
