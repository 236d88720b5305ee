//! The rules for a tool's `x-mcp-header` annotations. A client over HTTP must leave out a tool that
//! breaks one, since its calls could not carry the headers that the server expects.

use std::collections::HashSet;

use super::mirror::{ANNOTATION, MAX_DEPTH};
use super::rewrite;
use super::schema::{Holds, keyword};
use crate::wire::Raw;
use crate::wire::http::is_token;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Breach {
    #[error("is not the name of a header")]
    Name,
    #[error("is used twice")]
    Repeated,
    #[error("is on a property that is not a string, an integer or a boolean")]
    Type,
    #[error("is not on a property that \"properties\" alone leads to")]
    Place,
}

pub fn check(tool: Raw) -> Result<(), Breach> {
    tool.get("inputSchema").and_then(cut_breaches).map_or(Ok(()), |(_, first)| Err(first))
}

/// An input's schema less the annotations that break a rule, and the first breach, if there is one.
pub fn cut_breaches(schema: Raw) -> Option<(Vec<u8>, Breach)> {
    memchr::memmem::find(schema.0, ANNOTATION.as_bytes())?;
    let mut walk = Walk::default();
    walk.cut(schema, 0, true).zip(walk.first)
}

#[derive(Default)]
struct Walk {
    names: HashSet<String>,
    first: Option<Breach>,
}

impl Walk {
    /// `is_direct` says that only `properties` lie between the root and `schema`.
    fn cut(&mut self, schema: Raw, depth: usize, is_direct: bool) -> Option<Vec<u8>> {
        if depth > MAX_DEPTH {
            return None;
        }
        let breach = self.check(schema, is_direct && depth > 0).err();
        self.first = self.first.or(breach);
        let inner = rewrite::map_members(schema, |key, value| {
            let (key, holds) = keyword(&key.text()?)?;
            let mut cut = |inner: Raw| self.cut(inner, depth + 1, is_direct && key == "properties");
            match holds {
                Holds::Plain(_) => None,
                _ if value.is_array() => rewrite::map_elements(value, cut),
                Holds::Named | Holds::Dependencies => rewrite::map_values(value, cut),
                _ => cut(value),
            }
        });
        match breach {
            Some(_) => Some(inner.as_deref().map_or(schema, Raw).edit(&[(ANNOTATION, None)])),
            None => inner,
        }
    }

    fn check(&mut self, schema: Raw, is_property: bool) -> Result<(), Breach> {
        let Some(name) = schema.get(ANNOTATION) else { return Ok(()) };
        let name = name.text().filter(|name| is_token(name.as_bytes())).ok_or(Breach::Name)?;
        let is_primitive =
            |kind: Raw| ["string", "integer", "boolean"].iter().any(|it| kind.is(it));
        if !is_property {
            Err(Breach::Place)
        } else if !schema.get("type").is_some_and(is_primitive) {
            Err(Breach::Type)
        } else if !self.names.insert(name.to_ascii_lowercase()) {
            Err(Breach::Repeated)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_is_held_and_a_mere_mention_breaks_none() {
        let marked = |name, kind| json!({"type": kind, "x-mcp-header": name});
        let good = || marked(json!("A"), json!("string"));
        let nested = json!({"properties": {"b": marked(json!("B"), json!("integer"))}});
        for (properties, expected) in [
            (json!({"a": good(), "in": nested, "any": true}), Ok(())),
            (json!({"x-mcp-header": {"default": good(), "enum": [good()]}}), Ok(())),
            (json!({"a": marked(json!(""), json!("string"))}), Err(Breach::Name)),
            (json!({"a": marked(json!("a b"), json!("string"))}), Err(Breach::Name)),
            (json!({"a": marked(json!(7), json!("string"))}), Err(Breach::Name)),
            (
                json!({"a": good(), "b": marked(json!("a"), json!("boolean"))}),
                Err(Breach::Repeated),
            ),
            (json!({"a": marked(json!("A"), json!("number"))}), Err(Breach::Type)),
            (json!({"a": marked(json!("A"), json!(["string", "null"]))}), Err(Breach::Type)),
            (json!({"a": {"items": nested}}), Err(Breach::Place)),
            (json!({"a": {"anyOf": [{}, good()]}}), Err(Breach::Place)),
            (json!({"a": {"$defs": {"b": good()}}}), Err(Breach::Place)),
        ] {
            let tool = json!({"inputSchema": {"properties": properties}}).to_string();
            assert_eq!(check(Raw(tool.as_bytes())), expected, "{tool}");
        }
        let on_root = json!({"inputSchema": good()}).to_string();
        assert_eq!(check(Raw(on_root.as_bytes())), Err(Breach::Place));
    }
}
