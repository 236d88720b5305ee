//! One request from a legacy child to its client, and whose it is. The request does not say which
//! call caused it, and we never guess: it has an owner only once no other is possible.

use super::candidates::{Candidates, sole_session};
use super::channel::{Channel, Waiter};
use crate::access::CallerId;
use crate::mcp::jsonrpc::{self, id_of};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, lower};
use crate::route::pool::members::Members;
use crate::route::{CallId, Charge, Cx, Id, Owner, QuestionId, RequestId};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// An answer longer than this is not added to what a child has yet to read.
const LONG_ANSWER: usize = 16 * 1024;

pub struct Question {
    /// The id that the client sees.
    id: QuestionId,
    method: Method,
    request: OwnedMessage,
    /// They are all one caller's, who is charged for it.
    candidates: Candidates,
    charge: Charge,
    /// Set once it is delivered, or held for a parked call's retry.
    owner: Option<Owner>,
    /// The call on whose stream it went.
    via: Option<CallId>,
}

/// The client that a question is for.
pub struct Recipient {
    pub owner: Owner,
    pub revision: Revision,
    /// The newest of the owner's requests that somebody waits for.
    pub request: Option<RequestId>,
}

pub fn client_gone() -> Fault {
    Fault::new(Reason::Unavailable, "the client has gone")
}

/// `remedy` is the flags of `serve` with which it would have had one.
pub fn unknown_owner(why: &str, remedy: &str, channel: &Channel) -> Fault {
    let remedy = if channel.spec().sharing.is_some() { "share --scope session" } else { remedy };
    let cause = format!("this request has no certain owner: {why}; run standpipe with {remedy}");
    Fault::new(Reason::UnknownOwner, cause)
}

impl Question {
    pub fn new(
        method: Method,
        request: Message,
        caller: CallerId,
        channel: &Channel,
        cx: &mut Cx,
    ) -> Result<Question, Fault> {
        let candidates = Candidates::new(channel);
        let charge = cx.charge(caller, request.bytes.len() + candidates.size())?;
        let (id, request) = (cx.new_id(), request.to_owned_message());
        Ok(Question { id, method, request, candidates, charge, owner: None, via: None })
    }

    pub fn id(&self) -> QuestionId {
        self.id
    }

    pub fn method(&self) -> Method {
        self.method
    }

    pub fn request(&self) -> Message<'_> {
        self.request.message()
    }

    pub fn caller(&self) -> CallerId {
        self.charge.caller()
    }

    pub fn owner(&self) -> Option<Owner> {
        self.owner
    }

    /// Passed on to [`Candidates::exclude`], unless it has its owner.
    pub fn exclude(&mut self, sequence: u64, owner: Option<Owner>) -> bool {
        self.owner.is_none() && self.candidates.exclude(sequence, owner)
    }

    /// Finds who must answer. `None` while more than one owner is possible. An `Err` is the
    /// child's answer.
    pub fn find_recipient(
        &self,
        channel: &mut Channel,
        members: &Members,
    ) -> Result<Option<Recipient>, Fault> {
        let session = sole_session(channel, members);
        if session.is_none() && self.candidates.are_several() {
            return Ok(None);
        }
        let candidates = channel.iter().filter(|(_, each)| self.candidates.includes(each.sequence));
        // A list that we asked for later must not take the question from a client's call.
        let newest = candidates.max_by_key(|(_, it)| (!it.call.internal, it.sequence));
        let (request, call) = newest.map(|(id, request)| (id, &request.call)).unzip();
        let own = session.filter(|&session| members.can_answer(Owner::Session(session)));
        let own = own.and_then(|session| Some((session, members.get(session)?.profile.as_ref()?)));
        let (owner, revision, capabilities) = match (own, call) {
            (Some((id, profile)), _) => {
                (Owner::Session(id), profile.revision, profile.capabilities)
            }
            (_, Some(call))
                if call.owner().session().is_none() || members.can_answer(call.owner()) =>
            {
                (call.owner(), call.client.revision, call.client.capabilities)
            }
            _ if call.is_some() || session.is_some() => return Err(client_gone()),
            _ => {
                let why = "no call that could have caused it is still waiting";
                return Err(unknown_owner(why, "--mode session", channel));
            }
        };
        let needed = Capabilities::needed_for(self.method, self.request().get(Field::Params));
        let lacked = needed.filter(|&needed| !capabilities.contains(needed));
        // A modern client can be asked only the three known questions, and only in a call's result.
        let can_carry = !revision.is_modern()
            || (needed.is_some() && call.is_some_and(|call| call.method.may_ask()));
        let is_ours = own.is_none() && call.is_some_and(|call| call.internal);
        if lacked.is_none() && can_carry && !is_ours {
            return Ok(Some(Recipient { owner, revision, request }));
        }
        request.zip(lacked).into_iter().for_each(|(id, lacked)| channel.note_lacked(id, lacked));
        let name = jsonrpc::excerpt(self.request().get(Field::Method).map_or(b"", |name| name.0));
        Err(Fault::new(Reason::UnknownMethod, format!("the client cannot answer {name}")))
    }

    /// Gives the question its owner. A legacy client is sent it now, on the stream of its call.
    pub fn deliver(&mut self, to: &Recipient, channel: &Channel, cx: &mut Cx) {
        let request = to.request.and_then(|id| channel.get(id));
        let request = request.filter(|each| each.waiter == Waiter::Frontend && !each.call.internal);
        (self.owner, self.via) = (Some(to.owner), request.map(|request| request.call.id));
        self.candidates = Candidates::default();
        if !to.revision.is_modern() {
            let (id, params) = (self.id.to_string(), self.params_for(to.revision));
            let changes = [("id", Some(id.as_bytes())), ("params", params.as_deref())];
            cx.send_event(self.via, to.owner.session(), Raw(self.request().bytes).edit(&changes));
        }
    }

    /// Its params, as a client of `revision` can read them.
    pub fn params_for(&self, revision: Revision) -> Option<Vec<u8>> {
        let params = self.request().get(Field::Params)?;
        let lowered = lower::question(self.method, params, revision, self.id.number());
        Some(lowered.unwrap_or_else(|| params.0.to_vec()))
    }

    pub fn answer(&self, result: Raw, channel: &Channel, cx: &mut Cx) {
        let lowered = channel.info().and_then(|to| lower::answer(self.method, result, to.revision));
        let answer = jsonrpc::result(id_of(self.request()), lowered.as_deref().unwrap_or(result.0));
        self.write_answer(&answer, channel, cx);
    }

    pub fn write_answer(&self, answer: &[u8], channel: &Channel, cx: &mut Cx) {
        if answer.len() > LONG_ANSWER && cx.out.is_child_behind(channel.id()) {
            let cause = "the answer was dropped, because the child is not reading its input";
            return self.refuse(&Fault::new(Reason::Overloaded, cause), channel, cx);
        }
        cx.write_for(self.caller(), channel.id(), answer);
    }

    pub fn refuse(&self, fault: &Fault, channel: &Channel, cx: &mut Cx) {
        channel.refuse(self.request(), fault, cx);
    }

    /// Tells the session that was asked that it need not answer.
    pub fn withdraw(&self, why: Reason, cx: &mut Cx) {
        if let Some(Owner::Session(session)) = self.owner {
            cx.send_event(self.via, Some(session), jsonrpc::cancelled(self.id, why));
        }
    }
}
