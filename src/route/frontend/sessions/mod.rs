//! The sessions and listeners of one loop: creating, finding, resuming, evicting and ending them.
//! A session is found only by the caller, endpoint and transport that made it.

mod changes;
mod expiry;
mod memberships;
mod reload;
mod removal;
mod room;
mod session;
pub mod signed_id;
mod streams;
mod table;
mod updates;
mod viewer;

use std::sync::Arc;

pub use changes::Audience;
use changes::Changes;
use expiry::Expiry;
pub use memberships::Memberships;
use reload::Reload;
use room::Room;
pub use session::{KnownRequester, Session, identity_bytes, profile_bytes};
use table::Table;
use updates::Updates;

use super::call::Call;
use super::input::Client;
use super::subscriptions::{ListSet, Subscriptions};
use crate::access::Caller;
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::observe::Throttle;
use crate::route::{Cx, EndpointId, ListSource, Plan, Profile, SessionId, Sink, ToClient, faults};
use crate::wire::OwnedMessage;

#[derive(Default)]
pub struct Sessions {
    table: Table,
    changes: Changes,
    updates: Updates,
    expiry: Expiry,
    evictions: Throttle,
    draining: bool,
}

impl Sessions {
    pub fn get(&mut self, id: SessionId) -> Option<&mut Session> {
        self.table.get(id)
    }

