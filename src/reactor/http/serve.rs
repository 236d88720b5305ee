//! Handing a whole request to the router, or answering it here.

use super::conn::Exchange;
use super::{Phase, Step};
use crate::access::HttpResponse;
use crate::front::{self, Page, Request, Route};
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::reactor::io::{Key, LEAD};
use crate::reactor::{Loop, Stage};
use crate::route::{Accepted, Client, Id, Mirror, Sink};
use crate::wire::http::{Header, Verb};
use crate::wire::{Field, Fields, Message};

impl Loop {
    /// The request is the next `len` bytes of the connection's input.
    #[inline]
    pub(super) fn serve(&mut self, key: Key, request: &Request, len: usize) -> Step {
        let sink = Sink(self.ends.conns.alias(key));
        let Some(conn) = self.ends.conns.get(key) else { return Step::Wait };
        (conn.phase, conn.since) = (Phase::Exchange(Exchange::new(sink)), self.ends.now);
        let mut input = std::mem::take(&mut conn.input);
        let start = std::mem::take(&mut conn.start);
        self.ends.buffers.offer(&input, start + len);
        let (head, body) = input[start..start + len].split_at_mut(request.head.len);

        let answer = match (request.route, request.head.verb) {
            (Route::Mcp | Route::Messages, Verb::Post) => self.post(sink, request, head, body),
            _ => self.serve_bodiless(sink, request, head),
        };
        let used =
            if self.ends.buffers.settle(&mut input, start + len) { LEAD } else { start + len };
        let Some(conn) = self.ends.conns.get(key) else { return Step::Wait };
        conn.input = input;
        conn.consume(used, &mut self.ends.buffers);
        match answer {
            Some(answer) => self.ends.answer(key, &answer),
            None if matches!(conn.phase, Phase::Exchange(_)) && !conn.hung_up && !conn.broken => {
                Step::Wait
            }
            None => Step::Again,
        }
    }

    #[inline]
    fn post(
        &mut self,
        sink: Sink,
        request: &Request,
        head: &[u8],
        body: &mut [u8],
    ) -> Option<HttpResponse> {
        let mut fields = Fields::default();
        let message = match front::scan(body, &mut fields) {
            Ok(message) => message,
            Err(fault) => return Some(front::refusal(fault, None)),
        };
        let mut client = client(sink, request, head);
        let params = || request.param_headers(head);
        if request.route == Route::Mcp {
            let is = |method: Method| {
                message.get(Field::Method).is_some_and(|name| name.is(method.as_str()))
            };
            let (exchange, manner) = self.ends.exchange(sink)?;
            // The head of the reply to `initialize` carries the session's id, so it cannot go ahead.
            exchange.may_stream = manner.events && !is(Method::Initialize);
            exchange.patient =
                client.session.is_some() && message.span(Field::ProtocolVersion).is_none();
            if !exchange.patient && is(Method::Listen) {
                exchange.opener = Some(request.identity.caller.clone());
            }
            client.streams = exchange.may_stream;
            let header = |name| request.head.get(head, name);
            let (version, method, name) = (
                header(Header::ProtocolVersion),
                header(Header::McpMethod),
                header(Header::McpName),
            );
            client.mirror = Some(Mirror { version, method, name, params: &params });
        } else if client.session.is_none() {
            let fault = Fault::new(
                Reason::InvalidRequest,
                "the URL has no sessionId; post to the endpoint that /sse gave",
            );
            return Some(front::refusal(fault, front::own_id(message)));
        }
        match self.pass_on(&client, message) {
            Ok(Accepted::Pending(id)) if request.route == Route::Mcp => {
                self.ends.exchange(sink)?.0.id = Some(id);
                None
            }
            Ok(_) => Some(HttpResponse::empty(202)),
            Err(fault) => Some(front::refusal(fault, front::own_id(message))),
        }
    }

    /// A stopping gateway takes no new call, but still takes what its calls in flight need.
    #[inline]
    pub(in crate::reactor) fn pass_on(
        &mut self,
        client: &Client,
        message: Message,
    ) -> Result<Accepted, Fault> {
        let is_call = || {
            (message.fields.batch || front::own_id(message).is_some())
                && message.span(Field::RequestState).is_none()
        };
        if !self.takes_calls() && is_call() {
            return Err(Fault::new(Reason::Draining, "standpipe is stopping"));
        }
        self.router.message(client, message, self.ends.now, &mut self.ends)
    }

    fn serve_bodiless(
        &mut self,
        sink: Sink,
        request: &Request,
        head: &[u8],
    ) -> Option<HttpResponse> {
        let (client, now) = (client(sink, request, head), self.ends.now);
        let served = match request.route {
            Route::Healthz | Route::Readyz => {
                return Some(front::readiness(
                    self.router.plan(),
                    request.route,
                    request.slot,
                    self.stage != Stage::Serving,
                ));
            }
            Route::Metrics | Route::Status => {
                self.begin_survey(
                    sink,
                    Page { route: request.route, caller: request.identity.caller.clone() },
                );
                return None;
            }
            Route::Sse => {
                self.router.open_session(&client, now, &mut self.ends).map(|(id, session)| {
                    self.open_stream(
                        sink,
                        id,
                        request,
                        Some(&[&request.opening, session.as_bytes()].concat()),
                    )
                })
            }
            _ if request.head.verb == Verb::Get => self
                .router
                .open_stream(&client, now, &mut self.ends)
                .map(|id| self.open_stream(sink, id, request, None)),
            _ => self
                .router
                .delete_session(&client, now, &mut self.ends)
                .map(|()| Some(HttpResponse::empty(200))),
        };
        served.unwrap_or_else(|fault| Some(front::refusal(fault, None)))
    }

    /// `endpoint` is for `/sse`.
    fn open_stream(
        &mut self,
        sink: Sink,
        id: Id,
        request: &Request,
        endpoint: Option<&[u8]>,
    ) -> Option<HttpResponse> {
        let (exchange, _) = self.ends.exchange(sink)?;
        (exchange.id, exchange.may_stream, exchange.shared) = (Some(id), true, endpoint.is_some());
        exchange.opener = Some(request.identity.caller.clone());
        self.ends.stream(sink, None, 0, false, |manner, out| {
            if let Some(endpoint) = endpoint {
                manner.event(out, "endpoint", &crate::wire::Splice::new(endpoint));
            }
        });
        None
    }
}

#[inline]
fn client<'a>(sink: Sink, request: &'a Request, head: &'a [u8]) -> Client<'a> {
    let transport = if request.route == Route::Mcp { Transport::Http } else { Transport::Sse };
    let (slot, identity, session) = (request.slot, &request.identity, request.session(head));
    Client { slot, transport, identity, session, sink, streams: true, mirror: None }
}
