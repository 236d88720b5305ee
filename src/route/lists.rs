//! One server's list of tools, prompts, resources or templates.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::naming;
use crate::config::Server;
use crate::mcp::{Method, mirror};
use crate::wire::{Raw, quote};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Kind {
    pub const ALL: [Kind; 4] = [Kind::Tools, Kind::Prompts, Kind::Resources, Kind::Templates];
    pub const RESOURCES: [Kind; 2] = [Kind::Resources, Kind::Templates];

    /// The request that lists it, the result's member, an entry's key and the change notice.
    fn words(self) -> (Method, &'static str, &'static str, Method) {
        match self {
            Kind::Tools => (Method::ToolsList, "tools", "name", Method::ToolsChanged),
            Kind::Prompts => (Method::PromptsList, "prompts", "name", Method::PromptsChanged),
            Kind::Resources => {
                (Method::ResourcesList, "resources", "uri", Method::ResourcesChanged)
            }
            Kind::Templates => (
                Method::TemplatesList,
                "resourceTemplates",
                "uriTemplate",
                Method::ResourcesChanged,
            ),
        }
    }

    pub fn listed_by(method: Method) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> Method {
        self.words().0
    }

    pub fn member(self) -> &'static str {
        self.words().1
    }

    pub fn notice(self) -> Method {
        self.words().3
    }
}

pub struct Entry {
    /// The child's name or URI for it, and the same as the child spelled it.
    pub name: String,
    pub own: Arc<[u8]>,
    /// Its name on the merged endpoint, and the entry under that name.
    pub shown: String,
    pub json: Vec<u8>,
    pub params: mirror::Params,
}

#[derive(Default)]
pub struct List {
    entries: Vec<Entry>,
    by_name: HashMap<Vec<u8>, usize, foldhash::fast::RandomState>,
    by_shown: HashMap<Vec<u8>, usize, foldhash::fast::RandomState>,
}

/// The newest lists that any loop has fetched from a shared pool. A loop takes one while the
/// server has no child, so that its clients neither lose the tools nor wake an idle server.
#[derive(Default)]
pub struct LastLists(pub Mutex<[Option<LastList>; 4]>);

#[derive(Clone)]
pub struct LastList {
    pub list: Arc<List>,
    pub expires: Option<Instant>,
    pub stale: bool,
}

impl List {
    /// Makes a list of the entries that a child gave.
    pub fn new<'a>(kind: Kind, server: &Server, items: impl Iterator<Item = Raw<'a>>) -> List {
        let key = kind.words().2;
        let mut named: Vec<_> =
            items.filter_map(|item| Some((item, item.get(key)?, item.get(key)?.text()?))).collect();
        let mut list = List::default();
        named.retain(|(_, _, name)| {
            let index = list.by_name.len();
            *list.by_name.entry(name.as_bytes().to_vec()).or_insert(index) == index
        });
        for (item, own, name) in named {
            let renamed = key == "name";
            let mut shown = if renamed {
                naming::merged(&server.prefix, &name, false)
            } else {
                name.to_string()
            };
            if renamed && !name.chars().all(naming::is_accepted) {
                // `a.b` gives way to a real `a_b`, wherever in the list that is.
                let plain: String =
                    name.chars().map(|c| if naming::is_accepted(c) { c } else { '_' }).collect();
                if list.by_name.contains_key(plain.as_bytes())
                    || list.by_shown.contains_key(shown.as_bytes())
                {
                    shown = naming::merged(&server.prefix, &name, true);
                }
            }
            list.by_shown.entry(shown.clone().into_bytes()).or_insert(list.entries.len());
            list.entries.push(Entry {
                json: if renamed {
                    item.edit(&[(key, Some(quote(&shown).as_bytes()))])
                } else {
                    item.0.to_vec()
                },
                params: mirror::Params::of(item),
                own: own.0.into(),
                name: name.into_owned(),
                shown,
            });
        }
        list
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    /// By its merged name, or by the child's own.
    #[inline]
    pub fn get(&self, name: &[u8], merged: bool) -> Option<&Entry> {
        let index = if merged { &self.by_shown } else { &self.by_name };
        index.get(name).map(|&index| &self.entries[index])
    }
}
