//! The side of a router that faces children. It must never write a call twice, nor pass on what a
//! child says to anyone but its owner.
//!
//! ```text
//! Pools ─► Pool ─────────► Scheduler ─► Roster ─► Children ─► Child ─► Conversation
//!   │       │    │             │          └─────► Members                  ▼
//!   │       │    ▼             └───────► WaitQueue           Channel, Questions, Watches
//!   │       │  Lifecycle ─► Launcher
//!   │       ▼    ▼
//!   │ Activity, RestartPolicy
//!   │       ▲    ▲
//!   └────► EnvelopePool ─► EnvelopeQueue
//! ```

mod activity;
mod child;
mod children;
mod claims;
mod envelope;
mod envelope_queue;
mod launcher;
mod lifecycle;
mod members;
mod places;
mod pools;
mod queue;
mod restart;
mod roster;
mod scheduler;
mod server_pool;
mod stand_in;
mod tenants;
mod turns;

pub use child::Skipped;
pub use envelope::EnvelopeOutcome;
pub use places::places_of_one_session;
pub use pools::Pools;
pub use restart::Departure;
