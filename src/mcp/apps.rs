//! MCP Apps: a tool names a page, which its client reads and shows, and which may call tools.

use std::borrow::Cow;

use crate::wire::Raw;

/// A tool's part in an MCP App, read from its `_meta`.
pub struct Tool<'a> {
    pub page: Option<Cow<'a, str>>,
    /// Its server's pages may call it.
    pub serves_pages: bool,
}

impl Tool<'_> {
    pub fn of(tool: Raw<'_>) -> Tool<'_> {
        let meta = tool.get("_meta").unwrap_or(Raw(b"{}"));
        let ui = |key| meta.get("ui")?.get(key);
        // The extension's first spelling, and that of OpenAI's apps, which came before it.
        let older = || meta.get("ui/resourceUri").or_else(|| meta.get("openai/outputTemplate"));
        let audience = ui("visibility").filter(|all| all.is_array());
        Tool {
            page: ui("resourceUri").or_else(older).and_then(Raw::text),
            serves_pages: audience.is_none_or(|all| all.elements().any(|who| who.is("app"))),
        }
    }
}
