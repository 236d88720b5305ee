//! A message with a few ranges replaced. It can be written out piece by piece, so it allocates and
//! copies nothing until then.

use super::Span;

const MAX_EDITS: usize = 12;

/// A source and the edits to make to it.
#[derive(Clone, Debug)]
pub struct Splice<'a> {
    src: &'a [u8],
    /// Only the first `count` are in use. They are sorted by their position in the source.
    edits: [(Span, &'a [u8]); MAX_EDITS],
    count: usize,
    len: usize,
}

impl<'a> Splice<'a> {
    #[inline]
    pub fn new(src: &'a [u8]) -> Splice<'a> {
        Splice { src, edits: [(Span::default(), &[]); MAX_EDITS], count: 0, len: src.len() }
    }

    /// Puts `with` in the place of `span`. An empty span inserts: after earlier inserts at that
    /// place, and before a replacement that starts there.
    ///
    /// Spans must not overlap, and there is room for twelve. Both depend on the calling code
    /// alone, never on input.
    #[inline]
    pub fn replace(&mut self, span: Span, with: &'a [u8]) {
        let order = |span: Span| (span.start, span.end);
        let mut slot = self.count;
        while slot > 0 && order(self.edits[slot - 1].0) > order(span) {
            self.edits[slot] = self.edits[slot - 1];
            slot -= 1;
        }
        self.edits[slot] = (span, with);
        self.count += 1;
        self.len = self.len + with.len() - (span.end - span.start) as usize;
        debug_assert!(self.edits[..self.count].is_sorted_by(|a, b| a.0.end <= b.0.start));
    }

    /// The message before any edit.
    pub fn source(&self) -> &'a [u8] {
        self.src
    }

    /// The length of the result.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The result, in pieces, none of them empty.
    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = &'a [u8]> {
        let edits = &self.edits[..self.count];
        let piece = move |index: usize| {
            let edit = index / 2;
            if index % 2 == 1 {
                return edits[edit].1;
            }
            let start = edit.checked_sub(1).map_or(0, |before| edits[before].0.end as usize);
            let end = edits.get(edit).map_or(self.src.len(), |(span, _)| span.start as usize);
            &self.src[start..end]
        };
        (0..2 * edits.len() + 1).map(piece).filter(|piece| !piece.is_empty())
    }

    /// Appends the result to `out`.
    #[inline]
    pub fn write_to(&self, out: &mut Vec<u8>) {
        out.reserve(self.len);
        let mut at = 0;
        for (span, with) in &self.edits[..self.count] {
            out.extend_from_slice(&self.src[at..span.start as usize]);
            out.extend_from_slice(with);
            at = span.end as usize;
        }
        out.extend_from_slice(&self.src[at..]);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write_to(&mut out);
        out
    }
}
