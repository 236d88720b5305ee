//! A child's last answers to lists, which are repeated to clients who ask the same. One is held only
//! if the child promised to announce changes or gave it a lifetime. The child's notifications pass
//! through here in order with its replies, so no client gets a list after the news of its change.

use std::time::{Duration, Instant};

use super::channel::Channel;
use crate::access::CallerId;
use crate::mcp::{Capabilities, Method, Revision, ServerInfo, provisional};
use crate::route::bridge::{ChildCall, ERA_KEYS, translate_list};
use crate::route::lists::{ListKind, SharedResult};
use crate::route::{Cx, PoolCall, RequestId};
use crate::wire::{Field, Message, Raw};

/// No answer is repeated for longer. Some servers declare `listChanged` and never send it.
const MAX_AGE: Duration = Duration::from_secs(60);
/// For all of one child's answers. The oldest gives way.
const MAX_ANSWERS: usize = 16;
const MAX_BYTES: usize = 4 << 20;
/// A client that says more than this about itself gets no answer from memory.
const MAX_CLIENT: usize = 4096;

#[derive(Default)]
pub struct RepeatedLists {
    /// Oldest first.
    answers: Vec<Answer>,
    /// The requests whose replies may be held: for each question, the first that is in flight.
    awaited: Vec<(RequestId, Question)>,
}

/// All that a child's answer, as its client gets it, can depend on.
struct Question {
    kind: ListKind,
    revision: Revision,
    /// What a modern child is told of the client. A shared legacy child is told nothing.
    client: [Vec<u8>; 2],
}

struct Answer {
    question: Question,
    /// Set if the child said that it is private.
    caller: Option<CallerId>,
    result: SharedResult,
    expires: Instant,
}

impl RepeatedLists {
    /// The result for this call, if one is held. Otherwise the call must be written to the child.
    pub fn answer(
        &mut self,
        call: &PoolCall,
        channel: &Channel,
        now: Instant,
    ) -> Option<SharedResult> {
        let kind = ListKind::listed_by(call.method)?;
        // A relay's remote may have no stream on which to keep its promise.
        let is_excluded =
            call.internal || channel.session().is_some() || channel.spec().is_remote();
        let gains_baggage = call.span.as_ref().is_some_and(|span| span.adds_baggage());
        if is_excluded
            || gains_baggage
            || !is_plain(call.request.message(), call.client.is_modern())
        {
            return None;
        }
        let client = if channel.is_modern() { client_of(call)? } else { [&[][..]; 2] };
        let (revision, caller) = (call.client.revision, call.client.caller);
        let is_same =
            |it: &Question| it.kind == kind && it.revision == revision && it.client == client;
        self.answers.retain(|answer| answer.expires > now);
        let is_for_it =
            |it: &&Answer| is_same(&it.question) && it.caller.is_none_or(|of| of == caller);
        if let Some(answer) = self.answers.iter().find(is_for_it) {
            return Some(answer.result.clone());
        }
        self.awaited.retain(|&(id, _)| channel.get(id).is_some());
        if self.awaited.len() < MAX_ANSWERS && !self.awaited.iter().any(|(_, it)| is_same(it)) {
            let question = Question { kind, revision, client: client.map(<[u8]>::to_vec) };
            self.awaited.push((call.id.first_request(), question));
        }
        None
    }

    pub fn on_reply(
        &mut self,
        id: RequestId,
        call: &ChildCall,
        reply: Message,
        info: &ServerInfo,
        cx: &mut Cx,
    ) {
        let Some(at) = self.awaited.iter().position(|awaited| awaited.0 == id) else { return };
        let (_, question) = self.awaited.swap_remove(at);
        if call.lacked != Capabilities::NONE || !is_whole(reply, question.kind) {
            return;
        }
        // The child's lifetime is divided between us and the client, so the bytes need not change.
        let ttl =
            reply.get(Field::TtlMs).map(|ttl| Duration::from_millis(ttl.as_u64().unwrap_or(0)));
        // A modern child announces only on a listen, which it may refuse or close.
        let is_promised = !info.revision.is_modern() && question.kind.is_announced_by(info);
        let age = ttl.map(|ttl| MAX_AGE.min(ttl / 2)).or(is_promised.then_some(MAX_AGE));
        let age = age.unwrap_or_default();
        if age.is_zero() {
            return;
        }
        let Some(mut result) = translate_list(call, reply, info) else { return };
        if let Some(ttl) = ttl.filter(|_| Raw(&result).get("ttlMs").is_some()) {
            let left = (ttl - age).as_millis().to_string();
            result = Raw(&result).edit(&[("ttlMs", Some(left.as_bytes()))]);
        }
        let is_public = reply.get(Field::CacheScope).map_or(ttl.is_none(), |it| it.is("public"));
        let (caller, expires) = ((!is_public).then_some(call.client.caller), cx.after(age));
        self.answers.push(Answer {
            question,
            caller,
            result: cx.shared.lists().share(result),
            expires,
        });
        while self.answers.len() > MAX_ANSWERS
            || self.answers.iter().map(|answer| answer.result.len()).sum::<usize>() > MAX_BYTES
        {
            self.answers.remove(0);
        }
    }

    /// The child has sent this notification. A reply that is on its way may be from before the change.
    pub fn changed(&mut self, notice: Method) {
        self.answers.retain(|answer| answer.question.kind.notice() != notice);
        self.awaited.retain(|(_, question)| question.kind.notice() != notice);
    }

    /// The child has asked a client something, and may make a list of the answer. If that is roots,
    /// the child keeps them, so its earlier lists may no longer hold.
    pub fn child_asked(&mut self, method: Method) {
        self.awaited.clear();
        if method == Method::Roots {
            self.answers.clear();
        }
    }

    pub fn expire(&mut self, cx: &mut Cx) {
        self.answers.retain(|answer| !cx.is_due(answer.expires));
    }
}

/// Whether a request has no cursor, and nothing else by which a child could choose what to list.
fn is_plain(request: Message, is_modern: bool) -> bool {
    // Those of a legacy client reach a legacy child as they are, and are no part of the question.
    let era_keys = if is_modern { &ERA_KEYS[..] } else { &[] };
    let neutral = || era_keys.iter().chain(&["progressToken", "traceparent", "tracestate"]);
    let is_neutral = |(key, _): (Raw, Raw)| neutral().any(|name| key.is(name));
    let mut params = request.get(Field::Params).into_iter().flat_map(Raw::members);
    params.all(|(key, meta)| key.is("_meta") && meta.members().all(is_neutral))
}

fn client_of<'a>(call: &'a PoolCall) -> Option<[&'a [u8]; 2]> {
    let said = |field| call.request.message().get(field).map_or(&[][..], |value| value.0);
    let parts = match &call.client.profile {
        Some(profile) => [&profile.meta[..], &[]],
        None => [said(Field::ClientCapabilities), said(Field::ClientInfo)],
    };
    (parts[0].len() + parts[1].len() <= MAX_CLIENT).then_some(parts)
}

/// Whether a reply is the server's own list, all on one page.
fn is_whole(reply: Message, kind: ListKind) -> bool {
    let is_list = |result: Raw| {
        result.get(kind.member()).is_some_and(Raw::is_array)
            && result.get("nextCursor").is_none_or(Raw::is_null)
            && !provisional::is_marked(result)
    };
    reply.get(Field::Error).is_none_or(Raw::is_null)
        && reply.get(Field::ResultType).is_none_or(|it| it.is("complete"))
        && reply.bytes.len() <= MAX_BYTES
        && reply.get(Field::Result).is_some_and(is_list)
}
