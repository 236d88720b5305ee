//! What clients' connections take: memory, places and time.

mod deadlines;
mod memory;
mod places;
mod turns;

use crate::*;

#[track_caller]
fn assert_refused(mut response: Response, status: u16, setting: &str) {
    response.assert_status(status);
    assert_contains(&response.json()["error"]["message"], setting);
}

/// Sends all of a request but its last byte.
fn unfinished(endpoint: &Endpoint, request: &Request) -> Conn {
    let (mut conn, bytes) = (endpoint.connect(), request.bytes());
    conn.write(&bytes[..bytes.len() - 1]);
    conn
}
