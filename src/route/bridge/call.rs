//! What is kept of a call that has been written to a child, to translate what comes back.

use std::sync::Arc;

use crate::mcp::jsonrpc::{self, SmallBytes, id_of};
use crate::mcp::{Capabilities, Fault, Method, Reason};
use crate::observe::trace;
use crate::route::{CallId, Charge, ClientContext, Cx, Outcome, Owner, PoolCall, Resume};
use crate::wire::{CowMessage, Field, Message, OwnedMessage};

/// `max-in-flight` bounds the copies of requests up to this long well enough.
const SHORT_REQUEST: usize = 1024;

/// A question for a modern client: its key, which needs no escapes, its method and its params.
pub type InputRequest = (String, (Method, Vec<u8>));

pub struct ChildCall {
    pub id: CallId,
    pub method: Method,
    pub client: ClientContext,
    /// It is standpipe's own request, and no client's.
    pub internal: bool,
    /// Its client has left. It runs on, but nothing starts its timeout again.
    pub detached: bool,
    /// standpipe runs it as a task, and waits for that in its client's place.
    pub as_task: bool,
    pub client_id: SmallBytes,
    pub progress_token: Option<SmallBytes>,
    /// What the child asked for and the client could not give.
    pub lacked: Capabilities,
    /// Kept only where the reply may need it: for a retry, or to undo a subscription.
    pub request: Option<OwnedMessage>,
    /// For the copy in `request`, unless that is short and the child has the call.
    charge: Option<Box<Charge>>,
    pub rename: Option<Arc<[u8]>>,
    pub span: Option<Arc<trace::Span>>,
    /// How often a modern child has replied `input_required`.
    pub rounds: u8,
}

impl ChildCall {
    /// Takes all that it needs out of `call`, of which only the request may be used afterwards.
    #[inline(always)]
    pub fn new(call: &mut PoolCall) -> ChildCall {
        let (request, client) = (call.request.message(), &mut call.client);
        ChildCall {
            id: call.id,
            method: call.method,
            client: ClientContext {
                profile: client.profile.take(),
                tenant: client.tenant.take(),
                ..*client
            },
            internal: call.internal,
            detached: false,
            as_task: call.as_task,
            client_id: SmallBytes::from_slice(id_of(request)),
            progress_token: request.get(Field::ProgressToken).map(|t| SmallBytes::from_slice(t.0)),
            lacked: Capabilities::NONE,
            request: None,
            charge: None,
            rename: call.rename.take(),
            span: call.span.take(),
            rounds: 0,
        }
    }

    /// Keeps a copy of its request, if its caller has room for that.
    pub fn keep(&mut self, request: Message, cx: &Cx) -> Result<(), Fault> {
        if request.bytes.len() > SHORT_REQUEST {
            self.charge = Some(Box::new(cx.charge(self.client.caller, request.bytes.len())?));
        }
        self.request = Some(request.to_owned_message());
        Ok(())
    }

    /// A modern client's retry takes a parked call over. The owner of its questions stays the same.
    pub fn take_over<'a>(&mut self, mut retry: PoolCall<'a>) -> CowMessage<'a> {
        let (retry, request) = (ChildCall::new(&mut retry), retry.request);
        self.client = ClientContext { owner: self.owner(), ..retry.client };
        (self.id, self.client_id, self.progress_token) =
            (retry.id, retry.client_id, retry.progress_token);
        request
    }

    pub fn owner(&self) -> Owner {
        self.client.owner
    }

    /// Whether it fetches a list for no client in particular. What it causes holds nothing of any
    /// client's, so it must not cost a call beside it its questions and log messages.
    pub fn is_for_nobody(&self) -> bool {
        self.internal && self.client.tenant.is_none() && self.owner().session().is_none()
    }

    /// Ends the call with an error of ours, under that error's own status.
    pub fn refuse(&self, fault: &Fault, cx: &mut Cx) {
        cx.send_reply(self.id, fault.render(Some(&self.client_id)), Outcome::of(fault));
    }

    /// A call that fails after a child has had it gets a 200 that carries the error.
    pub fn fail(&self, fault: &Fault, cx: &mut Cx) {
        let outcome = Outcome { status: 200, ..Outcome::of(fault) };
        cx.send_reply(self.id, fault.render(Some(&self.client_id)), outcome);
    }

    /// Replies `input_required` to a modern client, with these questions under these keys.
    pub fn ask_for_input(&self, questions: &[InputRequest], resume: Option<Resume>, cx: &mut Cx) {
        let members = questions.iter().map(|(key, (method, params))| {
            [format!(r#""{key}":{{"method":"{method}","params":"#).as_bytes(), params, b"}"]
                .concat()
        });
        let requests = [b"{", &members.collect::<Vec<_>>().join(&b',')[..], b"}"].concat();
        let result =
            jsonrpc::object(&[("resultType", b"\"input_required\""), ("inputRequests", &requests)]);
        let outcome = Outcome { reason: Reason::InputRequired, resume, ..Outcome::OK };
        cx.send_reply(self.id, jsonrpc::result(&self.client_id, &result), outcome);
    }

    pub fn send_event(&self, body: Vec<u8>, cx: &mut Cx) {
        cx.send_event(Some(self.id), self.owner().session(), body);
    }
}
