//! Parses HTTP/1.1 requests: the head, and the framing of the body. It refuses anything that two
//! parsers could read differently, because a proxy in front of us may be the other parser.

mod challenge;
mod charset;
mod chunked;
mod date;
mod head;
mod last_head;
mod status;

pub use challenge::bearer_challenge;
pub use charset::{is_token, is_value_byte};
pub use chunked::Chunked;
pub use date::{DateCache, DateLine};
pub use head::{Framing, Head, Header, MAX_HEAD, Verb};
pub use last_head::LastHead;
pub use status::{HttpError, phrase};
