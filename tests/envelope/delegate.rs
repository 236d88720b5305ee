//! `standpipe-delegate`.

use std::process::Command;

use crate::mock::{Mock, closed_port, tls_gateway};
use crate::support::*;
use crate::{DELEGATE, SECRET};

/// A delegate that has been given its whole request.
fn start(request: impl AsRef<[u8]>, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Process {
    let mut command = Command::new(DELEGATE);
    adjust(command.env_clear());
    let process = Process::spawn(command);
    process.write(request);
    process.close_stdin();
    process
}

fn delegate(request: impl AsRef<[u8]>) -> Process {
    start(request, |command| command)
}

#[test]
fn it_adds_only_host_and_length_and_gives_the_body_unframed() {
    let server = Mock::start(Some);
    let process =
        delegate(format!("POST {} HTTP/1.1\r\nZ: 1\r\nA: 2\r\n\r\nbody", server.url("/p?q")));
    let exchange = server.next();
    let mut names: Vec<_> = exchange.seen.headers.iter().map(|(name, _)| name.as_str()).collect();
    names.retain(|name| !["host", "content-length"].contains(name));
    assert_eq!((exchange.seen.target.as_str(), names), ("/p?q", vec!["z", "a"]));
    assert_eq!(
        (exchange.seen.header("content-length"), &exchange.seen.body[..]),
        (Some("4"), &b"body"[..])
    );
    exchange.write("HTTP/1.1 429 X\r\nRetry-After: 7\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nno\n\r\n0\r\n\r\n");
    let ran = process.finish();
    assert_eq!(
        (ran.code, ran.stdout.as_str()),
        (Some(0), "HTTP/1.1 429 Too Many Requests\r\nretry-after: 7\r\n\r\nno\n")
    );
}

#[test]
fn any_method_passes_with_or_without_a_body() {
    let server = Mock::start(Some);
    for (method, body) in [
        ("GET", ""),
        ("GET", "query"),
        ("DELETE", "ids"),
        ("POST", ""),
        ("PURGE", ""),
        ("HEAD", ""),
    ] {
        let process = delegate(format!("{method} {} HTTP/1.1\n\n{body}", server.url("/")));
        let exchange = server.next();
        assert_eq!(
            (exchange.seen.method.as_str(), &exchange.seen.body[..]),
            (method, body.as_bytes())
        );
        assert_eq!(exchange.seen.header("transfer-encoding"), None);
        exchange.respond(204, "", "");
        assert_eq!(process.finish().code, Some(0));
    }
}

#[test]
fn a_large_body_streams_with_its_length_or_in_chunks() {
    let (server, body) = (Mock::start(Some), "0123456789".repeat(1 << 20));
    for header in [format!("Content-Length: {}\n", body.len()), String::new()] {
        let process = delegate(format!("PUT {} HTTP/1.1\n{header}\n{body}", server.url("/")));
        let exchange = server.next();
        assert_eq!(exchange.seen.header("transfer-encoding").is_some(), header.is_empty());
        assert!(exchange.seen.body == body.as_bytes());
        exchange.respond(204, "", "");
        assert_eq!(process.finish().code, Some(0));
    }
    let short =
        delegate(format!("PUT {} HTTP/1.1\nContent-Length: 99999999\n\n{body}", server.url("/")))
            .finish();
    assert_eq!(short.code, Some(69));
    assert_contains(short.stderr, "not its Content-Length");
}

#[test]
fn the_response_streams_and_a_cut_one_exits_69() {
    let server = Mock::start(Some);
    let process = delegate(format!("GET {} HTTP/1.1\n\n", server.url("/")));
    let exchange = server.next();
    exchange.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n");
    assert_eq!(
        [(); 3].map(|()| process.read_line().unwrap()),
        ["HTTP/1.1 200 OK\r", "\r", "first"]
    );
    drop(exchange);
    let ran = process.finish();
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, "the response was cut short");
}

#[test]
fn it_follows_no_redirect_and_retries_nothing() {
    let server = Mock::start(Some);
    let request = format!("GET {} HTTP/1.1\n\n", server.url("/"));
    let redirected = delegate(&request);
    server.next().respond(307, "Location: /other\r\n", "");
    assert_contains(
        redirected.finish().stdout,
        "HTTP/1.1 307 Temporary Redirect\r\nlocation: /other\r\n",
    );
    let dropped = delegate(&request);
    drop(server.next());
    assert_eq!(dropped.finish().code, Some(69));
    assert_eq!(server.seen("GET").len(), 2);
}

#[test]
fn a_failure_names_its_cause_and_nothing_of_the_request() {
    let (_held, closed) = closed_port();
    for (request, code, cause) in [
        (
            format!("GET http://{closed}/{SECRET} HTTP/1.1\nA: {SECRET}\n\n"),
            69,
            "connection refused",
        ),
        (format!("GET /{SECRET} HTTP/1.1\n\n"), 64, "the request line"),
        (format!("GET ftp://{closed}/{SECRET} HTTP/1.1\n\n"), 64, "must start with http"),
        (format!("GET http://{closed}/ HTTP/1.1\n{SECRET}\n\n"), 64, "a header is not"),
        (format!("GET http://{closed}/ HTTP/1.1\nA: {SECRET}"), 64, "ended before"),
        (
            format!("PUT http://{closed}/ HTTP/1.1\nContent-Length: 1\n\n{SECRET}"),
            64,
            "Content-Length",
        ),
    ] {
        let ran = delegate(&request).finish();
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(code), ""), "{request}");
        assert_contains(&ran.stderr, cause);
        assert!(!ran.stderr.contains(SECRET));
    }
}

#[test]
fn it_honours_the_callers_response_timeout() {
    let server = Mock::start(Some);
    let request = format!("GET {} HTTP/1.1\n\n", server.url("/"));
    let ran = start(request, |command| command.env("BZ_TRANSPORT_RESPONSE_TIMEOUT", "1")).finish();
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, "timeout");
}

#[test]
fn it_speaks_https_to_a_server_that_it_trusts() {
    let (_gateway, url, authority) = tls_gateway();
    let request = format!("GET {} HTTP/1.1\n\n", url.replace("/mcp", "/healthz"));
    assert_contains(
        start(&request, |command| command.args(["--ca-file", &authority])).finish().stdout,
        "HTTP/1.1 200 OK",
    );
    assert_contains(delegate(&request).finish().stderr, "certificate is not trusted");
}
