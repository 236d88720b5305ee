//! What a pool must learn from a line that its child wrote.

use super::verdict::Verdict;
use crate::mcp::Revision;

#[derive(Default)]
pub enum Effect {
    #[default]
    Nothing,
    HandshakeEnded(Box<Verdict>),
    /// It was taken for legacy, and has since answered the probe with this revision.
    ProvedModern(Revision),
    /// It replied to a client's call.
    Replied {
        slow: bool,
    },
}

impl Effect {
    pub(super) fn of(verdict: Option<Verdict>) -> Effect {
        verdict.map(Box::new).map_or(Effect::Nothing, Effect::HandshakeEnded)
    }

    /// The last of a line's effects that is any.
    pub(super) fn last(all: impl Iterator<Item = Effect>) -> Effect {
        all.filter(|effect| !matches!(effect, Effect::Nothing)).last().unwrap_or_default()
    }
}
