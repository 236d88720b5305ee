//! A request whose response the router gives: one JSON body if that can be, or else an event stream.

use std::sync::Arc;

use super::request::Request;
use super::writer::ResponseWriter;
use crate::access::Caller;
use crate::route::{Charge, Handle, Reply, SessionId, Sink, ToClient};
use crate::wire::Splice;
use crate::wire::http::DateLine;

/// Its transport sets it up. The reactor only asks it what to do.
pub struct Exchange {
    sink: Sink,
    /// The head of an event stream has been written.
    streaming: bool,
    half_closed: bool,
    /// For the request's body, until that goes to the router, which charges for what it keeps.
    body: Option<Charge>,
    pub(in crate::front) handle: Option<Handle>,
    pub(in crate::front) accepts_json: bool,
    pub(in crate::front) may_stream: bool,
    /// It is the stream of `/sse`, on which a reply is one more event.
    pub(in crate::front) outlives_replies: bool,
    /// A client that stops sending may still be reading, so that does not cancel it.
    pub(in crate::front) survives_half_close: bool,
    /// For a stream that no call bounds, who opened it.
    pub(in crate::front) opener: Option<Arc<Caller>>,
}

pub enum StreamItem<'a> {
    /// Only the head.
    Open,
    /// Where an `sse` client must post.
    Endpoint(&'a [u8]),
    KeepAlive,
    Message(ToClient<'a>),
}

impl StreamItem<'_> {
    pub fn body_len(&self) -> usize {
        match self {
            StreamItem::Message(ToClient::Reply(Reply { body, .. }) | ToClient::Event(body)) => {
                body.len()
            }
            _ => 0,
        }
    }
}

impl Exchange {
    pub fn new(sink: Sink, body: Option<Charge>) -> Exchange {
        Exchange {
            sink,
            streaming: false,
            half_closed: false,
            body,
            handle: None,
            accepts_json: true,
            may_stream: false,
            outlives_replies: false,
            survives_half_close: false,
            opener: None,
        }
    }

    pub(in crate::front) fn become_stream(&mut self, session: SessionId, request: &Request) {
        (self.handle, self.may_stream) = (Some(Handle::Stream(session)), true);
        self.opener = Some(request.identity.caller.clone());
    }

    pub fn release_body(&mut self) {
        self.body = None;
    }

    pub fn sink(&self) -> Sink {
        self.sink
    }

    /// What the router must be told if the client leaves.
    pub fn handle(&self) -> Option<Handle> {
        self.handle
    }

    /// The caller whose token must stay valid for as long as this is open.
    pub fn opener(&self) -> Option<&Caller> {
        self.opener.as_deref()
    }

    pub fn has_sent_head(&self) -> bool {
        self.streaming
    }

    pub fn needs_keep_alives(&self) -> bool {
        self.may_stream
    }

    pub fn ends_at_half_close(&self) -> bool {
        !self.survives_half_close
    }

    /// The client sends no more. The first time, this gives its call if no keep-alive will show
    /// whether it still reads.
    pub fn note_half_close(&mut self) -> Option<Handle> {
        let is_news = !std::mem::replace(&mut self.half_closed, true);
        self.handle.filter(|_| is_news && !self.may_stream)
    }

    /// Whether this reply goes out as a JSON body, and not as an event.
    pub fn takes_json(&self, reply: Reply) -> bool {
        !self.streaming && (self.accepts_json || reply.status != 200)
    }

    /// Appends an item of its event stream to `out`, after the head if this is the first. Returns
    /// whether the response is complete.
    pub fn write(
        &mut self,
        item: &StreamItem,
        to: &mut ResponseWriter,
        date: &DateLine,
        out: &mut Vec<u8>,
    ) -> bool {
        if !std::mem::replace(&mut self.streaming, true) {
            let session = match *item {
                StreamItem::Message(ToClient::Reply(reply)) => reply.session,
                _ => None,
            };
            to.stream_head(out, session, date);
        }
        match *item {
            StreamItem::Endpoint(path) => to.event(out, "endpoint", &Splice::new(path)),
            StreamItem::KeepAlive => to.comment(out),
            StreamItem::Message(ToClient::Reply(Reply { body, .. }) | ToClient::Event(body)) => {
                to.event(out, "message", body);
            }
            StreamItem::Message(ToClient::End(Some(why))) if self.outlives_replies => {
                to.event(out, "error", &Splice::new(&why.render(None)));
            }
            StreamItem::Open | StreamItem::Message(ToClient::End(_)) => {}
        }
        let is_last = match item {
            StreamItem::Message(ToClient::Reply(_)) => !self.outlives_replies,
            item => matches!(item, StreamItem::Message(ToClient::End(_))),
        };
        if is_last {
            to.end_stream(out);
        }
        is_last
    }
}
