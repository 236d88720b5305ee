//! One blocking HTTP exchange, over the network or through an envelope delegate. Nothing here
//! follows a redirect, retries, or adds a header that HTTP does not require.

mod abort;
mod direct;
mod url;
mod via;

use std::io::Read;
use std::path::PathBuf;

pub use abort::Abort;
pub use direct::{Direct, Timeouts, read_roots};
pub use url::parse_url;

use crate::wire::envelope::{Request, Response};

pub const USER_AGENT: &str = concat!("standpipe/", env!("CARGO_PKG_VERSION"));

pub enum Web {
    Direct(Box<Direct>),
    Via(PathBuf),
}

impl Web {
    /// Returns once the response's head has come. `abort` also stops the reading of its body.
    pub fn send(&self, request: &Request, body: &[u8], abort: &Abort) -> Result<Reply, Failure> {
        match self {
            Web::Direct(direct) if body.is_empty() => direct.send(request, (), abort),
            Web::Direct(direct) => direct.send(request, body, abort),
            Web::Via(program) => via::send(program, request, body, abort),
        }
    }
}

pub struct Reply {
    pub head: Response,
    /// Gives an error, not end of file, when the body is known to be cut short.
    pub body: Box<dyn Read + Send>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?).ok()
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.head.status)
    }

    pub fn has_type(&self, media_type: &str) -> bool {
        let found = self.header("content-type").and_then(|value| value.split(';').next());
        found.is_some_and(|found| found.trim().eq_ignore_ascii_case(media_type))
    }

    /// The whole body, or `None` if it is longer than `limit`.
    pub fn read_up_to(&mut self, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.body.by_ref().take(limit as u64 + 1).read_to_end(&mut bytes)?;
        Ok((bytes.len() <= limit).then_some(bytes))
    }
}

/// An exchange that gave no response.
pub struct Failure {
    /// False only when the request certainly did not reach the server.
    pub maybe_sent: bool,
    /// Holds nothing of the request.
    pub cause: String,
}

impl Failure {
    fn unsent(cause: impl Into<String>) -> Failure {
        Failure { maybe_sent: false, cause: cause.into() }
    }

    fn broken(cause: impl Into<String>) -> Failure {
        Failure { maybe_sent: true, cause: cause.into() }
    }
}
