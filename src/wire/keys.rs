//! The keys that the scan looks for, in one table for each object that holds them. It also
//! recognizes a key that is written with escapes or in another case.

use super::Field;
use super::unescape::Chars;

pub type Table = &'static [(&'static str, Field)];

pub const TOP: Table = &[
    ("jsonrpc", Field::Jsonrpc),
    ("id", Field::Id),
    ("method", Field::Method),
    ("params", Field::Params),
    ("result", Field::Result),
    ("error", Field::Error),
];

pub const PARAMS: Table = &[
    ("name", Field::Name),
    ("arguments", Field::Arguments),
    ("_meta", Field::Meta),
    ("uri", Field::Uri),
    ("progressToken", Field::Token),
    ("requestId", Field::RequestId),
    ("requestState", Field::RequestState),
    ("inputResponses", Field::InputResponses),
    ("task", Field::Task),
    ("taskId", Field::TaskId),
];

pub const META: Table = &[
    ("progressToken", Field::ProgressToken),
    ("io.modelcontextprotocol/protocolVersion", Field::ProtocolVersion),
    ("io.modelcontextprotocol/clientCapabilities", Field::ClientCapabilities),
    ("io.modelcontextprotocol/clientInfo", Field::ClientInfo),
    ("io.modelcontextprotocol/logLevel", Field::LogLevel),
    ("io.modelcontextprotocol/subscriptionId", Field::SubscriptionId),
];

pub const RESULT: Table = &[
    ("resultType", Field::ResultType),
    ("_meta", Field::ResultMeta),
    ("ttlMs", Field::TtlMs),
    ("cacheScope", Field::CacheScope),
    ("isError", Field::IsError),
];

pub const ERROR: Table = &[("code", Field::Code)];

/// The table for the object that is this member's value.
pub fn inside(field: Field) -> Option<Table> {
    match field {
        Field::Params => Some(PARAMS),
        Field::Result => Some(RESULT),
        Field::Error => Some(ERROR),
        Field::Meta => Some(META),
        _ => None,
    }
}

pub enum KeyMatch {
    Routed(Field),
    /// It differs from a guarded key only by case.
    Lookalike,
    Other,
}

/// Looks a key up in `table` after decoding its escapes. `key` is valid and has no quotes.
#[cold]
pub fn classify(table: Table, key: &[u8]) -> KeyMatch {
    for &(name, field) in table {
        if Chars::new(key).eq(name.chars()) {
            return KeyMatch::Routed(field);
        }
        if is_guarded(field) && Chars::new(key).map(fold).eq(name.chars().map(fold)) {
            return KeyMatch::Lookalike;
        }
    }
    KeyMatch::Other
}

/// Whether a key that differs from this one only by case must be flagged, because a child that
/// accepted it would bypass one of our checks.
pub const fn is_guarded(field: Field) -> bool {
    use Field::*;
    matches!(field, Jsonrpc | Id | Method | Params | Result | Error)
        || matches!(field, Name | Meta | Token | ProgressToken)
}

pub const fn guards_any(table: Table) -> bool {
    matches!(table, [(_, field), rest @ ..] if is_guarded(*field) || guards_any(rest))
}

/// Unicode's simple case folding, for only those characters that fold to ASCII.
fn fold(c: char) -> char {
    match c {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        _ => c.to_ascii_lowercase(),
    }
}
