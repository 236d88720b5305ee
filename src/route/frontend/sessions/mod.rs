//! The sessions and listeners of one loop: creating, finding, resuming, evicting and ending them.
//! A session is found only by the caller, endpoint and transport that made it.

mod memberships;
mod reload;
mod session;
pub mod signed_id;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use reload::Reload;
pub use session::Session;

use super::call::Call;
use super::input::Client;
use super::subscriptions::Subscriptions;
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::route::{
    Cx, EndpointId, ListSource, Map, Plan, Profile, RouterMsg, SessionId, Sink, ToClient,
    ToFrontend, faults,
};

#[derive(Default)]
pub struct Sessions {
    all: Map<SessionId, Box<Session>>,
    /// Listeners are not here, and do not count against `max-sessions`.
    by_signed_id: Map<Arc<[u8]>, SessionId>,
    /// How many of those have a stream.
    streaming: usize,
    draining: bool,
}

/// Which endpoints' clients are told that a list has changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Merged,
    MergedAndDirect,
}

fn idle_limit(plan: &Plan, endpoint: EndpointId) -> Duration {
    plan.backend(endpoint).map_or(plan.config.session_idle, |backend| backend.spec.session_idle)
}

impl Sessions {
    pub fn get(&mut self, id: SessionId) -> Option<&mut Session> {
        self.all.get_mut(&id).map(|session| &mut **session)
    }

    /// How many count against `max-sessions`.
    pub fn count(&self) -> usize {
        self.by_signed_id.len()
    }

    /// Refuses a new stream or listener once standpipe is stopping.
    pub fn check_not_draining(&self) -> Result<(), Fault> {
        if self.draining { Err(faults::draining()) } else { Ok(()) }
    }

