//! Each caller's view of each server, and the tools' names that it has been found to permit. They
//! are worked out once and kept until a reload, so a call's cost does not grow with the rules.

use foldhash::HashSet;

use crate::access::{Caller, CallerId, View};
use crate::route::{Backend, EndpointId, Map, permit};

/// How many views and names are kept together. Past that, all are worked out anew.
const MAX_KEPT: usize = 16 * 1024;
/// A longer name is judged each time.
const MAX_NAME: usize = 128;

#[derive(Default)]
pub struct Views {
    all: Map<(CallerId, EndpointId), Known>,
    kept: usize,
}

struct Known {
    view: View,
    permitted: HashSet<Box<[u8]>>,
}

impl Views {
    pub fn of(&mut self, backend: &Backend, caller: &Caller) -> View {
        if !backend.spec.has_rules() {
            return View::default();
        }
        match self.all.get(&(caller.id_with_groups(), backend.endpoint)) {
            Some(known) => known.view,
            None => self.resolve(backend, caller).view,
        }
    }

    /// The caller's view, unless that or the server's filter denies the tool with this name.
    #[inline]
    pub fn permitting(&mut self, backend: &Backend, caller: &Caller, name: &[u8]) -> Option<View> {
        if !backend.spec.has_rules() && backend.spec.tools.is_open() {
            return Some(View::default());
        }
        match self.all.get(&(caller.id_with_groups(), backend.endpoint)) {
            Some(known) if known.permitted.contains(name) => Some(known.view),
            _ => self.judge(backend, caller, name),
        }
    }

    #[cold]
    fn judge(&mut self, backend: &Backend, caller: &Caller, name: &[u8]) -> Option<View> {
        let (spec, known) = (&backend.spec, self.resolve(backend, caller));
        let view = known.view;
        let is_permitted = permit::allows_tool(view, spec, &String::from_utf8_lossy(name));
        if is_permitted && name.len() <= MAX_NAME {
            known.permitted.insert(name.into());
            self.kept += 1;
        }
        is_permitted.then_some(view)
    }

    #[cold]
    fn resolve(&mut self, backend: &Backend, caller: &Caller) -> &mut Known {
        if self.kept >= MAX_KEPT {
            *self = Views::default();
        }
        self.all.entry((caller.id_with_groups(), backend.endpoint)).or_insert_with(|| {
            self.kept += 1;
            Known { view: View::of(&backend.spec, caller), permitted: HashSet::default() }
        })
    }
}
