//! What clients do with a tool's JSON Schemas when they list it: the TypeScript SDK compiles each
//! `outputSchema`, and fails the list if it cannot.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::wire::Raw;
use Holds::*;

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
const DIALECTS: [&str; 4] = ["draft/2020-12", "draft/2019-09", "draft-07", "draft-06"];
/// A pattern is parsed by recursion.
const MAX_PATTERN: usize = 1024;
/// How many schemas in a row may refer each to the next. A ring of them has no meaning.
const MAX_CHAIN: usize = 16;

/// What a keyword's value is.
#[derive(Clone, Copy)]
pub(super) enum Holds {
    Schema,
    Schemas,
    /// Either of those.
    Items,
    /// An object of schemas.
    Named,
    /// An object of schemas and of arrays of names.
    Dependencies,
    Plain(fn(&Value) -> bool),
}

const KEYWORDS: &[(&[&str], Holds)] = &[
    (&["additionalItems", "additionalProperties", "contains", "contentSchema"], Schema),
    (&["else", "if", "not", "propertyNames", "then"], Schema),
    (&["unevaluatedItems", "unevaluatedProperties"], Schema),
    (&["allOf", "anyOf", "oneOf", "prefixItems"], Schemas),
    (&["items"], Items),
    (&["dependencies"], Dependencies),
    (&["$defs", "definitions", "dependentSchemas", "patternProperties", "properties"], Named),
    (&["exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"], Plain(Value::is_number)),
    (&["maxContains", "maxItems", "maxLength", "maxProperties"], Plain(Value::is_number)),
    (&["minContains", "minItems", "minLength", "minProperties"], Plain(Value::is_number)),
    (&["multipleOf"], Plain(Value::is_number)),
    (&["nullable", "uniqueItems"], Plain(Value::is_boolean)),
    (&["$ref", "format"], Plain(Value::is_string)),
    (&["$id"], Plain(|id| id.as_str().is_some_and(is_id))),
    (&["dependentRequired"], Plain(Value::is_object)),
    (
        &["required"],
        Plain(|all| all.as_array().is_some_and(|all| all.iter().all(Value::is_string))),
    ),
    (&["enum"], Plain(|all| all.as_array().is_some_and(|all| !all.is_empty()))),
    (&["type"], Plain(|types| each(types).iter().all(|it| TYPES.iter().any(|name| it == name)))),
    (&["pattern"], Plain(|pattern| pattern.as_str().is_some_and(is_pattern))),
    (&["$anchor", "$dynamicAnchor"], Plain(|name| name.as_str().is_some_and(is_anchor))),
    (&["$schema"], Plain(|uri| uri.as_str().is_some_and(is_dialect))),
    // The `$id` of draft 4, and keywords peculiar to the TypeScript SDK's validator.
    (&["id", "$async", "formatMaximum", "formatMinimum"], Plain(|_| false)),
    (&["formatExclusiveMaximum", "formatExclusiveMinimum"], Plain(|_| false)),
];

pub(super) fn keyword(key: &str) -> Option<(&'static str, Holds)> {
    KEYWORDS.iter().find_map(|(names, holds)| Some((*names.iter().find(|it| **it == key)?, *holds)))
}

/// An array's elements, or else the value alone.
fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn is_pattern(pattern: &str) -> bool {
    let flags = regress::Flags { unicode: true, no_opt: true, ..Default::default() };
    // Node 22 has no modifiers, as in `(?i:`, and folding the case of a class takes long.
    let modifies = |group: &str| {
        !group.starts_with(':') && group.trim_start_matches(['i', 'm', 's', '-']).starts_with(':')
    };
    pattern.len() <= MAX_PATTERN
        && !pattern.split("(?").skip(1).any(modifies)
        && regress::Regex::with_flags(pattern, flags).is_ok()
}

/// A client's parser of URIs throws on much that ours repairs, so only plain ids pass.
fn is_id(id: &str) -> bool {
    !["", "#", "#/"].contains(&id)
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "#$+-./:=?@_~".contains(c))
        && (!id.contains(':') || url::Url::parse(id).is_ok())
}

