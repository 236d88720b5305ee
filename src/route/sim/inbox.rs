//! What a client does with what it is sent: it has it checked, and keeps the questions, states and
//! tasks for later. It sends nothing, since it runs in the midst of a router's actions.

use super::invariant::Invariant;
use super::ledger::{Pipe, nonces};
use super::outbox::Sent;
use super::rules;
use super::setup::TOOLS;
use super::user::{User, answer_for};
use super::world::World;
use crate::wire::{Field, Raw};

pub fn receive(world: &mut World, pipe: usize, sent: Sent) {
    let Pipe { client: user, is_stream, .. } = world.ledger.pipes[pipe];
    let body = match &sent {
        Sent::Reply(body, _) | Sent::Event(body) => &body[..],
        Sent::End => b"the end",
    };
    world.say(format_args!("client {user}, sink {pipe} <-"), body);
    world.ledger.delivered(pipe, body);
    match sent {
        Sent::Reply(body, session) => {
            let Some(reply) = world.scan(body) else { return };
            let reply = Raw(reply.message().bytes);
            if reply.is_array() {
                world.ledger.note("batch");
                reply.elements().for_each(|reply| take_reply(world, pipe, reply));
            } else {
                take_reply(world, pipe, reply);
            }
            if !is_stream {
                world.users[user].session = world.users[user].session.take().or(session);
                world.ledger.ended(pipe);
            }
        }
        Sent::Event(body) => {
            let Some(event) = world.scan(body) else { return };
            let event = event.message();
            world.ledger.event(pipe, event);
            let id = event.get(Field::Id).and_then(Raw::as_u64);
            world.users[user].questions.extend(id.zip(nonces(event.bytes).next()));
        }
        Sent::End => {
            world.users[user].gone |= world.users[user].stream.is_some();
            world.ledger.ended(pipe);
        }
    }
}

fn take_reply(world: &mut World, pipe: usize, reply: Raw) {
    let message = reply.get("error").and_then(|error| error.get("message")?.text());
    let denied = message.as_ref().and_then(|message| {
        world.plan.named(
            message.strip_prefix("unknown tool: ")?.strip_suffix(TOOLS[0])?.strip_suffix("__")?,
        )
    });
    let User { identity, endpoint, revision, .. } = &world.users[world.ledger.pipes[pipe].client];
    // A retry that is stolen from a merged client can bring such a name to a server's own route.
    let is_real = endpoint.is_merged() && world.plan.generation == 1;
    let wronged = denied.filter(|_| is_real).is_some_and(|backend| {
        backend.admits(&identity.caller)
            && backend.missing_header(&identity.credentials).is_none()
            && (backend.spec.mode.shares_children() || !revision.is_modern())
    });
    world.ledger.check(!wronged, Invariant::Recovers, "a real tool was denied", reply.0);
    let Some(nonce) = world.ledger.replied(pipe, reply) else { return };
    rules::check_reply(world, nonce, reply);
    check_list(world, nonce, reply);
    let Some(result) = reply.get("result") else { return };
    let user = &mut world.users[world.ledger.calls[nonce].client];
    user.initialized = true;
    if result.get("resultType").is_some_and(|kind| kind.is("task")) {
        user.tasks.extend(result.get("taskId").and_then(Raw::text).map(|id| (nonce, id.into())));
        return world.ledger.note("task");
    }
    let Some(state) = result.get("requestState") else { return };
    let asked = result.get("inputRequests").into_iter().flat_map(Raw::members);
    let answers = asked.filter(|_| world.rng.u8(..8) > 0).filter_map(|(key, question)| {
        Some(format!(r#""{}":{}"#, key.text()?, answer_for(nonces(question.0).next()?)))
    });
    let answers = answers.collect::<Vec<_>>().join(",");
    let state = state.text().unwrap_or_default();
    let members = format!(r#","requestState":"{state}","inputResponses":{{{answers}}}"#);
    user.retries.push((nonce, members));
    world.ledger.note("input_required");
}

fn check_list(world: &mut World, nonce: usize, reply: Raw) {
    let name = world.plan.slug(world.users[world.ledger.calls[nonce].client].endpoint);
    // What is kept for a server that does not run may be out of date.
    if world.servers_named(name).any(|server| server.lazy || server.idle.is_some()) {
        return;
    }
    world.lists.check_reply(nonce, reply, &mut world.ledger);
}
