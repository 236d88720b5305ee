use crate::wire::http::{Chunked, Framing, Head, Header, HttpError, MAX_HEAD, Verb, phrase};

/// The head of `request`, which must be the same when it arrives a byte at a time.
fn parse(request: &str) -> Result<Head, HttpError> {
    let buf = request.as_bytes();
    let whole = Head::parse(buf, 0).transpose().expect("the head is unfinished");
    let slowly = (1..=buf.len()).find_map(|len| Head::parse(&buf[..len], len - 1).transpose());
    assert_eq!(slowly.map(|h| h.map_err(|e| e.status)), Some(whole.clone().map_err(|e| e.status)));
    whole
}

fn post(headers: &str) -> String {
    format!("POST /mcp HTTP/1.1\r\n{headers}\r\n\r\n")
}

const KNOWN: [(Header, &str); 11] = [
    (Header::Host, "Host"),
    (Header::Origin, "Origin"),
    (Header::Accept, "Accept"),
    (Header::ContentType, "Content-Type"),
    (Header::ContentEncoding, "Content-Encoding"),
    (Header::Authorization, "Authorization"),
    (Header::ApiKey, "X-API-Key"),
    (Header::SessionId, "Mcp-Session-Id"),
    (Header::ProtocolVersion, "MCP-Protocol-Version"),
    (Header::McpMethod, "Mcp-Method"),
    (Header::McpName, "Mcp-Name"),
];

#[test]
fn any_beginning_of_a_good_head_asks_for_more() {
    let head = "POST /a?é HTTP/1.1\r\nA: b c\r\nX1:\t d \nE: \r\nF: g\r\n\r\n".as_bytes();
    for len in 0..head.len() {
        assert_eq!(Head::parse(&head[..len], 0), Ok(None));
    }
}

#[test]
fn known_headers_are_found_in_any_case_and_under_no_other_name() {
    for (header, name) in KNOWN {
        let get = |lines: String| {
            let request = post(&lines);
            let head = parse(&request).unwrap();
            let found = KNOWN.map(|(each, _)| head.get(request.as_bytes(), each).map(Vec::from));
            assert!(found.iter().flatten().count() <= 1);
            head.get(request.as_bytes(), header).map(Vec::from)
        };
        for name in [name.to_owned(), name.to_lowercase(), name.to_uppercase()] {
            assert_eq!(get(format!("{name}: \ta é \t")), Some("a é".into()));
            assert_eq!(get(format!("{name}:")), Some(vec![]));
        }
        assert_eq!(get(format!("{name}: a\r\n{name}:a")), Some("a".into()));
        assert_eq!(get(format!("{name}x: a\r\n{}_: a", &name[..name.len() - 1])), None);
        let twice = parse(&post(&format!("{name}: a\r\n{name}: b")));
        match header {
            Header::Accept => assert!(twice.is_ok()),
            _ => assert_eq!(twice.unwrap_err().message, format!("{name} is given twice")),
        }
    }
}

#[test]
fn all_headers_are_listed_in_order_and_the_body_is_left() {
    let request = "\r\nPUT /a:b HTTP/1.1\r\nB: x: y \r\na:\nB:\tz\r\n\r\nC: body";
    let head = parse(request).unwrap();
    let headers: Vec<_> = head.headers(request.as_bytes()).collect();
    assert_eq!(headers, [("B", &b"x: y"[..]), ("a", b""), ("B", b"z")]);
    assert_eq!(&request[head.len..], "C: body");
}

#[test]
fn the_request_line_gives_verb_path_and_query() {
    let cases = [
        ("GET", "/", Verb::Get, "/", "", "h"),
        ("POST", "/mcp?a=b?c", Verb::Post, "/mcp", "a=b?c", "h"),
        ("HEAD", "/é%20?", Verb::Head, "/é%20", "", "h"),
        ("OPTIONS", "*", Verb::Options, "*", "", "h"),
        ("DELETE", "HTTP://a:1/mcp?q", Verb::Delete, "/mcp", "q", "a:1"),
        ("PATCH", "https://a?q=/x", Verb::Other, "/", "q=/x", "a"),
        ("get", "//a/http://b", Verb::Other, "//a/http://b", "", "h"),
    ];
    for (method, target, verb, path, query, host) in cases {
        for lead in ["", "\r\n"] {
            let request = format!("{lead}{method} {target} HTTP/1.1\r\nHost: h\r\n\r\n");
            let (head, buf) = (parse(&request).unwrap(), request.as_bytes());
            assert_eq!(head.method.of(buf), method.as_bytes());
            assert_eq!(head.target.of(buf), target.as_bytes());
            assert_eq!((head.verb, head.path(buf), head.query(buf)), (verb, path, query));
            assert_eq!(head.get(buf, Header::Host), Some(host.as_bytes()));
        }
    }
}

