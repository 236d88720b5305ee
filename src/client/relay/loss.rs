//! Reads from a remote's error whether it has forgotten the session. The specification says 404,
//! and servers also say 400, 401, 410, 500, 503, or 200 with a JSON-RPC error.

use crate::mcp::Reason;
use crate::wire::{Field, Message};

/// What an error says of the request's session. `unrun` means that the remote certainly refused the
/// request without running it, which alone allows it to be sent again.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    No,
    Certain {
        unrun: bool,
    },
    /// The session is lost only if harmless requests fail in it with the same `status`.
    Possible {
        status: u16,
        unrun: bool,
    },
}

impl Loss {
    /// For a response that holds no reply. `code` is that of its error, if the protocol defines it.
    pub fn of_refusal(status: u16, text: &str, answers_call: bool, code: Option<i64>) -> Loss {
        let text = normal(text);
        // An error with the call's own id may be a tool's, about a session of another kind, and
        // sending that call again would run it twice. Such an error must use an unambiguous phrase.
        let is_named = if answers_call { names_mcp_session(&text) } else { names_session(&text) };
        match status {
            404 if code == Some(Reason::UnknownMethod.code().into()) => Loss::No,
            404 => Loss::Certain { unrun: !answers_call || text.contains("session") },
            _ if code.is_some() => Loss::No,
            410 if is_named || !answers_call => Loss::Certain { unrun: true },
            400 if is_named => Loss::Certain { unrun: true },
            // These are about load, size, or the way to the remote.
            408 | 413 | 429 | 502 | 504 => Loss::No,
            400 | 401 | 403 | 422 => Loss::Possible { status, unrun: is_named || !answers_call },
            200 if is_named => {
                Loss::Possible { status, unrun: !answers_call && names_mcp_session(&text) }
            }
            // A proxy also says 424 or 503 when the remote dies in the middle of a call.
            400.. => Loss::Possible { status, unrun: false },
            _ => Loss::No,
        }
    }

    /// For a call's own reply.
    pub fn of_reply(reply: Message) -> Loss {
        let text = reply.get(Field::Error).and_then(|error| error.get("message")?.text());
        match text.is_some_and(|text| names_session(&normal(&text))) {
            true => Loss::Possible { status: 200, unrun: false },
            false => Loss::No,
        }
    }
}

fn normal(text: &str) -> String {
    text.to_ascii_lowercase().replace(['-', '_'], " ")
}

fn names_session(text: &str) -> bool {
    ["session", "server not initialized"].iter().any(|phrase| text.contains(phrase))
}

fn names_mcp_session(text: &str) -> bool {
    let phrases = ["mcp session id", "valid session id", "unknown session", "session not found"];
    phrases.iter().any(|phrase| text.contains(phrase))
}
