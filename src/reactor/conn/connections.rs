//! The connections of one loop, and the writing of responses to them. A sink that is made here names
//! one exchange and is never reused, so what comes late for it reaches nobody.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::time::Instant;

use super::connection::Conn;
use super::gathered::Gathered;
use super::meter::Grace;
use crate::access::HttpResponse;
use crate::config::Config;
use crate::front::http::StreamItem;
use crate::mcp::Reason;
use crate::observe::{Report, Throttle};
use crate::reactor::io::{Key, Slots};
use crate::reactor::source::Source;
use crate::reactor::turn::Turn;
use crate::route::{Sink, ToClient};

/// A message of this size is sent at once. A smaller one is gathered.
const LARGE_MESSAGE: usize = 8 * 1024;
/// No socket takes an event of this size at once, so it needs room under `max-buffered`.
const HUGE_EVENT: usize = 4 << 20;

#[derive(Default)]
pub struct Connections {
    slots: Slots<Conn>,
    gathered: Gathered,
    /// How much output may wait for a client before it is dropped.
    max_backlog: usize,
    grace: Grace,
    refused: BTreeMap<Reason, u64>,
    warnings: Throttle,
}

impl Connections {
    pub fn configure(&mut self, config: &Config) {
        self.max_backlog = config.max_message.max(1 << 20);
        self.grace.configure(config.threads);
    }

    pub fn insert(&mut self, conn: Box<Conn>, turn: &Turn) -> Key {
        let (key, conn) = self.slots.insert(conn);
        conn.socket().watch(Source::Conn(key), turn);
        key
    }

    pub fn remove(&mut self, key: Key) -> Option<Box<Conn>> {
        let mut conn = self.slots.remove(key)?;
        conn.meter().leave(&mut self.grace);
        Some(conn)
    }

    /// Charges a connection that has to wait for the memory that it holds. One message can go to
    /// many streams at once, so a client whose output passes the limit is dropped here and now.
    pub fn settle(&mut self, key: Key, turn: &mut Turn) {
        let Some(conn) = self.slots.get(key) else { return };
        let is_behind = conn.settle(&mut self.grace, turn) && conn.socket().unsent() > 0;
        if is_behind && turn.budget.is_overdrawn(conn.meter().caller()) {
            let held = conn.meter().charged();
            let cause = format_args!("dropped a client that held {held} bytes (max-buffered)");
            self.warnings.warn(turn.now, cause);
            conn.socket().abort();
            conn.settle(&mut self.grace, turn);
            turn.revisit(Source::Conn(key));
        }
    }

    pub fn get(&mut self, key: Key) -> Option<&mut Conn> {
        self.slots.get(key)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (Key, &mut Conn)> {
        self.slots.iter_mut()
    }

    /// Begins the exchange for a connection's whole request.
    pub fn open_exchange(&mut self, key: Key, now: Instant) -> Option<(Sink, &mut Conn)> {
        let sink = Sink(self.slots.alias(key));
        let conn = self.slots.get(key)?;
        conn.open_exchange(sink, now);
        Some((sink, conn))
    }

    /// The connection on which this exchange is open.
    pub fn find(&mut self, sink: Sink) -> Option<(Key, &mut Conn)> {
        find(&mut self.slots, sink)
    }

    /// Sends a whole response that is not the router's, and counts it if it is a refusal. Returns
    /// whether the connection has more to do.
    pub fn respond(&mut self, key: Key, response: &HttpResponse, turn: &mut Turn) -> bool {
        if response.reason != Reason::Ok {
            *self.refused.entry(response.reason).or_default() += 1;
        }
        self.get(key).is_some_and(|conn| conn.respond(response, turn))
    }

    /// Writes what the router has for an exchange.
    pub fn write(&mut self, sink: Sink, message: ToClient, turn: &mut Turn) {
        let Some((key, conn)) = find(&mut self.slots, sink) else { return };
        match message {
            ToClient::Reply(reply)
                if conn.exchange().is_some_and(|open| open.takes_json(reply)) =>
            {
                if reply.body.len() < LARGE_MESSAGE {
                    self.gathered.add(key, |out| {
                        conn.gather_reply(reply, &turn.date(), out);
                        true
                    });
                } else {
                    if conn.send_reply(reply, turn) {
                        turn.revisit(Source::Conn(key));
                    }
                    self.settle(key, turn);
                }
                if self.gathered.is_full() {
                    self.send_gathered(turn);
                }
            }
            message => self.write_to_stream(sink, &StreamItem::Message(message), turn),
        }
    }

    pub fn send_gathered(&mut self, turn: &mut Turn) {
        let mut behind = Vec::new();
        for (key, bytes, ends_response) in self.gathered.iter() {
            let Some(conn) = self.slots.get(key) else { continue };
            conn.socket().send(&[IoSlice::new(bytes)], turn);
            if ends_response && conn.finish(turn.now) || conn.socket().is_broken() {
                turn.revisit(Source::Conn(key));
            }
            if !conn.socket().is_flushed() {
                behind.push(key);
            }
        }
        self.gathered.clear();
        behind.into_iter().for_each(|key| self.settle(key, turn));
    }

    /// A client that is too far behind on its stream is dropped, so that it holds up no child.
    pub fn write_to_stream(&mut self, sink: Sink, item: &StreamItem, turn: &mut Turn) {
        let len = item.body_len();
        if len >= LARGE_MESSAGE || self.gathered.is_full() {
            self.send_gathered(turn);
        }
        let Some((key, conn)) = find(&mut self.slots, sink) else { return };
        let (caller, socket) = (conn.meter().caller(), conn.socket());
        let bytes = socket.unsent();
        if socket.is_broken() {
            return;
        } else if bytes > self.max_backlog {
            let cause = format_args!(
                "dropped a client that is {bytes} bytes behind on its stream (max-message)"
            );
            self.warnings.warn(turn.now, cause);
            socket.abort();
        } else if len > HUGE_EVENT && !turn.budget.has_room_for_copy(caller, len) {
            let cause = format_args!(
                "dropped a client: there is no room for its event of {len} bytes (max-buffered)"
            );
            self.warnings.warn(turn.now, cause);
            socket.abort();
        } else if len < LARGE_MESSAGE {
            return self.gathered.add(key, |out| conn.gather_item(item, turn, out));
        }
        if socket.is_broken() || conn.write_to_stream(item, turn) {
            turn.revisit(Source::Conn(key));
        }
        self.settle(key, turn);
    }

    pub fn report(&self, report: &mut Report) {
        (report.connections, report.refused) = (self.slots.len(), self.refused.clone());
    }
}

fn find(slots: &mut Slots<Conn>, sink: Sink) -> Option<(Key, &mut Conn)> {
    let (key, conn) = slots.occupant(sink.0)?;
    (conn.exchange()?.sink() == sink).then_some((key, conn))
}
