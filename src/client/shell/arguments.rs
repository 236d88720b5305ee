//! Turns `KEY=VALUE` words into a tool's arguments, typed by its input schema. JSON stays text
//! throughout, so that a number is sent as it was typed.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::output::{items, show};
use crate::wire::{Raw, quote};

/// Bounds the walk through a schema whose references form a cycle.
const MAX_BRANCHES: usize = 256;
/// Each step of a reference reads all of the object that it is in.
const MAX_REFERENCE_STEPS: usize = 16;

pub struct Argument<'a> {
    key: &'a str,
    value: &'a str,
    /// Whether it was written as `KEY:=JSON`.
    literal: bool,
}

impl Argument<'_> {
    pub fn key(&self) -> &str {
        self.key
    }
}

pub fn split(words: &[String]) -> Result<Vec<Argument<'_>>, String> {
    let each = words.iter().enumerate().map(|(at, word)| {
        let pair = word.split_once('=').filter(|(key, _)| !matches!(*key, "" | ":"));
        let (key, value) =
            pair.ok_or(format!("argument {} is not KEY=VALUE or KEY:=JSON", at + 1))?;
        let (key, literal) = (key.strip_suffix(':').unwrap_or(key), key.ends_with(':'));
        match literal && json(value).is_none() {
            true => Err(format!("the value of {key} is not JSON")),
            false => Ok(Argument { key, value, literal }),
        }
    });
    each.collect()
}

/// A tool's arguments, each with whether it is required.
pub fn names(tool: Raw) -> Vec<(String, bool)> {
    let schema = tool.get("inputSchema").unwrap_or(Raw(b"{}"));
    let properties = schema.get("properties").into_iter().flat_map(Raw::members);
    let keys = properties.filter_map(|(key, _)| key.text());
    let required: HashSet<_> = items(schema, "required").filter_map(Raw::text).collect();
    keys.map(|key| (key.to_string(), required.contains(&key))).collect()
}

/// Builds the `arguments` object.
pub fn build(tool: Raw, arguments: &[Argument]) -> Result<String, String> {
    let root = tool.get("inputSchema").unwrap_or(Raw(b"{}"));
    let mut keys: Vec<&str> = Vec::new();
    let mut members = Vec::new();
    for Argument { key, .. } in arguments {
        if keys.contains(key) {
            continue;
        }
        keys.push(key);
        let declared = root.get("properties").and_then(|properties| properties.get(key));
        if declared.is_none() && show(root, "additionalProperties") == "false" {
            let hint = suggest(key, names(tool).into_iter().map(|(name, _)| name));
            return Err(format!("the tool has no argument {key}{hint}"));
        }
        let schema = declared.or(root.get("additionalProperties")).unwrap_or(Raw(b"{}"));
        let values: Vec<_> = arguments.iter().filter(|other| other.key == *key).collect();
        let value = member(&Types::of(schema, root), root, &values)
            .map_err(|cause| format!("{key} {cause}"))?;
        members.push(format!("{}:{value}", quote(key)));
    }
    Ok(format!("{{{}}}", members.join(",")))
}

/// `; did you mean X?`, or nothing.
pub fn suggest(typed: &str, known: impl Iterator<Item = String>) -> String {
    let scored = known.map(|name| (strsim::jaro_winkler(typed, &name), name));
    let best = scored.filter(|(score, _)| *score > 0.85).max_by(|(a, _), (b, _)| a.total_cmp(b));
    best.map_or(String::new(), |(_, name)| format!("; did you mean {name}?"))
}

fn member(allowed: &Types, root: Raw, values: &[&Argument]) -> Result<String, String> {
    let alone = match values {
        [only] => allowed.convert(only),
        _ => Err("is given more than once, and is not an array".to_owned()),
    };
    if alone.is_ok() || !allowed.allows("array") {
        return alone;
    }
    let element = Types::of(allowed.items.unwrap_or(Raw(b"{}")), root);
    let elements: Result<Vec<_>, _> = values.iter().map(|value| element.convert(value)).collect();
    Ok(format!("[{}]", elements?.join(",")))
}

/// The types that a schema admits, through unions and local references. An empty list admits any.
struct Types<'a> {
    names: Vec<String>,
    items: Option<Raw<'a>>,
}