    fn publish_counts(&self, cx: &Cx) {
        cx.shared.publish(cx.loop_id(), self.count(), self.count() - self.streaming);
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
        let Some(&id) = self.by_signed_id.get(given) else {
            let profile = signed_id::open(client, given, cx).ok_or_else(unknown)?;
            return self.insert(client, String::from_utf8_lossy(given).into(), Some(profile), cx);
        };
        let is_own = self.get(id).is_some_and(|session| session.visit(client, cx.now));
        if is_own { Ok(id) } else { Err(unknown()) }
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

    /// Starts or resumes a session, making room for it under `max-sessions`.
    pub fn insert(
        &mut self,
        client: &Client,
        signed_id: Arc<str>,
        profile: Option<Arc<Profile>>,
        cx: &mut Cx,
    ) -> Result<SessionId, Fault> {
        let most = cx.plan.config.max_sessions;
        if cx.shared.sessions() >= most && !self.evict_idle(cx) {
            let other = cx.shared.loop_with_streamless(cx.loop_id()).ok_or_else(|| {
                let cause = format!("all {most} sessions are in use (max-sessions)");
                Fault::new(Reason::Overloaded, cause)
            })?;
            cx.send(other, RouterMsg::ToFrontend(ToFrontend::EvictIdleSessions));
        }
        let (id, endpoint, transport) = (cx.new_id(), client.endpoint, client.transport);
        self.by_signed_id.insert(signed_id.clone().into(), id);
        let identity = client.identity.clone();
        let mut session = Session::new(id, Some(signed_id), endpoint, identity, transport, cx.now);
        session.set_profile(profile);
        self.all.insert(id, session);
        self.publish_counts(cx);
        cx.after(idle_limit(cx.plan, endpoint));
        Ok(id)
    }

    /// Makes a listener of a `subscriptions/listen` call, whose notifications go to `sink`.
    pub fn add_listener(&mut self, call: &Call, wants: Subscriptions, sink: Sink, cx: &mut Cx) {
        let (id, identity) = (call.id.listener(), call.identity.clone());
        let mut listener = Session::new(id, None, call.endpoint, identity, call.transport, cx.now);
        *listener.subscriptions() = wants;
        listener.add_stream(sink, cx);
        listener.send_watches(|_, _| true, cx);
        self.all.insert(id, listener);
        match call.session.map(|parent| self.get(parent)) {
            Some(Some(parent)) => drop(parent.listeners_mut().insert(call.client_id.clone(), id)),
            Some(None) => self.close_stream(id, sink, cx),
            None => {}
        }
    }

    /// Adds a stream to an `http` session.
    pub fn open_stream(&mut self, client: &Client, cx: &mut Cx) -> Result<SessionId, Fault> {
        self.check_not_draining()?;
        let id = self.find(client, cx)?;
        self.add_stream(id, client.sink, cx);
        Ok(id)
    }

    fn add_stream(&mut self, id: SessionId, sink: Sink, cx: &mut Cx) {
        let Some(session) = self.all.get_mut(&id) else { return };
        self.streaming += usize::from(!session.is_streaming());
        session.add_stream(sink, cx);
        self.publish_counts(cx);
    }

    /// The client has closed a stream, or cancelled a listen. Only an `http` session outlives that.
    pub fn close_stream(&mut self, id: SessionId, sink: Sink, cx: &mut Cx) {
        let session = self.all.get_mut(&id).filter(|session| session.streams().contains(&sink));
        let Some(session) = session else { return };
        if session.is_listener() {
            session.remove_stream(sink, cx);
        } else if session.transport() == Transport::Http {
            session.remove_stream(sink, cx);
            self.streaming -= usize::from(!session.is_streaming());
            return self.publish_counts(cx);
        }
        self.end(id, None, cx);
    }

    /// Ends a session and its streams. Calls that it has over HTTP are left to finish.
    pub fn end(&mut self, id: SessionId, why: Option<&Fault>, cx: &mut Cx) {
        let Some(mut session) = self.all.remove(&id) else { return };
        session.listeners().values().for_each(|&listener| self.end(listener, why, cx));
        if let Some(listen) = session.subscriptions().listen()
            && let Some(parent) = listen.parent().and_then(|parent| self.get(parent))
        {
            parent.listeners_mut().remove(listen.client_id());
        }
        session.end(why, cx);
        if let Some(signed_id) = session.signed_id() {
            self.by_signed_id.remove(signed_id.as_bytes());
            self.streaming -= usize::from(session.is_streaming());
            self.publish_counts(cx);
        }
        if session.endpoint().is_merged() {
            cx.send_to_frontend(id, ToFrontend::SessionEnded(id));
        }
    }

    /// Ends a session that was waiting only for its calls.
    pub fn end_if_closing(&mut self, id: SessionId, cx: &mut Cx) {
        if let Some(why) = self.get(id).and_then(Session::take_closing) {
            self.end(id, Some(&why), cx);
        }
    }

    /// Ends one in 64 of the idle sessions, oldest first, so that the search is not repeated for
    /// each new one. False if none is idle.
    pub fn evict_idle(&mut self, cx: &mut Cx) -> bool {
        let idle = self.all.iter().filter_map(|(&id, session)| Some((session.idle_since()?, id)));
        let mut idle: Vec<_> = idle.collect();
        idle.sort_unstable();
        idle.truncate(idle.len().div_ceil(64));
        idle.iter().for_each(|&(_, id)| self.end(id, None, cx));
        !idle.is_empty()
    }

    /// Ends the sessions that have been idle for `session-idle`.
    pub fn expire(&mut self, cx: &mut Cx) {
        let mut expired = Vec::new();
        for (&id, session) in &self.all {
            let limit = idle_limit(cx.plan, session.endpoint());
            let deadline = session.idle_since().unwrap_or(cx.now) + limit;
            if deadline > cx.now {
                // The tick may be a little late, so that one pass over all sessions ends many.
                cx.wake(deadline.max(cx.now + limit / 64));
            } else if session.idle_since().is_some() {
                expired.push(id);
            }
        }
        expired.into_iter().for_each(|id| self.end(id, None, cx));
    }

    /// Tells the clients that read the lists of `source` that one has changed.
    pub fn notify(&mut self, source: &ListSource, notice: Method, to: Audience, cx: &mut Cx) {
        let notify = |session: &mut Box<Session>| {
            if (to == Audience::MergedAndDirect || session.endpoint().is_merged())
                && let Some(backend) = session.seen(source.backend.endpoint, cx.plan)
                && backend.pool_key(session.identity()) == source.pool
            {
                session.send_list_changed(notice, cx);
            }
        };
        match source.session {
            Some(id) => self.all.get_mut(&id).into_iter().for_each(notify),
            None => self.all.values_mut().for_each(notify),
        }
    }

    fn ids(&self) -> Vec<SessionId> {
        self.all.keys().copied().collect()
    }

    /// Follows a reload. A session outlives a change to its server, but not the server's removal.
    pub fn adopt_plan(&mut self, old: &Plan, cx: &mut Cx) {
        let mut reload = Reload::new(old, cx.plan);
        if !reload.changes_servers() {
            return;
        }
        for id in self.ids() {
            let Some(session) = self.get(id) else { continue };
            let own = session.endpoint();
            if own.is_merged() || session.seen(own, cx.plan).is_some() {
                session.adopt_plan(&mut reload, cx);
            } else if session.transport() != Transport::Http && session.has_calls() {
                session.close_after_calls(faults::removed_by_reload(), cx);
            } else {
                self.end(id, Some(&faults::removed_by_reload()), cx);
            }
        }
    }

    /// Ends the streams of the sessions that have no calls. An `http` session outlives its
    /// streams, and a `stdio` session keeps its own until standpipe stops.
    pub fn drain(&mut self, cx: &mut Cx) {
        self.draining = true;
        for id in self.ids() {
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
        self.ids().into_iter().for_each(|id| self.end(id, Some(&faults::draining()), cx));
    }

    #[cfg(test)]
    pub fn tables(&self) -> [(&'static str, usize); 2] {
        [("sessions", self.all.len() + self.count()), ("streaming sessions", self.streaming)]
    }
}
