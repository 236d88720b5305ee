//! Where a connection meets the router: when its request is whole, and when it closes.

use super::logins::Logins;
use super::stats;
use crate::front::http::{Admission, Request};
use crate::front::{self, Handled};
use crate::mcp::{Fault, Reason};
use crate::reactor::envelope_server;
use crate::reactor::io::{Key, PADDING};
use crate::reactor::outbox::Io;
use crate::route::Router;

/// Closing a socket costs about as much as moving this many bytes.
const CLOSE_WORK: usize = 16 * 1024;

/// Gives the next `len` bytes of input, where they lie, to the request's transport.
pub fn serve(
    admission: &Admission,
    logins: &mut Logins,
    key: Key,
    request: &Request,
    len: usize,
    router: &mut Router,
    io: &mut Io,
) -> bool {
    let Some((sink, conn)) = io.conns.open_exchange(key, io.turn.now) else { return false };
    let (mut input, start) = conn.socket().take_input();
    let end = start + len;
    io.turn.buffers.offer(&input, end);
    io.turn.spend(len);
    let bytes = &mut input[start..end];
    let handled = front::serve(&mut io.gateway(router), admission, sink, request, bytes);
    let used = if io.turn.buffers.end_offer(&mut input, end) { PADDING } else { end };
    let Some(conn) = io.conns.get(key) else { return false };
    let socket = conn.socket();
    socket.restore_input(input, used, &mut io.turn.buffers);
    let has_more = socket.has_hung_up() || socket.is_broken() || conn.exchange().is_none();
    if let Some(exchange) = conn.exchange() {
        exchange.release_body();
    }
    match handled {
        Handled::Respond(response) => return io.conns.respond(key, &response, &mut io.turn),
        Handled::Pending => {}
        Handled::Stats(page) => stats::begin(sink, page, io),
        Handled::OAuth(outcome) => logins.begin(sink, *outcome, io),
    }
    has_more
}

/// Closes a connection, and tells the router if its client was waiting for anything.
pub fn close(key: Key, router: &mut Router, io: &mut Io) {
    let Some(mut conn) = io.conns.remove(key) else { return };
    io.turn.spend(CLOSE_WORK);
    if io.shared.connections.is_full() {
        // It may have a connection to accept in the room that this makes.
        io.peers.wake_later(0);
    }
    conn.socket().release(&mut io.turn.buffers);
    let waiting = conn.exchange().and_then(|open| Some((open.handle()?, open.sink())));
    if let Some((handle, sink)) = waiting {
        io.route(router).client_left(handle, sink);
    }
    envelope_server::end(key, Err(Fault::new(Reason::Cancelled, "")), router, io);
}
