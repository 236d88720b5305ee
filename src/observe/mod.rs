//! Logs, metrics and status. Each loop keeps its own counts, which are summed into a [`Report`]
//! only when one is requested. Nothing here may make a loop wait for I/O.

mod counters;
pub mod log;
mod once;
mod prometheus;
mod report;
mod server_report;
mod throttle;

pub use self::log::{Record, access_log};
pub use counters::Counters;
pub use once::{OncePerTopic, WARNING_PREFIX};
pub use report::Report;
pub use server_report::{ChildReport, ChildState, ServerReport};
pub use throttle::Throttle;
