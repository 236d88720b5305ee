//! Streamable HTTP at `/mcp`, in both eras. POST carries a message, GET opens a session's stream,
//! and DELETE ends the session.

use super::gateway::Gateway;
use super::http::{Admission, Received, StreamItem, refusal};
use super::message::{request_id, scan};
use crate::access::HttpResponse;
use crate::mcp::{Method, Transport};
use crate::route::{Accepted, Client, McpHeaders};
use crate::wire::http::{Head, Header, Verb};
use crate::wire::{Field, Fields};

/// Returns the response, unless that comes through the exchange.
pub fn serve(
    gateway: &mut Gateway,
    admission: &Admission,
    received: Received,
    body: &mut [u8],
) -> Option<HttpResponse> {
    let (Received { request, sink, .. }, client) = (received, || received.client(Transport::Http));
    let served = match request.head.verb {
        Verb::Post => return post(gateway, admission, received, body),
        Verb::Get => gateway.route().open_stream(&client()).map(|session| {
            gateway.io.exchange(sink)?.become_stream(session, request);
            gateway.io.write_to_stream(sink, StreamItem::Open);
            None
        }),
        _ => gateway.route().delete_session(&client()).map(|()| Some(HttpResponse::empty(200))),
    };
    served.unwrap_or_else(|fault| Some(refusal(fault, None)))
}

fn post(
    gateway: &mut Gateway,
    admission: &Admission,
    received: Received,
    body: &mut [u8],
) -> Option<HttpResponse> {
    let (Received { request, head, .. }, client) = (received, received.client(Transport::Http));
    let mut fields = Fields::default();
    let message = match scan(body, &mut fields) {
        Ok(message) => message,
        Err(fault) => return Some(refusal(fault, None)),
    };
    if let Err(response) = admission.admit_message(request, message, gateway.now) {
        return Some(response);
    }
    let is =
        |method: Method| message.get(Field::Method).is_some_and(|name| name.is(method.as_str()));
    let (json, events) = accepted(&request.head, head);
    // The head of the reply to `initialize` carries the session's id, so no event can go before it.
    let streams = events && !is(Method::Initialize);
    let is_legacy = client.session.is_some() && message.span(Field::ProtocolVersion).is_none();
    let exchange = gateway.io.exchange(client.sink)?;
    exchange.release_body();
    (exchange.accepts_json, exchange.may_stream, exchange.survives_half_close) =
        (json, streams, is_legacy);
    if !is_legacy && is(Method::Listen) {
        exchange.opener = Some(request.identity.caller.clone());
    }

    let header = |name| request.head.get(head, name);
    let headers = McpHeaders {
        version: header(Header::ProtocolVersion),
        method: header(Header::McpMethod),
        name: header(Header::McpName),
        params: &|| param_headers(&request.head, head),
    };
    let client = Client { streams, headers: Some(headers), ..client };
    match gateway.submit(&client, message) {
        Ok(Accepted::Pending(handle)) => {
            gateway.io.exchange(client.sink)?.handle = Some(handle);
            None
        }
        Ok(Accepted::Done) => Some(HttpResponse::empty(202)),
        Err(fault) => Some(refusal(fault, request_id(message))),
    }
}

/// The `Mcp-Param-*` headers, by lower-case name.
fn param_headers(head: &Head, buf: &[u8]) -> Vec<(String, Vec<u8>)> {
    let all = head.headers(buf).map(|(name, value)| (name.to_ascii_lowercase(), value));
    let params = all.filter(|(name, _)| name.starts_with("mcp-param-"));
    params.map(|(name, value)| (name, value.to_vec())).collect()
}

/// Whether the client accepts JSON, and whether it accepts event streams. One that names neither
/// is taken to accept JSON.
fn accepted(head: &Head, buf: &[u8]) -> (bool, bool) {
    let first = head.get(buf, Header::Accept);
    if let None | Some(b"application/json, text/event-stream" | b"*/*") = first {
        return (true, true);
    }
    let lines = head.headers(buf).filter(|(name, _)| name.eq_ignore_ascii_case("accept"));
    let (mut json, mut events) = (false, false);
    for range in lines.flat_map(|(_, value)| value.split(|&byte| byte == b',')) {
        let kind = range.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let is = |names: [&[u8]; 3]| names.iter().any(|name| kind.eq_ignore_ascii_case(name));
        json |= is([b"application/json", b"application/*", b"*/*"]);
        events |= is([b"text/event-stream", b"text/*", b"*/*"]);
    }
    (json || !events, events)
}
