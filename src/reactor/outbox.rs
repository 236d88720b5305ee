//! A loop's tables of sockets and pipes: all that a router's actions can touch. Nothing here calls
//! the router or removes a connection. What needs either is left for the loop to revisit.

use std::sync::Arc;
use std::time::Instant;

use mio::Registry;

use super::children::Children;
use super::conn::Connections;
use super::envelope::Envelopes;
use super::io::Buffers;
use super::messages::{Forward, LoopMsg, Shared, SupervisorMsg};
use super::peers::Peers;
use super::share::{Links, link_of};
use super::source::Source;
use super::stdio::Stdout;
use super::turn::Turn;
use crate::access::CallerId;
use crate::config::Server;
use crate::front::http::{Exchange, StreamItem};
use crate::front::stdio::STDOUT;
use crate::front::{ClientIo, Forwarded, Gateway, Waiter};
use crate::mcp::Fault;
use crate::observe::audit::AuditLog;
use crate::route::{
    ChildId, Outbox, Reply, Router, RouterMsg, Routing, SMALL, Save, Sink, Stop, TenantEnv,
    ToClient,
};
use crate::wire::Splice;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Serving,
    /// A successor has the listeners. Every call that still comes is served.
    Retiring,
    /// The same, once the supervisor has been told that no client waits for anything.
    Retired,
    /// New calls are taken until then.
    Draining(Instant),
    /// No client waits for anything, or the loop has been told to stop anyway.
    Drained,
}

/// The tables are separate fields so that they can be borrowed together. Each guards its own state.
pub struct Io {
    pub loop_id: usize,
    pub shared: Arc<Shared>,
    pub stage: Stage,
    pub turn: Turn,
    pub conns: Connections,
    pub children: Children,
    pub envelopes: Envelopes,
    pub stdout: Stdout,
    pub links: Links,
    pub peers: Peers,
    pub audit_log: Option<AuditLog>,
}

impl Io {
    pub fn new(loop_id: usize, registry: Registry, shared: Arc<Shared>) -> Io {
        let (conns, children, envelopes, stdout, links) = Default::default();
        let peers = Peers::new(loop_id, shared.loops.len());
        let (stage, turn) = (Stage::Serving, Turn::new(registry, shared.budget.clone()));
        let audit_log = shared.audit_log.as_ref().map(|log| log.for_loop(loop_id));
        Io {
            loop_id,
            shared,
            stage,
            turn,
            conns,
            children,
            envelopes,
            stdout,
            links,
            peers,
            audit_log,
        }
    }

    /// Whether standpipe has been told to stop, and has no successor to take its calls.
    fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Draining(_) | Stage::Drained)
    }

    pub fn takes_calls(&self) -> bool {
        !self.is_stopping() || matches!(self.stage, Stage::Draining(until) if self.turn.now < until)
    }

    /// Readies the router for an event, whose actions come here.
    pub fn route<'a>(&'a mut self, router: &'a mut Router) -> Routing<'a> {
        router.at(self.turn.now, self)
    }

    pub fn gateway<'a>(&'a mut self, router: &'a mut Router) -> Gateway<'a> {
        let (draining, takes_calls) = (self.is_stopping(), self.takes_calls());
        Gateway { router, now: self.turn.now, draining, takes_calls, io: self }
    }

    /// The other loop is woken at the end of this turn, once however much it was sent.
    pub fn tell_loop(&mut self, loop_id: usize, message: LoopMsg) {
        self.shared.loops[loop_id].send_quietly(message);
        self.peers.wake_later(loop_id);
    }

    pub fn tell_supervisor(&self, message: SupervisorMsg) {
        self.shared.supervisor.send(message);
    }

    /// Writes what this turn has queued for children and clients, and wakes the other loops.
    pub fn flush(&mut self) {
        self.children.flush_all(&mut self.turn);
        self.conns.send_gathered(&mut self.turn);
        self.peers.wake_all(&self.shared.loops);
    }
}

