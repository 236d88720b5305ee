//! What a transport can reach while it handles one request.

use std::net::IpAddr;
use std::time::Instant;

use super::http::{Exchange, StreamItem};
use super::message::request_id;
use crate::access::{CallerId, HttpResponse};
use crate::mcp::Fault;
use crate::route::{self, Accepted, Client, Outbox, Router, Routing, Sink};
use crate::wire::{Field, Message};

/// A loop's sockets and pipes: the router's outbox, and the HTTP exchanges that are open.
pub trait ClientIo: Outbox {
    /// `None` once the exchange has ended.
    fn exchange(&mut self, sink: Sink) -> Option<&mut Exchange>;
    fn write_to_stream(&mut self, sink: Sink, item: StreamItem);
    /// Whether an upgrade has left this gateway another process: any, or the one with this `boot`.
    fn has_sibling(&self, boot: Option<u64>) -> bool;
    fn forward(&mut self, request: Forwarded, waiter: Option<Waiter>) -> Result<(), Fault>;
}

/// A request on its way to this gateway's other processes.
pub struct Forwarded {
    pub bytes: Vec<u8>,
    pub caller: CallerId,
    pub peer: Option<IpAddr>,
    /// The `boot` of the one process that it is for.
    pub only: Option<u64>,
}

/// The exchange that waits for another process's response.
pub struct Waiter {
    pub sink: Sink,
    /// Takes the forwarded bytes, gives the response for when there is none, and audits it.
    pub refuse: Box<Refuse>,
}

type Refuse = dyn FnOnce(&mut [u8]) -> HttpResponse + Send + Sync;

pub struct Gateway<'a> {
    pub router: &'a mut Router,
    pub io: &'a mut dyn ClientIo,
    pub now: Instant,
    /// standpipe has been told to stop.
    pub draining: bool,
    /// False once the grace period of a drain is over.
    pub takes_calls: bool,
}

impl Gateway<'_> {
    pub fn route(&mut self) -> Routing<'_> {
        self.router.at(self.now, self.io)
    }

    /// Gives a client's message to the router. A gateway that takes no new call still takes what
    /// its calls in flight need: answers, notifications and retries.
    pub fn submit(&mut self, client: &Client, message: Message) -> Result<Accepted, Fault> {
        let is_new_call = || {
            (message.fields.batch || request_id(message).is_some())
                && message.span(Field::RequestState).is_none()
        };
        if !self.takes_calls && is_new_call() {
            return Err(route::draining());
        }
        self.route().client_message(client, message)
    }
}
