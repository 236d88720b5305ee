//! The top level of a line that is too long to keep, so that its refusal can carry its id.

use super::OwnedMessage;

/// An outline is cut here, and is then no message.
const MAX_LEN: usize = 4096;

/// Takes a line in pieces, and keeps it with every nested object and array emptied.
#[derive(Default)]
pub struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.kept.len() < MAX_LEN {
                self.kept.push(byte);
            }
        }
    }

    pub fn message(self) -> Option<OwnedMessage> {
        OwnedMessage::scan(self.kept).ok().filter(|outline| !outline.message().fields.batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_level_is_kept_wherever_the_line_is_split() {
        let line = br#"{"method":"m","params":{"id":1,"a":["}\"]\\",{}]},"id":"{\"2"}"#;
        for at in 0..line.len() {
            let mut outline = Outline::default();
            outline.feed(&line[..at]);
            outline.feed(&line[at..]);
            assert_eq!(outline.kept, br#"{"method":"m","params":{},"id":"{\"2"}"#);
        }
    }
}
