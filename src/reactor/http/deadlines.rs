//! What time does to a connection: keep-alives for a waiting client, and an end for a slow one.

use std::time::{Duration, Instant};

use humantime::format_duration;

use super::{Conn, Phase};
use crate::config::Config;
use crate::front;
use crate::mcp::{Fault, Reason};
use crate::reactor::io::Key;
use crate::reactor::{Loop, Source};
use crate::route::Out;

/// Between requests. Longer than load balancers keep theirs, so that it is they who close.
const IDLE: Duration = Duration::from_secs(15 * 60);
/// For a client that has had its last response, sends nothing and does not close.
const LINGER: Duration = Duration::from_secs(5);

enum Expiry {
    Unread,
    /// Nothing is owed to the client.
    Unused,
    Head,
    Body,
    KeepAlive,
}

fn deadline(conn: &Conn, config: &Config) -> Option<(Instant, Expiry)> {
    Some(match &conn.phase {
        Phase::Head { .. } if conn.fresh && conn.unread().is_empty() => {
            (conn.since + config.head_timeout, Expiry::Unused)
        }
        _ if !conn.is_flushed() => (conn.wrote + config.body_timeout, Expiry::Unread),
        Phase::Head { .. } if conn.unread().is_empty() => (conn.since + IDLE, Expiry::Unused),
        Phase::Head { .. } => (conn.since + config.head_timeout, Expiry::Head),
        Phase::Body(_) => (conn.since + config.body_timeout, Expiry::Body),
        Phase::Exchange(exchange) if exchange.may_stream => {
            (conn.since + config.keepalive, Expiry::KeepAlive)
        }
        Phase::Exchange(_) | Phase::Replied | Phase::Envelope => return None,
        Phase::Closing { .. } => {
            ((conn.since + config.body_timeout).min(conn.wrote + LINGER), Expiry::Unused)
        }
    })
}

pub fn too_slow(part: &str, limit: Duration) -> Fault {
    let limit = format_duration(limit);
    Fault::new(
        Reason::SlowClient,
        format!("the request's {part} stalled for {limit} ({part}-timeout)"),
    )
}

impl Loop {
    /// No deadline that a connection gets from now on can fall before the sweep that this asks
    /// for. That spares each request from asking.
    pub(super) fn expect_deadlines(&mut self) {
        let config = &self.router.plan().config;
        let shortest =
            config.head_timeout.min(config.body_timeout).min(config.keepalive).min(LINGER);
        self.ends.sweep_by(self.ends.now + shortest);
    }

    pub(in crate::reactor) fn sweep_connections(&mut self) {
        let (plan, now) = (self.router.plan().clone(), self.ends.now);
        let (mut expired, mut next) = (Vec::new(), None::<Instant>);
        for (key, conn) in self.ends.conns.iter() {
            match deadline(conn, &plan.config) {
                Some((at, expiry)) if at <= now => expired.push((key, expiry)),
                Some((at, _)) => next = Some(next.map_or(at, |next| next.min(at))),
                None => {}
            }
        }
        next.into_iter().for_each(|next| self.ends.sweep_by(next));
        expired.into_iter().for_each(|(key, expiry)| self.expire(key, expiry, &plan.config));
        if self.ends.conns.len() > 0 {
            self.expect_deadlines();
        }
    }

    fn expire(&mut self, key: Key, expiry: Expiry, config: &Config) {
        let Some(conn) = self.ends.conns.get(key) else { return };
        match (expiry, &conn.phase) {
            (Expiry::KeepAlive, Phase::Exchange(exchange)) => {
                let sink = exchange.sink;
                return self.ends.stream(sink, None, 0, false, |manner, out| manner.comment(out));
            }
            (Expiry::KeepAlive, _) => return,
            (Expiry::Unused, _) => {}
            (Expiry::Unread, _) => {
                // An event comes only once much of the socket's buffer is free.
                conn.flush(&mut self.ends.buffers, self.ends.now);
                if conn.wrote == self.ends.now {
                    return self.ends.again.push(Source::Conn(key));
                }
                log::warn!(
                    "dropped a client that read nothing for {} (body-timeout)",
                    format_duration(config.body_timeout)
                );
                conn.socket.abort();
            }
            (Expiry::Head, _) => {
                conn.manner = front::Manner::default();
                self.ends.answer(key, &front::refusal(too_slow("head", config.head_timeout), None));
            }
            (Expiry::Body, _) => {
                conn.manner.keep_alive = false;
                self.ends.answer(key, &front::refusal(too_slow("body", config.body_timeout), None));
            }
        }
        self.close(key);
    }

    pub(in crate::reactor) fn end_revoked_streams(&mut self) {
        let streams = self.ends.conns.iter().filter_map(|(_, conn)| match &conn.phase {
            Phase::Exchange(exchange) => {
                Some((exchange.id?, exchange.sink, exchange.opener.as_ref()?))
            }
            _ => None,
        });
        let revoked: Vec<_> = streams
            .filter(|(.., opener)| !self.gate.still_admits(opener))
            .map(|(id, sink, _)| (id, sink))
            .collect();
        let why = Fault::new(
            Reason::Unauthorized,
            "the token that opened this stream is no longer valid",
        );
        for (id, sink) in revoked {
            self.ends.respond(sink, Out::End(Some(&why)));
            self.router.gone(id, sink, self.ends.now, &mut self.ends);
        }
    }
}
