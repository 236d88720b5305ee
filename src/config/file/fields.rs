//! An entry's members by what they mean, whichever client's spelling they have.

use super::tree::{Node, Value, is_comment};
use crate::config::clients::{self, Key};

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// As it was written, for messages.
    pub name: &'a str,
    /// `None` unless a client gives the name a meaning of its own.
    pub meaning: Option<Key>,
    pub node: &'a Node,
}

impl<'a> Field<'a> {
    /// The usual spelling of the name.
    pub fn key(&self) -> &'a str {
        match self.meaning {
            Some(Key::Is(key)) => key,
            _ => self.name,
        }
    }
}

/// Holds no comment and no null.
pub struct Fields<'a>(Vec<Field<'a>>);

impl<'a> Fields<'a> {
    pub fn of(entry: &'a Node) -> Fields<'a> {
        let keys = || clients::all(|client| client.keys);
        let mut fields = Vec::new();
        for (name, node) in entry.members().iter().filter(|(name, _)| !is_comment(name)) {
            let inner = keys().filter_map(|(path, meaning)| {
                Some((path.strip_prefix(name.as_str())?.strip_prefix('/')?, Some(*meaning)))
            });
            let mut inner = inner.peekable();
            match &node.value {
                Value::Null => {}
                Value::Table(_) if inner.peek().is_some() => {
                    fields.extend(inner.filter_map(|(name, meaning)| {
                        Some(Field { name, meaning, node: node.get(name)? })
                    }))
                }
                _ => {
                    let meaning = keys().find(|(key, _)| key == name).map(|(_, meaning)| *meaning);
                    fields.push(Field { name, meaning, node });
                }
            }
        }
        Fields(fields)
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'a>> {
        self.0.iter().copied()
    }

    /// Every field that means `key`, in the order written.
    pub fn all(&self, key: &str) -> impl Iterator<Item = Field<'a>> {
        self.iter().filter(move |field| field.key() == key)
    }

    /// The field that means `key` and is not empty. A client's own spelling beats the usual one.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let given = self.all(key).filter(|field| field.node.text() != Ok(""));
        given.min_by_key(|field| field.meaning.is_none())
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.node.text().ok()
    }

    /// Whether the entry says how to reach a server.
    pub fn has_target(&self) -> bool {
        self.get("command").or(self.get("url")).is_some()
    }
}
