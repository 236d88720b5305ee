//! A request's head: where its parts lie, and how its body is framed. Nothing is allocated, and
//! no policy is applied: whether a Host is needed or welcome is for `access` to say.

use super::syntax::{self, RequestLine, Stop};
use super::{HttpError, MAX_HEAD, refuse};
use crate::wire::{Raw, Span};

const MAX_HEADERS: usize = 256;
const KNOWN: usize = Header::McpName as usize + 1;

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

/// A header whose place is noted.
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

/// Its spans are into the buffer that it was parsed from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub verb: Verb,
    pub method: Span,
    pub target: Span,
    /// The head's bytes, with the blank line that ends it.
    pub len: usize,
    pub framing: Framing,
    pub http11: bool,
    pub keep_alive: bool,
    pub expect_continue: bool,
    /// There is a `Forwarded` or an `X-Forwarded-*` header.
    pub forwarded: bool,
    path: Span,
    /// The value of Content-Length. It ends at 0 if there is none.
    pub(super) length: Span,
    /// No value ends at 0, so that stands for an absent one.
    known: [Span; KNOWN],
}

impl Head {
    /// The head that `buf` begins with, or `None` until it is whole. `seen` is how much of `buf`
    /// gave `None` last time, so that a head sent a byte at a time costs linear time.
    pub fn parse(buf: &[u8], seen: usize) -> Result<Option<Head>, HttpError> {
        let buf = &buf[..buf.len().min(MAX_HEAD)];
        // Some clients send a CRLF after a body. Each blank line would cost a parse, so few may.
        if buf.iter().take(5).take_while(|byte| matches!(byte, b'\r' | b'\n')).count() == 5 {
            return refuse(400, "blank lines come before the request line");
        }
        if seen != 0 && !has_blank_line(&buf[seen.min(buf.len()).saturating_sub(2)..]) {
            return stopped(buf, Stop::Partial);
        }
        read(buf)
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
        let mut rest = &buf[..self.len];
        let _ = syntax::request_line(&mut rest);
        std::iter::from_fn(move || {
            let (name, value) = syntax::header(&mut rest).ok()??;
            Some((str::from_utf8(name).ok()?, value))
        })
    }

