//! One server's list of tools, prompts, resources or templates.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Arguments;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::ListKind;
use crate::access::View;
use crate::config::Server;
use crate::mcp::{apps, item, mirror, schema, tasks};
use crate::route::naming;
use crate::wire::{Raw, quote};

/// How much of the text before a template's first expression it is indexed by.
const MAX_START: usize = 64;

#[derive(Clone, Copy)]
pub enum Name<'a> {
    /// The name that is shown, or the one that used to be.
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
    /// The tool declares `readOnlyHint: true`.
    pub is_read_only: bool,
    /// Its server's pages may call it.
    pub serves_pages: bool,
    /// The `$id`s in its `outputSchema`.
    pub schema_ids: Vec<String>,
}

impl Entry {
    /// Whether this tool is among those that `view` leaves of the server's.
    pub fn is_in(&self, view: View, server: &Server) -> bool {
        view == View::default() || view.permits(server, &self.name, self.is_read_only)
    }
}

/// Only `true` itself counts, and not a value that is repaired to it.
pub fn declares_read_only(tool: Raw) -> bool {
    tool.get("annotations").and_then(|all| all.get("readOnlyHint")).is_some_and(Raw::is_true)
}

/// Tells warnings about items apart: the list, the item if it was left out, and its flaws.
type Topic<'a> = (ListKind, Option<&'a String>, &'a String);

#[derive(Default)]
pub struct List {
    entries: Vec<Entry>,
    by_name: HashMap<Vec<u8>, usize>,
    by_merged: HashMap<Vec<u8>, usize>,
    /// The tools that the server's filter hides.
    hidden: HashSet<Vec<u8>>,
    /// The merged names that those would have.
    hidden_merged: HashSet<Vec<u8>>,
    /// The pages that tools name.
    pages: HashSet<String>,
    /// The length of the longest key of those. A longer name need not be hashed.
    longest: usize,
    /// Of resources and templates.
    schemes: HashSet<String>,
    /// Templates by how they start, and the lengths of those starts.
    by_start: HashMap<Vec<u8>, Vec<usize>>,
    start_lengths: BTreeSet<usize>,
    bytes: usize,
}