#[test]
fn a_target_that_is_no_path_is_refused() {
    for target in ["?a", "mcp", "*", "@a/mcp", ".a/", "a:443", "ftp://a/", "http:/a", "http:?//a"] {
        let error = parse(&format!("GET {target} HTTP/1.1\r\n\r\n")).unwrap_err();
        assert_eq!(error.message, "the request's target is neither a path nor an http URL");
    }
}

#[test]
fn framing_is_read_or_refused() {
    let cases = [
        ("A: b", Ok(Framing::Length(0))),
        ("content-length: 012", Ok(Framing::Length(12))),
        ("Transfer-Encoding: Chunked", Ok(Framing::Chunked)),
        ("Content-Length: 1\r\nContent-Length: 1", Err(400)),
        ("Content-Length: 1, 1", Err(400)),
        ("Content-Length: +1", Err(400)),
        ("Content-Length: 0x1", Err(400)),
        ("Content-Length:", Err(400)),
        ("Content-Length : 1", Err(400)),
        ("Content-Length: 18446744073709551615", Err(413)),
        ("Content-Length: 99999999999999999999999", Err(413)),
        ("Content-Length: 0\r\nTransfer-Encoding: chunked", Err(400)),
        ("Transfer-Encoding: chunked\r\nContent-Length: 0", Err(400)),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", Err(400)),
        ("Transfer-Encoding:\r\n chunked", Err(400)),
        ("Transfer-Encoding: gzip, chunked", Err(501)),
        ("A: b\rContent-Length: 1", Err(400)),
        ("A: \0", Err(400)),
        ("Expect: more", Err(417)),
    ];
    for (headers, expected) in cases {
        let got = parse(&post(headers)).map(|head| head.framing).map_err(|error| error.status);
        assert_eq!(got, expected, "{headers:?}");
        assert!(got.err().is_none_or(|status| !phrase(status).is_empty()));
    }
}

#[test]
fn the_version_and_headers_set_the_flags() {
    // keep_alive, expect_continue, forwarded
    let cases = [
        (1, "A: b", (true, false, false)),
        (1, "Connection: TE, Close", (false, false, false)),
        (1, "Connection: close\r\nConnection: keep-alive", (false, false, false)),
        (0, "Expect: 100-continue", (false, false, false)),
        (0, "Connection: Keep-Alive", (true, false, false)),
        (1, "Expect: 100-Continue", (true, true, false)),
        (1, "Forwarded: for=a", (true, false, true)),
        (1, "X-Forwarded-Proto: https", (true, false, true)),
        (1, "x-forwarded-for:", (true, false, true)),
    ];
    for (minor, headers, expected) in cases {
        let head = parse(&format!("GET / HTTP/1.{minor}\r\n{headers}\r\n\r\n")).unwrap();
        assert_eq!(head.http11, minor == 1);
        assert_eq!((head.keep_alive, head.expect_continue, head.forwarded), expected, "{headers}");
    }
}

#[test]
fn what_is_not_http_1_is_refused_with_its_cause() {
    let cases = [
        ("PRI * HTTP/2.0\r\n\r\n", 505, "only HTTP/1.1 and 1.0 are served"),
        ("GET / HTTP/1.1 \r\n\r\n", 400, "the request line is malformed"),
        ("GET / HTTP/1.1\r\n\rA\n\n", 400, "a header's name is malformed, or its line is folded"),
        ("GET / HTTP/1.1\r\n A:\n\n", 400, "a header's name is malformed, or its line is folded"),
        ("GET / HTTP/1.1\r\nA: \x7f\r\n\r\n", 400, "a header's value has a control character"),
        ("GET /a b HTTP/1.1\r\n\r\n", 400, "the request line is malformed"),
        ("{\"jsonrpc\":\"2.0\"}\n\n", 400, "the request line is malformed"),
        ("\x16\x03\x01\x02\x00", 400, "this port serves http, not https"),
        ("\r\n\r\n\r\nGET / HTTP/1.1\r\n\r\n", 400, "blank lines come before the request line"),
        (
            "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
            400,
            "HTTP/1.0 has no chunked bodies",
        ),
    ];
    for (request, status, message) in cases {
        assert_eq!(parse(request), Err(HttpError { status, message }));
    }
}

