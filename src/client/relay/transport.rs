//! Chooses the transport: stateless or a session for each call, and `http` or `sse` for each new
//! session. A transport that the user chose is never replaced by another.

use std::sync::Arc;

use super::calls::Call;
use super::error::RemoteResult;
use super::legacy::Legacy;
use super::session::Session;
use crate::client::error::Error;
use crate::client::http::CancelToken;
use crate::mcp::{Method, Transport};
use crate::wire::{Field, Message, OwnedMessage};

pub enum Route {
    Stateless,
    Initialize,
    InSession,
}

pub fn parse(name: &str) -> Result<Transport, Error> {
    Transport::parse(name.as_bytes()).ok_or(Error::Usage(format!("unknown transport {name}")))
}

/// Fails, with the cause, if the transport that the user chose cannot carry the call.
pub fn route(call: &Call, forced: Option<Transport>) -> Result<Route, &'static str> {
    match (call.method(), forced) {
        (Method::Initialize, Some(Transport::HttpStateless)) => {
            Err("the http-stateless transport has no initialize (transport)")
        }
        (Method::Initialize, _) => Ok(Route::Initialize),
        (method, _) if !is_stateless(method, call.request()) => Ok(Route::InSession),
        (_, Some(Transport::Sse)) => Err("the sse transport needs initialize (transport)"),
        _ => Ok(Route::Stateless),
    }
}

pub fn is_stateless(method: Method, message: Message) -> bool {
    method != Method::Initialize && message.get(Field::ProtocolVersion).is_some()
}

/// Sends `initialize` in a new session. With no transport given, it tries `http` and then `sse`.
pub fn open_session(
    legacy: &Legacy,
    initialize: &Call,
    transport: Option<Transport>,
) -> RemoteResult<(Arc<Session>, OwnedMessage)> {
    let session = match transport {
        Some(Transport::Sse) => legacy.open_sse(initialize.token())?,
        _ => Session::new(None, CancelToken::new()),
    };
    match legacy.initialize(session, initialize) {
        Err(refusal) if transport.is_none() && refusal.suggests_sse() => {
            // If the GET fails too, the POST's error is reported. The exceptions are a GET that
            // needs credentials, and one that failed with no status.
            let session = legacy.open_sse(initialize.token()).map_err(|error| {
                if matches!(error.status(), None | Some(401 | 403)) { error } else { refusal }
            })?;
            legacy.initialize(session, initialize)
        }
        outcome => outcome,
    }
}
