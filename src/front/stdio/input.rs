//! A line of stdin, with what decides when it may go on: the calls that it makes and cancels.

use std::hash::{DefaultHasher, Hash, Hasher};

use smallvec::SmallVec;

use super::look_ahead::Permit;
use crate::front::message::{for_each_part, request_id};
use crate::mcp::{Method, jsonrpc};
use crate::route::{EndpointId, Plan};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// A message, or else the error that must be written back.
pub type Line = Result<OwnedMessage, Vec<u8>>;

/// A digest of a call's id, which may be of any length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallKey(u64);

impl CallKey {
    pub fn of(id: Raw) -> CallKey {
        let (mut hasher, text) = (DefaultHasher::new(), id.unquoted());
        (text.is_some(), text.as_deref().unwrap_or(id.0)).hash(&mut hasher);
        CallKey(hasher.finish())
    }
}

/// The server at which a call needs a place, if any. It is the merged endpoint where the call does
/// not name one. The calls of one lane start in order, and never wait for another lane's.
pub type Lane = Option<EndpointId>;

pub struct Input {
    pub line: Line,
    /// The line's requests that will get a reply, unless they are cancelled.
    pub calls: SmallVec<[(CallKey, Lane); 1]>,
    pub cancels: SmallVec<[CallKey; 1]>,
    /// A listen that succeeds has no reply, and the router bounds those itself.
    listen: Option<CallKey>,
    permit: Permit,
}

impl Input {
    pub fn new(line: Line, permit: Permit, endpoint: EndpointId, plan: &Plan) -> Input {
        let (calls, cancels) = Default::default();
        let mut input = Input { line, calls, cancels, listen: None, permit };
        let Ok(whole) = input.line.as_ref().cloned() else { return input };
        for_each_part(whole.message(), |part| input.note(part, endpoint, plan));
        input
    }

    fn note(&mut self, message: Message, endpoint: EndpointId, plan: &Plan) {
        match (jsonrpc::method_of(message), request_id(message)) {
            (Some(Method::Listen), Some(id)) => self.listen = Some(CallKey::of(Raw(id))),
            (Some(method), Some(id)) => {
                self.calls.push((CallKey::of(Raw(id)), lane_of(method, message, endpoint, plan)));
            }
            (Some(Method::Cancelled), None) => {
                self.cancels.extend(message.get(Field::RequestId).map(CallKey::of));
            }
            _ => {}
        }
    }

    /// All that a cancel could name in it.
    pub fn ids(&self) -> impl Iterator<Item = CallKey> {
        self.calls.iter().map(|&(key, _)| key).chain(self.listen)
    }

    pub fn bytes(&self) -> usize {
        self.permit.bytes()
    }

    pub fn lane(&self) -> Lane {
        self.calls.iter().find_map(|&(_, lane)| lane)
    }

    pub fn is_batch(&self) -> bool {
        self.line.as_ref().is_ok_and(|line| line.message().fields.batch)
    }

    pub fn is_modern(&self) -> bool {
        self.line.as_ref().is_ok_and(|line| line.message().span(Field::ProtocolVersion).is_some())
    }

    /// Whether it is a notification or an answer, to which JSON-RPC never responds.
    pub fn is_one_way(&self) -> bool {
        self.line.as_ref().is_ok_and(|line| {
            let message = line.message();
            let name = message.get(Field::Method).filter(|name| !name.is_null());
            match message.get(Field::Id) {
                Some(id) => name.is_none() || id.is_null() && jsonrpc::is_notification(message),
                None => name.is_some(),
            }
        })
    }
}

fn lane_of(method: Method, call: Message, endpoint: EndpointId, plan: &Plan) -> Lane {
    // A retry may have a parked call's place already, which only that retry can free.
    let is_retry = call.get(Field::RequestState).is_some_and(|state| !state.is_null());
    if is_retry || matches!(method, Method::Ping | Method::SetLevel) {
        return None;
    }
    let named = || plan.owners_of(&call.get(Field::Name)?.unquoted()?).next();
    let server = endpoint.is_merged().then(named).flatten();
    Some(server.map_or(endpoint, |server| server.endpoint))
}