impl List {
    /// Makes a list of the items that a child gave, less those that its filter hides.
    pub fn new<'a>(
        kind: ListKind,
        server: &Server,
        items: impl Iterator<Item = Raw<'a>>,
        warn: &dyn Fn(Topic, Arguments),
    ) -> List {
        let mut list = List::default();
        let items = items.filter_map(|item| Some((item, list.admit(kind, server, item, warn)?)));
        for (given, (own, json)) in items.collect::<Vec<_>>() {
            let (name, item) = (own.text().unwrap_or_default().into_owned(), Raw(&json));
            let mut entry = Entry {
                shown: name.clone(),
                name,
                own: own.0.into(),
                json: Vec::new(),
                params: mirror::Params::default(),
                needs_task: false,
                is_read_only: kind == ListKind::Tools && declares_read_only(given),
                serves_pages: false,
                schema_ids: Vec::new(),
            };
            let mut plain = None;
            if kind == ListKind::Tools {
                plain = tasks::plain_tool(item);
                (entry.needs_task, entry.params) = (plain.is_some(), mirror::Params::of(item));
                entry.schema_ids = item.get("outputSchema").map_or_else(Vec::new, schema::ids);
                let app = apps::Tool::of(item);
                entry.serves_pages = app.serves_pages;
                list.bytes += app.page.as_ref().map_or(0, |page| page.len());
                list.pages.extend(app.page.map(Cow::into_owned));
            }
            if kind.is_named() {
                entry.shown = list.spell(&server.prefix, &entry.name);
                let shown = quote(&entry.shown);
                entry.json =
                    plain.as_deref().map_or(item, Raw).edit(&[("name", Some(shown.as_bytes()))]);
            } else {
                entry.json = json.into_owned();
            }
            list.push(kind, entry);
        }
        list
    }

    /// Reserves the item's name. Gives that as the child spelled it, and the item as clients accept it.
    fn admit<'a>(
        &mut self,
        kind: ListKind,
        server: &Server,
        item: Raw<'a>,
        warn: &dyn Fn(Topic, Arguments),
    ) -> Option<(Raw<'a>, Cow<'a, [u8]>)> {
        let own = item.get(kind.key());
        let name = own.and_then(Raw::text);
        let is_hidden = |name: &&str| kind == ListKind::Tools && !server.tools.permits(name);
        if let Some(name) = name.as_deref().filter(is_hidden) {
            let merged = naming::merged(&server.prefix, name, false);
            self.bytes += 2 * size_of::<Vec<u8>>() + name.len() + merged.len();
            self.longest = self.longest.max(name.len()).max(merged.len());
            self.hidden.insert(name.into());
            self.hidden_merged.insert(merged.into());
            return None;
        }
        let mut flaws = item::Flaws::new();
        let repaired =
            if name.as_ref().is_some_and(|name| self.by_name.contains_key(name.as_bytes())) {
                flaws.push(format!("an earlier one has the same {}", kind.key()));
                None
            } else {
                item::repair(item, kind.item().1, &mut flaws)
            };
        if !flaws.is_empty() {
            let (label, flaws) = (kind.label(name.as_deref()), flaws.join("; "));
            let fate = if repaired.is_some() { "repaired in" } else { "left out of" };
            // One habit may mark every item, and must not use up the server's warnings.
            warn(
                (kind, repaired.is_none().then_some(&label), &flaws),
                format_args!("{label} is {fate} the merged list: {flaws}"),
            );
        }
        let repaired = repaired?;
        self.by_name.insert(name?.as_bytes().to_vec(), self.by_name.len());
        Some((own?, repaired))
    }

    /// Gives the next entry its merged name, and the one that it used to have.
    fn spell(&mut self, prefix: &str, name: &str) -> String {
        let plain = naming::accepted(name);
        // `a.b` gives way to a real `a_b`, wherever in the list that is.
        let [shown, former] = [naming::merged, naming::former].map(|spell| {
            let wanted = spell(prefix, name, false);
            let is_taken = plain != name
                && (self.by_name.contains_key(plain.as_bytes())
                    || self.by_merged.contains_key(wanted.as_bytes()));
            if is_taken { spell(prefix, name, true) } else { wanted }
        });
        self.by_merged.entry(shown.clone().into_bytes()).or_insert(self.entries.len());
        if former != shown {
            self.bytes += 2 * former.len();
            self.longest = self.longest.max(former.len());
            self.by_merged.entry(former.into_bytes()).or_insert(self.entries.len());
        }
        shown
    }

    fn push(&mut self, kind: ListKind, entry: Entry) {
        let Entry { name, shown, json, schema_ids, .. } = &entry;
        self.bytes += schema_ids.iter().map(|id| size_of::<String>() + id.len()).sum::<usize>();
        self.longest = self.longest.max(name.len()).max(shown.len());
        self.bytes += 2 * size_of::<Entry>() + 3 * name.len() + 2 * shown.len() + json.len();
        if !kind.is_named() && !self.has_scheme(naming::scheme(name)) {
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

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the server is an MCP App.
    pub fn has_pages(&self) -> bool {
        !self.pages.is_empty()
    }

    pub fn names_page(&self, uri: &str) -> bool {
        self.pages.contains(uri)
    }

    /// Whether the server's filter has taken out a tool of this name.
    pub fn hides(&self, name: Name) -> bool {
        let (name, hidden) = match name {
            Name::Own(name) => (name, &self.hidden),
            Name::Merged(name) => (name, &self.hidden_merged),
        };
        name.len() <= self.longest && hidden.contains(name)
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

    /// Every name that a tool or prompt answers to on the merged endpoint.
    pub fn merged_names(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        self.by_merged.iter().map(|(name, &index)| (name.as_slice(), &self.entries[index]))
    }

    pub fn get(&self, name: Name) -> Option<&Entry> {
        let index = match name {
            Name::Merged(name) | Name::Own(name) if name.len() > self.longest => None,
            Name::Merged(name) => self.by_merged.get(name),
            Name::Own(name) => self.by_name.get(name),
        };
        index.map(|&index| &self.entries[index])
    }
}
