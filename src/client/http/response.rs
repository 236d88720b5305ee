//! What sending a request gives: a response whose body is still to be read, or an error.

use std::io::Read;

use crate::wire::envelope;

pub struct Response {
    pub head: envelope::Response,
    /// Gives an error, not end of file, when the body is known to be cut short.
    pub body: Box<dyn Read + Send>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?).ok()
    }

    pub fn has_type(&self, media_type: &str) -> bool {
        let found = self.header("content-type").and_then(|value| value.split(';').next());
        found.is_some_and(|found| found.trim().eq_ignore_ascii_case(media_type))
    }

    pub fn is_event_stream(&self) -> bool {
        self.has_type("text/event-stream")
    }

    /// The whole body, or `None` if it is longer than `limit`.
    pub fn read_up_to(&mut self, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.body.by_ref().take(limit as u64 + 1).read_to_end(&mut bytes)?;
        Ok((bytes.len() <= limit).then_some(bytes))
    }
}

/// An exchange that gave no response.
pub struct SendError {
    /// False only when the request certainly did not reach the server.
    pub maybe_sent: bool,
    /// Never quotes the request.
    pub cause: String,
}

impl SendError {
    pub fn unsent(cause: impl Into<String>) -> SendError {
        SendError { maybe_sent: false, cause: cause.into() }
    }

    pub fn maybe_sent(cause: impl Into<String>) -> SendError {
        SendError { maybe_sent: true, cause: cause.into() }
    }
}
