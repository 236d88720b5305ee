//! Protocol revisions, transports, and which go together.

use super::string_enum::string_enum;

string_enum! {
    /// Oldest first, so that `<` means older.
    Revision {
        V2024_11_05 = "2024-11-05",
        V2025_03_26 = "2025-03-26",
        V2025_06_18 = "2025-06-18",
        V2025_11_25 = "2025-11-25",
        V2026_07_28 = "2026-07-28",
    }
}

string_enum! {
    Transport {
        Stdio = "stdio",
        Sse = "sse",
        Http = "http",
        HttpStateless = "http-stateless",
    }
}

impl Revision {
    pub const NEWEST_LEGACY: Revision = Revision::V2025_11_25;
    pub const MODERN: Revision = Revision::V2026_07_28;

    /// A draft of 2024-11-05. Early servers answer with it, and the TypeScript SDK accepts that.
    pub const DRAFT: &str = "2024-10-07";

    /// The revision in which to speak to a server that names this one.
    pub fn of_server(name: &[u8]) -> Option<Revision> {
        let is_draft = || name == Revision::DRAFT.as_bytes();
        Revision::parse(name).or_else(|| is_draft().then_some(Revision::V2024_11_05))
    }

    /// Whether it is of the modern era, which has no `initialize`.
    pub fn is_modern(self) -> bool {
        self > Revision::NEWEST_LEGACY
    }

    /// A JSON array of these revisions, newest first, since a peer may take the first that it knows.
    pub fn list(revisions: &[Revision]) -> String {
        let listed = Revision::ALL.iter().rev().filter(|known| revisions.contains(known));
        let quoted: Vec<_> = listed.map(|revision| format!(r#""{revision}""#)).collect();
        format!("[{}]", quoted.join(","))
    }
}

/// Whether the specification defines `transport` for `revision`. `None` is an unknown revision.
pub fn allows(revision: Option<Revision>, transport: Transport) -> bool {
    use {Revision::*, Transport::*};
    match revision {
        None => false,
        Some(V2024_11_05) => matches!(transport, Stdio | Sse),
        Some(V2025_03_26 | V2025_06_18 | V2025_11_25) => matches!(transport, Stdio | Http),
        Some(V2026_07_28) => matches!(transport, Stdio | Http | HttpStateless),
    }
}
