//! A request's head reads the same however it arrives and whichever head came before it. Its list
//! of headers is httparse's, and its framing and routed headers agree with that list.
#![no_main]

mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use wire::http::{Framing, Head, Header, LastHead};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
    check(&[b"POST / HTTP/1.1\r\n", input, b"\r\n\r\n"].concat());
    check(&[b"POST / HTTP/1.1\r\nContent-Length: 1\r\n", input, b"\r\n\r\n"].concat());
    check(&[b"GET ", input, b" HTTP/1.0\r\n\r\n"].concat());
});

fn check(buf: &[u8]) {
    let mut last = LastHead::default();
    last.parse(b"POST / HTTP/1.1\r\nContent-Length: 12\r\n\r\n", 0).unwrap();
    assert_eq!(last.parse(buf, 0).map(Option::<&Head>::cloned), Head::parse(buf, 0));

    let slowly = (1..=buf.len()).find_map(|len| Head::parse(&buf[..len], len - 1).transpose());
    let head = match Head::parse(buf, 0) {
        Ok(Some(head)) => head,
        Ok(None) => return assert_eq!(slowly, None),
        // In pieces, a fault may be noticed only at the blank line.
        Err(_) => return assert!(!matches!(slowly, Some(Ok(_)))),
    };
    assert_eq!(slowly, Some(Ok(head.clone())));

    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut request = httparse::Request::new(&mut headers);
    assert_eq!(request.parse(buf), Ok(httparse::Status::Complete(head.len)));
    assert!(head.headers(buf).eq(request.headers.iter().map(|header| (header.name, header.value))));

    let target = str::from_utf8(head.target.of(buf)).unwrap();
    let (before, query) = target.split_once('?').unwrap_or((target, ""));
    assert_eq!(head.query(buf), query);
    assert!(head.path(buf) == before || before.contains("://"));
    assert!(head.path(buf).starts_with('/') || target == "*");

    let values = |wanted: &str| -> Vec<&[u8]> {
        let named = head.headers(buf).filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
        named.map(|(_, value)| value).collect()
    };
    let framing = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Framing::Length(0),
        ([length], []) => Framing::Length(str::from_utf8(length).unwrap().parse().unwrap()),
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") => Framing::Chunked,
        _ => panic!("ambiguous framing was accepted"),
    };
    assert_eq!(head.framing, framing);
    for (header, name) in [
        (Header::Origin, "origin"),
        (Header::Authorization, "authorization"),
        (Header::ApiKey, "x-api-key"),
        (Header::SessionId, "mcp-session-id"),
        (Header::ProtocolVersion, "mcp-protocol-version"),
        (Header::McpMethod, "mcp-method"),
        (Header::McpName, "mcp-name"),
    ] {
        let mut values = values(name);
        values.dedup();
        assert_eq!(values, Vec::from_iter(head.get(buf, header)));
    }
    assert!(head.headers(buf).all(|(_, value)| !value.iter().any(|byte| b"\r\n\0".contains(byte))));
}
