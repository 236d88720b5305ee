//! `serve --envelope` with children that keep the contract.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::mock::Mock;
use crate::support::*;
use crate::{DELEGATE, OK, READ_HEAD, SECRET, gate, pid_in, serve};

const HELLO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/envelope/hello.sh");

/// A script whose response's body is all that it read.
fn mirror() -> String {
    format!("{OK}; exec cat")
}

#[test]
fn a_five_line_script_serves_any_method_and_path_on_one_connection() {
    let gateway = Sandbox::new().serve(&["--envelope", "--", HELLO]);
    let mut conn = gateway.connect();
    for (method, path) in
        [("POST", "/a/b/?c=d"), ("PURGE", "/"), ("OPTIONS", "/x"), ("PUT", "/mcp")]
    {
        let mut response = conn.send(&gateway.request(method, path).body("shout"));
        response.assert_status(200);
        assert_eq!(response.header("content-type"), Some("text/plain"));
        assert_eq!(response.text(), format!("{method} {}\nSHOUT", gateway.url(path)));
        conn = response.into_conn();
    }
}

#[test]
fn the_child_reads_the_headers_in_order_less_hop_by_hop_and_the_callers_token() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, &["--token-file", &sandbox.write("tokens", SECRET)], &mirror());
    let host = gateway.host();
    let mut conn = gateway.connect();
    conn.write(format!(
        "POST /p?q HTTP/1.1\r\nz-First: 1\r\nHost: {host}\r\nAuthorization: Bearer {SECRET}\r\n\
         Connection: X-Hop\r\nX-Hop: 2\r\nTransfer-Encoding: chunked\r\nA: 3\r\nA: 4\r\n\r\n\
         2\r\nbo\r\n2\r\ndy\r\n0\r\n\r\n"
    ));
    let expected = format!(
        "POST http://{host}/p?q HTTP/1.1\r\nz-First: 1\r\nHost: {host}\r\nA: 3\r\nA: 4\r\n\r\nbody"
    );
    assert_eq!(conn.response().text(), expected);
    assert_eq!(gateway.get("/p").status, 401);
}

#[test]
fn a_credential_meant_for_the_upstream_passes() {
    let sandbox = Sandbox::new();
    let flags = [
        "--token-file",
        &sandbox.write("tokens", SECRET),
        "--upstream",
        "https://remote.invalid/v1",
    ];
    let gateway = serve(&sandbox, &flags, &mirror());
    let request = gateway.bearer(SECRET).request("GET", "/models?a=b").header("X-Key", "theirs");
    assert_eq!(
        request.send().text(),
        "GET https://remote.invalid/v1/models?a=b HTTP/1.1\r\nX-Key: theirs\r\n\r\n"
    );
}

#[test]
fn the_client_reads_the_childs_status_and_end_to_end_headers() {
    let head =
        r"HTTP/2 429\nRetry-After: 7\nKeep-Alive: x\nSet-Cookie: a\nContent-Length: 1\n\nslow down";
    let gateway = serve(&Sandbox::new(), &[], &format!("cat >/dev/null; printf '{head}'"));
    let mut response = gateway.get("/");
    response.assert_status(429);
    let headers = ["retry-after", "set-cookie", "keep-alive"].map(|name| response.header(name));
    assert_eq!(headers, [Some("7"), Some("a"), None]);
    assert_eq!(response.text(), "slow down");
}

#[test]
fn head_and_http_1_0_requests_get_the_framing_that_they_need() {
    let gateway = serve(&Sandbox::new(), &[], &format!("cat >/dev/null; {OK}; printf body"));
    for (start, end) in [("HEAD / HTTP/1.1", "\r\n\r\n"), ("GET / HTTP/1.0", "\r\n\r\nbody")] {
        let mut conn = gateway.connect();
        conn.write(format!("{start}\r\nHost: {}\r\nConnection: close\r\n\r\n", gateway.host()));
        let response = String::from_utf8(conn.rest()).unwrap();
        let lines = response.split_inclusive('\n').filter(|line| !line.starts_with("Date: "));
        assert_eq!(String::from_iter(lines), format!("HTTP/1.1 200 OK\r\nConnection: close{end}"));
    }
}

#[test]
fn expect_100_is_met_and_pipelined_requests_are_kept_apart() {
    let gateway = serve(&Sandbox::new(), &[], &format!("{READ_HEAD}; {}", mirror()));
    let post = |body: &str| gateway.request("POST", "/").body(body);
    let mut conn = gateway.connect();
    conn.write(post("first").header("Expect", "100-continue").head());
    let interim = conn.response();
    assert_eq!(interim.status, 100);
    let mut conn = interim.into_conn();
    conn.write([b"first", &post("second").bytes()[..]].concat());
    let mut first = conn.response();
    assert_eq!(first.text(), "first");
    assert_eq!(first.into_conn().response().text(), "second");
}

#[test]
fn the_response_streams_before_the_child_ends() {
    let sandbox = Sandbox::new();
    let script =
        format!("cat >/dev/null; {OK}; printf early; {}; printf late", gate(&sandbox, "go"));
    let gateway = serve(&sandbox, &[], &script);
    let mut response = gateway.get("/");
    assert_eq!(response.piece().unwrap(), b"early");
    sandbox.open("go");
    assert_eq!(response.piece().unwrap(), b"late");
    assert!(response.is_complete());
}

