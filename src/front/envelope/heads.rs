//! The heads and framing of `serve --envelope`: a client's request as its child reads it, and the
//! child's output as the client's response. Pure, and never quotes that output in an error.

use std::io::Write;

use crate::mcp::{Fault, Reason};
use crate::wire::envelope::{self, Headers, MAX_HEAD};
use crate::wire::http;

/// `curl -i` prints interim heads such as `100 Continue` before the real one.
const MAX_INTERIM: usize = 8;

/// `dropped` names the headers that carry the caller's credentials.
pub fn request_head(
    head: &http::Head,
    buf: &[u8],
    url: &str,
    upstream: bool,
    dropped: &[&str],
) -> Vec<u8> {
    let mut headers: Headers = head.headers(buf).collect();
    headers.remove_hop_by_hop();
    // We have met the expectation ourselves, and the body is already on its way.
    headers.remove("expect");
    for name in dropped.iter().copied().chain(upstream.then_some("host")) {
        headers.remove(name);
    }
    let mut out = head.method.of(buf).to_vec();
    out.push(b' ');
    // The URL holds the client's Host header, which must not add a word to the line.
    for byte in url.bytes() {
        if byte.is_ascii_graphic() {
            out.push(byte);
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
    out.extend_from_slice(b" HTTP/1.1\r\n");
    write_headers(&headers, &mut out);
    out.extend_from_slice(b"\r\n");
    out
}

/// A response whose head has been read. It never looks complete before [`Response::finish`].
pub struct Response {
    status: u16,
    keep_alive: bool,
    framing: Framing,
}

enum Framing {
    Chunked,
    /// For HTTP/1.0. Closing ends the body, so only a reset can abort it.
    UntilClose,
    /// The head is the whole response, so it waits for the child's exit.
    HeadOnly(Vec<u8>),
}

impl Response {
    /// Reads the child's head from all its `output` so far, of which `seen` bytes were given last
    /// time, and writes the client's, with the line `date` unless the child gave a Date. Gives the
    /// number of bytes used: the rest is body.
    pub fn start(
        output: &[u8],
        seen: usize,
        ended: bool,
        request: &http::Head,
        extra_headers: &[u8],
        date: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<(Response, usize)>, Fault> {
        let fault = |cause| Fault::new(Reason::BadReply, format!("the child's reply: {cause}"));
        let (envelope::Response { status, mut headers }, used) = match final_head(output, seen) {
            Ok(Some((head, _))) if head.status < 200 => {
                return Err(fault("the status is below 200".into()));
            }
            Ok(Some(found)) => found,
            Ok(None) if ended => return Err(fault("it ended before its head did".into())),
            Ok(None) => return Ok(None),
            Err(error) => return Err(fault(error.to_string())),
        };

        let head_request = matches!(request.verb, http::Verb::Head);
        headers.remove_hop_by_hop();
        // End of file ends the body, whatever length the child claims: it may have decompressed it.
        if !head_request {
            headers.remove("content-length");
        }
        // A browser refuses a CORS header that is given twice, and ours is the policy.
        for line in String::from_utf8_lossy(extra_headers).lines() {
            match line.split_once(':') {
                Some((name, _)) if !name.eq_ignore_ascii_case("vary") => headers.remove(name),
                _ => {}
            }
        }

        let keep_alive = request.keep_alive && request.http11;
        let mut head = format!("HTTP/1.1 {status} {}\r\n", http::phrase(status)).into_bytes();
        write_headers(&headers, &mut head);
        if headers.get("date").is_none() {
            head.extend_from_slice(date);
        }
        head.extend_from_slice(extra_headers);
        if !keep_alive {
            head.extend_from_slice(b"Connection: close\r\n");
        }
        let framing = if head_request || matches!(status, 204 | 304) {
            head.extend_from_slice(b"\r\n");
            Framing::HeadOnly(head)
        } else if request.http11 {
            out.extend([&head, &b"Transfer-Encoding: chunked\r\n\r\n"[..]].concat());
            Framing::Chunked
        } else {
            out.extend([&head, &b"\r\n"[..]].concat());
            Framing::UntilClose
        };
        Ok(Some((Response { status, keep_alive, framing }, used)))
    }

    /// Writes what precedes `data` to `out`, and gives what follows that: `data` is not copied.
    pub fn body<'a>(&self, data: &'a [u8], out: &mut Vec<u8>) -> [&'a [u8]; 2] {
        match self.framing {
            Framing::Chunked if !data.is_empty() => {
                let _ = write!(out, "{:x}\r\n", data.len());
                [data, b"\r\n"]
            }
            Framing::UntilClose => [data, b""],
            Framing::Chunked | Framing::HeadOnly(_) => [b"", b""],
        }
    }

    /// Only for a child that closed stdout and exited 0. Tells whether the connection may be kept.
    pub fn finish(self, out: &mut Vec<u8>) -> bool {
        match self.framing {
            Framing::Chunked => out.extend_from_slice(b"0\r\n\r\n"),
            Framing::UntilClose => {}
            Framing::HeadOnly(head) => out.extend(head),
        }
        self.keep_alive
    }

    pub fn status(&self) -> u16 {
        self.status
    }
}

/// The first head that is not interim, and where it ends.
fn final_head(
    output: &[u8],
    seen: usize,
) -> Result<Option<(envelope::Response, usize)>, envelope::Error> {
    if envelope::head_len(output, seen)?.is_none() {
        return Ok(None);
    }
    let window = &output[..output.len().min(MAX_HEAD)];
    let (mut used, mut interim) = (0, 0);
    while let Some((head, len)) = envelope::Response::parse(&window[used..])? {
        used += len;
        if head.status >= 200 || head.status == 101 || interim == MAX_INTERIM {
            return Ok(Some((head, used)));
        }
        interim += 1;
    }
    if window.len() == MAX_HEAD { Err(envelope::Error::TooLarge) } else { Ok(None) }
}

fn write_headers(headers: &Headers, out: &mut Vec<u8>) {
    for (name, value) in headers.iter() {
        for piece in [name.as_bytes(), b": ", value, b"\r\n"] {
            out.extend_from_slice(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GET: &str = "GET / HTTP/1.1\r\nHost: h\r\n\r\n";

    fn head(text: &str) -> http::Head {
        http::Head::parse(text.as_bytes(), 0).ok().flatten().expect("a valid head")
    }

    /// What the client gets before `finish` and from it, with the output given a byte at a time.
    fn respond(request: &str, extra: &str, output: &str) -> Result<(String, String, bool), Fault> {
        let (request, output, mut out) = (head(request), output.as_bytes(), Vec::new());
        for len in 1..=output.len() {
            let (so_far, ended) = (&output[..len], len == output.len());
            let started =
                Response::start(so_far, len - 1, ended, &request, extra.as_bytes(), b"", &mut out)?;
            if let Some((response, used)) = started {
                let rest = response.body(&output[used..], &mut out);
                out.extend(rest.concat());
                let mut last = Vec::new();
                let kept = response.finish(&mut last);
                let text = |bytes| String::from_utf8(bytes).unwrap();
                return Ok((text(out), text(last), kept));
            }
        }
        unreachable!("ended output gives a response or a fault")
    }

    #[test]
    fn the_child_reads_end_to_end_headers_in_order_and_no_credential() {
        let text = "PUT /a HTTP/1.1\r\nZ: 1\r\nHost: h\r\nConnection: x-hop\r\nX-Hop: 2\r\n\
                    Authorization: Bearer s\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\na: 3\r\n\r\n";
        let render = |url, upstream| {
            request_head(&head(text), text.as_bytes(), url, upstream, &["authorization"])
        };
        let got = render("http://h/a", false);
        assert_eq!(got, b"PUT http://h/a HTTP/1.1\r\nZ: 1\r\nHost: h\r\na: 3\r\n\r\n");
        let got = render("http://u/a b", true);
        assert_eq!(got, b"PUT http://u/a%20b HTTP/1.1\r\nZ: 1\r\na: 3\r\n\r\n");
    }

    #[test]
    fn only_finish_completes_a_response() {
        let output = "HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\nContent-Length: 2\nA: b\n\nhello";
        let chunked = "HTTP/1.1 200 OK\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n";
        let closing = "HTTP/1.1 200 OK\r\nA: b\r\nConnection: close\r\n\r\nhello";
        let bare = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nA: b\r\n\r\n";
        for (request, before, last, kept) in [
            (GET, chunked, "0\r\n\r\n", true),
            ("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", closing, "", false),
            ("HEAD / HTTP/1.1\r\nHost: h\r\n\r\n", "", bare, true),
        ] {
            assert_eq!(respond(request, "", output), Ok((before.into(), last.into(), kept)));
        }
    }

    #[test]
    fn our_cors_headers_replace_the_childs() {
        let extra = "Access-Control-Allow-Origin: http://a\r\nVary: Origin\r\n";
        let output = "HTTP/1.1 204\naccess-control-allow-origin: *\nVary: Accept\n\n";
        let expected = format!("HTTP/1.1 204 No Content\r\nVary: Accept\r\n{extra}\r\n");
        assert_eq!(respond(GET, extra, output).unwrap().1, expected);
    }

    #[test]
    fn a_bad_head_is_a_502_that_quotes_nothing() {
        for (output, cause) in [
            ("secret\n\n".to_owned(), "the response has no status line"),
            ("HTTP/1.1 200\nsecret".to_owned(), "it ended before its head did"),
            ("secret".repeat(11_000), "the head is longer than 64 KiB"),
            ("HTTP/1.1 101\n\nsecret".to_owned(), "the status is below 200"),
            ("HTTP/1.1 100\n\n".repeat(20), "the status is below 200"),
        ] {
            let fault = respond(GET, "", &output).unwrap_err();
            assert_eq!((fault.status, fault.message), (502, format!("the child's reply: {cause}")));
        }
    }
}
