//! `rules` and `groups`: which callers have fewer of a server's tools than the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::filter::ToolFilter;

/// How many rules one server may have.
pub const MAX_RULES: usize = 128;
/// Among a rule's `callers`, this matches all, even one who has no name.
pub const EVERYBODY: &str = "*";
/// What precedes a group's name in a list of callers.
pub const GROUP: &str = "group:";

/// It only ever takes tools away, so the order of rules does not matter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub callers: Vec<String>,
    pub tools: ToolFilter,
    pub read_only: bool,
}

impl Rule {
    /// Whether it names a caller or a group, and so needs callers who can be told apart.
    pub fn is_selective(&self) -> bool {
        self.callers.iter().all(|entry| entry != EVERYBODY)
    }
}

/// The names of each group's members.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Groups(BTreeMap<String, BTreeSet<String>>);

impl Groups {
    pub fn add(&mut self, group: &str, members: impl IntoIterator<Item = String>) {
        self.0.entry(group.to_owned()).or_default().extend(members);
    }

    pub fn is_defined(&self, group: &str) -> bool {
        self.0.contains_key(group)
    }

    pub fn has_member(&self, group: &str, name: &str) -> bool {
        self.0.get(group).is_some_and(|members| members.contains(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.0.iter().map(|(group, members)| (group.as_str(), members))
    }

    /// Only the groups that a list of callers names.
    pub fn named_in<'a>(&self, callers: impl Iterator<Item = &'a String>) -> Groups {
        let named: BTreeSet<_> = callers.filter_map(|entry| entry.strip_prefix(GROUP)).collect();
        let found = named.into_iter().filter_map(|group| self.0.get_key_value(group));
        Groups(found.map(|(group, members)| (group.clone(), members.clone())).collect())
    }
}
