//! What is kept of a call that has been written to a child, to translate what comes back.

use std::sync::Arc;

use crate::mcp::{Capabilities, Fault, Method};
use crate::route::client::ClientContext;
use crate::route::context::Cx;
use crate::route::ids::{CallId, Owner};
use crate::route::jsonrpc::{Token, id_of};
use crate::route::messages::{Outcome, PoolCall};
use crate::wire::{Field, Message, OwnedMessage};

pub struct ChildCall {
    pub id: CallId,
    pub method: Method,
    pub client: ClientContext,
    /// It is standpipe's own request, and no client's.
    pub internal: bool,
    pub client_id: Token,
    pub progress_token: Option<Token>,
    /// What the child asked for and the client could not give.
    pub lacked: Capabilities,
    /// Kept only where the reply may need it: for a retry, or to undo a subscription.
    pub request: Option<OwnedMessage>,
    pub rename: Option<Arc<[u8]>>,
    /// How often a modern child has replied `input_required`.
    pub rounds: u8,
}

impl ChildCall {
    #[inline]
    pub fn new(call: PoolCall, request: Message, keep_request: bool) -> ChildCall {
        ChildCall {
            id: call.id,
            method: call.method,
            client: call.client,
            internal: call.internal,
            client_id: Token::from_slice(id_of(request)),
            progress_token: request.get(Field::ProgressToken).map(|t| Token::from_slice(t.0)),
            lacked: Capabilities::NONE,
            request: keep_request.then(|| request.to_owned_message()),
            rename: call.rename,
            rounds: 0,
        }
    }

    /// A modern client's retry takes a parked call over. The owner of its questions stays the same.
    pub fn take_over(&mut self, retry: PoolCall, request: Message) {
        let ChildCall { id, client, client_id, progress_token, .. } =
            ChildCall::new(retry, request, false);
        self.client = ClientContext { owner: self.owner(), ..client };
        (self.id, self.client_id, self.progress_token) = (id, client_id, progress_token);
    }

    pub fn owner(&self) -> Owner {
        self.client.owner
    }

    /// A call that fails after a child has had it gets a 200 that carries the error.
    pub fn fail(&self, fault: &Fault, cx: &mut Cx) {
        let outcome = Outcome { status: 200, ..Outcome::of(fault) };
        cx.send_reply(self.id, fault.render(Some(&self.client_id)), outcome);
    }

    pub fn send_event(&self, body: Vec<u8>, cx: &mut Cx) {
        cx.send_event(Some(self.id), self.owner().session(), body);
    }
}
