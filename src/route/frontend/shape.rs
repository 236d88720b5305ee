//! Whether a client's message is well-formed JSON-RPC, and which era it speaks.

use super::input::Client;
use crate::mcp::{Fault, Method, Reason, Revision, jsonrpc, mirror};
use crate::route::faults::invalid;
use crate::wire::{Field, Message, Raw};

/// The longest id or progress token of a request, as it is spelled.
pub const MAX_ID: usize = 8 * 1024;
/// The longest name of a tool, prompt, resource or task, as it is spelled.
pub const MAX_NAME: usize = 64 * 1024;

/// The member that holds the tool, prompt, resource or task that a request names.
pub fn name_field(method: Method) -> Option<Field> {
    let is_subscription = matches!(method, Method::Subscribe | Method::Unsubscribe);
    mirror::named_field(method).or(is_subscription.then_some(Field::Uri))
}

/// How many bytes of a request are kept until it ends. Refuses one where they are too many.
pub fn kept_bytes(request: Message, method: Method) -> Result<usize, Fault> {
    let length = |what, field: Option<Field>, most| {
        let length = field.and_then(|field| request.get(field)).map_or(0, |value| value.0.len());
        let cause = || format!("the request's {what} is longer than {most} bytes");
        if length > most { Err(Fault::new(Reason::TooLarge, cause())) } else { Ok(length) }
    };
    Ok(length("id", Some(Field::Id), MAX_ID)?
        + length("progress token", Some(Field::ProgressToken), MAX_ID)?
        + length("name or URI", name_field(method), MAX_NAME)?)
}

/// The method of a well-formed request or notification, or `None` for an answer.
pub fn check(message: Message) -> Result<Option<Method>, Fault> {
    if message.fields.lookalike {
        return Err(invalid("a key differs only by case from one that the message is routed on"));
    }
    if !message.get(Field::Jsonrpc).is_some_and(|version| version.is("2.0")) {
        return Err(invalid(r#"the message lacks "jsonrpc": "2.0""#));
    }
    let is_id = |id: Raw| id.is_string() || id.is_number();
    let is_reply = message.span(Field::Result).or(message.span(Field::Error)).is_some();
    match (message.span(Field::Method), jsonrpc::method_of(message)) {
        (None, _) if is_reply => Ok(None),
        (None, _) => Err(invalid("the message has no method, result or error")),
        (Some(_), None) => Err(invalid("method must be a string")),
        // A child could read it as the answer to a question that another client was asked.
        _ if is_reply => Err(invalid("the message has both a method and a result or error")),
        _ if !message.get(Field::Id).is_none_or(is_id) => {
            Err(invalid("id must be a string or a number"))
        }
        _ if !message.get(Field::Params).is_none_or(Raw::is_object) => {
            Err(invalid("params must be an object"))
        }
        (_, method) => Ok(method),
    }
}

/// Refuses a request whose method is a notification's. As a call it would reach the child
/// unchecked, and could name another client's call.
pub fn check_call(request: Message, method: Method, revision: Revision) -> Result<(), Fault> {
    if method == Method::ToolsCall || !jsonrpc::is_notification(request) {
        return Ok(());
    }
    // A legacy server gives a mere error, which the clients that send this pass over.
    let fault = invalid("a notification has no id");
    Err(if revision.is_modern() { fault } else { fault.status(200) })
}

/// Whether the message is of 2026-07-28 or later. Its body decides, and its header only if it
/// neither has a session nor opens one.
pub fn is_modern(client: &Client, message: Message, method: Option<Method>) -> bool {
    let has_session = client.session.is_some() || method == Some(Method::Initialize);
    let in_body = |version: Raw| Revision::parse(&version.unquoted()?);
    let in_header = || Revision::parse(client.headers?.version?);
    match message.get(Field::ProtocolVersion) {
        _ if matches!(method, Some(Method::Discover | Method::Listen)) => true,
        Some(version) => !has_session || in_body(version).is_none_or(Revision::is_modern),
        None => !has_session && in_header().is_some_and(Revision::is_modern),
    }
}
