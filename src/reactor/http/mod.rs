//! Clients' connections. One request at a time is read, admitted, moved to its loop and served.

mod conn;
mod deadlines;
mod read;
mod respond;
mod seat;
mod serve;
mod survey;

pub use conn::{Conn, Phase};
pub use deadlines::too_slow;
use mio::Interest;
use mio::event::Event;
pub use respond::Replies;
pub use seat::Seat;
pub use survey::Survey;

use super::io::{Key, watch};
use super::{Ends, Loop, Source};

/// Steps of one connection in one turn.
const BUDGET: usize = 16;

/// What a connection needs next.
pub enum Step {
    Again,
    Wait,
    Close,
}

impl Ends {
    /// Notes what the event says, and reads a new request if one has come.
    #[inline]
    pub(super) fn conn_event(&mut self, key: Key, event: &Event) {
        let Some(conn) = self.conns.get(key) else { return };
        conn.hung_up |= event.is_read_closed();
        conn.readable |= event.is_readable() || conn.hung_up;
        conn.broken |= event.is_error();
        // Both ways are shut, so whoever waits for a response waits no longer.
        conn.broken |= event.is_write_closed() && matches!(conn.phase, Phase::Exchange(_));
        if !conn.is_flushed() && event.is_writable() {
            conn.flush(&mut self.buffers, self.now);
        }
        if matches!(conn.phase, Phase::Head { .. }) && conn.input.is_empty() && conn.is_flushed() {
            conn.broken |= matches!(conn.fill_head(&mut self.buffers, self.now), Step::Close);
        }
    }

    pub(super) fn close_after_responses(&mut self) {
        for key in self.conns.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(conn) = self.conns.get(key) {
                conn.manner.keep_alive = false;
            }
        }
    }
}

impl Loop {
    pub(super) fn adopt(&mut self, conn: Box<Conn>) {
        let key = self.ends.conns.insert(conn);
        let Some(conn) = self.ends.conns.get(key) else { return };
        let interest = Interest::READABLE | Interest::WRITABLE;
        conn.broken |=
            watch(&self.ends.registry, &conn.socket, Source::Conn(key).token(), interest).is_err();
        self.expect_deadlines();
        self.advance(key);
    }

    #[inline]
    pub(super) fn advance(&mut self, key: Key) {
        for _ in 0..BUDGET {
            let Some(conn) = self.ends.conns.get(key) else { return };
            let step = match &conn.phase {
                _ if conn.broken => Step::Close,
                Phase::Head { .. } => self.read_head(key),
                Phase::Body(_) => self.read_body(key),
                Phase::Exchange(exchange) if conn.hung_up && !exchange.patient => Step::Close,
                Phase::Exchange(_) | Phase::Replied => Step::Wait,
                Phase::Envelope => self.pump(key),
                Phase::Closing { .. } => conn.linger(&mut self.ends.buffers, self.ends.now),
            };
            match step {
                Step::Again => {}
                Step::Wait => return,
                Step::Close => return self.close(key),
            }
        }
        self.ends.again.push(Source::Conn(key));
    }

    pub(super) fn close(&mut self, key: Key) {
        let Some(mut conn) = self.ends.conns.remove(key) else { return };
        conn.release(&mut self.ends.buffers);
        match &conn.phase {
            Phase::Exchange(conn::Exchange { id: Some(id), sink, .. }) => {
                self.router.gone(*id, *sink, self.ends.now, &mut self.ends);
            }
            Phase::Envelope => self.client_left(key),
            _ => {}
        }
    }
}
