//! The envelope requests of one loop, and which child serves each. The router decides when children
//! start and stop.

mod request;

use foldhash::HashMap;
pub use request::{EnvelopeRequest, Flow};

use super::io::Key;
use super::source::Source;
use super::turn::Turn;
use crate::route::{ChildId, Departure};

#[derive(Default)]
pub struct Envelopes {
    /// By connection.
    requests: HashMap<Key, EnvelopeRequest>,
    children: HashMap<ChildId, EnvelopeChild>,
}

#[derive(Default)]
struct EnvelopeChild {
    client: Option<Key>,
    /// Its exit, which the router is not told of while its output may still be needed.
    exit: Option<Departure>,
    dismissed: bool,
}

impl Envelopes {
    pub fn add_child(&mut self, child: ChildId) {
        self.children.insert(child, EnvelopeChild::default());
    }

    pub fn has_child(&self, child: ChildId) -> bool {
        self.children.contains_key(&child)
    }

    pub fn client_of(&self, child: ChildId) -> Option<Key> {
        self.children.get(&child)?.client
    }

    pub fn add_request(&mut self, key: Key, request: EnvelopeRequest) {
        self.requests.insert(key, request);
    }

    pub fn remove_request(&mut self, key: Key) -> Option<EnvelopeRequest> {
        self.requests.remove(&key)
    }

    pub fn requests(&mut self) -> impl Iterator<Item = (Key, &mut EnvelopeRequest)> {
        self.requests.iter_mut().map(|(&key, request)| (key, request))
    }

    /// A request, and its child's exit if that has come.
    pub fn request(&mut self, key: Key) -> Option<(&mut EnvelopeRequest, Option<&Departure>)> {
        let request = self.requests.get_mut(&key)?;
        let exit = request.child().and_then(|child| self.children.get(&child)?.exit.as_ref());
        Some((request, exit))
    }

    pub fn assign(&mut self, child: ChildId, key: Key, turn: &mut Turn) {
        self.children.entry(child).and_modify(|each| each.client = Some(key));
        self.requests.entry(key).and_modify(|request| request.assign(child, turn.now));
        turn.revisit(Source::Conn(key));
    }

    /// Nobody needs the child or its output. Returns whether it still runs, and must be killed.
    pub fn dismiss(&mut self, child: ChildId, turn: &mut Turn) -> bool {
        let Some(found) = self.children.get_mut(&child) else { return false };
        (found.client, found.dismissed) = (None, true);
        if found.exit.is_some() {
            turn.revisit(Source::Stdout(child));
        }
        found.exit.is_none()
    }

    /// What a spare wrote before it exited 0 is the response to the next request, so it is kept.
    pub fn child_exited(&mut self, child: ChildId, how: Departure, has_output: bool) {
        let Some(found) = self.children.get_mut(&child) else { return };
        let has_responded = has_output && matches!(how, Departure::Exited { code: Some(0), .. });
        found.dismissed |= found.client.is_none() && !has_responded;
        found.exit = Some(how);
    }

    /// Forgets a child that has exited and is not needed, and returns its exit for the router.
    pub fn take_exit(&mut self, child: ChildId) -> Option<Departure> {
        let exit = self.children.get_mut(&child).filter(|found| found.dismissed)?.exit.take()?;
        self.children.remove(&child);
        Some(exit)
    }
}
