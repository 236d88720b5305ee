//! Clients' connections. Each carries one HTTP request at a time.

mod buffered;
mod connection;
mod connections;
mod messages;
mod meter;
mod permit;
mod phase;
mod progress;
mod survey;
mod upload;

pub use buffered::{BufferedSocket, Step};
pub use connection::Conn;
pub use connections::Connections;
pub use messages::{HttpMsg, StatsRequest};
pub use permit::{ConnCounts, ConnPermit};
pub use phase::shortest_timeout;
pub use progress::Progress;
pub use survey::{Activity, Entry, Standing, Survey, Verdict};
pub use upload::may_be_batch;
