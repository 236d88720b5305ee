//! Rewrites content blocks and tool definitions for an older revision, but only what would fail its
//! schema: every revision tells its peers to ignore unknown members. `None` means unchanged.

use super::Revision::{self, *};
use super::rewrite::{self, ObjectEdit};
use crate::wire::{Raw, quote};

pub fn has_type(block: Raw, kind: &str) -> bool {
    block.get("type").is_some_and(|found| found.is(kind))
}

pub fn text_block(text: &str) -> Vec<u8> {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text)).into_bytes()
}

/// A text block that holds a JSON value.
pub fn json_text_block(value: Raw) -> Vec<u8> {
    text_block(&String::from_utf8_lossy(value.0))
}

/// Rewrites a block of a tool's result or of a prompt for the revision `reader`.
pub fn lower_block(block: Raw, reader: Revision) -> Option<Vec<u8>> {
    let lowered = if reader < V2025_03_26 && has_type(block, "audio") {
        let (kind, data) = (block.get("mimeType")?, block.get("data")?);
        let head = br#"{"type":"resource","resource":{"uri":"standpipe:audio","mimeType":"#;
        [head, kind.0, br#","blob":"#, data.0, b"}}"].concat()
    } else if reader < V2025_06_18 && has_type(block, "resource_link") {
        let lines: Vec<_> = ["uri", "name", "title", "description", "mimeType"]
            .into_iter()
            .filter_map(|key| Some(format!("{key}: {}", block.get(key)?.text()?)))
            .collect();
        text_block(&format!("Resource link\n{}", lines.join("\n")))
    } else {
        return None;
    };
    let kept = ["annotations", "_meta"].map(|key| (key, block.get(key).map(|value| value.0)));
    Some(Raw(&lowered).edit(&kept))
}

/// The same for a block of a sampling message, where a resource is not allowed.
pub fn lower_sampling_block(block: Raw, reader: Revision) -> Option<Vec<u8>> {
    if reader < V2025_03_26 && has_type(block, "audio") {
        Some(text_block("[audio omitted]"))
    } else if reader < V2025_11_25
        && (has_type(block, "tool_use") || has_type(block, "tool_result"))
    {
        Some(json_text_block(block))
    } else if !reader.is_modern() && has_type(block, "tool_result") {
        rewrite::map_member(block, "structuredContent", as_object)
    } else {
        None
    }
}

/// Legacy structured content is always an object. The official SDKs wrap other values like this.
pub fn as_object(value: Raw) -> Option<Vec<u8>> {
    (!value.is_object()).then(|| [br#"{"result":"#, value.0, b"}"].concat())
}

/// Rewrites a modern tool's definition for a legacy client, which would reject the whole list of
/// tools for one schema that it cannot parse.
pub fn lower_tool(tool: Raw) -> Option<Vec<u8>> {
    let mut changes = ObjectEdit::new(tool);
    changes.update("inputSchema", without_booleans);
    match tool.get("outputSchema") {
        Some(schema) if !has_type(schema, "object") => changes.remove(&["outputSchema"]),
        _ => changes.update("outputSchema", without_booleans),
    }
    changes.apply()
}

/// Legacy revisions want each property's schema to be an object.
fn without_booleans(schema: Raw) -> Option<Vec<u8>> {
    rewrite::map_member(schema, "properties", |properties| {
        rewrite::map_values(properties, |property| match property.0 {
            b"true" => Some(b"{}".to_vec()),
            b"false" => Some(br#"{"not":{}}"#.to_vec()),
            _ => None,
        })
    })
}
