//! An envelope's head ends at the same place however it arrives, and is written again as the same
//! head, in well-formed HTTP. Whatever a child prints, its client gets one well-formed response.
//! The first byte of the input is the size of the pieces.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/front/envelope/heads.rs"]
mod front;
#[allow(dead_code, unused_imports)]
#[path = "../../src/mcp/mod.rs"]
mod mcp;
mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use memchr::memmem;
use wire::envelope::{MAX_HEAD, Request, Response, head_len};
use wire::http::{Chunked, Head};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size @ 1..=255, input @ ..] = input else { return };
    // Writing adds a space and a CR to a line, which could pass the limit on a head.
    if input.len() > MAX_HEAD / 2 {
        return;
    }
    for start in ["", "HTTP/1.1 200 OK\r\n", "GET http://h/ HTTP/1.1\r\n"] {
        let (input, size) = ([start.as_bytes(), input].concat(), usize::from(*size));
        check(&input, size);
        to_child(&input);
        assert_eq!(to_client(&input, size), to_client(&input, input.len()));
    }
});

fn check(input: &[u8], size: usize) {
    let after = |blank: &str| Some(memmem::find(input, blank.as_bytes())? + blank.len());
    let end = after("\r\n\r\n").into_iter().chain(after("\n\n")).min();
    let slowly = (0..input.len())
        .step_by(size)
        .find_map(|seen| head_len(&input[..input.len().min(seen + size)], seen).unwrap());
    assert_eq!(slowly, end);

    if let Ok(Some((request, len))) = Request::parse(input) {
        assert_eq!(Some(len), end);
        let again = request.render().unwrap();
        assert_eq!(Request::parse(&again), Ok(Some((request, again.len()))));
    }
    if let Ok(Some((response, len))) = Response::parse(input) {
        assert_eq!(Some(len), end);
        let again = response.render().unwrap();
        let mut headers = vec![httparse::EMPTY_HEADER; response.headers.iter().count()];
        let mut theirs = httparse::Response::new(&mut headers);
        assert_eq!(theirs.parse(&again), Ok(httparse::Status::Complete(again.len())));
        assert_eq!(theirs.code, Some(response.status));
        assert!(response.headers.iter().eq(theirs.headers.iter().map(|h| (h.name, h.value))));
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
    let (response, used) = loop {
        let len = output.len().min(seen + size);
        let ended = len == output.len();
        match front::Response::start(&output[..len], seen, ended, &request, b"", b"", &mut out)
            .ok()?
        {
            Some(started) => break started,
            None => assert!(!ended && out.is_empty()),
        }
        seen = len;
    };
    for data in output[used..].chunks(size) {
        let rest = response.body(data, &mut out);
        out.extend(rest.concat());
    }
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
