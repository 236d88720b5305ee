//! The four lists that a server may have.

use crate::mcp::{Method, ServerInfo, item, jsonrpc};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub const ALL: [ListKind; 4] =
        [ListKind::Tools, ListKind::Prompts, ListKind::Resources, ListKind::Templates];
    pub const RESOURCES: [ListKind; 2] = [ListKind::Resources, ListKind::Templates];

    /// The request that lists it, the result's member, an entry's key and the change notice.
    fn names(self) -> (Method, &'static str, &'static str, Method) {
        use {ListKind::*, Method::*};
        match self {
            Tools => (ToolsList, "tools", "name", ToolsChanged),
            Prompts => (PromptsList, "prompts", "name", PromptsChanged),
            Resources => (ResourcesList, "resources", "uri", ResourcesChanged),
            Templates => (TemplatesList, "resourceTemplates", "uriTemplate", ResourcesChanged),
        }
    }

    pub fn listed_by(method: Method) -> Option<ListKind> {
        ListKind::ALL.into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> Method {
        self.names().0
    }

    pub fn member(self) -> &'static str {
        self.names().1
    }

    /// The member by which an item is known.
    pub fn key(self) -> &'static str {
        self.names().2
    }

    /// The capability that declares it.
    pub fn capability(self) -> &'static str {
        if self.is_named() { self.member() } else { "resources" }
    }

    /// Whether a server has promised to say when it changes. The TypeScript SDK declares
    /// `listChanged` even for resources that a callback lists, of whose changes it cannot know.
    pub fn is_announced_by(self, server: &ServerInfo) -> bool {
        self != ListKind::Resources && server.has(&[self.capability(), "listChanged"])
    }

    /// Whether its items have names, which take their server's prefix, and not URIs.
    pub fn is_named(self) -> bool {
        matches!(self, ListKind::Tools | ListKind::Prompts)
    }

    /// What one item is called, and what it must be.
    pub fn item(self) -> (&'static str, &'static [item::Member]) {
        match self {
            ListKind::Tools => ("tool", item::TOOL),
            ListKind::Prompts => ("prompt", item::PROMPT),
            ListKind::Resources => ("resource", item::RESOURCE),
            ListKind::Templates => ("resource template", item::TEMPLATE),
        }
    }

    /// An item as the log names it. A URI may be a caller's data, and is left out.
    pub fn label(self, name: Option<&str>) -> String {
        match name.filter(|_| self.is_named()) {
            Some(name) => format!("{} {:?}", self.item().0, jsonrpc::excerpt(name.as_bytes())),
            None => format!("a {}", self.item().0),
        }
    }

    pub fn notice(self) -> Method {
        self.names().3
    }
}
