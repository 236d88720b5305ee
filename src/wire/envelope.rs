//! One HTTP exchange over a process's stdin and stdout.
//!
//! The caller writes a [`Request`] and its body to the program's stdin, and closes it. The program
//! writes a [`Response`] and its body to stdout, and exits 0. Bodies have no framing: end of file
//! ends them. This is the transport-delegate contract of the `brazen` crate, and
//! standpipe-envelope(7) gives it in full.
//!
//! The codec does no I/O and keeps no state, and an [`Error`] never quotes its input, which may
//! hold credentials.
//!
//! ```
//! use standpipe::envelope::{Headers, Request, Response};
//!
//! let mut headers = Headers::default();
//! headers.push("Accept", "text/plain");
//! let request = Request { method: "GET".into(), url: "https://example.com/a".into(), headers };
//! assert_eq!(request.render()?, b"GET https://example.com/a HTTP/1.1\r\nAccept: text/plain\r\n\r\n");
//!
//! let output = b"HTTP/2 429\nretry-after: 7\n\nslow down";
//! assert_eq!(Response::parse(&output[..20])?, None);
//! let (response, body_start) = Response::parse(output)?.expect("the head is whole");
//! assert_eq!(response.status, 429);
//! assert_eq!(response.headers.get("Retry-After"), Some(&b"7"[..]));
//! assert_eq!(&output[body_start..], b"slow down");
//! # Ok::<(), standpipe::envelope::Error>(())
//! ```

use std::collections::HashSet;

use super::http::{is_token, is_value_byte, phrase};

#[cfg(test)]
mod tests;

/// The most bytes that a head may have, its blank line included.
pub const MAX_HEAD: usize = 64 * 1024;

/// Why a head cannot be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No blank line comes within [`MAX_HEAD`] bytes.
    #[error("the head is longer than 64 KiB")]
    TooLarge,
    /// The first line is not a method, an absolute URL and a version.
    #[error("the request line is not METHOD ABSOLUTE-URL HTTP/1.1")]
    RequestLine,
    /// The first line's second word is not a number from 100 to 999.
    #[error("the response has no status line")]
    StatusLine,
    /// A header's name is not a token, or its value holds a control character.
    #[error("a header is not Name: value")]
    Header,
}

/// Headers in their order and spelling, repeats included. No `Debug` output shows a value.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Vec<(String, Vec<u8>)>);

impl Headers {
    /// Appends one header.
    pub fn push(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        self.0.push((name.into(), value.into()));
    }

    /// The value of the first header with this name, whatever its case.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    /// Removes every header with this name, whatever its case.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(found, _)| !found.eq_ignore_ascii_case(name));
    }

    /// Removes the headers that describe one connection, and those that `Connection` lists
    /// (RFC 9110, section 7.6.1).
    pub fn remove_hop_by_hop(&mut self) {
        const ALWAYS: [&str; 9] = [
            "connection",
            "keep-alive",
            "proxy-authenticate",
            "proxy-authorization",
            "proxy-connection",
            "te",
            "trailer",
            "transfer-encoding",
            "upgrade",
        ];
        let listed: HashSet<Vec<u8>> = self
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case("connection"))
            .flat_map(|(_, value)| value.split(|&byte| byte == b','))
            .map(|name| name.trim_ascii().to_ascii_lowercase())
            .collect();
        self.0.retain(|(name, _)| {
            let name = name.to_ascii_lowercase();
            !ALWAYS.contains(&name.as_str()) && !listed.contains(name.as_bytes())
        });
    }

    fn render_after(&self, first_line: String) -> Result<Vec<u8>, Error> {
        let mut out = first_line.into_bytes();
        for (name, value) in self.iter() {
            if !is_token(name.as_bytes()) || !is_value(value) {
                return Err(Error::Header);
            }
            out.extend([b"\r\n", name.as_bytes(), b": ", value].concat());
        }
        out.extend_from_slice(b"\r\n\r\n");
        Ok(out)
    }
}

impl<N: Into<String>, V: Into<Vec<u8>>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Headers {
        Headers(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl std::fmt::Debug for Headers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

/// The head that a program reads from its stdin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Any token, such as `POST`.
    pub method: String,
    /// Absolute, such as `https://example.com/a?b`.
    pub url: String,
    /// Exactly what is sent: nothing is added, not even `Host` or `Content-Length`.
    pub headers: Headers,
}

impl Request {
    /// The head's bytes, its blank line included. Fails rather than let a field end its line.
    pub fn render(&self) -> Result<Vec<u8>, Error> {
        if !is_token(self.method.as_bytes()) || !is_absolute(&self.url) {
            return Err(Error::RequestLine);
        }
        self.headers.render_after(format!("{} {} HTTP/1.1", self.method, self.url))
    }