impl<'a> Types<'a> {
    fn of(schema: Raw<'a>, root: Raw<'a>) -> Types<'a> {
        let mut allowed = Types { names: Vec::new(), items: None };
        let mut branches = vec![schema];
        for at in 0..MAX_BRANCHES {
            let Some(&branch) = branches.get(at) else { break };
            let named = branch.get("type").into_iter().chain(items(branch, "type"));
            allowed.names.extend(named.filter_map(Raw::text).map(String::from));
            if branch.get("type").is_none() {
                let listed = items(branch, "enum").chain(branch.get("const"));
                allowed.names.extend(listed.map(|value| type_of(value.0).to_owned()));
            }
            allowed.items = allowed.items.or(branch.get("items"));
            for union in ["anyOf", "oneOf", "allOf"] {
                branches.extend(items(branch, union));
            }
            if let Some(path) = show(branch, "$ref").strip_prefix("#/")
                && path.split('/').count() <= MAX_REFERENCE_STEPS
            {
                branches.extend(path.split('/').try_fold(root, Raw::get));
            }
            branches.truncate(MAX_BRANCHES);
            allowed.names.sort();
            allowed.names.dedup();
        }
        allowed
    }

    fn allows(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name || (own == "number" && name == "integer"))
    }

    fn convert(&self, argument: &Argument) -> Result<String, String> {
        // Where a string is allowed, the word "null" is sent as a string.
        let fits = |name| {
            self.allows(name) && name != "string" && !(name == "null" && self.allows("string"))
        };
        let unchecked = argument.literal || self.names.is_empty();
        match json(argument.value) {
            Some(text) if unchecked || fits(type_of(text.as_bytes())) => Ok(text),
            _ if self.names.is_empty() || self.allows("string") => Ok(quote(argument.value)),
            _ => Err(format!("must be of type {}", self.names.join(" or "))),
        }
    }
}

/// `text` on one line, if it is JSON.
fn json(text: &str) -> Option<String> {
    let value: &RawValue = serde_json::from_str(text).ok()?;
    Some(value.get().replace(['\n', '\r'], " "))
}

fn type_of(json: &[u8]) -> &'static str {
    match json.first() {
        Some(b'"') => "string",
        Some(b'[') => "array",
        Some(b'{') => "object",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ if json.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) => "integer",
        _ => "number",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(schema: &str, words: &[&str]) -> Result<String, String> {
        let defs = r##""$defs":{"Count":{"type":"integer"},"Loop":{"$ref":"#/$defs/Loop"}}"##;
        let tool = format!(
            r#"{{"inputSchema":{{"properties":{{"key":{schema}}},"additionalProperties":false,{defs}}}}}"#
        );
        let words: Vec<String> = words.iter().map(|word| word.to_string()).collect();
        build(Raw(tool.as_bytes()), &split(&words)?)
    }

    #[test]
    fn a_value_takes_its_type_from_the_schema() {
        let strings = r#"{"type":"array","items":{"type":"string"}}"#;
        for (schema, words, expected) in [
            (r#"{"type":"string"}"#, &["key=42"][..], r#""42""#),
            (r#"{"type":"string"}"#, &[r#"key="a"=b"#], r#""\"a\"=b""#),
            (r#"{"type":"string"}"#, &["key="], r#""""#),
            (r#"{"type":"string"}"#, &["key:=[1,\n2]"], "[1, 2]"),
            (r#"{"type":"integer"}"#, &["key=12345678901234567890123"], "12345678901234567890123"),
            (r#"{"type":"number"}"#, &["key=-3"], "-3"),
            (r#"{"type":"boolean"}"#, &["key=true"], "true"),
            (r#"{"type":"object"}"#, &[r#"key={"a":1}"#], r#"{"a":1}"#),
            (r#"{"type":["integer","null"]}"#, &["key=null"], "null"),
            (r#"{"anyOf":[{"type":"string"},{"type":"null"}]}"#, &["key=null"], r#""null""#),
            (r#"{"enum":["1","2"]}"#, &["key=1"], r#""1""#),
            (r##"{"$ref":"#/$defs/Count"}"##, &["key=7"], "7"),
            (r##"{"$ref":"#/$defs/Loop"}"##, &["key=word"], r#""word""#),
            (strings, &["key=1"], r#"["1"]"#),
            (strings, &["key=a", "key=b"], r#"["a","b"]"#),
            (strings, &[r#"key=["a","b"]"#], r#"["a","b"]"#),
            ("{}", &["key=1.5"], "1.5"),
        ] {
            assert_eq!(
                typed(schema, words),
                Ok(format!(r#"{{"key":{expected}}}"#)),
                "{schema} {words:?}"
            );
        }
    }

    #[test]
    fn a_value_that_cannot_fit_is_named() {
        for (words, expected) in [
            (&["key=1.5"][..], "key must be of type integer"),
            (&["key=1", "key=2"], "key is given more than once, and is not an array"),
            (&["keyy=1"], "the tool has no argument keyy; did you mean key?"),
            (&["key:=one"], "the value of key is not JSON"),
            (&["key=1", "key"], "argument 2 is not KEY=VALUE or KEY:=JSON"),
        ] {
            assert_eq!(typed(r#"{"type":"integer"}"#, words), Err(expected.to_owned()));
        }
    }
}
