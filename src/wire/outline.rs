//! The top level of a line that is too long to keep, so that its refusal can carry its id. It takes
//! constant memory, and passes over strings as fast as the scan does.

use super::{Field, OwnedMessage, Raw, keys, string};

/// A member that is longer, without what is nested in it, loses its value.
const MAX_MEMBER: usize = 4096;

/// Takes a line in pieces, and keeps the members that route it, with every object and array emptied.
#[derive(Default)]
pub struct Outline {
    stage: Stage,
    /// The opening brace and the members so far, each with a comma after it.
    kept: Vec<u8>,
    /// The start of the member that is being read.
    member: Vec<u8>,
    depth: usize,
    in_string: bool,
    /// The last piece ended in a backslash, which escapes the next byte.
    escaped: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Before,
    Inside,
    After,
    /// The line is not one object, or its id cannot be known.
    Unreadable,
}

impl Outline {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.stage != Stage::Unreadable {
            let used = match (self.in_string, self.depth) {
                (true, _) => self.read_string(bytes),
                (false, 0) => self.read_outside(bytes),
                (false, 1) => self.read_member(bytes[0]),
                (false, _) => self.skip_nested(bytes),
            };
            bytes = &bytes[used..];
        }
    }

    /// Of a line that was cut short, only what is certainly a reply: a `method` may have been lost.
    pub fn message(mut self) -> Option<OwnedMessage> {
        let is_cut_short = self.stage == Stage::Inside;
        if is_cut_short {
            self.end_member(false);
        }
        *self.kept.last_mut().filter(|_| self.stage != Stage::Unreadable)? = b'}';
        let outline = OwnedMessage::scan(self.kept).ok()?;
        let has = |field| outline.message().span(field).is_some();
        let is_reply = (has(Field::Result) || has(Field::Error)) && !has(Field::Method);
        (is_reply || !is_cut_short).then_some(outline)
    }

    /// This and the next three return how many bytes they have used.
    fn read_outside(&mut self, bytes: &[u8]) -> usize {
        let is_stray = |byte: &u8| *byte <= b' ' || "\u{feff}".as_bytes().contains(byte);
        let Some(at) = bytes.iter().position(|byte| !is_stray(byte)) else { return bytes.len() };
        match (bytes[at], self.stage) {
            (b'{', Stage::Before) => {
                (self.stage, self.depth) = (Stage::Inside, 1);
                self.kept.push(b'{');
            }
            _ => self.stage = Stage::Unreadable,
        }
        at + 1
    }

    fn read_member(&mut self, byte: u8) -> usize {
        match byte {
            b',' => self.end_member(true),
            b'}' => {
                (self.stage, self.depth) = (Stage::After, 0);
                self.end_member(true);
            }
            _ if byte.is_ascii_whitespace() => {
                if self.member.last().is_some_and(|&last| last != b' ') {
                    self.keep(b" ");
                }
            }
            _ => {
                self.in_string = byte == b'"';
                self.depth += usize::from(matches!(byte, b'{' | b'['));
                self.keep(&[byte]);
            }
        }
        1
    }

    fn read_string(&mut self, bytes: &[u8]) -> usize {
        let start = usize::from(std::mem::take(&mut self.escaped));
        let end = string::end::<false>(bytes, start).ok();
        if end.is_none() {
            let backslashes = bytes[start..].iter().rev().take_while(|&&byte| byte == b'\\');
            self.escaped = backslashes.count() % 2 == 1;
        }
        self.in_string = end.is_none();
        let used = end.unwrap_or(bytes.len());
        if self.depth == 1 {
            self.keep(&bytes[..used]);
        }
        used
    }

    fn skip_nested(&mut self, bytes: &[u8]) -> usize {
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => continue,
            }
            if self.depth == 1 {
                self.keep(&[byte]);
            }
            if self.depth == 1 || self.in_string {
                return at + 1;
            }
        }
        bytes.len()
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_MEMBER - self.member.len();
        self.member.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn end_member(&mut self, has_ended: bool) {
        if let Some((key, field)) = routed_key(&self.member) {
            let is_whole = has_ended && self.member.len() < MAX_MEMBER;
            // Only a key that is given twice can make it so long.
            if self.kept.len() > keys::TOP.len() * MAX_MEMBER || field == Field::Id && !is_whole {
                self.stage = Stage::Unreadable;
            }
            let pieces: [&[u8]; 2] =
                if is_whole { [&self.member, b","] } else { [key, br#":"","#] };
            pieces.iter().for_each(|piece| self.kept.extend_from_slice(piece));
        }
        self.member.clear();
    }
}

/// The key that `member` begins with, in its quotes, if a message is routed by it.
fn routed_key(member: &[u8]) -> Option<(&[u8], Field)> {
    member.first().filter(|&&first| first == b'"')?;
    let key = &member[..string::end::<false>(member, 1).ok()?];
    keys::TOP.iter().find(|(name, _)| Raw(key).is(name)).map(|&(_, field)| (key, field))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Option<String> {
        let mut outline = Outline::default();
        pieces.into_iter().for_each(|piece| outline.feed(piece));
        outline.message().map(|kept| String::from_utf8_lossy(kept.message().bytes).into())
    }

    #[test]
    fn only_the_top_level_is_kept_wherever_the_line_is_split() {
        let line = br#"{"method":"m","params":{"id":1,"a":["}\"]\\",{}]},"id":"{\"2"}"#;
        for at in 0..line.len() {
            let kept = outline([&line[..at], &line[at..]]);
            assert_eq!(kept.unwrap(), r#"{"method":"m","params":{},"id":"{\"2"}"#);
        }
    }

    #[test]
    fn nothing_long_before_the_id_loses_it() {
        let (text, space) = (r#"a\"\\"#.repeat(3000), " ".repeat(9000));
        let cases = [
            (format!(r#"{{"result":"{text}","id":7}}"#), r#"{"result":"","id":7}"#),
            (format!(r#"{{"{text}":"{text}","error":[1],"id":7}}"#), r#"{"error":[],"id":7}"#),
            (format!(r#"{{{}"id":7}}"#, r#""a":1,"#.repeat(9000)), r#"{"id":7}"#),
            (format!(r#"{space}{{{space}"\u0069d":{space}7}}{space}"#), r#"{"\u0069d": 7}"#),
            (format!("\u{feff}\0{{\"result\":\"{text}\",\"id\":7}}"), r#"{"result":"","id":7}"#),
            (format!(r#"{{"id":7,"result":{{"a":"{text}"#), r#"{"id":7,"result":""}"#),
        ];
        for (line, kept) in cases {
            for size in [1, 77, line.len()] {
                assert_eq!(outline(line.as_bytes().chunks(size)).as_deref(), Some(kept));
            }
        }
    }

    #[test]
    fn an_id_is_never_guessed() {
        let lines = [
            r#"{"result":{},"id":12"#,
            r#"{"result":{},"id":1 2}"#,
            r#"{"jsonrpc":"2.0","id":1,"params":{"a":"#,
            r#"{"id":1,"result":{},"id":2}"#,
            r#"{"id":1,"result":{}}{"id":2,"result":{}}"#,
            r#"[{"id":1,"result":{}}]"#,
            r#"said {"id":1,"result":{}}"#,
            &format!(r#"{{"result":{{}},"id":"{}"}}"#, "1".repeat(MAX_MEMBER)),
        ];
        for line in lines {
            assert_eq!(outline([line.as_bytes()]), None, "{line}");
        }
    }
}
