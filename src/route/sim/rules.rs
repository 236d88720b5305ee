//! Judges by the rules and groups what reaches a child or a client. The verdict comes from the
//! settings as they were drawn, and uses nothing of the router's.

use super::invariant::Invariant;
use super::ledger::nonces;
use super::setup::TOOLS;
use super::world::World;
use crate::config::Server;
use crate::mcp::{Method, jsonrpc};
use crate::wire::{Field, Message, Raw};

fn denies(server: &Server, caller: &str, tool: &str) -> bool {
    let selects = |entry: &String| match entry.strip_prefix("group:") {
        Some(group) => server.groups.has_member(group, caller),
        None => entry == caller || entry == "*",
    };
    let is_ruled = server.rules.iter().any(|rule| rule.callers.iter().any(selects));
    tool == TOOLS[1] && (is_ruled || server.read_only || !server.tools.deny.is_empty())
}

/// A child of `server` on this loop is about to read `frame`. Its nonce says whose call it is.
pub fn check_call(world: &mut World, loop_id: usize, server: &str, frame: Message) {
    let nonce = frame.get(Field::Arguments).and_then(|arguments| nonces(arguments.0).next());
    // A legacy client's call goes to a modern child once more with each round of answers.
    let call = nonce.map(|nonce| &world.ledger.calls[nonce]).filter(|call| !call.written);
    let call = call.filter(|_| jsonrpc::method_of(frame) == Some(Method::ToolsCall));
    let Some((call, server)) = call.zip(world.settings_on(loop_id, server)) else { return };
    let tool = frame.get(Field::Name).and_then(Raw::text).unwrap_or_default();
    let is_denied = denies(server, world.ledger.owners.caller(call.client), &tool);
    if server.has_rules() {
        world.ledger.note("call under rules");
    }
    world.ledger.check(!is_denied, Invariant::Permitted, "a child got a denied call", frame.bytes);
}

/// Call `nonce` has had this reply.
pub fn check_reply(world: &mut World, nonce: usize, reply: Raw) {
    let call = &world.ledger.calls[nonce];
    let (loop_id, caller) =
        (world.ledger.pipes[call.pipe].loop_id, world.ledger.owners.caller(call.client));
    let own = world.plan.slug(world.users[call.client].endpoint);
    let is_denied = |name: &str| {
        let (server, tool) = name.split_once("__").unwrap_or((own, name));
        world.settings_on(loop_id, server).is_some_and(|server| denies(server, caller, tool))
    };
    let listed = reply.get("result").and_then(|result| result.get("tools"));
    let mut names =
        listed.into_iter().flat_map(Raw::elements).filter_map(|it| it.get("name")?.text());
    // A batch may have gathered its part before a reload.
    let is_settled = !call.batched || world.plan.generation == 1;
    let shows = is_settled && names.any(|name| is_denied(&name));
    let refusal = reply.get("error").and_then(|error| error.get("message")?.text());
    let is_unknown = refusal.as_ref().is_some_and(|it| it.starts_with("unknown tool"));
    // On its own route, and before any reload, nothing else makes a real tool unknown.
    let is_own = !own.is_empty() && TOOLS.contains(&&*call.name) && world.plan.generation == 1;
    let wronged = is_unknown && is_own && !is_denied(&call.name);
    if is_unknown && is_denied(&call.name) {
        world.ledger.note("denied call");
    }
    world.ledger.check(!shows, Invariant::Permitted, "a denied tool was listed", reply.0);
    world.ledger.check(!wronged, Invariant::Permitted, "a permitted tool was denied", reply.0);
}
