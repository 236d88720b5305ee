//! Taking a session and its listeners out of the table, and telling those who must hear of that.

use std::sync::Arc;

use super::table::Table;
use crate::mcp::Fault;
use crate::route::{Backend, Cx, SessionId, ToFrontend};

/// Ends a session and its streams. Calls that it has over HTTP are left to finish.
pub fn end(table: &mut Table, id: SessionId, why: Option<&Fault>, cx: &mut Cx) {
    let Some(mut session) = table.remove(id, cx) else { return };
    session.listeners().values().for_each(|&listener| end(table, listener, why, cx));
    if let Some(listen) = session.subscriptions().listen()
        && let Some(parent) = listen.parent().and_then(|parent| table.get(parent))
    {
        parent.listeners_mut().remove(listen.client_id());
    }
    session.end(why, cx);
    let may_have_lists = |backend: &Arc<Backend>| !backend.spec.mode.shares_children();
    if session.endpoint().is_merged()
        || cx.plan.backend(session.endpoint()).is_some_and(may_have_lists)
    {
        cx.send_to_frontend(id, ToFrontend::SessionEnded(id));
    }
}

/// Ends a session whose client may come back. A merged one that had a child of its own must not
/// be resumed, or it would get a new child and never learn that the old one's state is gone.
pub fn take_away(table: &mut Table, id: SessionId, why: Option<&Fault>, cx: &mut Cx) {
    if let Some(session) = table.get(id).filter(|session| session.endpoint().is_merged())
        && session.pools().has_own_child(cx.plan)
        && let Some(signed_id) = session.signed_id()
    {
        cx.shared.remember_deleted(session.caller(), signed_id.as_bytes());
    }
    end(table, id, why, cx);
}
