//! A child's whole answer to one list, in its own bytes, as it is kept for when no child runs.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;

use super::ListKind;
use crate::config::Server;
use crate::mcp::{Revision, jsonrpc, provisional};
use crate::wire::{Raw, quote};

#[derive(Clone, PartialEq)]
pub struct Answer {
    /// An object with the child's `revision`, and its `result` or `error`. This is a stored format.
    json: Vec<u8>,
}

impl Answer {
    /// `part` is `result` or `error`.
    pub fn new(revision: Revision, part: &str, value: &[u8]) -> Answer {
        let revision = quote(revision.as_str());
        Answer { json: jsonrpc::object(&[("revision", revision.as_bytes()), (part, value)]) }
    }

    pub fn from_stored(json: Vec<u8>) -> Answer {
        Answer { json }
    }

    pub fn stored(&self) -> &[u8] {
        &self.json
    }

    /// Whether a child of this revision gave it, and so how it must be translated.
    pub fn is_of(&self, revision: Revision) -> bool {
        Raw(&self.json).get("revision").is_some_and(|own| own.is(revision.as_str()))
    }

    pub fn is_provisional(&self) -> bool {
        Raw(&self.json).get("result").is_some_and(provisional::is_marked)
    }

    /// The child's reply to the request `id`. Its `ttlMs` is what is left after `age`.
    pub fn reply(&self, id: &[u8], age: Duration) -> Vec<u8> {
        let Some(result) = Raw(&self.json).get("result") else {
            let error = Raw(&self.json).get("error").map_or(&b"null"[..], |error| error.0);
            return jsonrpc::object(&[("jsonrpc", br#""2.0""#), ("id", id), ("error", error)]);
        };
        match result.get("ttlMs").and_then(Raw::as_u64) {
            None | Some(0) => jsonrpc::result(id, result.0),
            Some(ttl) => {
                let left = u128::from(ttl).saturating_sub(age.as_millis()).to_string();
                jsonrpc::result(id, &result.edit(&[("ttlMs", Some(left.as_bytes()))]))
            }
        }
    }

    /// Equal for two answers that show a client the same items.
    pub fn digest(&self, kind: ListKind, server: &Server) -> u64 {
        let items = Raw(&self.json).get("result").and_then(|result| result.get(kind.member()));
        let is_shown = |item: &Raw| {
            let name = || item.get("name").and_then(Raw::text);
            kind != ListKind::Tools || name().is_none_or(|name| server.tools.permits(&name))
        };
        let shown = items.into_iter().flat_map(Raw::elements).filter(is_shown);
        FixedState::default().hash_one(shown.map(|item| item.0).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_answers_of_version_1_give_their_replies() {
        for part in [r#""result":{"tools":[]}"#, r#""error":{"code":-32601,"message":"no"}"#] {
            let answer =
                Answer::from_stored(format!(r#"{{"revision":"2025-06-18",{part}}}"#).into());
            assert!(answer.is_of(Revision::V2025_06_18) && !answer.is_of(Revision::MODERN));
            let reply = format!(r#"{{"jsonrpc":"2.0","id":1,{part}}}"#);
            assert_eq!(answer.reply(b"1", Duration::ZERO), reply.as_bytes());
        }
    }
}