#[test]
fn a_head_may_reach_its_limits_and_not_pass_them() {
    let sized = |len: usize| post(&format!("A: {}", "a".repeat(len - post("A: ").len()))) + "body";
    assert_eq!(parse(&sized(MAX_HEAD)).unwrap().len, MAX_HEAD);
    assert_eq!(parse(&sized(MAX_HEAD + 1)).unwrap_err().status, 431);
    assert!(parse(&post(&["A: b"; 256].join("\r\n"))).is_ok());
    assert_eq!(parse(&post(&["A: b"; 257].join("\r\n"))).unwrap_err().status, 431);
}

/// The body and what follows it, which must be the same however `stream` is split.
fn dechunk(stream: &str) -> Result<Option<(String, String)>, u16> {
    let decode = |size: usize| {
        let (mut chunked, mut buf, mut decoded) = (Chunked::default(), b"head".to_vec(), 4);
        let mut pieces = stream.as_bytes().chunks(size);
        while let Some(piece) = pieces.next() {
            buf.extend_from_slice(piece);
            if chunked.decode(&mut buf, &mut decoded).map_err(|error| error.status)? {
                buf.extend(pieces.flatten());
                let text = String::from_utf8(buf).unwrap();
                assert!(text.starts_with("head"));
                return Ok(Some((text[4..decoded].to_owned(), text[decoded..].to_owned())));
            }
            assert_eq!(buf.len(), decoded);
        }
        Ok(None)
    };
    let whole = decode(stream.len());
    (1..stream.len().min(20)).for_each(|size| assert_eq!(decode(size), whole, "{stream:?}"));
    whole
}

#[test]
fn chunks_lose_their_framing_and_the_next_request_is_kept() {
    let cases = [
        ("0\r\n\r\n", "", ""),
        ("1\r\na\r\n00A\r\n0\r\n\r\n56789\r\n0\r\n\r\nGET", "a0\r\n\r\n56789", "GET"),
        ("2 ; a=\"b;c\"\r\nab\r\n0;last\r\nSum: 1\r\nB: 2\r\n\r\n\r\n", "ab", "\r\n"),
    ];
    for (stream, body, rest) in cases {
        assert_eq!(dechunk(stream), Ok(Some((body.into(), rest.into()))));
    }
    assert_eq!(dechunk("1\r\na\r\n0\r\n"), Ok(None));
}

#[test]
fn chunks_that_could_be_read_two_ways_are_refused() {
    let sizes = ["\r\n", " 1\r\n", "+1\r\n", "0x1\r\n", "1 1\r\n", ";a\r\n"];
    let endings = ["1\na", "1\ra", "1;a\nb\r\n", "1\r\nab", "1\r\na\n", "0\r\n\n", "0\r\nA: b\n"];
    for stream in sizes.into_iter().chain(endings) {
        assert_eq!(dechunk(stream), Err(400), "{stream:?}");
    }
    assert_eq!(dechunk("10000000000000001\r\na"), Err(413));
    assert_eq!(dechunk(&"0".repeat(5000)), Err(400));
    assert_eq!(dechunk(&format!("1;{}", "a".repeat(5000))), Err(400));
    assert_eq!(dechunk(&format!("0\r\n{}", "A: b\r\n".repeat(11_000))), Err(431));
}

#[test]
fn a_chunk_announces_what_is_still_due() {
    let (mut chunked, mut buf, mut decoded) = (Chunked::default(), b"100\r\nabc".to_vec(), 0);
    assert_eq!(chunked.decode(&mut buf, &mut decoded), Ok(false));
    assert_eq!((decoded, chunked.announced()), (3, 253));
}
