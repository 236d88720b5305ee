//! Streamable HTTP at `/mcp`, in both eras. POST carries a message, GET opens a session's stream,
//! and DELETE ends the session.

use super::forwarding;
use super::gateway::Gateway;
use super::http::{Admission, Received, StreamItem, refusal};
use super::message::{request_id, scan};
use crate::access::HttpResponse;
use crate::mcp::{Method, Transport, jsonrpc};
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
        _ => {
            let deleted = gateway.route().delete_session(&client());
            let own = deleted.map_or_else(|it| refusal(it, None), |()| HttpResponse::empty(200));
            return forwarding::share(gateway, received, b"", own);
        }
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
    if let Some(passed) = forwarding::pass_retry(gateway, received, message) {
        return passed.err().map(|fault| refusal(fault, request_id(message)));
    }
    let method = jsonrpc::method_of(message);
    let (json, events) = accepted(&request.head, head);
    // The head of the reply to `initialize` carries the session's id, so no event can go before it.
    let streams = events && method != Some(Method::Initialize);
    let is_legacy = client.session.is_some() && message.span(Field::ProtocolVersion).is_none();
    let exchange = gateway.io.exchange(client.sink)?;
    exchange.release_body();
    (exchange.accepts_json, exchange.may_stream, exchange.survives_half_close) =
        (json, streams, is_legacy);
    if !is_legacy && method == Some(Method::Listen) {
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
    let own = match gateway.submit(&client, message) {
        Ok(Accepted::Pending(handle)) => {
            gateway.io.exchange(client.sink)?.handle = Some(handle);
            return None;
        }
        Ok(Accepted::Done) => HttpResponse::empty(202),
        Err(fault) => refusal(fault, request_id(message)),
    };
    forwarding::share_one_way(gateway, received, message, own)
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
    if first.is_none_or(|it| it == b"application/json, text/event-stream" || it == b"*/*") {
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
