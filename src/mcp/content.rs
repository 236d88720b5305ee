//! Content blocks and tool definitions, put in terms that an older revision can read. Members that
//! a revision does not know are left alone, since every revision tells its peers to ignore them;
//! only what would fail its schema is rewritten. `None` means unchanged.

use super::Revision::{self, *};
use super::rewrite::{self, Changes};
use crate::wire::{Raw, quote};

pub fn is(block: Raw, kind: &str) -> bool {
    block.get("type").is_some_and(|found| found.is(kind))
}

pub fn text(text: &str) -> Vec<u8> {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text)).into_bytes()
}

/// A text block that holds a JSON value.
pub fn serialized(value: Raw) -> Vec<u8> {
    text(&String::from_utf8_lossy(value.0))
}

/// A block of a tool's result or of a prompt.
pub fn block(block: Raw, reader: Revision) -> Option<Vec<u8>> {
    let lowered = if reader < V2025_03_26 && is(block, "audio") {
        let (kind, data) = (block.get("mimeType")?, block.get("data")?);
        let head = br#"{"type":"resource","resource":{"uri":"standpipe:audio","mimeType":"#;
        [head, kind.0, br#","blob":"#, data.0, b"}}"].concat()
    } else if reader < V2025_06_18 && is(block, "resource_link") {
        let lines: Vec<_> = ["uri", "name", "title", "description", "mimeType"]
            .into_iter()
            .filter_map(|key| Some(format!("{key}: {}", block.get(key)?.text()?)))
            .collect();
        text(&format!("Resource link\n{}", lines.join("\n")))
    } else {
        return None;
    };
    let mut changes = Changes::to(Raw(&lowered));
    for key in ["annotations", "_meta"] {
        if let Some(value) = block.get(key) {
            changes.set(key, value.0.to_vec());
        }
    }
    Some(changes.into_vec())
}

/// A block of a sampling message, which cannot hold a resource.
pub fn sampled_block(block: Raw, reader: Revision) -> Option<Vec<u8>> {
    if reader < V2025_03_26 && is(block, "audio") {
        Some(text("[audio omitted]"))
    } else if reader < V2025_11_25 && (is(block, "tool_use") || is(block, "tool_result")) {
        Some(serialized(block))
    } else if !reader.is_modern() && is(block, "tool_result") {
        rewrite::member(block, "structuredContent", as_object)
    } else {
        None
    }
}

/// Legacy structured content is always an object. The official SDKs wrap other values like this.
pub fn as_object(value: Raw) -> Option<Vec<u8>> {
    (!value.is_object()).then(|| [br#"{"result":"#, value.0, b"}"].concat())
}

/// A modern tool's definition, for a legacy reader. One schema that such a client cannot parse
/// costs it the whole list.
pub fn tool(tool: Raw) -> Option<Vec<u8>> {
    let mut changes = Changes::to(tool);
    changes.change("inputSchema", without_booleans);
    match tool.get("outputSchema") {
        Some(schema) if !is(schema, "object") => changes.cut(&["outputSchema"]),
        _ => changes.change("outputSchema", without_booleans),
    }
    changes.apply()
}

/// Legacy revisions want each property's schema to be an object.
fn without_booleans(schema: Raw) -> Option<Vec<u8>> {
    rewrite::member(schema, "properties", |properties| {
        rewrite::each_value(properties, |property| match property.0 {
            b"true" => Some(b"{}".to_vec()),
            b"false" => Some(br#"{"not":{}}"#.to_vec()),
            _ => None,
        })
    })
}
