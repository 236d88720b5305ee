//! Logs, metrics and status. Each loop keeps its own counts, which are summed into a [`Report`]
//! only when one is requested. Nothing here may make a loop wait for I/O.

pub mod audit;
mod counters;
mod local;
pub mod log;
pub mod memory;
mod once;
mod prometheus;
mod record;
mod report;
mod requester;
mod server_report;
mod tail;
mod throttle;
mod tool_counts;
pub mod trace;

pub use self::log::access_log;
pub use counters::Counters;
pub use local::local_status;
pub use memory::Memory;
pub use once::{OncePerTopic, WARNING_PREFIX};
pub use record::Record;
pub use report::Report;
pub use requester::{ClientName, Requester};
pub use server_report::{ChildReport, ChildState, ServerReport};
pub use tail::{Phase, Tail};
pub use throttle::Throttle;
pub use tool_counts::ListedTools;