#[test]
fn a_body_past_every_buffer_and_max_message_streams_both_ways_at_once() {
    let gateway =
        serve(&Sandbox::new(), &["--max-message", "64KiB"], &format!("{READ_HEAD}; {}", mirror()));
    let body: Vec<u8> = (0..24 << 20).map(|at: u32| (at % 251) as u8).collect();
    let request = gateway.request("POST", "/").body(body.clone()).bytes();
    let mut socket = TcpStream::connect(gateway.host()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let reader = Conn::over(socket.try_clone().unwrap());
    let writer = std::thread::spawn(move || socket.write_all(&request));
    assert!(reader.response().bytes() == body);
    writer.join().unwrap().unwrap();
}

#[test]
fn a_child_may_answer_and_exit_without_reading_the_upload() {
    let gateway = serve(&Sandbox::new(), &[], r"read -r line; printf 'HTTP/1.1 413\n\ntoo big'");
    let mut socket = TcpStream::connect(gateway.host()).unwrap();
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    // Like most clients, this one reads nothing until it has sent everything.
    socket.write_all(&gateway.request("POST", "/").body(vec![b'x'; 16 << 20]).bytes()).unwrap();
    let mut response = Conn::socket(socket).response();
    assert_eq!((response.status, response.text()), (413, "too big".into()));
}

#[test]
fn a_client_that_does_not_read_holds_its_child_back_and_nobody_else() {
    let sandbox = Sandbox::new();
    let flood = "case $url in *flood) head -c 100000000 /dev/zero; touch flooded;; esac";
    let gateway = serve(&sandbox, &[], &format!("read -r _ url _; {OK}; {flood}"));
    let mut socket = TcpStream::connect(gateway.host()).unwrap();
    socket
        .write_all(&gateway.request("GET", "/flood").header("Connection", "close").bytes())
        .unwrap();
    (0..20).for_each(|_| assert!(gateway.get("/other").is_complete()));
    let mut received = std::io::copy(&mut (&socket).take(1 << 20), &mut std::io::sink()).unwrap();
    assert!(!sandbox.dir().join("flooded").exists());
    received += std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
    assert!(received > 100_000_000 && sandbox.dir().join("flooded").exists());
}

#[test]
fn the_pool_starts_ahead_and_what_a_child_wrote_early_is_kept() {
    let sandbox = Sandbox::new();
    let gateway = serve(
        &sandbox,
        &["--pool", "2"],
        &format!("{OK}; echo $$; echo $$ >>started; cat >/dev/null"),
    );
    let started = || std::fs::read_to_string(sandbox.path("started")).unwrap_or_default();
    wait_until("two children", || started().lines().count() == 2);
    let early = started();
    assert_contains(&early, &gateway.get("/").text());
    wait_until("a replacement", || started().lines().count() == 3);
}

#[test]
fn max_children_bounds_the_children_and_the_rest_wait_or_get_503() {
    let sandbox = Sandbox::new();
    let script = format!("cat >/dev/null; {OK}; {}", gate(&sandbox, "go"));
    let gateway = serve(&sandbox, &["--max-children", "2", "--max-queue", "1"], &script);
    let running = [gateway.get("/"), gateway.get("/")];
    let waiting = gateway.request("GET", "/").start();
    gateway.wait_status("queued", 1);
    let refused = gateway.get("/");
    assert_eq!((refused.status, refused.header("retry-after").is_some()), (503, true));
    assert_eq!(gateway.status()["servers"][0]["children"].as_array().unwrap().len(), 2);
    sandbox.open("go");
    for mut response in running.into_iter().chain([waiting.response()]) {
        assert!(response.status == 200 && response.is_complete());
    }
}

#[test]
fn a_config_file_mixes_envelope_servers_with_mcp_servers() {
    let sandbox = Sandbox::new();
    let servers = json!({
        "own": {"command": HELLO, "envelope": true},
        "up": {"command": HELLO, "envelope": true, "upstream": "https://remote.invalid/v1"},
        "mcp": sandbox.entry(&[]),
    });
    let gateway =
        sandbox.serve(&["--config", &sandbox.write("c.json", json!({"mcpServers": servers}))]);
    assert_eq!(
        gateway.get("/servers/own/a?b").text(),
        format!("GET {}\n", gateway.url("/servers/own/a?b"))
    );
    assert_eq!(gateway.get("/servers/up/a?b").text(), "GET https://remote.invalid/v1/a?b\n");
    let tools = gateway.legacy().tool_names();
    assert!(!tools.is_empty() && tools.iter().all(|name| name.starts_with("mcp__")), "{tools:?}");
}

#[test]
fn with_the_delegate_as_its_child_it_is_a_reverse_proxy() {
    let upstream = Mock::start(Some);
    let gateway =
        Sandbox::new().serve(&["--envelope", "--upstream", &upstream.url("/v1"), "--", DELEGATE]);
    let conn = gateway.request("POST", "/chat").body("question").start();
    let exchange = upstream.next();
    assert_eq!(
        (exchange.seen.target.as_str(), &exchange.seen.body[..]),
        ("/v1/chat", &b"question"[..])
    );
    assert_eq!(exchange.seen.header("host"), Some(&*upstream.address.to_string()));
    exchange.respond(201, "", "answer");
    let mut response = conn.response();
    assert_eq!((response.status, response.text()), (201, "answer".into()));
}

#[test]
fn sigterm_lets_a_response_finish_and_gives_no_spare_an_empty_request() {
    let sandbox = Sandbox::new();
    let script = format!(
        "if ! read -r line; then touch empty; fi; echo $$ >pid; {OK}; {}; printf done",
        gate(&sandbox, "go")
    );
    let gateway = serve(&sandbox, &[], &script);
    let mut response = gateway.get("/");
    let child = pid_in(&sandbox, "pid");
    gateway.process.signal(Signal::TERM);
    wait_until("the listener to close", || gateway.try_connect().is_err());
    sandbox.open("go");
    assert_eq!(response.text(), "done");
    assert_eq!(gateway.process.wait().code(), Some(0));
    assert!(!is_alive(child) && !sandbox.dir().join("empty").exists());
}
