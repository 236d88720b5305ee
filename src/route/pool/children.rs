//! The children of one pool, from each one's spawn until it has been reaped.

use super::child::{Child, Conversation};
use super::members::Members;
use crate::route::ChildId;

/// Oldest first, and so sorted by id.
#[derive(Default)]
pub struct Children(Vec<Child>);

impl Children {
    /// Children that are stopping count too.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn running(&self) -> usize {
        self.iter().filter(|child| !child.is_stopping()).count()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Child> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Child> {
        self.0.iter_mut()
    }

    pub fn get(&self, id: ChildId) -> Option<&Child> {
        self.0.get(self.0.binary_search_by_key(&id, Child::id).ok()?)
    }

    pub fn get_mut(&mut self, id: ChildId) -> Option<&mut Child> {
        let at = self.0.binary_search_by_key(&id, Child::id).ok()?;
        self.0.get_mut(at)
    }

    pub fn add(&mut self, child: Child) {
        self.0.push(child);
    }

    pub fn remove(&mut self, id: ChildId) {
        self.0.retain(|child| child.id() != id);
    }

    /// The child, unless it has been stopped.
    pub fn running_mut(&mut self, id: ChildId) -> Option<&mut Child> {
        self.get_mut(id).filter(|child| !child.is_stopping())
    }

    /// Of the ready shared children that `which` picks, the one with the fewest calls, and then the
    /// fewest sessions.
    pub fn least_busy(&self, members: &Members, which: impl Fn(&Child) -> bool) -> Option<&Child> {
        let sessions = |child: &Child| members.bound_to(child.id());
        let ready = self.shared_ready().filter(|child| which(child));
        ready.min_by(|a, b| a.load().cmp(&b.load()).then_with(|| sessions(a).cmp(&sessions(b))))
    }

    /// Runs `act` on each child until it finds its call. It is told to search for a retry only
    /// when no child has the call under its first id.
    pub fn find_call(&mut self, mut act: impl FnMut(&mut Conversation, bool) -> bool) {
        [false, true]
            .into_iter()
            .any(|search| self.iter_mut().any(|child| act(child.conversation_mut(), search)));
    }

    fn shared_ready(&self) -> impl Iterator<Item = &Child> {
        self.iter().filter(|child| child.info().is_some() && child.session().is_none())
    }

    pub fn has_shared_ready(&self) -> bool {
        self.shared_ready().next().is_some()
    }

    /// In session mode, a child that no session has yet.
    pub fn unclaimed(&self) -> Option<ChildId> {
        self.iter().find(|child| child.session().is_none() && !child.is_stopping()).map(Child::id)
    }
}
