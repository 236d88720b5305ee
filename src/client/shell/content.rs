//! The content of tools, prompts and resources, as text for a person.

use super::output::show;
use crate::wire::Raw;

/// The text of a block or of a resource, or a one-line summary if it has none.
pub fn block(block: Raw) -> String {
    let inner = block.get("resource").unwrap_or(block);
    if inner.get("text").is_some() {
        return show(inner, "text");
    }
    let facts = [show(block, "type"), show(inner, "uri"), show(inner, "mimeType")];
    let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
    format!("[{}]", facts.join(" "))
}

/// Each block of a message, after its role.
pub fn message(message: Raw) -> Vec<String> {
    let blocks: Vec<_> = match message.get("content") {
        Some(several) if several.is_array() => several.elements().collect(),
        one => one.into_iter().collect(),
    };
    blocks.into_iter().map(|it| format!("{}: {}", show(message, "role"), block(it))).collect()
}
