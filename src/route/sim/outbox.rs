//! What a router asks for during one event, and the pipes of children that have stopped reading.
//! It only records. Whoever gave the event carries the actions out.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::access::CallerId;
use crate::config::Server;
use crate::route::{Budget, Charge, ChildId, Outbox, RouterMsg, Sink, Stop, TenantEnv, ToClient};
use crate::wire::Splice;

/// A child with this many bytes unread is behind.
const BEHIND: usize = 400;

#[derive(Clone)]
pub enum Sent {
    /// With the id of the session that it starts.
    Reply(Vec<u8>, Option<String>),
    Event(Vec<u8>),
    End,
}

pub enum Action {
    Client(usize, Sent),
    Write(ChildId, Vec<u8>),
    Spawn(ChildId, Arc<Server>, TenantEnv),
    Update(ChildId, Arc<Server>),
    Stop(ChildId),
    Assign(ChildId, Sink),
    Message(usize, RouterMsg),
}

/// A stalled child is still given each frame at once, which a router cannot tell from a full pipe.
/// But the frame is charged to its caller until the child catches up, as the reactor would do.
pub struct Recorder {
    budget: Arc<Budget>,
    actions: Vec<Action>,
    stalled: BTreeMap<ChildId, Vec<Charge>>,
}

impl Recorder {
    pub fn new(budget: &Arc<Budget>) -> Recorder {
        Recorder { budget: budget.clone(), actions: Vec::new(), stalled: BTreeMap::new() }
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn stall(&mut self, child: ChildId) {
        self.stalled.entry(child).or_default();
    }

    pub fn is_stalled(&self, child: ChildId) -> bool {
        self.stalled.contains_key(&child)
    }

    /// Ends a stall, and gives the charges for what the child had not read.
    pub fn resume(&mut self, child: ChildId) -> Vec<Charge> {
        self.stalled.remove(&child).unwrap_or_default()
    }

    /// The part of the budget that is not the routers' own.
    pub fn unread(&self) -> usize {
        self.stalled.values().flatten().map(Charge::bytes).sum()
    }
}

impl Outbox for Recorder {
    fn write_to_client(&mut self, sink: Sink, out: ToClient<'_>) {
        let sent = match out {
            ToClient::Reply(it) => Sent::Reply(it.body.to_vec(), it.session.map(Into::into)),
            ToClient::Event(body) => Sent::Event(body.to_vec()),
            ToClient::End(_) => Sent::End,
        };
        self.actions.push(Action::Client(sink.0 as usize, sent));
    }

    fn write_to_child(&mut self, child: ChildId, frame: &Splice<'_>, from: CallerId) -> bool {
        let frame = frame.to_vec();
        if let Some(unread) = self.stalled.get_mut(&child) {
            unread.push(self.budget.force(from, frame.len()));
        }
        self.actions.push(Action::Write(child, frame));
        self.is_child_behind(child)
    }

    fn is_child_behind(&self, child: ChildId) -> bool {
        self.stalled.get(&child).into_iter().flatten().map(Charge::bytes).sum::<usize>() >= BEHIND
    }

    fn has_child_read(&self, child: ChildId) -> bool {
        self.stalled.get(&child).is_none_or(|frames| frames.is_empty())
    }

    fn spawn_child(&mut self, child: ChildId, server: &Arc<Server>, tenant: &TenantEnv) {
        self.actions.push(Action::Spawn(child, server.clone(), tenant.clone()));
    }

    fn update_child(&mut self, child: ChildId, server: &Arc<Server>) {
        self.actions.push(Action::Update(child, server.clone()));
    }

    fn child_ready(&mut self, _: ChildId) {}

    fn save(&mut self, _: crate::route::Save) {}

    fn assign_child(&mut self, child: ChildId, sink: Sink) {
        self.actions.push(Action::Assign(child, sink));
    }

    fn stop_child(&mut self, child: ChildId, _: Stop) {
        self.actions.push(Action::Stop(child));
    }

    fn send_to_loop(&mut self, to: usize, message: RouterMsg) {
        self.actions.push(Action::Message(to, message));
    }
}
