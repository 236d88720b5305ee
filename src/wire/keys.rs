//! The keys that the scan looks for, by the object that holds them, and their other spellings.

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
];

pub const ERROR: Table = &[("code", Field::Code)];

pub enum Reading {
    Ours(Field),
    Lookalike,
    Other,
}

/// What a valid key, given without its quotes, is once its escapes are decoded.
#[cold]
pub fn read(table: Table, key: &[u8]) -> Reading {
    for &(name, field) in table {
        if Chars::new(key).eq(name.chars()) {
            return Reading::Ours(field);
        }
        if is_guarded(field) && Chars::new(key).map(fold).eq(name.chars().map(fold)) {
            return Reading::Lookalike;
        }
    }
    Reading::Other
}

/// Whether a child that took a lookalike for this member would get past a check of ours.
pub const fn is_guarded(field: Field) -> bool {
    use Field::*;
    matches!(field, Jsonrpc | Id | Method | Params | Result | Error)
        || matches!(field, Name | Meta | Token | ProgressToken)
}

pub const fn guards_any(table: Table) -> bool {
    matches!(table, [(_, field), rest @ ..] if is_guarded(*field) || guards_any(rest))
}

/// Unicode's simple case folding, as far as it leads to ASCII.
fn fold(c: char) -> char {
    match c {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        _ => c.to_ascii_lowercase(),
    }
}
