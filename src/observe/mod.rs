//! Logs, metrics and status. Each loop keeps its own counts, which are summed into a [`Report`]
//! only when one is requested. Nothing here may make a loop wait for I/O.

mod counters;
mod local;
pub mod log;
pub mod memory;
mod once;
mod prometheus;
mod report;
mod server_report;
mod tail;
mod throttle;

pub use self::log::{Record, access_log};
pub use counters::Counters;
pub use memory::Memory;
pub use once::{OncePerTopic, WARNING_PREFIX};
pub use report::Report;
pub use server_report::{ChildReport, ChildState, ServerReport};
pub use tail::{Phase, Tail};
pub use throttle::Throttle;
