//! A session's streams, and what it keeps while it has none.

use super::sessions::Session;
use super::{Client, Desk, stopping};
use crate::mcp::{Fault, Transport};
use crate::route::port::{Cx, Id, Out, Sink};
use crate::wire::Splice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The newest stream gets the session's messages; past this many the oldest is closed.
const MAX_STREAMS: usize = 8;
/// What a session with no stream keeps for the next one.
const MAX_BACKLOG: usize = 64;
const MAX_BACKLOG_BYTES: usize = 1 << 20;

impl Session {
    /// Sends a message on its stream, or keeps it for the next.
    pub fn push(&mut self, body: Vec<u8>, cx: &mut Cx) {
        if let Some(&sink) = self.streams.last() {
            return cx.out.client(sink, Out::Event(&Splice::new(&body)));
        }
        let bytes = self.backlog.iter().map(Vec::len).sum::<usize>() + body.len();
        if self.backlog.len() < MAX_BACKLOG
            && bytes <= MAX_BACKLOG_BYTES
            && !self.backlog.contains(&body)
        {
            self.backlog.push(body);
        }
    }

    /// Sends what was kept. A call's stream takes only questions, which cannot wait for a client
    /// that never opens a stream of its own.
    #[inline]
    pub fn flush_backlog(&mut self, sink: Sink, cx: &mut Cx) {
        if self.backlog.is_empty() {
            return;
        }
        let all = self.is_streaming();
        for body in
            self.backlog.extract_if(.., |body| all || crate::wire::Raw(body).get("id").is_some())
        {
            cx.out.client(sink, Out::Event(&Splice::new(&body)));
        }
    }
}

impl Desk {
    pub fn open_session(&mut self, client: &Client, cx: &mut Cx) -> Result<(Id, Arc<str>), Fault> {
        if self.draining {
            return Err(stopping());
        }
        let owner = self.create_session(client, None, cx)?;
        self.attach(owner, client.sink, cx);
        Ok((
            owner,
            self.sessions.get(&owner).and_then(|session| session.id.clone()).unwrap_or_default(),
        ))
    }

    pub fn open_stream(&mut self, client: &Client, cx: &mut Cx) -> Result<Id, Fault> {
        if self.draining {
            return Err(stopping());
        }
        let owner = self.find_session(client, cx)?;
        self.attach(owner, client.sink, cx);
        Ok(owner)
    }

    fn attach(&mut self, owner: Id, sink: Sink, cx: &mut Cx) {
        let Some(session) = self.sessions.get_mut(&owner) else { return };
        session.streams.push(sink);
        if session.streams.len() == 1 {
            self.common.streamless[cx.post.me].fetch_sub(1, Relaxed);
            session.tell_pools(owner, cx);
        } else if session.streams.len() > MAX_STREAMS {
            cx.out.client(session.streams.remove(0), Out::End(None));
        }
        session.flush_backlog(sink, cx);
        std::mem::take(&mut session.missed).notices().for_each(|notice| session.notify(notice, cx));
    }

    pub(super) fn stream_closed(&mut self, owner: Id, sink: Sink, cx: &mut Cx) {
        let Some(session) =
            self.sessions.get_mut(&owner).filter(|session| session.streams.contains(&sink))
        else {
            return;
        };
        if session.listen.is_some() {
            return self.forget_listener(owner, cx);
        }
        if session.transport != Transport::Http {
            self.cancel_all_of(owner, None, cx);
            return self.end_session(owner, None, cx);
        }
        session.streams.retain(|&mut open| open != sink);
        session.last_used = cx.now;
        if !session.is_streaming() {
            self.common.streamless[cx.post.me].fetch_add(1, Relaxed);
            session.tell_pools(owner, cx);
        }
    }

    /// Ends a session's streams. An `http` session outlives them, and a `stdio` one keeps its
    /// stream until standpipe stops.
    pub(super) fn end_streams(&mut self, owner: Id, why: &Fault, cx: &mut Cx) {
        let Some(session) = self.sessions.get(&owner) else { return };
        match session.transport {
            Transport::Http => {
                for sink in session.streams.clone() {
                    cx.out.client(sink, Out::End(Some(why)));
                    self.stream_closed(owner, sink, cx);
                }
            }
            Transport::Stdio if session.listen.is_none() => {}
            _ => self.end_session(owner, Some(why), cx),
        }
    }
}
