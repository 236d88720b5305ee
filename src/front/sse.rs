//! The `sse` transport of 2024-11-05. A GET of `/sse` opens a session, and all replies come down
//! that stream. The client posts its messages to the path that the stream's first event gives.

use super::forwarding;
use super::gateway::Gateway;
use super::http::{Admission, Received, StreamItem, refusal};
use super::message::{request_id, scan};
use crate::access::HttpResponse;
use crate::mcp::{Fault, Reason, Transport};
use crate::wire::Fields;

/// Returns a response only to refuse the stream.
pub fn open(gateway: &mut Gateway, received: Received) -> Option<HttpResponse> {
    let (Received { request, sink, .. }, client) = (received, received.client(Transport::Sse));
    let (session, signed_id) = match gateway.route().open_session(&client) {
        Ok(opened) => opened,
        Err(fault) => return Some(refusal(fault, None)),
    };
    let exchange = gateway.io.exchange(sink)?;
    exchange.become_stream(session, request);
    exchange.outlives_replies = true;
    let path = [&request.preamble, signed_id.as_bytes()].concat();
    gateway.io.write_to_stream(sink, StreamItem::Endpoint(&path));
    None
}

pub fn post(
    gateway: &mut Gateway,
    admission: &Admission,
    received: Received,
    body: &mut [u8],
) -> Option<HttpResponse> {
    let (client, mut fields) = (received.client(Transport::Sse), Fields::default());
    let message = match scan(body, &mut fields) {
        Ok(message) => message,
        Err(fault) => return Some(refusal(fault, None)),
    };
    if let Err(response) = admission.admit_message(received.request, message, gateway.now) {
        return Some(response);
    }
    if let Some(exchange) = gateway.io.exchange(client.sink) {
        exchange.release_body();
    }
    let cause = "the URL has no sessionId; post to the endpoint that /sse gave";
    let submitted = match client.session {
        Some(_) => gateway.submit(&client, message),
        None => Err(Fault::new(Reason::InvalidRequest, cause)),
    };
    let own = submitted
        .map_or_else(|fault| refusal(fault, request_id(message)), |_| HttpResponse::empty(202));
    forwarding::share_one_way(gateway, received, message, own)
}
