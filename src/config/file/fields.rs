//! An entry's members by what they mean, whichever client's spelling they have.

use std::time::Duration;

use super::tree::{Diagnostic, Node, Value, is_comment};
use crate::config::clients::{self, Key};
use crate::config::settings::Form;
use crate::config::units;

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

    /// Whether this is a time limit whose unit is not written.
    pub fn is_bare_timeout(&self) -> bool {
        let is_number = self.node.text().is_ok_and(|text| text.trim().parse::<f64>().is_ok());
        matches!(self.meaning, Some(Key::Timeout(_))) || self.name == "timeout" && is_number
    }

    /// A number of `unit`, or the warning that it is ignored.
    pub fn duration(&self, unit: Option<&str>) -> Result<Duration, Diagnostic> {
        let n = self.node.text().unwrap_or_default().trim();
        let time = match unit {
            Some(unit) => units::duration(&format!("{n}{unit}")).and_then(|time| {
                // An entry that is pasted from another client may count seconds.
                let is_meant = self.meaning.is_some() || time >= Duration::from_secs(1);
                is_meant
                    .then_some(time)
                    .ok_or(format!("it is under a second; write \"{n}{unit}\" or \"{n}s\""))
            }),
            None => Err(format!(
                "with no unit it is seconds to one program and milliseconds to another; write \
                 \"{n}s\" or \"{n}ms\""
            )),
        };
        time.map_err(|why| self.node.report(format!("{} {n} is ignored: {why}", self.name)))
    }

    /// A list of names. `None` for true, and for objects, which only describe tools.
    pub fn names(&self) -> Option<Vec<String>> {
        match &self.node.value {
            Value::Scalar(text) if text != "true" => Some(Form::List("").items(text)),
            Value::List(items) if items.is_empty() || items.iter().any(|it| it.text().is_ok()) => {
                Some(items.iter().flat_map(Node::text).map(Into::into).collect())
            }
            _ => None,
        }
    }
}

/// Holds no comment and no null.
pub struct Fields<'a>(Vec<Field<'a>>);

impl<'a> Fields<'a> {
    pub fn of(entry: &'a Node) -> Fields<'a> {
        let keys = || clients::all(|client| client.keys);
        let meaning = |path: &str| keys().find(|(key, _)| *key == path).map(|(_, it)| *it);
        let mut fields = Vec::new();
        for (name, node) in entry.members() {
            let within = format!("{name}/");
            match &node.value {
                Value::Table(members) if keys().any(|(path, _)| path.starts_with(&within)) => {
                    fields.extend(members.iter().map(|(name, node)| {
                        let meaning = meaning(&format!("{within}{name}")).or(meaning(name));
                        Field { name, meaning, node }
                    }))
                }
                _ => fields.push(Field { name, meaning: meaning(name), node }),
            }
        }
        fields.retain(|it| !is_comment(it.name) && !matches!(it.node.value, Value::Null));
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
