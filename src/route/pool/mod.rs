//! The side of a router that faces children. It must never write a call twice, nor pass on what a
//! child says to anyone but its owner.
//!
//! ```text
//! Pools ─► Pool ─────────► Scheduler ─► Children ─► Child ─► Channel, Questions, Watches
//!   │       │                 └───────► Members, WaitQueue
//!   │       ▼
//!   │     RestartPolicy, Activity
//!   │       ▲
//!   └────► EnvelopePool
//! ```

mod activity;
mod child;
mod children;
mod claims;
mod envelope;
mod members;
mod pools;
mod queue;
mod restart;
mod scheduler;
mod server_pool;
mod tenants;
mod turns;

pub use child::Skipped;
pub use envelope::EnvelopeOutcome;
pub use pools::Pools;
pub use restart::Departure;