    /// Reads the head from however many bytes have arrived, and gives the offset of the body.
    /// `None` asks for more. A malformed header is an error: the request would change without it.
    pub fn parse(input: &[u8]) -> Result<Option<(Request, usize)>, Error> {
        let Some(len) = head_len(input, 0)? else { return Ok(None) };
        let (first, lines) = split(&input[..len]);
        let first = str::from_utf8(first).map_err(|_| Error::RequestLine)?;
        let [method, url, version] = first.split_ascii_whitespace().collect::<Vec<_>>()[..] else {
            return Err(Error::RequestLine);
        };
        if !is_token(method.as_bytes()) || !is_absolute(url) || !version.starts_with("HTTP/") {
            return Err(Error::RequestLine);
        }
        let headers = lines.map(header).collect::<Option<_>>().ok_or(Error::Header)?;
        Ok(Some((Request { method: method.into(), url: url.into(), headers }, len)))
    }
}

/// The head that a program writes to its stdout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    /// From 100 to 999.
    pub status: u16,
    /// `Content-Length` and `Transfer-Encoding` among them say nothing of where the body ends.
    pub headers: Headers,
}

impl Response {
    /// The head's bytes, its blank line included. Fails rather than let a field end its line.
    pub fn render(&self) -> Result<Vec<u8>, Error> {
        if !(100..=999).contains(&self.status) {
            return Err(Error::StatusLine);
        }
        let phrase = phrase(self.status);
        self.headers.render_after(format!("HTTP/1.1 {} {phrase}", self.status))
    }

    /// Reads the head from however many bytes have arrived, and gives the offset of the body.
    /// `None` asks for more. The status is the first line's second word, so `HTTP/1.0 429` and
    /// `HTTP/2 200` both read. A line that is not a well-formed header is skipped.
    pub fn parse(output: &[u8]) -> Result<Option<(Response, usize)>, Error> {
        let Some(len) = head_len(output, 0)? else { return Ok(None) };
        let (first, lines) = split(&output[..len]);
        let word = first.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).nth(1);
        let Some(digits @ [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9']) = word else {
            return Err(Error::StatusLine);
        };
        let status = digits.iter().fold(0, |status, digit| status * 10 + u16::from(digit - b'0'));
        Ok(Some((Response { status, headers: lines.filter_map(header).collect() }, len)))
    }
}

/// The length of the head that `bytes` starts with: up to the first CRLFCRLF or LFLF.
///
/// The first `seen` bytes are not searched again. A reader that passes the length it had last
/// time, and parses once this gives `Some`, does linear work however the head is cut up.
pub fn head_len(bytes: &[u8], seen: usize) -> Result<Option<usize>, Error> {
    let window = &bytes[..bytes.len().min(MAX_HEAD)];
    let from = seen.min(window.len());
    let end = memchr::memchr_iter(b'\n', &window[from..])
        .map(|at| from + at + 1)
        .find(|&end| window[..end].ends_with(b"\n\n") || window[..end].ends_with(b"\r\n\r\n"));
    match end {
        None if window.len() == MAX_HEAD => Err(Error::TooLarge),
        end => Ok(end),
    }
}

/// The first line, and the others that are not blank.
fn split(head: &[u8]) -> (&[u8], impl Iterator<Item = &[u8]>) {
    let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    (lines.next().unwrap_or_default(), lines.filter(|line| !line.is_empty()))
}

fn header(line: &[u8]) -> Option<(&str, &[u8])> {
    let colon = memchr::memchr(b':', line)?;
    let (name, value) = (line[..colon].trim_ascii(), line[colon + 1..].trim_ascii());
    (is_token(name) && is_value(value)).then_some((str::from_utf8(name).ok()?, value))
}

fn is_value(value: &[u8]) -> bool {
    value.iter().copied().all(is_value_byte)
}

fn is_absolute(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, rest)| is_token(scheme.as_bytes()) && !rest.is_empty())
        && !url.bytes().any(|byte| byte == b' ' || byte.is_ascii_control())
}
