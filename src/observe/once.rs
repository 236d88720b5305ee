//! Warnings about a peer's habits, which would otherwise repeat with every call.

use std::fmt::Arguments;
use std::hash::{BuildHasher, Hash};

use foldhash::HashSet;
use foldhash::quality::FixedState;
use parking_lot::Mutex;

/// Begins a line on a relay's stderr that its gateway logs as a warning.
pub const WARNING_PREFIX: &str = "standpipe: warning: ";
/// A peer may choose the topics, so only this many are logged.
const MAX_TOPICS: usize = 256;

/// Lets one line through for each topic.
#[derive(Default)]
pub struct OncePerTopic(Mutex<HashSet<u64>>);

impl OncePerTopic {
    pub fn warn(&self, topic: impl Hash, message: Arguments) {
        if let Some(line) = self.pass(topic, message) {
            log::warn!("{line}");
        }
    }

    /// The line to log, unless the topic has had its own.
    pub fn pass(&self, topic: impl Hash, message: Arguments) -> Option<String> {
        let mut seen = self.0.lock();
        let is_new = seen.len() < MAX_TOPICS && seen.insert(FixedState::default().hash_one(topic));
        is_new.then(|| match seen.len() {
            MAX_TOPICS => format!("{message}; no more warnings of this kind will be logged"),
            _ => message.to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_passes_once_and_the_last_says_that_it_is() {
        let once = OncePerTopic::default();
        let topics = (0..MAX_TOPICS + 9).flat_map(|topic| [topic, topic]);
        let lines: Vec<_> = topics.filter_map(|n| once.pass(n, format_args!("{n}"))).collect();
        assert_eq!(lines[..2], ["0", "1"]);
        assert_eq!(lines[255..], ["255; no more warnings of this kind will be logged"]);
    }
}