fn is_anchor(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn is_dialect(uri: &str) -> bool {
    let path = uri.split_once("://json-schema.org/").map(|(_, path)| path.trim_end_matches('#'));
    path.and_then(|path| path.strip_suffix("/schema")).is_some_and(|name| DIALECTS.contains(&name))
}

/// Whether a client can compile this schema. Gives the `$id`s under which the client then keeps it,
/// or else the keyword that is at fault.
pub(super) fn compile(schema: Raw) -> Result<Vec<String>, &'static str> {
    let root: Value = serde_json::from_slice(schema.0).map_err(|_| "a number")?;
    let mut walk = Walk { pending: vec![(&root, &root)], ..Walk::default() };
    while let Some((schema, base)) = walk.pending.pop() {
        walk.visit(schema, base)?;
    }
    let ends = |first| successors(Some(first), |&at| walk.targets.get(at)).nth(MAX_CHAIN).is_none();
    if !walk.wanted.iter().all(|&name| walk.names.contains(name)) || !walk.targets.keys().all(ends)
    {
        return Err("$ref");
    }
    Ok(walk.names.into_iter().filter(|name| !name.starts_with('#')).collect())
}

/// The `$id`s of a schema that compiles.
pub fn ids(schema: Raw) -> Vec<String> {
    memchr::memmem::find(schema.0, br#""$id""#)
        .and_then(|_| compile(schema).ok())
        .unwrap_or_default()
}

#[derive(Default)]
struct Walk<'a> {
    /// Each schema, with the one that its pointers start from.
    pending: Vec<(&'a Value, &'a Value)>,
    visited: HashSet<*const Value>,
    /// Where each schema's pointer leads.
    targets: HashMap<*const Value, *const Value>,
    /// The ids and anchors that are defined, and those that are referred to.
    names: HashSet<String>,
    wanted: Vec<&'a str>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value, base: &'a Value) -> Result<(), &'static str> {
        let Some(members) = schema.as_object().filter(|_| self.visited.insert(schema)) else {
            return Ok(());
        };
        let id = schema["$id"].as_str();
        let base = if id.is_some_and(|id| !id.starts_with('#')) { schema } else { base };
        for (key, value) in members {
            let Some((key, holds)) = keyword(key) else { continue };
            let inner: Vec<_> = match (holds, value) {
                (Plain(is_valid), _) if is_valid(value) => continue,
                (Schemas | Items, Value::Array(all)) => all.iter().collect(),
                (Schema | Items, one) => vec![one],
                (Named, Value::Object(all)) => all.values().collect(),
                (Dependencies, Value::Object(all)) => {
                    all.values().filter(|it| !it.is_array()).collect()
                }
                _ => return Err(key),
            };
            if !inner.iter().all(|inner| inner.is_object() || inner.is_boolean()) {
                return Err(key);
            }
            self.pending.extend(inner.into_iter().map(|inner| (inner, base)));
        }
        let patterns = schema["patternProperties"].as_object();
        if patterns.is_some_and(|all| !all.keys().all(|pattern| is_pattern(pattern))) {
            return Err("patternProperties");
        }
        // A client would take a definition of this name for the id of the definitions.
        if schema["$defs"].get("$id").is_some() {
            return Err("$defs");
        }
        // OpenAPI's keyword must have a type to amend, and must not contradict it.
        if let Some(nullable) = schema["nullable"].as_bool()
            && members.get("type").is_none_or(|it| !nullable && each(it).contains(&"null".into()))
        {
            return Err("nullable");
        }
        let anchor = schema["$anchor"].as_str().map(|anchor| format!("#{anchor}"));
        if !id
            .map(|id| id.trim_end_matches('#').to_owned())
            .into_iter()
            .chain(anchor)
            .all(|name| self.names.insert(name))
        {
            return Err("$id");
        }
        self.follow(schema, base).ok_or("$ref")
    }

    /// `None` if the schema's `$ref` leads nowhere.
    fn follow(&mut self, schema: &'a Value, base: &'a Value) -> Option<()> {
        let Some(reference) = schema["$ref"].as_str() else { return Some(()) };
        if reference != "#" && !reference.starts_with("#/") {
            self.wanted.push(reference.trim_end_matches('#'));
            return Some(());
        }
        let target = base.pointer(&percent_decode_str(&reference[1..]).decode_utf8().ok()?)?;
        self.targets.insert(schema, target);
        (target.is_object() || target.is_boolean()).then(|| self.pending.push((target, base)))
    }
}

/// A schema to stand in for a value that is none: that of the type which it names, or of anything.
pub fn as_schema(value: Raw) -> Option<Vec<u8>> {
    if TYPES.iter().any(|name| value.is(name)) {
        return Some([br#"{"type":"#, value.0, b"}"].concat());
    }
    (!value.is_object() && !matches!(value.0, b"true" | b"false")).then(|| b"{}".to_vec())
}