    pub fn room(&mut self) -> Room<'_> {
        Room::new(&mut self.table, &mut self.evictions)
    }

    /// How many count against `max-sessions`.
    pub fn count(&self) -> usize {
        self.table.count()
    }

    /// The endpoint of each session, less listeners.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointId> {
        self.table.iter().filter(|session| !session.is_listener()).map(Session::endpoint)
    }

    /// Refuses a new stream or listener once standpipe is stopping.
    pub fn check_not_draining(&self) -> Result<(), Fault> {
        if self.draining { Err(faults::draining()) } else { Ok(()) }
    }

    /// The session that the client names. One that idled out, or began in another process, is
    /// resumed from its id.
    pub fn find(&mut self, client: &Client, cx: &mut Cx) -> Result<SessionId, Fault> {
        let unknown = || {
            Fault::new(Reason::UnknownSession, "the session is not known; send initialize again")
        };
        let given = client.session.ok_or_else(|| {
            faults::invalid("the request has no Mcp-Session-Id header; send initialize first")
        })?;
        let Some(id) = self.table.named(given) else {
            let profile = signed_id::open(client, given, cx).ok_or_else(unknown)?;
            return self.insert(client, String::from_utf8_lossy(given).into(), Some(profile), cx);
        };
        let session = self.get(id).ok_or_else(unknown)?;
        if !session.visit(client, cx.now) {
            return Err(unknown());
        }
        let caller = &client.identity.caller;
        if session.identity().caller.id_with_groups() != caller.id_with_groups() {
            self.regroup(id, caller, cx);
        }
        Ok(id)
    }

    /// What a session hears of follows the groups in its latest token.
    #[cold]
    fn regroup(&mut self, id: SessionId, caller: &Arc<Caller>, cx: &mut Cx) {
        for id in self.with_listeners(id) {
            let Some(session) = self.table.get(id) else { continue };
            self.changes.reloaded(id, session.regroup(caller, cx));
        }
        self.resume_changes(cx);
    }

    /// Starts an `sse` or `stdio` session, which lasts as long as its stream.
    pub fn open_on_stream(
        &mut self,
        client: &Client,
        cx: &mut Cx,
    ) -> Result<(SessionId, Arc<str>), Fault> {
        self.check_not_draining()?;
        let signed_id = signed_id::mint(client, None, cx);
        let id = self.insert(client, signed_id.clone(), None, cx)?;
        self.add_stream(id, client.sink, cx);
        Ok((id, signed_id))
    }

    /// Starts or resumes a session, making room for it under `max-buffered` and `max-sessions`.
    pub fn insert(
        &mut self,
        client: &Client,
        signed_id: Arc<str>,
        profile: Option<Arc<Profile>>,
        cx: &mut Cx,
    ) -> Result<SessionId, Fault> {
        let (id, endpoint, identity) = (cx.new_id(), client.endpoint, client.identity.clone());
        let mut session =
            Session::new(id, Some(signed_id), endpoint, identity, client.transport, cx);
        session.set_profile(profile);
        self.room().admit(&mut session, cx)?;
        self.room().find_place(session.caller(), cx)?;
        self.table.insert(session, cx);
        self.expiry.session_began(endpoint, cx);
        Ok(id)
    }

    /// Makes a listener of a `subscriptions/listen` call, whose notifications go to `sink`.
    pub fn add_listener(
        &mut self,
        call: &Call,
        wants: Subscriptions,
        sink: Sink,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        let (id, identity) = (call.id.listener(), call.identity.clone());
        let mut listener = Session::new(id, None, call.endpoint, identity, call.transport, cx);
        *listener.subscriptions() = wants;
        self.room().admit(&mut listener, cx)?;
        if let Some(parent) = call.session {
            let parent = self.get(parent).ok_or_else(faults::session_ended)?;
            parent.listeners_mut().insert(call.client_id.clone(), id);
        }
        listener.add_stream(sink, cx);
        listener.send_watches(|_, _| true, cx);
        self.table.insert(listener, cx);
        Ok(())
    }

    /// Adds a stream to an `http` session.
    pub fn open_stream(&mut self, client: &Client, cx: &mut Cx) -> Result<SessionId, Fault> {
        self.check_not_draining()?;
        let id = self.find(client, cx)?;
        self.add_stream(id, client.sink, cx);
        Ok(id)
    }

    fn add_stream(&mut self, id: SessionId, sink: Sink, cx: &mut Cx) {
        let Some(session) = self.get(id) else { return };
        session.add_stream(sink, cx);
        self.table.update(id, cx);
    }

    /// The client has closed a stream, or cancelled a listen. Only an `http` session outlives that.
    pub fn close_stream(&mut self, id: SessionId, sink: Sink, cx: &mut Cx) {
        let session = self.get(id).filter(|session| session.streams().contains(&sink));
        let Some(session) = session else { return };
        if session.is_listener() {
            session.remove_stream(sink, cx);
        } else if session.transport() == Transport::Http {
            session.remove_stream(sink, cx);
            return self.table.update(id, cx);
        }
        self.end(id, None, cx);
    }

    /// Ends a session and its streams. Calls that it has over HTTP are left to finish.
    pub fn end(&mut self, id: SessionId, why: Option<&Fault>, cx: &mut Cx) {
        removal::end(&mut self.table, id, why, cx);
    }

    /// Ends a session that was waiting only for its calls.
    pub fn end_if_closing(&mut self, id: SessionId, cx: &mut Cx) {
        if let Some(why) = self.get(id).and_then(Session::take_closing) {
            self.end(id, Some(&why), cx);
        }
    }

    pub fn tick(&mut self, cx: &mut Cx) {
        self.changes.tick(&mut self.table, cx);
        self.expiry.tick(&self.table, cx);
        self.resume_expiry(cx);
    }

    pub fn resume_expiry(&mut self, cx: &mut Cx) {
        while let Some(id) = self.expiry.next_expired(&mut self.table, cx) {
            removal::take_away(&mut self.table, id, None, cx);
        }
    }

    pub fn resume_changes(&mut self, cx: &mut Cx) {
        self.changes.resume(&mut self.table, cx);
    }

    /// Gives a subscriber an update to a resource, now or soon.
    pub fn send_update(&mut self, id: SessionId, update: OwnedMessage, cx: &mut Cx) {
        if let Some(session) = self.table.get(id) {
            self.updates.send(update, session, cx);
        }
    }

    pub fn resume_updates(&mut self, cx: &mut Cx) {
        self.updates.resume(&mut self.table, cx);
    }

    /// Tells the clients that read the lists of `source` that one has changed, now or soon.
    pub fn notify(&mut self, source: &ListSource, notice: Method, to: Audience, cx: &mut Cx) {
        self.changes.notify(source, notice, to, &mut self.table, cx);
    }

    /// Follows a reload. A session outlives a change to its server, but not the server's removal.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        self.expiry.check_by(cx.now, cx);
        let mut reload = Reload::new(old, cx.plan);
        if !reload.changes_servers() {
            return;
        }
        for id in self.table.ids() {
            let Some(session) = self.table.get(id) else { continue };
            let own = session.endpoint();
            if own.is_merged() || session.viewer().seen(own, cx.plan).is_some() {
                session.adopt_plan(&reload, cx);
                let lists = reload.changed_lists(session.viewer());
                self.changes.reloaded(id, lists);
            } else if session.transport() != Transport::Http && session.has_calls() {
                session.close_after_calls(faults::removed_by_reload(), cx);
            } else {
                self.end(id, Some(&faults::removed_by_reload()), cx);
            }
        }
        self.resume_changes(cx);
    }

    /// Moves a session and its listeners to another server's endpoint. Its calls in flight finish
    /// where they are. If it `has_listed`, it is told that the lists have changed.
    pub fn move_to(&mut self, id: SessionId, server: EndpointId, has_listed: bool, cx: &mut Cx) {
        for id in self.with_listeners(id) {
            let Some(mut session) = self.table.remove(id, cx) else { continue };
            session.move_to(server, cx);
            self.table.insert(session, cx);
            self.changes.reloaded(id, if has_listed { ListSet::ALL } else { ListSet::default() });
        }
        self.resume_changes(cx);
    }

    pub fn leave_former_pools(&mut self, id: SessionId, cx: &mut Cx) {
        for id in self.with_listeners(id) {
            self.get(id).into_iter().for_each(|session| session.leave_former_pools(cx));
        }
    }

    fn with_listeners(&mut self, id: SessionId) -> Vec<SessionId> {
        let listeners = self.get(id).into_iter().flat_map(|session| session.listeners().values());
        listeners.copied().chain([id]).collect()
    }

    pub fn drain(&mut self, cx: &mut Cx) {
        self.draining = true;
        self.end_idle_streams(cx);
    }

    /// Ends the streams of the sessions that have no calls. An `http` session outlives its
    /// streams, and a `stdio` session keeps its own until standpipe stops.
    pub fn end_idle_streams(&mut self, cx: &mut Cx) {
        for id in self.table.ids() {
            let Some(session) = self.get(id).filter(|s| s.is_streaming() && !s.has_calls()) else {
                continue;
            };
            match session.transport() {
                Transport::Http => {
                    for sink in session.streams().to_vec() {
                        cx.out.write_to_client(sink, ToClient::End(Some(&faults::draining())));
                        self.close_stream(id, sink, cx);
                    }
                }
                Transport::Stdio if !session.is_listener() => {}
                _ => self.end(id, Some(&faults::draining()), cx),
            }
        }
    }

    pub fn stop(&mut self, cx: &mut Cx) {
        self.draining = true;
        self.table.ids().into_iter().for_each(|id| self.end(id, Some(&faults::draining()), cx));
    }

    #[cfg(test)]
    pub fn tables(&self) -> [(&'static str, usize); 1] {
        [("sessions", self.table.len())]
    }
}
