//! The `stdio` transport, on standpipe's own stdin and stdout: one session, and a message a line.
//! Its calls wait here for their turn, and are never refused for being too many.

mod input;
mod look_ahead;
mod read;
mod session;
mod started;
mod waiting;

pub use input::{CallKey, Line};
pub use look_ahead::{LookAhead, Permit};
pub use read::read_line;
pub use session::{STDOUT, Session};
