//! A request's head: where its parts lie, and how its body is framed. httparse checks the grammar,
//! and this file refuses what is well-formed but ambiguous. It allocates nothing and applies no
//! policy: `access` decides whether a Host is required or allowed.

use std::mem::MaybeUninit;

use httparse::{Request, Status};
use memchr::{memchr, memchr_iter};

use super::status::{HttpError, refuse};
use crate::wire::{Raw, Span};

/// The most bytes in a request's head, or in its trailers.
pub const MAX_HEAD: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;
const KNOWN_HEADERS: usize = Header::McpName as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    Head,
    Post,
    Delete,
    Options,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// No body is a length of 0.
    Length(u64),
    Chunked,
}

/// A header whose value [`Head::get`] finds without a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Host,
    Origin,
    Accept,
    ContentType,
    ContentEncoding,
    Authorization,
    ApiKey,
    SessionId,
    ProtocolVersion,
    McpMethod,
    McpName,
}

/// A parsed head. Its spans are offsets into the buffer that it was parsed from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub verb: Verb,
    pub method: Span,
    pub target: Span,
    /// The head's length in bytes, including the blank line that ends it.
    pub len: usize,
    pub framing: Framing,
    pub http11: bool,
    pub keep_alive: bool,
    pub expect_continue: bool,
    /// There is a `Forwarded` or an `X-Forwarded-*` header.
    pub forwarded: bool,
    path: Span,
    /// Where the value of Content-Length lies. The span ends at 0 if there is none.
    pub(super) length: Span,
    /// The same for the last `traceparent`.
    pub(super) trace: Span,
    /// One of the known headers is given more than once.
    pub(super) has_repeats: bool,
    /// The values, indexed by [`Header`]. A span that ends at 0 means that the header is absent.
    pub(super) known: [Span; KNOWN_HEADERS],
}

impl Head {
    /// The head that `buf` begins with, or `None` until it is whole. `seen` is how much of `buf`
    /// gave `None` last time, so that a head sent a byte at a time costs linear time.
    pub fn parse(buf: &[u8], seen: usize) -> Result<Option<Head>, HttpError> {
        let buf = &buf[..buf.len().min(MAX_HEAD)];
        // Some clients send a CRLF after a body, so a few blank lines are allowed. There is a limit
        // because each one makes the head be parsed again.
        if buf.iter().take(5).take_while(|byte| matches!(byte, b'\r' | b'\n')).count() == 5 {
            return refuse(400, "blank lines come before the request line");
        }
        if seen != 0 && !has_blank_line(&buf[seen.min(buf.len()).saturating_sub(2)..]) {
            return incomplete(buf);
        }
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut request = Request::new(&mut []);
        match request.parse_with_uninit_headers(buf, &mut headers) {
            Ok(Status::Complete(len)) => interpret(&request, &buf[..len]),
            Ok(Status::Partial) => incomplete(buf),
            Err(error) => malformed(error, &request, buf),
        }
    }

    /// A header's value. Of several `Accept` lines it is the first: see [`Head::headers`].
    #[inline]
    pub fn get<'b>(&self, buf: &'b [u8], header: Header) -> Option<&'b [u8]> {
        let span = self.known[header as usize];
        (span.end != 0).then(|| span.of(buf))
    }

    /// Every header in order, named as it was sent. This reads the head again.
    pub fn headers<'b>(
        &self,
        buf: &'b [u8],
    ) -> impl Iterator<Item = (&'b str, &'b [u8])> + use<'b> {
        // httparse has accepted these lines, so each has a name, a colon and a value.
        let mut rest = &buf[self.target.end as usize..self.len];
        std::iter::from_fn(move || {
            let line = &rest[memchr(b'\n', rest)? + 1..];
            let (name, after_name) = line.split_at(memchr(b':', line)?);
            let value;
            (value, rest) = after_name.split_at(memchr(b'\n', after_name)?);
            Some((str::from_utf8(name).ok()?, value[1..].trim_ascii()))
        })
    }

    /// The target's path, not decoded. It begins with `/`, unless it is the `*` of `OPTIONS *`.
    #[inline]
    pub fn path<'b>(&self, buf: &'b [u8]) -> &'b str {
        match self.path.of(buf) {
            b"" => "/",
            b"/mcp" => "/mcp",
            // On a few bytes this is cheaper than `from_utf8`.
            path => path.utf8_chunks().next().map_or("", |chunk| chunk.valid()),
        }
    }

    /// What follows the target's `?`, not decoded.
    pub fn query<'b>(&self, buf: &'b [u8]) -> &'b str {
        let query = Span { start: self.path.end, end: self.target.end }.of(buf);
        str::from_utf8(query.get(1..).unwrap_or_default()).unwrap_or_default()
    }
}

