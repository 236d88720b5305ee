//! Logs, metrics and status. Each loop counts for itself, and a [`Report`] is put together only
//! when somebody asks.

mod counters;
pub mod log;
mod prometheus;
mod report;

pub use self::log::{Record, access_log};
pub use counters::Counters;
pub use report::{ChildReport, ChildState, Report, ServerReport};
