//! As much of the wire format of Protocol Buffers as OTLP needs.

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

/// Appends the fields of a message, each by its number.
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    pub fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | VARINT);
        self.varint(value);
    }

    pub fn fixed32(&mut self, field: u64, value: u32) {
        self.varint(field << 3 | FIXED32);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn fixed64(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | FIXED64);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn bytes(&mut self, field: u64, value: &[u8]) {
        self.begin(field, value.len());
        self.0.extend_from_slice(value);
    }

    /// A `KeyValue` with a string.
    pub fn attribute(&mut self, field: u64, key: &str, value: &str) {
        let size = |length: usize| 2 + (length | 1).ilog2() as usize / 7 + length;
        self.begin(field, size(key.len()) + size(size(value.len())));
        self.bytes(1, key.as_bytes());
        self.begin(2, size(value.len()));
        self.bytes(1, value.as_bytes());
    }

    /// A field that holds whatever `content` writes.
    pub fn nested(&mut self, field: u64, content: impl FnOnce(&mut Writer)) {
        let start = self.0.len();
        content(self);
        let length = self.0.len() - start;
        self.begin(field, length);
        let head = self.0.len() - start - length;
        self.0[start..].rotate_right(head);
    }

    fn begin(&mut self, field: u64, length: usize) {
        self.varint(field << 3 | DELIMITED);
        self.varint(length as u64);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

/// How many spans an `ExportTraceServiceResponse` says were rejected: field 1 of its field 1.
pub fn rejected_spans(response: &[u8]) -> Option<u64> {
    let (_, partial) = read_varint(response.strip_prefix(&[1 << 3 | DELIMITED as u8])?)?;
    Some(read_varint(partial.strip_prefix(&[1 << 3 | VARINT as u8])?)?.0)
}

fn read_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1);
    Some((digits.iter().rev().fold(0, |sum, digit| sum << 7 | u64::from(digit & 0x7f)), rest))
}
