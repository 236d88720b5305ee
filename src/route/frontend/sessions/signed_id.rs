//! The id by which a client names its session. It is signed for one caller and one endpoint.

use std::sync::Arc;

use crate::mcp::Transport;
use crate::route::frontend::input::Client;
use crate::route::{Cx, Plan, Profile, session_id};

pub fn mint(client: &Client, profile: Option<&Profile>, cx: &Cx) -> Arc<str> {
    let known = profile.filter(|_| is_resumable(client, cx.plan));
    let known = known.map(|profile| (profile.revision, profile.capabilities));
    let (binding, now) = (binding(client, cx.plan), cx.shared.unix_seconds(cx.now));
    session_id::mint(cx.shared.signer(), &binding, cx.loop_id(), known, now).into()
}

/// The profile in the id of a session that is no longer in memory, if it may be resumed.
pub fn open(client: &Client, id: &[u8], cx: &Cx) -> Option<Arc<Profile>> {
    let (binding, now) = (binding(client, cx.plan), cx.shared.unix_seconds(cx.now));
    let (revision, capabilities) = session_id::open(cx.shared.signer(), &binding, id, now)?;
    let is_valid = is_resumable(client, cx.plan) && !cx.shared.was_deleted(id);
    is_valid.then(|| Profile::plain(revision, capabilities))
}

/// Keeps the client's session from being resumed.
pub fn revoke(client: &Client, cx: &Cx) {
    if let Some(id) = client.session.filter(|_| is_resumable(client, cx.plan)) {
        cx.shared.remember_deleted(client.identity.caller.id(), id);
    }
}

/// What the signature covers besides the id's own bytes.
fn binding<'a>(client: &'a Client, plan: &'a Plan) -> Vec<&'a [u8]> {
    client.identity.binding(&[b"session", plan.slug(client.endpoint).as_bytes()])
}

/// A session cannot outlive its stream on `sse` and `stdio`, nor its child in session mode.
fn is_resumable(client: &Client, plan: &Plan) -> bool {
    client.transport == Transport::Http
        && plan.backend(client.endpoint).is_none_or(|backend| backend.spec.mode.shares_children())
}
