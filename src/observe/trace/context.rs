//! W3C Trace Context: the `traceparent` that names a span, and what a request says of its parent.

use std::borrow::Cow;

use crate::wire::{Field, Message, Raw};

pub const SAMPLED: u8 = 1;
/// The trace id ends in seven random bytes.
pub const RANDOM: u8 = 2;

/// The longest `tracestate` and `baggage` that every system must pass on.
const MAX_STATE: usize = 512;
const MAX_BAGGAGE: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpanContext {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
    pub flags: u8,
}

impl SpanContext {
    /// Reads a `traceparent`. A later version than 00 may have more fields, which are ignored.
    pub fn parse(text: &[u8]) -> Option<SpanContext> {
        let mut fields = text.trim_ascii().split(|&byte| byte == b'-');
        let [version] = from_hex(fields.next()?)?;
        let (trace_id, span_id) = (from_hex(fields.next()?)?, from_hex(fields.next()?)?);
        let [flags] = from_hex(fields.next()?)?;
        let has_version = version != 0xff && (version > 0 || fields.next().is_none());
        (has_version && trace_id != [0; 16] && span_id != [0; 8]).then_some(SpanContext {
            trace_id,
            span_id,
            flags: flags & (SAMPLED | RANDOM),
        })
    }

    /// Appends its `traceparent`.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"00");
        for field in [&self.trace_id[..], &self.span_id, &[self.flags]] {
            out.push(b'-');
            let nibbles = field.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            out.extend(nibbles.map(|nibble| b"0123456789abcdef"[usize::from(nibble)]));
        }
    }
}

fn from_hex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let digit = |byte: u8| match byte {
        b'0'..=b'9' => Some(byte - b'0'),
        b'a'..=b'f' => Some(byte - b'a' + 10),
        _ => None,
    };
    let (mut bytes, pairs) = ([0; N], (text.len() == 2 * N).then_some(text)?.chunks(2));
    for (byte, pair) in bytes.iter_mut().zip(pairs) {
        *byte = digit(pair[0])? << 4 | digit(pair[1])?;
    }
    Some(bytes)
}

/// What a request's `_meta`, or its HTTP headers, say of its trace.
#[derive(Default)]
pub struct Carrier<'a> {
    pub parent: Option<SpanContext>,
    state: Option<Cow<'a, [u8]>>,
    baggage: Option<Cow<'a, [u8]>>,
}

impl<'a> Carrier<'a> {
    pub fn from_meta(request: Message<'a>) -> Carrier<'a> {
        let mut carrier = Carrier::default();
        for (key, value) in request.get(Field::Meta).into_iter().flat_map(Raw::members) {
            if key.is("traceparent") {
                carrier.parent = value.unquoted().and_then(|text| SpanContext::parse(&text));
            } else if key.is("tracestate") {
                carrier.state = value.unquoted();
            } else if key.is("baggage") {
                carrier.baggage = Some(Cow::Borrowed(value.0));
            }
        }
        carrier
    }

    /// Lines of one name are joined, so two of `traceparent` name no parent.
    pub fn from_headers(headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> Carrier<'a> {
        let mut found: [Option<Cow<[u8]>>; 3] = Default::default();
        for (name, value) in headers {
            let names = ["traceparent", "tracestate", "baggage"].iter();
            match names.zip(&mut found).find(|(wanted, _)| name.eq_ignore_ascii_case(wanted)) {
                Some((_, Some(earlier))) => earlier.to_mut().extend(b",".iter().chain(value)),
                Some((_, first)) => *first = Some(Cow::Borrowed(value)),
                None => {}
            }
        }
        let [parent, state, baggage] = found;
        Carrier { parent: parent.and_then(|text| SpanContext::parse(&text)), state, baggage }
    }

    pub fn has_baggage(&self) -> bool {
        self.baggage.is_some()
    }

    pub fn state(&self) -> Option<&str> {
        printable(self.state.as_deref()?, MAX_STATE)
    }

    pub fn baggage(&self) -> Option<&str> {
        printable(self.baggage.as_deref()?, MAX_BAGGAGE)
    }
}

fn printable(text: &[u8], most: usize) -> Option<&str> {
    let is_allowed = |byte: &u8| matches!(byte, b' '..=b'~' | b'\t');
    let fits = (1..=most).contains(&text.len()) && text.iter().all(is_allowed);
    str::from_utf8(text).ok().filter(|_| fits)
}
