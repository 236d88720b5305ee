//! The calls and errors of each tool. A tool is counted by name only once its server has listed it,
//! so that no client can add a series.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::RwLock;

/// How many of a server's tools are counted by name.
const MAX_TOOLS: usize = 1024;
/// The longest name that the protocol recommends.
const MAX_NAME: usize = 128;

/// The names that one server has listed. All loops share it, and it outlasts the server's children.
#[derive(Default)]
pub struct ListedTools {
    /// With whether each declared `readOnlyHint: true` when it was last listed.
    names: RwLock<HashMap<Arc<[u8]>, bool>>,
    /// While there is no name, a call takes no lock.
    has_any: AtomicBool,
    last_page: AtomicU64,
}

impl ListedTools {
    /// Whether a page of the list differs from the last one that this was asked of.
    pub fn is_new_page(&self, page: &[u8]) -> bool {
        let digest = FixedState::default().hash_one(page);
        self.last_page.swap(digest, Relaxed) != digest
    }

    /// Takes in names, each with whether its tool only reads.
    pub fn extend(&self, listed: impl Iterator<Item = (impl AsRef<str>, bool)>) {
        for (name, is_read_only) in listed.take(MAX_TOOLS) {
            let name = name.as_ref();
            if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
                continue;
            }
            let mut names = self.names.write();
            if let Some(known) = names.get_mut(name.as_bytes()) {
                *known = is_read_only;
            } else if names.len() < MAX_TOOLS {
                names.insert(name.as_bytes().into(), is_read_only);
                self.has_any.store(true, Relaxed);
            }
        }
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        self.names.read().get(name.as_bytes()) == Some(&true)
    }

    fn get(&self, name: &[u8]) -> Option<Arc<[u8]>> {
        let names = self.has_any.load(Relaxed).then(|| self.names.read())?;
        names.get_key_value(name).map(|(name, _)| name.clone())
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub calls: u64,
    pub errors: u64,
}

/// The counts of one server's tools on one loop.
#[derive(Clone, Default)]
pub struct ToolCounts {
    listed: HashMap<Arc<[u8]>, Counts>,
    others: Counts,
}

impl ToolCounts {
    /// `name` is the server's own for the tool. `listed` is asked only about one that is new here.
    pub fn record<'a>(
        &mut self,
        name: &[u8],
        failed: bool,
        listed: impl FnOnce() -> Option<&'a ListedTools>,
    ) {
        let one = Counts { calls: 1, errors: failed.into() };
        if let Some(counts) = self.listed.get_mut(name) {
            return counts.add(one);
        }
        match listed().filter(|_| self.listed.len() < MAX_TOOLS).and_then(|all| all.get(name)) {
            Some(name) => self.listed.entry(name).or_default().add(one),
            None => self.others.add(one),
        }
    }

    pub(super) fn merge(&mut self, other: &ToolCounts) {
        self.others.add(other.others);
        for (name, &counts) in &other.listed {
            self.listed.entry(name.clone()).or_default().add(counts);
        }
    }

    /// Counts the tools that are not `visible` among those that have no name.
    pub fn hide(&mut self, visible: impl Fn(&str) -> bool) {
        let hidden = self.listed.extract_if(|name, _| !visible(&String::from_utf8_lossy(name)));
        hidden.for_each(|(_, counts)| self.others.add(counts));
    }

    /// The tools that have been called, in order. The empty name has all that are not listed.
    pub(super) fn sorted(&self) -> Vec<(String, Counts)> {
        let listed = self.listed.iter();
        let listed = listed.map(|(name, &counts)| (String::from_utf8_lossy(name).into(), counts));
        let others = (self.others.calls > 0).then(|| (String::new(), self.others));
        let mut all: Vec<_> = listed.chain(others).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all
    }
}

impl Counts {
    fn add(&mut self, other: Counts) {
        self.calls += other.calls;
        self.errors += other.errors;
    }
}
