//! An entry's fields and the server that is being made of them. Whatever is said of a field names
//! it, and its place in the file.

use super::fields::{Field, Fields};
use super::resolver::Resolver;
use super::tree::{Diagnostic, Node};
use crate::config::settings::ServerBuilder;

pub struct Draft<'a> {
    pub fields: Fields<'a>,
    pub builder: ServerBuilder,
    pub resolver: Resolver<'a>,
    pub warnings: Vec<Diagnostic>,
}

impl Draft<'_> {
    /// Reads the value of `key`, if there is one.
    pub fn with<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, String>,
    ) -> Result<Option<T>, Diagnostic> {
        self.fields.get(key).map(|field| self.read_field(field, read)).transpose()
    }

    /// Names the field in any error or warning.
    pub fn read_field<T>(
        &mut self,
        Field { name, node, .. }: Field,
        read: impl FnOnce(&mut Self, &Node) -> Result<T, String>,
    ) -> Result<T, Diagnostic> {
        let value = read(self, node).map_err(|why| node.report(format!("{name}: {why}")))?;
        self.resolver.notes.dedup();
        let notes = self.resolver.notes.drain(..);
        self.warnings.extend(notes.map(|note| node.report(format!("{name}: {note}"))));
        Ok(value)
    }
}