    /// The target's path, not decoded. It begins with `/`, unless it is the `*` of `OPTIONS *`.
    #[inline]
    pub fn path<'b>(&self, buf: &'b [u8]) -> &'b str {
        match self.path.of(buf) {
            b"" => "/",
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

fn has_blank_line(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes)
        .any(|at| matches!(bytes[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

#[cold]
fn stopped(buf: &[u8], stop: Stop) -> Result<Option<Head>, HttpError> {
    match stop {
        Stop::Partial if buf.len() < MAX_HEAD => Ok(None),
        Stop::Partial => refuse(431, "the request's head is larger than 64 KiB"),
        Stop::Name => refuse(400, "a header's name is malformed, or its line is folded"),
        Stop::Value => refuse(400, "a header's value has a control character"),
        Stop::Version => refuse(505, "only HTTP/1.1 and 1.0 are served"),
        _ if buf.starts_with(&[0x16, 3]) => refuse(400, "this port serves http, not https"),
        Stop::RequestLine => refuse(400, "the request line is malformed"),
    }
}

fn read(buf: &[u8]) -> Result<Option<Head>, HttpError> {
    let span = |part: &[u8]| {
        let start = part.as_ptr().addr() - buf.as_ptr().addr();
        Span { start: start as u32, end: (start + part.len()) as u32 }
    };
    let mut rest = buf;
    let RequestLine { method, target, http11 } = match syntax::request_line(&mut rest) {
        Ok(line) => line,
        Err(stop) => return stopped(buf, stop),
    };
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
    let (mut known, mut length) = ([Span::default(); KNOWN], Span::default());
    let (mut framing, mut close, mut keep) = (None, false, http11);
    let (mut expect_continue, mut forwarded, mut count) = (false, false, 0);
    loop {
        let (name, value) = match syntax::header(&mut rest) {
            Ok(Some(header)) => header,
            Ok(None) => break,
            Err(stop) => return stopped(buf, stop),
        };
        count += 1;
        if count > MAX_HEADERS {
            return refuse(431, "the request has more than 256 headers");
        }
        match role(name) {
            Role::Known(header) => match &mut known[header as usize] {
                first if first.end == 0 => *first = span(value),
                first if first.of(buf) == value || header == Header::Accept => {}
                _ => return refuse(400, given_twice(header)),
            },
            Role::Length | Role::Coding if framing.is_some() => {
                return refuse(400, "more than one Content-Length or Transfer-Encoding is given");
            }
            Role::Length => match Raw(value).as_u64().filter(|length| length >> 60 == 0) {
                Some(count) => (framing, length) = (Some(Framing::Length(count)), span(value)),
                None if !value.is_empty() && value.iter().all(u8::is_ascii_digit) => {
                    return refuse(413, "Content-Length is too large");
                }
                None => return refuse(400, "Content-Length is not a number"),
            },
            Role::Coding if !http11 => return refuse(400, "HTTP/1.0 has no chunked bodies"),
            Role::Coding if value.eq_ignore_ascii_case(b"chunked") => {
                framing = Some(Framing::Chunked);
            }
            Role::Coding if value.is_empty() => {
                return refuse(400, "Transfer-Encoding is empty, or its line is folded");
            }
            Role::Coding => return refuse(501, "the only Transfer-Encoding served is chunked"),
            Role::Connection if value == b"keep-alive" => keep = true,
            Role::Connection => {
                for option in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                    close |= option.eq_ignore_ascii_case(b"close");
                    keep |= option.eq_ignore_ascii_case(b"keep-alive");
                }
            }
            Role::Expect if value.eq_ignore_ascii_case(b"100-continue") => expect_continue = http11,
            Role::Expect if value.is_empty() => {}
            Role::Expect => return refuse(417, "the only Expect served is 100-continue"),
            Role::Forwarded => forwarded = true,
            Role::None => {}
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
        len: buf.len() - rest.len(),
        framing: framing.unwrap_or(Framing::Length(0)),
        http11,
        keep_alive: keep && !close,
        expect_continue,
        forwarded,
        path: span(path),
        length,
        known,
    }))
}

/// The authority, if the target is in absolute form, and the path. No other text passes for a
/// path: put after an upstream's URL, it could change the host.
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

#[derive(Clone, Copy)]
enum Role {
    Known(Header),
    Length,
    Coding,
    Connection,
    Expect,
    Forwarded,
    None,
}

#[inline(always)]
fn role(name: &[u8]) -> Role {
    // A name is a token, in which only a letter's other case differs from it by this bit alone.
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
        4 if is(name, b"host") => Role::Known(Header::Host),
        6 if is(name, b"accept") => Role::Known(Header::Accept),
        6 if is(name, b"origin") => Role::Known(Header::Origin),
        6 if is(name, b"expect") => Role::Expect,
        8 if is(name, b"mcp-name") => Role::Known(Header::McpName),
        9 if is(name, b"x-api-key") => Role::Known(Header::ApiKey),
        9 if is(name, b"forwarded") => Role::Forwarded,
        10 if is(name, b"mcp-method") => Role::Known(Header::McpMethod),
        10 if is(name, b"connection") => Role::Connection,
        12 if is(name, b"content-type") => Role::Known(Header::ContentType),
        13 if is(name, b"authorization") => Role::Known(Header::Authorization),
        14 if is(name, b"content-length") => Role::Length,
        14 if is(name, b"mcp-session-id") => Role::Known(Header::SessionId),
        16 if is(name, b"content-encoding") => Role::Known(Header::ContentEncoding),
        17 if is(name, b"transfer-encoding") => Role::Coding,
        20 if is(name, b"mcp-protocol-version") => Role::Known(Header::ProtocolVersion),
        _ if is(name, b"x-forwarded-") => Role::Forwarded,
        _ => Role::None,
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
