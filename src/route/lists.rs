//! One server's list of tools, prompts, resources or templates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::naming;
use crate::config::Server;
use crate::mcp::{Method, mirror};
use crate::wire::{Raw, quote};

/// How much of the text before a template's first expression it is indexed by.
const MAX_START: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub const ALL: [ListKind; 4] =
        [ListKind::Tools, ListKind::Prompts, ListKind::Resources, ListKind::Templates];
    pub const RESOURCES: [ListKind; 2] = [ListKind::Resources, ListKind::Templates];

    /// The request that lists it, the result's member, an entry's key and the change notice.
    fn names(self) -> (Method, &'static str, &'static str, Method) {
        use {ListKind::*, Method::*};
        match self {
            Tools => (ToolsList, "tools", "name", ToolsChanged),
            Prompts => (PromptsList, "prompts", "name", PromptsChanged),
            Resources => (ResourcesList, "resources", "uri", ResourcesChanged),
            Templates => (TemplatesList, "resourceTemplates", "uriTemplate", ResourcesChanged),
        }
    }

    pub fn listed_by(method: Method) -> Option<ListKind> {
        ListKind::ALL.into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> Method {
        self.names().0
    }

    pub fn member(self) -> &'static str {
        self.names().1
    }

    pub fn notice(self) -> Method {
        self.names().3
    }
}

#[derive(Clone, Copy)]
pub enum Name<'a> {
    Merged(&'a [u8]),
    Own(&'a [u8]),
}

pub struct Entry {
    /// The child's name or URI for it.
    pub name: String,
    /// The same as a JSON string, exactly as the child spelled it.
    pub own: Arc<[u8]>,
    /// Its name on the merged endpoint.
    pub shown: String,
    /// The whole entry, under the name `shown`.
    pub json: Vec<u8>,
    pub params: mirror::Params,
    /// The tool runs only as a legacy task. standpipe runs that for its client, so `json` omits it.
    pub needs_task: bool,
}

#[derive(Default)]
pub struct List {
    entries: Vec<Entry>,
    by_name: HashMap<Vec<u8>, usize>,
    by_shown: HashMap<Vec<u8>, usize>,
    /// The length of the longest key of those. A longer name need not be hashed.
    longest: usize,
    /// Of resources and templates.
    schemes: HashSet<String>,
    /// Templates by how they start, and the lengths of those starts.
    by_start: HashMap<Vec<u8>, Vec<usize>>,
    start_lengths: BTreeSet<usize>,
    bytes: usize,
}

/// The newest lists that any loop has fetched from a shared pool. A loop takes one while the
/// server has no child, so that its clients neither lose the tools nor wake an idle server.
#[derive(Default)]
pub struct LastLists(Mutex<[Option<LastList>; 4]>);

impl LastLists {
    pub fn get(&self, kind: ListKind) -> Option<LastList> {
        self.0.lock()[kind as usize].clone()
    }

    pub fn set(&self, kind: ListKind, list: LastList) {
        self.0.lock()[kind as usize] = Some(list);
    }

    /// Takes those that it lacks from the same server under its former settings.
    pub fn inherit(&self, old: &LastLists) {
        let old = old.0.lock().clone();
        for (own, old) in self.0.lock().iter_mut().zip(old) {
            *own = own.take().or(old);
        }
    }

    pub fn mark_stale(&self, kind: ListKind) {
        self.0.lock()[kind as usize].iter_mut().for_each(|last| last.stale = true);
    }
}

#[derive(Clone)]
pub struct LastList {
    pub list: Arc<List>,
    pub expires: Option<Instant>,
    pub stale: bool,
}

impl List {
    /// Makes a list of the entries that a child gave.
    pub fn new<'a>(kind: ListKind, server: &Server, items: impl Iterator<Item = Raw<'a>>) -> List {
        let key = kind.names().2;
        let with_name =
            |item: Raw<'a>| item.get(key).and_then(|own| Some((item, own, own.text()?)));
        let mut named: Vec<_> = items.filter_map(with_name).collect();
        let mut list = List::default();
        named.retain(|(_, _, name)| {
            let index = list.by_name.len();
            *list.by_name.entry(name.as_bytes().to_vec()).or_insert(index) == index
        });
        for (item, own, name) in named {
            let renamed = key == "name";
            let merged = |hashed| naming::merged(&server.prefix, &name, hashed);
            let mut shown = if renamed { merged(false) } else { name.to_string() };
            // `a.b` gives way to a real `a_b`, wherever in the list that is.
            let plain = renamed.then(|| naming::accepted(&name)).filter(|plain| *plain != name);
            let is_taken = |plain: &[u8]| {
                list.by_name.contains_key(plain) || list.by_shown.contains_key(shown.as_bytes())
            };
            if plain.is_some_and(|plain| is_taken(plain.as_bytes())) {
                shown = merged(true);
            }
            list.by_shown.entry(shown.clone().into_bytes()).or_insert(list.entries.len());
            let support = item.get("execution").and_then(|execution| execution.get("taskSupport"));
            let needs_task = kind == ListKind::Tools && support.is_some_and(|it| it.is("required"));
            let quoted = quote(&shown);
            let changes = [(key, Some(quoted.as_bytes())), ("execution", None)];
            let edited = || item.edit(&changes[..1 + usize::from(needs_task)]);
            let json = if renamed { edited() } else { item.0.to_vec() };
            let params = mirror::Params::of(item);
            let (name, own) = (name.into(), own.0.into());
            list.push(kind, Entry { name, own, shown, json, params, needs_task });
        }
        list
    }

    fn push(&mut self, kind: ListKind, entry: Entry) {
        let Entry { name, shown, json, .. } = &entry;
        self.longest = self.longest.max(name.len()).max(shown.len());
        self.bytes += 2 * size_of::<Entry>() + 3 * name.len() + 2 * shown.len() + json.len();
        if ListKind::RESOURCES.contains(&kind) && !self.has_scheme(naming::scheme(name)) {
            self.schemes.insert(naming::scheme(name).to_owned());
        }
        if kind == ListKind::Templates {
            let start = &name.as_bytes()[..name.find('{').unwrap_or(name.len()).min(MAX_START)];
            self.start_lengths.insert(start.len());
            self.by_start.entry(start.to_vec()).or_default().push(self.entries.len());
        }
        self.entries.push(entry);
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has_scheme(&self, scheme: &str) -> bool {
        scheme.len() <= self.longest && self.schemes.contains(scheme)
    }

    /// How many characters of `uri` are fixed by the template that fits it best, if any fits.
    pub fn best_fit(&self, uri: &str) -> Option<usize> {
        let starts = self.start_lengths.iter().filter_map(|&length| uri.as_bytes().get(..length));
        let alike = starts.filter_map(|start| self.by_start.get(start)).flatten();
        alike.filter_map(|&index| naming::fit(&self.entries[index].name, uri)).max()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub fn get(&self, name: Name) -> Option<&Entry> {
        let index = match name {
            Name::Merged(name) | Name::Own(name) if name.len() > self.longest => None,
            Name::Merged(name) => self.by_shown.get(name),
            Name::Own(name) => self.by_name.get(name),
        };
        index.map(|&index| &self.entries[index])
    }
}
