//! Requests that are passed on to this gateway's other processes, while an upgrade leaves it more
//! than one. They keep their credentials, so the process that gets one checks it as it would any.

use std::time::Instant;

use super::gateway::{Forwarded, Gateway, Waiter};
use super::http::{COPY, MARK, Received, audit, refusal};
use super::message::request_id;
use crate::access::HttpResponse;
use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::route;
use crate::wire::{Field, Message};

/// The headers that are about one connection, and `Accept`, since a response is taken back whole.
const REPLACED: [&str; 5] =
    ["connection", "content-length", "transfer-encoding", "expect", "accept"];

/// Passes on a retry whose call is parked in another process. `None` if this is no such retry.
#[inline]
pub fn pass_retry(
    gateway: &mut Gateway,
    received: Received,
    message: Message,
) -> Option<Result<(), Fault>> {
    let boot = route::parked_in(&message.get(Field::RequestState)?.unquoted()?)?;
    let request = copy(gateway, received, message.bytes, Some(boot))?;
    let cause = "requestState is from a process that has stopped or is too busy";
    let lost = refusal(Fault::new(Reason::Unavailable, cause), request_id(message));
    Some(await_response(gateway, received, (request, message.bytes.len()), lost))
}

/// As [`share`], if the message is an answer or a cancellation.
#[inline]
pub fn share_one_way(
    gateway: &mut Gateway,
    received: Received,
    message: Message,
    own: HttpResponse,
) -> Option<HttpResponse> {
    let is_one_way = matches!(jsonrpc::method_of(message), None | Some(Method::Cancelled));
    if is_one_way && (own.reason == Reason::Ok || !message.fields.batch) {
        return share(gateway, received, message.bytes, own);
    }
    Some(own)
}

/// Gives the other processes a copy of a session's request, to which this one has its `own`
/// response. If it does not know the session, the response comes later, from one that does.
pub fn share(
    gateway: &mut Gateway,
    received: Received,
    body: &[u8],
    own: HttpResponse,
) -> Option<HttpResponse> {
    let is_wanted = matches!(own.reason, Reason::Ok | Reason::UnknownSession)
        && received.request.session(received.head).is_some();
    let Some(request) = is_wanted.then(|| copy(gateway, received, body, None)).flatten() else {
        return Some(own);
    };
    let sent = match own.reason {
        Reason::Ok => gateway.io.forward(request, None).map(|()| Some(own)),
        _ => await_response(gateway, received, (request, body.len()), own).map(|()| None),
    };
    sent.unwrap_or_else(|fault| Some(refusal(fault, None)))
}

/// Sends a request with a body of so many bytes. Its client gets `refusal` if no process takes it.
fn await_response(
    gateway: &mut Gateway,
    received: Received,
    (request, length): (Forwarded, usize),
    refusal: HttpResponse,
) -> Result<(), Fault> {
    let sink = received.sink;
    gateway.io.exchange(sink).into_iter().for_each(|exchange| exchange.may_stream = false);
    let kept = gateway.io.audit_log().map(|log| {
        let plan = gateway.router.plan().clone();
        (log.clone(), plan, received.request.clone(), received.head.to_vec())
    });
    let refuse = Box::new(move |bytes: &mut [u8]| {
        if let Some((log, plan, request, head)) = &kept {
            let (start, received) = (bytes.len() - length, Received { request, head, sink });
            audit::write_refused(
                received,
                &mut bytes[start..],
                &refusal,
                log,
                plan,
                Instant::now(),
            );
        }
        refusal
    });
    gateway.io.forward(request, Some(Waiter { sink, refuse }))
}

fn copy(
    gateway: &Gateway,
    received: Received,
    body: &[u8],
    only: Option<u64>,
) -> Option<Forwarded> {
    let Received { request, head: buf, .. } = received;
    let headers = || request.head.headers(buf);
    if !gateway.io.has_sibling(only) || headers().any(|(name, _)| name == MARK) {
        return None;
    }
    let line = [request.head.method.of(buf), b" ", request.head.target.of(buf), b" HTTP/1.0\r\n"];
    let mut bytes = line.concat();
    let is_kept = |name: &str| !REPLACED.iter().any(|it| name.eq_ignore_ascii_case(it));
    for (name, value) in headers().filter(|(name, _)| is_kept(name)) {
        bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    let (length, kind) = (body.len(), if only.is_some() { "retry" } else { COPY });
    let own =
        format!("{MARK}: {kind}\r\nAccept: application/json\r\nContent-Length: {length}\r\n\r\n");
    bytes.extend(own.as_bytes().iter().chain(body));
    Some(Forwarded { bytes, caller: request.identity.caller.id(), peer: request.peer, only })
}
