//! Where a connection meets the router: when its request is whole, and when it closes.

use std::time::Duration;

use super::logins::Logins;
use super::stats;
use crate::access::{Caller, HttpResponse};
use crate::front::http::{Admission, Request};
use crate::front::{self, Handled};
use crate::mcp::{Fault, Reason};
use crate::reactor::envelope_server;
use crate::reactor::io::{Key, PADDING};
use crate::reactor::outbox::Io;
use crate::route::{Handle, Outbox, Router, Sink, ToClient};

/// Closing a socket costs about as much as moving this many bytes.
const CLOSE_WORK: usize = 16 * 1024;
/// A token may expire later than an `Instant` can say.
const MAX_WAIT: Duration = Duration::from_secs(60);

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
        if let Some(left) = exchange.opener().and_then(Caller::time_left) {
            io.turn.sweep_by(io.turn.now + left.min(MAX_WAIT));
        }
    }
    match handled {
        Handled::Respond(response) => return io.conns.respond(key, &response, &mut io.turn),
        Handled::Pending => {}
        Handled::Stats(page) => stats::begin(sink, page, io),
        Handled::OAuth(outcome) => logins.begin(sink, *outcome, io),
    }
    has_more
}

/// Ends the connection's stream if its token has expired, and else asks for a sweep when it does.
pub fn end_if_expired(key: Key, router: &mut Router, io: &mut Io) {
    let Some(open) = io.conns.get(key).and_then(|conn| conn.exchange()) else { return };
    match open.opener().and_then(Caller::time_left).zip(open.handle()) {
        Some((Duration::ZERO, handle)) => {
            let cause = "the token that opened this stream has expired";
            end_stream(handle, open.sink(), cause, router, io);
        }
        Some((left, _)) => io.turn.sweep_by(io.turn.now + left.min(MAX_WAIT)),
        None => {}
    }
}

/// Ends a stream whose token is good no longer.
pub fn end_stream(handle: Handle, sink: Sink, cause: &str, router: &mut Router, io: &mut Io) {
    io.write_to_client(sink, ToClient::End(Some(&Fault::new(Reason::Unauthorized, cause))));
    io.route(router).client_left(handle, sink);
}

/// Refuses a request that is not whole. Returns whether the connection has more to do.
pub fn refuse(key: Key, response: &HttpResponse, router: &Router, io: &mut Io) -> bool {
    if let Some((log, conn)) = io.audit_log.as_ref().zip(io.conns.get(key)) {
        conn.unread_request(router.plan()).write(response, log, io.turn.now);
    }
    io.conns.respond(key, response, &mut io.turn)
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
