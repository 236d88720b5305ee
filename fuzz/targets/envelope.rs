//! An envelope's head ends at the same place however it arrives, and is written again as the same
//! head, in well-formed HTTP. The first byte of the input is the size of the pieces.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use memchr::memmem;
use wire::envelope::{MAX_HEAD, Request, Response, head_len};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size @ 1..=255, input @ ..] = input else { return };
    // Writing adds a space and a CR to a line, which could pass the limit on a head.
    if input.len() > MAX_HEAD / 2 {
        return;
    }
    for start in ["", "HTTP/1.1 200 OK\r\n", "GET http://h/ HTTP/1.1\r\n"] {
        check(&[start.as_bytes(), input].concat(), usize::from(*size));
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
