use super::*;

type Pairs = &'static [(&'static str, &'static str)];
type Parse<T> = fn(&[u8]) -> Result<Option<(T, usize)>, Error>;

/// A body that would end a head if it were searched.
const BODY: &str = "a\r\n\r\nb\n\n";

/// Every prefix short of the head asks for more, and every other gives `expected`.
fn check_every_split<T>(parse: Parse<T>, head: &str, expected: Result<T, Error>)
where
    T: Clone + PartialEq + std::fmt::Debug,
{
    let bytes = format!("{head}{BODY}").into_bytes();
    for cut in 0..=bytes.len() {
        if cut < head.len() {
            assert_eq!(parse(&bytes[..cut]), Ok(None), "{head:?} cut at {cut}");
            assert_eq!(head_len(&bytes, cut), Ok(Some(head.len())), "{head:?} after {cut}");
        } else {
            let whole = expected.clone().map(|parsed| Some((parsed, head.len())));
            assert_eq!(parse(&bytes[..cut]), whole, "{head:?} cut at {cut}");
        }
    }
}

fn response(status: u16, headers: Pairs) -> Response {
    Response { status, headers: headers.iter().copied().collect() }
}

fn request(method: &str, url: &str, headers: Pairs) -> Request {
    Request { method: method.into(), url: url.into(), headers: headers.iter().copied().collect() }
}

#[test]
fn a_response_head_reads_alike_at_every_split() {
    let date = &[("Retry-After", "Wed, 21 Oct 2026 07:28:00 GMT")];
    for (head, expected) in [
        ("HTTP/1.1 200 OK\r\n\r\n", Ok(response(200, &[]))),
        ("HTTP/1.0 429\n\n", Ok(response(429, &[]))),
        ("HTTP/2 200 \r\na: b\r\n\r\n", Ok(response(200, &[("a", "b")]))),
        ("Status:  404 Not Found\n\n", Ok(response(404, &[]))),
        ("HTTP/1.1 503\nRetry-After: Wed, 21 Oct 2026 07:28:00 GMT\n\n", Ok(response(503, date))),
        (
            "HTTP/1.1 200\r\nB:1\nA : 2 \r\nB:\n\n",
            Ok(response(200, &[("B", "1"), ("A", "2"), ("B", "")])),
        ),
        ("HTTP/1.1 200\r\n\n", Ok(response(200, &[]))),
        ("HTTP/1.1 200\n\r\na: b\n\n", Ok(response(200, &[("a", "b")]))),
        ("HTTP/1.1 200\nnoise\na b: c\nd: e\rf: g\nh: é\n\n", Ok(response(200, &[("h", "é")]))),
        ("\n\n", Err(Error::StatusLine)),
        ("200\n\n", Err(Error::StatusLine)),
        ("HTTP/1.1 OK\n\n", Err(Error::StatusLine)),
        ("HTTP/1.1 099\n\n", Err(Error::StatusLine)),
        ("HTTP/1.1 2000\n\n", Err(Error::StatusLine)),
        ("\nHTTP/1.1 200\n\n", Err(Error::StatusLine)),
        ("POST https://h/ HTTP/1.1\r\nAuthorization: x\r\n\r\n", Err(Error::StatusLine)),
    ] {
        check_every_split(Response::parse, head, expected);
    }
}

#[test]
fn a_request_head_reads_alike_at_every_split() {
    for (head, expected) in [
        ("GET https://h/a?b HTTP/1.1\r\n\r\n", Ok(request("GET", "https://h/a?b", &[]))),
        (
            "PURGE http://h HTTP/1.1\nX-b: 1:2\nA: \nX-b: 3\n\n",
            Ok(request("PURGE", "http://h", &[("X-b", "1:2"), ("A", ""), ("X-b", "3")])),
        ),
        ("GET /a HTTP/1.1\n\n", Err(Error::RequestLine)),
        ("GET /?to=http://h HTTP/1.1\n\n", Err(Error::RequestLine)),
        ("GET http://h\n\n", Err(Error::RequestLine)),
        ("GET http://h/a b HTTP/1.1\n\n", Err(Error::RequestLine)),
        ("GET http://h HTTP/1.1\nno colon\n\n", Err(Error::Header)),
        ("GET http://h HTTP/1.1\na: b\rc\n\n", Err(Error::Header)),
    ] {
        check_every_split(Request::parse, head, expected);
    }
}

#[test]
fn rendering_adds_nothing_and_keeps_order() {
    let request = request("POST", "https://h/v1", &[("b", "1"), ("A", "2"), ("b", "3")]);
    let got = request.render().unwrap();
    assert_eq!(got, b"POST https://h/v1 HTTP/1.1\r\nb: 1\r\nA: 2\r\nb: 3\r\n\r\n");
    assert_eq!(response(200, &[("a", "b")]).render().unwrap(), b"HTTP/1.1 200 OK\r\na: b\r\n\r\n");
}

#[test]
fn no_field_can_end_its_own_line() {
    assert_eq!(request("GET\n", "http://h", &[]).render(), Err(Error::RequestLine));
    assert_eq!(request("GET", "http://h/\r\na:b", &[]).render(), Err(Error::RequestLine));
    assert_eq!(request("GET", "http://h", &[("a", "b\n\n")]).render(), Err(Error::Header));
    assert_eq!(response(200, &[("a\r\nb", "c")]).render(), Err(Error::Header));
    assert_eq!(response(42, &[]).render(), Err(Error::StatusLine));
}

#[test]
fn a_head_may_fill_64_kib_and_no_more() {
    let head =
        |len: usize| format!("HTTP/1.1 200\na: {}\n\nbody", "x".repeat(len - 18)).into_bytes();
    assert_eq!(Response::parse(&head(MAX_HEAD)).unwrap().unwrap().1, MAX_HEAD);
    assert_eq!(Response::parse(&head(MAX_HEAD + 1)), Err(Error::TooLarge));
    assert_eq!(Response::parse(&head(MAX_HEAD + 1)[..MAX_HEAD]), Err(Error::TooLarge));
    assert_eq!(Response::parse(&head(MAX_HEAD + 1)[..MAX_HEAD - 1]), Ok(None));
}

#[test]
fn hop_by_hop_headers_include_those_that_connection_lists() {
    let all =
        &[("A", "1"), ("Connection", "close, X-Hop"), ("x-hop", "2"), ("TE", "x"), ("B", "3")];
    let mut response = response(200, all);
    response.headers.remove_hop_by_hop();
    assert_eq!(response.headers, [("A", "1"), ("B", "3")].into_iter().collect());
}

#[test]
fn debug_output_shows_no_header_value() {
    assert_eq!(format!("{:?}", response(200, &[("Set-Cookie", "s")]).headers), r#"["Set-Cookie"]"#);
}