impl Outbox for Io {
    fn write_to_client(&mut self, sink: Sink, message: ToClient<'_>) {
        self.turn.spend(match message {
            ToClient::Reply(Reply { body, .. }) | ToClient::Event(body) => body.len(),
            ToClient::End(_) => 0,
        });
        match link_of(sink) {
            None => self.conns.write(sink, message, &mut self.turn),
            Some(_) if sink == STDOUT => self.stdout.write(message, &self.shared),
            Some(key) => {
                self.links.get(key).into_iter().for_each(|link| link.write(&message));
                self.turn.revisit(Source::ShareStdout(key));
            }
        }
    }

    fn write_to_child(&mut self, child: ChildId, frame: &Splice<'_>, from: CallerId) -> bool {
        self.turn.spend(frame.len());
        self.children.queue_frame(child, frame, from, &mut self.turn)
    }

    fn is_child_behind(&self, child: ChildId) -> bool {
        self.children.is_behind(child)
    }

    fn has_child_read(&self, child: ChildId) -> bool {
        !self.children.has_unread_stdin(child)
    }

    fn spawn_child(&mut self, child: ChildId, server: &Arc<Server>, env: &TenantEnv) {
        self.children.add(child, server.clone(), self.turn.now);
        if server.envelope {
            self.envelopes.add_child(child);
        }
        self.tell_supervisor(SupervisorMsg::Spawn(child, server.clone(), env.clone()));
    }

    fn update_child(&mut self, child: ChildId, server: &Arc<Server>) {
        self.children.update(child, server, &mut self.turn);
    }

    fn child_ready(&mut self, child: ChildId) {
        self.tell_supervisor(SupervisorMsg::Ready(child));
    }

    fn stop_child(&mut self, child: ChildId, how: Stop) {
        if how == Stop::Kill {
            if self.envelopes.dismiss(child, &mut self.turn) {
                self.tell_supervisor(SupervisorMsg::Kill(child));
            }
        } else if let Some(pipes) = self.children.get(child) {
            pipes.stop(&mut self.turn.buffers);
            self.tell_supervisor(SupervisorMsg::Stop(child));
        }
    }

    fn assign_child(&mut self, child: ChildId, sink: Sink) {
        self.envelopes.assign(child, sink.0, &mut self.turn);
    }

    fn audit_log(&self) -> Option<&AuditLog> {
        self.audit_log.as_ref()
    }

    fn save(&mut self, save: Save) {
        self.tell_supervisor(SupervisorMsg::Save(save));
    }

    fn send_to_loop(&mut self, loop_id: usize, message: RouterMsg) {
        let (bytes, from) = message.payload();
        self.turn.spend(bytes);
        let charge = from.filter(|_| bytes > SMALL).map(|from| self.turn.budget.force(from, bytes));
        self.tell_loop(loop_id, LoopMsg::Router(message, charge));
        if let Some(receipt) = self.peers.count(loop_id, bytes) {
            self.tell_loop(loop_id, LoopMsg::Confirm(receipt));
        }
    }
}

impl AsMut<Buffers> for Io {
    fn as_mut(&mut self) -> &mut Buffers {
        &mut self.turn.buffers
    }
}

impl ClientIo for Io {
    fn exchange(&mut self, sink: Sink) -> Option<&mut Exchange> {
        self.conns.find(sink)?.1.exchange()
    }

    fn write_to_stream(&mut self, sink: Sink, item: StreamItem) {
        self.conns.write_to_stream(sink, &item, &mut self.turn);
    }

    fn has_sibling(&self, boot: Option<u64>) -> bool {
        self.shared.siblings.read().iter().any(|&each| boot.is_none_or(|boot| boot == each))
    }

    fn forward(&mut self, request: Forwarded, waiter: Option<Waiter>) -> Result<(), Fault> {
        let charge = self.turn.budget.charge(request.caller, request.bytes.len())?;
        let client = waiter.map(|waiter| (self.loop_id, waiter));
        self.tell_supervisor(SupervisorMsg::Forward(Box::new(Forward { request, charge, client })));
        Ok(())
    }
}
