//! How far a connection's request has come, and what follows from that alone.

use std::time::{Duration, Instant};

use super::buffered::BufferedSocket;
use super::upload::Upload;
use super::usage::Activity;
use crate::config::Config;
use crate::front::http::Exchange;

/// Between requests. It is longer than load balancers wait, so that it is they who close.
const IDLE: Duration = Duration::from_secs(15 * 60);
/// For a client that has had its last response, sends nothing and does not close.
const LINGER: Duration = Duration::from_secs(5);

#[allow(clippy::large_enum_variant, reason = "a body that comes after its head allocates nothing")]
pub enum Phase {
    /// So many bytes have been searched for the head's end.
    Head(usize),
    Body(Upload),
    Exchange(Exchange),
    /// Its reply is among those that will be sent together in this turn.
    Replied,
    /// `Envelopes` moves its bytes, and keeps its deadlines. So many are held outside its socket.
    Envelope(usize),
    /// With whether our half has been shut.
    Closing(bool),
}

/// No deadline that a connection gets is shorter than this. So a sweep this far ahead misses none,
/// and no request has to ask for one.
pub fn shortest_timeout(config: &Config) -> Duration {
    config.head_timeout.min(config.body_timeout).min(config.keepalive).min(LINGER)
}

impl Phase {
    /// For a phase that began at `since`. A `fresh` connection has had no response yet.
    pub fn deadline(
        &self,
        socket: &BufferedSocket,
        since: Instant,
        fresh: bool,
        config: &Config,
    ) -> Option<Instant> {
        let (is_empty, wrote) = (socket.unread().is_empty(), socket.last_write());
        Some(match self {
            Phase::Head(_) if fresh && is_empty => since + config.head_timeout,
            _ if !socket.is_flushed() => wrote + config.body_timeout,
            Phase::Head(_) => since + if is_empty { IDLE } else { config.head_timeout },
            Phase::Body(_) => since + config.body_timeout,
            Phase::Exchange(open) if open.needs_keep_alives() => since + config.keepalive,
            Phase::Exchange(_) | Phase::Replied | Phase::Envelope(_) => return None,
            Phase::Closing(_) => (since + config.body_timeout).min(wrote + LINGER),
        })
    }

    pub fn activity(&self, socket: &BufferedSocket, has_place: bool) -> Activity {
        match self {
            Phase::Body(_) if !has_place => Activity::Applying,
            Phase::Head(0) | Phase::Closing(_) if socket.is_flushed() => Activity::Idle,
            _ => Activity::Busy,
        }
    }

    pub fn upload(&self) -> Option<&Upload> {
        if let Phase::Body(upload) = self { Some(upload) } else { None }
    }

    /// The memory that it holds outside the socket's buffers.
    pub fn held(&self) -> usize {
        match self {
            Phase::Body(upload) => upload.request().preamble.capacity(),
            Phase::Envelope(bytes) => *bytes,
            _ => 0,
        }
    }
}
