//! Translates a child's results and error codes for a client of another revision. To "lower" a
//! message is to rewrite it for an older revision. `None` means unchanged, and nothing is copied.

use super::Revision::{self, *};
pub use super::question::{answer, question};
use super::rewrite::{self, ObjectEdit};
use super::server_info::SERVER_INFO;
use super::{Method, Reason, content};
use crate::wire::Raw;

const RESOURCE_NOT_FOUND: i32 = -32002;
const INTERNAL_ERROR: i32 = -32603;

/// Whether [`result`] could change anything. If not, the reply need not be read at all.
pub fn needed(method: Method, child: Revision, client: Revision) -> bool {
    let holds_content = matches!(method, Method::ToolsCall | Method::PromptsGet);
    child > client && (child.is_modern() || holds_content && client < V2025_06_18)
}

/// Translates a complete result for a legacy client.
pub fn result(method: Method, result: Raw, child: Revision, client: Revision) -> Option<Vec<u8>> {
    if !needed(method, child, client) {
        return None;
    }
    let mut changes = ObjectEdit::new(result);
    if child.is_modern() {
        changes.remove(&["resultType", "ttlMs", "cacheScope"]);
        changes.remove_nested("_meta", SERVER_INFO);
    }
    match method {
        Method::ToolsCall => tool_result(result, client, &mut changes),
        Method::ToolsList => {
            changes.update("tools", |tools| rewrite::map_elements(tools, content::lower_tool))
        }
        Method::PromptsGet => changes.update("messages", |messages| {
            rewrite::map_elements(messages, |message| {
                rewrite::map_member(message, "content", |block| content::lower_block(block, client))
            })
        }),
        _ => {}
    }
    changes.apply()
}

fn tool_result(result: Raw, client: Revision, changes: &mut ObjectEdit) {
    let structured = result.get("structuredContent");
    if let Some(wrapped) = structured.and_then(content::as_object) {
        changes.set("structuredContent", wrapped);
    }
    if client >= V2025_06_18 {
        return;
    }
    let blocks = result.get("content").unwrap_or(Raw(b"[]"));
    let lowered = rewrite::map_elements(blocks, |block| content::lower_block(block, client));
    // This client cannot read structured content, so it gets that as text, unless the server gave
    // text of its own.
    let has_text = || blocks.elements().any(|block| content::has_type(block, "text"));
    if let Some(structured) = structured.filter(|value| !value.is_null() && !has_text()) {
        let (blocks, text) =
            (rewrite::or_original(lowered, blocks), content::json_text_block(structured));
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
