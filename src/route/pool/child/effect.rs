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

    /// Of the effects of a line with several messages, the last of those that matter most.
    pub(super) fn chief(all: impl Iterator<Item = Effect>) -> Effect {
        let weight = |effect: &Effect| match effect {
            Effect::Nothing => 0,
            Effect::Replied { .. } => 1,
            Effect::HandshakeEnded(_) | Effect::ProvedModern(_) => 2,
        };
        all.max_by_key(weight).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_on_the_same_line_does_not_hide_a_late_answer_to_the_probe() {
        let (fast, slow) = (|| Effect::Replied { slow: false }, || Effect::Replied { slow: true });
        let line = [fast(), Effect::ProvedModern(Revision::MODERN), slow(), Effect::Nothing];
        assert!(matches!(Effect::chief(line.into_iter()), Effect::ProvedModern(Revision::MODERN)));
        let line = [fast(), slow(), Effect::Nothing];
        assert!(matches!(Effect::chief(line.into_iter()), Effect::Replied { slow: true }));
    }
}
