//! One blocking HTTP exchange, over the network or through an envelope delegate. Nothing here
//! follows a redirect, retries, or adds a header that HTTP does not require.

mod cancel;
mod coding;
mod direct;
mod response;
mod url;
pub mod via;

pub use cancel::CancelToken;
pub use coding::Coding;
pub use direct::{Direct, Timeouts};
pub use response::{Response, SendError};
pub use url::parse_url;

pub const USER_AGENT: &str = concat!("standpipe/", env!("CARGO_PKG_VERSION"));
