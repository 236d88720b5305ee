//! Clients' connections. Each carries one HTTP request at a time.

mod buffered;
mod connection;
mod connections;
mod gathered;
mod messages;
mod meter;
mod permit;
mod phase;
mod progress;
mod upload;
mod usage;

pub use buffered::{BufferedSocket, Step};
pub use connection::Conn;
pub use connections::Connections;
pub use messages::{HttpMsg, StatsRequest};
pub use permit::{ConnCounts, ConnPermit};
pub use phase::shortest_timeout;
pub use progress::Progress;
pub use upload::may_be_batch;
pub use usage::{Activity, Entry, Standing, UsageRequest, Verdict};
