//! An envelope's head survives being written again, and whatever a child prints, its client gets
//! one well-formed response. The first byte of the input is the size of the pieces.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/front/envelope.rs"]
mod front;
#[allow(dead_code, unused_imports)]
#[path = "../../src/mcp/mod.rs"]
mod mcp;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use wire::envelope::{Request, Response};
use wire::http::{Chunked, Head};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size @ 1..=255, input @ ..] = input else { return };
    for start in ["", "HTTP/1.1 200 OK\r\n", "GET http://h/ HTTP/1.1\r\n"] {
        let input = [start.as_bytes(), input].concat();
        round_trip(&input);
        to_child(&input);
        let whole = to_client(&input, input.len());
        assert_eq!(to_client(&input, usize::from(*size)), whole);
    }
});

fn round_trip(input: &[u8]) {
    // Writing adds a space and a CR to a line, which could pass the limit on a head.
    if input.len() > wire::envelope::MAX_HEAD / 2 {
        return;
    }
    if let Ok(Some((request, _))) = Request::parse(input) {
        let again = request.render().unwrap();
        assert_eq!(Request::parse(&again), Ok(Some((request, again.len()))));
    }
    if let Ok(Some((response, _))) = Response::parse(input) {
        let again = response.render().unwrap();
        assert_eq!(Response::parse(&again), Ok(Some((response, again.len()))));
    }
}

/// Any request that we accept is one that a child can read, less the caller's credential.
fn to_child(input: &[u8]) {
    let Ok(Some(head)) = Head::parse(input, 0) else { return };
    let url = format!("http://h/{}", head.path(input));
    let written = front::request_head(&head, input, &url, false, &["authorization"]);
    let (request, len) = Request::parse(&written).unwrap().unwrap();
    assert_eq!((request.method.as_bytes(), len), (head.method.of(input), written.len()));
    assert_eq!(request.headers.get("authorization"), None);
}

/// The response to a GET whose child printed `output`, with its chunks joined.
fn to_client(output: &[u8], size: usize) -> Option<Vec<u8>> {
    let request = Head::parse(b"GET / HTTP/1.1\r\n\r\n", 0).unwrap().unwrap();
    let (mut seen, mut out) = (0, Vec::new());
    let (mut response, used) = loop {
        let len = output.len().min(seen + size);
        let ended = len == output.len();
        match front::Response::start(&output[..len], seen, ended, &request, b"", &mut out).ok()? {
            Some(started) => break started,
            None => assert!(!ended && out.is_empty()),
        }
        seen = len;
    };
    output[used..].chunks(size).for_each(|data| response.body(data, &mut out));
    let status = response.status();
    response.finish(&mut out);

    let mut headers = vec![httparse::EMPTY_HEADER; used];
    let mut parsed = httparse::Response::new(&mut headers);
    let head_len = parsed.parse(&out).unwrap().unwrap();
    assert_eq!(parsed.code, Some(status));
    let count = |name| parsed.headers.iter().filter(|h| h.name.eq_ignore_ascii_case(name)).count();
    let has_body = !matches!(status, 204 | 304);
    assert_eq!((count("content-length"), count("transfer-encoding")), (0, usize::from(has_body)));
    let mut end = head_len;
    if has_body {
        assert_eq!(Chunked::default().decode(&mut out, &mut end), Ok(true));
        assert_eq!(out[head_len..end], output[used..]);
    }
    assert_eq!(out.len(), end);
    Some(out)
}
