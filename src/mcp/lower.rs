//! A child's replies, for a client of another revision. `None` means unchanged.

use super::Revision::{self, *};
pub use super::question::{answer, question};
use super::rewrite::{self, Changes};
use super::{Method, Reason, SERVER_INFO, content};
use crate::wire::Raw;

const RESOURCE_NOT_FOUND: i32 = -32002;
const INTERNAL_ERROR: i32 = -32603;

/// Whether [`result`] could change anything. Where it cannot, a reply is never looked into.
pub fn needed(method: Method, child: Revision, client: Revision) -> bool {
    let holds_content = matches!(method, Method::ToolsCall | Method::PromptsGet);
    child > client && (child.is_modern() || holds_content && client < V2025_06_18)
}

/// A complete result, for a legacy client.
pub fn result(method: Method, result: Raw, child: Revision, client: Revision) -> Option<Vec<u8>> {
    if !needed(method, child, client) {
        return None;
    }
    let mut changes = Changes::to(result);
    if child.is_modern() {
        changes.cut(&["resultType", "ttlMs", "cacheScope"]);
        changes.cut_within("_meta", SERVER_INFO);
    }
    match method {
        Method::ToolsCall => tool_result(result, client, &mut changes),
        Method::ToolsList => changes.change("tools", |tools| rewrite::each(tools, content::tool)),
        Method::PromptsGet => changes.change("messages", |messages| {
            rewrite::each(messages, |message| {
                rewrite::member(message, "content", |block| content::block(block, client))
            })
        }),
        _ => {}
    }
    changes.apply()
}

fn tool_result(result: Raw, client: Revision, changes: &mut Changes) {
    let structured = result.get("structuredContent");
    if let Some(wrapped) = structured.and_then(content::as_object) {
        changes.set("structuredContent", wrapped);
    }
    if client >= V2025_06_18 {
        return;
    }
    let blocks = result.get("content").unwrap_or(Raw(b"[]"));
    let lowered = rewrite::each(blocks, |block| content::block(block, client));
    // A server that gives text beside structured content has said what it wants a reader to see.
    let has_text = || blocks.elements().any(|block| content::is(block, "text"));
    if let Some(structured) = structured.filter(|value| !value.is_null() && !has_text()) {
        let (blocks, text) = (rewrite::or_same(lowered, blocks), content::serialized(structured));
        let all = Raw(&blocks).elements().map(|block| block.0).chain([&text[..]]);
        changes.set("content", rewrite::array(all));
    } else if let Some(lowered) = lowered {
        changes.set("content", lowered);
    }
}

/// The code that a child's error must take for a client of the other era.
pub fn error_code(method: Method, error: Raw, child: Revision, client: Revision) -> Option<i32> {
    if child.is_modern() == client.is_modern() {
        return None;
    }
    let code = i32::try_from(error.get("code")?.as_i64()?).ok()?;
    let invalid_params = Reason::InvalidParams.code();
    if child.is_modern() {
        return (method == Method::ResourcesRead && code == invalid_params)
            .then_some(RESOURCE_NOT_FOUND);
    }
    let names_capabilities = code == Reason::MissingCapability.code()
        && error.get("data").is_some_and(|data| data.get("requiredCapabilities").is_some());
    match code {
        RESOURCE_NOT_FOUND => Some(invalid_params),
        // A legacy server was free to use these, but a modern client gives them the protocol's
        // meanings: -32022 would make it renegotiate.
        -32099..=-32020 if !names_capabilities => Some(INTERNAL_ERROR),
        _ => None,
    }
}
