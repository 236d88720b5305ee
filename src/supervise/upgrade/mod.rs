//! An upgrade: the program that is now installed takes over this process's sockets.
//!
//! ```text
//! old: Successor::start ─ Offer ─►      new: Predecessor::inherit, starts its children
//!                       ◄─ Verdict ─         once they are ready
//!      stops accepting  ─ Release ─►         accepts
//!      finishes its calls, and exits
//! ```
//!
//! Until the release the old process has given up nothing, so it goes on whatever becomes of the new
//! one. After it the two are [`Siblings`].

mod format;
mod forward;
mod predecessor;
mod siblings;
mod successor;

pub use format::{FORMAT, Offer, Origin, Release, Role};
pub use predecessor::{Inheritance, Predecessor, Probation};
pub use siblings::Siblings;
pub use successor::{Progress, Successor, check_possible};
