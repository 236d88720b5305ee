//! The `stdio` transport, on standpipe's own stdin and stdout or on those of a `share`: one session,
//! and a message a line. Its calls wait here for their turn, and are never refused for being too
//! many.

mod input;
mod look_ahead;
mod output;
mod read;
mod session;
mod started;
mod waiting;

pub use input::{CallKey, Line};
pub use look_ahead::{LookAhead, Permit};
pub use output::{errors_for, reply_ids};
pub use read::{parse_line, read_line, refuse_too_long};
pub use session::{STDOUT, Session, write_event};