pub(super) fn content_length(value: &[u8]) -> Option<u64> {
    Raw(value).as_u64().filter(|length| length >> 60 == 0)
}

fn has_blank_line(bytes: &[u8]) -> bool {
    memchr_iter(b'\n', bytes).any(|at| matches!(bytes[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

/// Asks for more bytes, unless the head has already reached its limit.
fn incomplete(buf: &[u8]) -> Result<Option<Head>, HttpError> {
    if buf.len() < MAX_HEAD {
        return Ok(None);
    }
    refuse(431, "the request's head is larger than 64 KiB")
}

/// Gives httparse's error a status and a message. `request` holds what was read before it.
#[cold]
fn malformed<T>(error: httparse::Error, request: &Request, buf: &[u8]) -> Result<T, HttpError> {
    use httparse::Error::{HeaderName, HeaderValue, NewLine, TooManyHeaders, Version};
    const BAD_NAME: &str = "a header's name is malformed, or its line is folded";
    let from_version = match request.path {
        Some(target) => &buf[span_in(buf, target.as_bytes()).end as usize + 1..],
        None => &[],
    };
    let after_version = from_version.get("HTTP/1.1".len()..).unwrap_or_default();
    match error {
        TooManyHeaders => refuse(431, "the request has more than 256 headers"),
        HeaderName => refuse(400, BAD_NAME),
        HeaderValue => refuse(400, "a header's value has a control character"),
        // The request line ended well, so a later line begins with a bare CR.
        NewLine if matches!(after_version, [b'\r', b'\n', ..] | [b'\n', ..]) => {
            refuse(400, BAD_NAME)
        }
        Version if from_version.starts_with(b"HTTP/") => {
            refuse(505, "only HTTP/1.1 and 1.0 are served")
        }
        // These two bytes begin a TLS handshake.
        _ if buf.starts_with(&[0x16, 3]) => refuse(400, "this port serves http, not https"),
        _ => refuse(400, "the request line is malformed"),
    }
}

/// Where `part`, which must be a slice of `buf`, lies in it.
fn span_in(buf: &[u8], part: &[u8]) -> Span {
    let start = part.as_ptr().addr() - buf.as_ptr().addr();
    Span { start: start as u32, end: (start + part.len()) as u32 }
}

/// Checks the target and the headers of a complete `request`. `buf` is exactly its head.
fn interpret(request: &Request, buf: &[u8]) -> Result<Option<Head>, HttpError> {
    let span = |part| span_in(buf, part);
    let method = request.method.unwrap_or_default().as_bytes();
    let target = request.path.unwrap_or_default().as_bytes();
    let http11 = request.version == Some(1);
    let verb = match method {
        b"POST" => Verb::Post,
        b"GET" => Verb::Get,
        b"HEAD" => Verb::Head,
        b"DELETE" => Verb::Delete,
        b"OPTIONS" => Verb::Options,
        _ => Verb::Other,
    };
    let Some((authority, path)) = split_target(verb, target) else {
        return refuse(400, "the request's target is neither a path nor an http URL");
    };
    let mut known = [Span::default(); KNOWN_HEADERS];
    let (mut length, mut trace) = (Span::default(), Span::default());
    let (mut framing, mut close, mut keep) = (None, false, http11);
    let (mut expect_continue, mut forwarded, mut has_repeats) = (false, false, false);
    for &httparse::Header { name, value } in request.headers.iter() {
        match header_kind(name.as_bytes()) {
            Kind::Known(header) => match &mut known[header as usize] {
                first if first.end == 0 => *first = span(value),
                first if first.of(buf) == value || header == Header::Accept => has_repeats = true,
                _ => return refuse(400, given_twice(header)),
            },
            Kind::ContentLength | Kind::TransferEncoding if framing.is_some() => {
                return refuse(400, "more than one Content-Length or Transfer-Encoding is given");
            }
            Kind::ContentLength => match content_length(value) {
                Some(count) => (framing, length) = (Some(Framing::Length(count)), span(value)),
                None if !value.is_empty() && value.iter().all(u8::is_ascii_digit) => {
                    return refuse(413, "Content-Length is too large");
                }
                None => return refuse(400, "Content-Length is not a number"),
            },
            Kind::TransferEncoding if !http11 => {
                return refuse(400, "HTTP/1.0 has no chunked bodies");
            }
            Kind::TransferEncoding if value.eq_ignore_ascii_case(b"chunked") => {
                framing = Some(Framing::Chunked);
            }
            Kind::TransferEncoding if value.is_empty() => {
                return refuse(400, "Transfer-Encoding is empty, or its line is folded");
            }
            Kind::TransferEncoding => {
                return refuse(501, "the only Transfer-Encoding served is chunked");
            }
            Kind::Connection if value == b"keep-alive" => keep = true,
            Kind::Connection => {
                for option in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                    close |= option.eq_ignore_ascii_case(b"close");
                    keep |= option.eq_ignore_ascii_case(b"keep-alive");
                }
            }
            Kind::Expect if value.eq_ignore_ascii_case(b"100-continue") => expect_continue = http11,
            Kind::Expect if value.is_empty() => {}
            Kind::Expect => return refuse(417, "the only Expect served is 100-continue"),
            Kind::Forwarded => forwarded = true,
            Kind::Trace => trace = span(value),
            Kind::Other => {}
        }
    }
    if let Some(authority) = authority {
        // RFC 9112, 3.2.2: the target's host stands in for the header.
        known[Header::Host as usize] = span(authority);
    }
    Ok(Some(Head {
        verb,
        method: span(method),
        target: span(target),
        len: buf.len(),
        framing: framing.unwrap_or(Framing::Length(0)),
        http11,
        keep_alive: keep && !close,
        expect_continue,
        forwarded,
        path: span(path),
        length,
        trace,
        has_repeats,
        known,
    }))
}

/// Splits a target into its authority, if it is in absolute form, and its path. Any other target
/// gives `None`: appended to an upstream's URL, it could change the host.
fn split_target(verb: Verb, target: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let until = |text: &[u8], end| text.iter().position(|&byte| byte == end).unwrap_or(text.len());
    let before_query = &target[..until(target, b'?')];
    if target.starts_with(b"/") || target == b"*" && verb == Verb::Options {
        return Some((None, before_query));
    }
    let rest = [&b"http://"[..], b"https://"].into_iter().find_map(|scheme| {
        let (start, rest) = before_query.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    })?;
    let (authority, path) = rest.split_at(until(rest, b'/'));
    Some((Some(authority), path))
}

/// What the parser does with a header.
#[derive(Clone, Copy)]
enum Kind {
    Known(Header),
    ContentLength,
    TransferEncoding,
    Connection,
    Expect,
    Forwarded,
    Trace,
    Other,
}

#[inline(always)]
fn header_kind(name: &[u8]) -> Kind {
    // Compares four bytes at a time, with bit 0x20 set to ignore case. That is exact because
    // httparse allows only token bytes, and none but a capital letter changes into a letter or `-`.
    #[inline(always)]
    fn is<const N: usize>(name: &[u8], lower: &[u8; N]) -> bool {
        let word = |bytes: &[u8; N], at: usize| {
            u32::from_ne_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
        };
        name.first_chunk().is_some_and(|name| {
            let mut starts = (0..N.div_ceil(4)).map(|index| (4 * index).min(N - 4));
            starts.all(|at| word(name, at) | 0x2020_2020 == word(lower, at))
        })
    }
    match name.len() {
        4 if is(name, b"host") => Kind::Known(Header::Host),
        6 if is(name, b"accept") => Kind::Known(Header::Accept),
        6 if is(name, b"origin") => Kind::Known(Header::Origin),
        6 if is(name, b"expect") => Kind::Expect,
        8 if is(name, b"mcp-name") => Kind::Known(Header::McpName),
        9 if is(name, b"x-api-key") => Kind::Known(Header::ApiKey),
        9 if is(name, b"forwarded") => Kind::Forwarded,
        10 if is(name, b"mcp-method") => Kind::Known(Header::McpMethod),
        10 if is(name, b"connection") => Kind::Connection,
        11 if is(name, b"traceparent") => Kind::Trace,
        12 if is(name, b"content-type") => Kind::Known(Header::ContentType),
        13 if is(name, b"authorization") => Kind::Known(Header::Authorization),
        14 if is(name, b"content-length") => Kind::ContentLength,
        14 if is(name, b"mcp-session-id") => Kind::Known(Header::SessionId),
        16 if is(name, b"content-encoding") => Kind::Known(Header::ContentEncoding),
        17 if is(name, b"transfer-encoding") => Kind::TransferEncoding,
        20 if is(name, b"mcp-protocol-version") => Kind::Known(Header::ProtocolVersion),
        _ if is(name, b"x-forwarded-") => Kind::Forwarded,
        _ => Kind::Other,
    }
}

fn given_twice(header: Header) -> &'static str {
    match header {
        Header::Host => "Host is given twice",
        Header::Origin => "Origin is given twice",
        Header::Accept => "Accept is given twice",
        Header::ContentType => "Content-Type is given twice",
        Header::ContentEncoding => "Content-Encoding is given twice",
        Header::Authorization => "Authorization is given twice",
        Header::ApiKey => "X-API-Key is given twice",
        Header::SessionId => "Mcp-Session-Id is given twice",
        Header::ProtocolVersion => "MCP-Protocol-Version is given twice",
        Header::McpMethod => "Mcp-Method is given twice",
        Header::McpName => "Mcp-Name is given twice",
    }
}
