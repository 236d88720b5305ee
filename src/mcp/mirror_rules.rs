//! The rules for a tool's `x-mcp-header` annotations. A client over HTTP must leave out a tool that
//! breaks one, since its calls could not carry the headers that the server expects.

use std::collections::HashSet;

use super::mirror::{ANNOTATION, MAX_DEPTH};
use crate::wire::Raw;
use crate::wire::http::is_token;

/// The keywords of JSON Schema whose value is a schema, or an array of them.
const SCHEMAS: &[&str] = &[
    "items",
    "prefixItems",
    "contains",
    "unevaluatedItems",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "contentSchema",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
/// Those besides `properties` whose value has a schema under each name.
const NAMED_SCHEMAS: &[&str] = &["patternProperties", "dependentSchemas", "$defs", "definitions"];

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
    let schema = tool.get("inputSchema");
    schema.map_or(Ok(()), |schema| check_schema(schema, 0, true, &mut HashSet::new()))
}

/// `is_direct` says that only `properties` lie between the root and `schema`.
fn check_schema(
    schema: Raw,
    depth: usize,
    is_direct: bool,
    seen: &mut HashSet<String>,
) -> Result<(), Breach> {
    if depth > MAX_DEPTH {
        return Ok(());
    }
    if let Some(name) = schema.get(ANNOTATION) {
        let name = name.text().filter(|name| is_token(name.as_bytes())).ok_or(Breach::Name)?;
        let is_primitive =
            |kind: Raw| ["string", "integer", "boolean"].iter().any(|it| kind.is(it));
        if !is_direct || depth == 0 {
            return Err(Breach::Place);
        } else if !schema.get("type").is_some_and(is_primitive) {
            return Err(Breach::Type);
        } else if !seen.insert(name.to_ascii_lowercase()) {
            return Err(Breach::Repeated);
        }
    }
    for (key, value) in schema.members() {
        let is_direct = is_direct && key.is("properties");
        let mut check = |inner| check_schema(inner, depth + 1, is_direct, seen);
        let is_in = |keywords: &[&str]| keywords.iter().any(|keyword| key.is(keyword));
        if key.is("properties") || is_in(NAMED_SCHEMAS) {
            value.members().try_for_each(|(_, inner)| check(inner))?;
        } else if is_in(SCHEMAS) {
            value.elements().chain([value]).try_for_each(check)?;
        }
    }
    Ok(())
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
