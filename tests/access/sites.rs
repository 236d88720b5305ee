//! Host, Origin, CORS, and being reachable from outside.

use std::os::unix::net::SocketAddr;

use crate::*;

#[test]
fn another_host_is_refused_by_the_flag_that_would_allow_it() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    for host in ["other.example", "localhost.other.example:80", "127.0.0.1@other.example"] {
        let response = echo(&client, "rebound").header("Host", host).send();
        assert_contains(refused(response, 403, "forbidden"), "--allow-host");
    }
    let absolute = echo(&client, "rebound").target("http://other.example/mcp");
    refused(absolute.send(), 403, "forbidden");
    for host in ["localhost", "LOCALHOST:8", "[::1]:8", "127.0.0.2"] {
        echo(&client, "local").header("Host", host).send().assert_status(200);
    }
    assert!(gateway.sandbox.frames("rebound").is_empty());
}

#[test]
fn listed_hosts_and_the_public_url_are_allowed() {
    let flags = ["--allow-host", "*.tunnel.example", "--public-url", "https://mcp.example/tools"];
    let gateway = guarded(&flags, &[]);
    let status = |host| initialize(&gateway.bearer(ANN)).header("Host", host).send().status;
    assert_eq!(["a.tunnel.example", "mcp.example", "other.example"].map(status), [200, 200, 403]);
}

#[test]
fn the_public_prefix_may_be_passed_on_or_removed() {
    let gateway = guarded(&["--public-url", "https://mcp.example/tools"], &[]);
    gateway.bearer(ANN).legacy().assert_served();
    gateway.bearer(ANN).at("/tools").legacy().assert_served();
    assert_eq!(gateway.get("/tools/healthz").status, 200);
    assert_eq!(gateway.get("/tools/status").status, 401);
}

#[test]
fn a_public_listener_answers_to_any_host() {
    let gateway = guarded(&["--listen", "0.0.0.0:0"], &[]);
    gateway.bearer(ANN).header("Host", "mcp.example").legacy().assert_served();
}

#[test]
fn another_origin_is_refused_on_every_route_even_with_a_token() {
    let gateway = guarded(&["--allow-origin", "https://app.example"], &[]);
    for origin in ["https://other.example", "http://app.example", "null"] {
        let page = gateway.bearer(ANN).header("Origin", origin);
        let preflight =
            page.request("OPTIONS", "/mcp").header("Access-Control-Request-Method", "POST");
        let reads = ["/sse", "/status", "/healthz"].map(|path| page.request("GET", path));
        for request in reads.into_iter().chain([initialize(&page), preflight]) {
            let response = request.send();
            assert_eq!(response.header("access-control-allow-origin"), None);
            assert_contains(refused(response, 403, "forbidden"), "--allow-origin");
        }
    }
}

#[test]
fn another_sites_image_or_link_reaches_no_unguarded_server() {
    let script = r"cat >/dev/null; printf 'HTTP/1.1 200 OK\n\n'";
    let serve = |flags: &[&str]| {
        with_tokens().serve(&[flags, &["--envelope", "--", "sh", "-c", script]].concat())
    };
    let from = |endpoint: &Endpoint, site| endpoint.header("Sec-Fetch-Site", site);
    let (envelope, mcp) = (serve(&[]), Gateway::start(&[], &[]));
    for (gateway, path) in [(&envelope, "/run"), (&mcp, "/sse")] {
        let page = from(gateway, "cross-site");
        assert_contains(refused(page.get(path), 403, "forbidden"), "--allow-origin");
        assert_eq!(page.header("Origin", "http://localhost").get(path).status, 200);
        assert_eq!(from(gateway, "none").get(path).status, 200);
    }
    for flags in [&["--no-auth"][..], &["--allow-origin", "*"], &["--token-file", "tokens"]] {
        assert_eq!(from(&serve(flags).bearer(ANN), "cross-site").get("/run").status, 200);
    }
}

#[test]
fn a_preflight_needs_no_token() {
    let gateway = guarded(&["--allow-origin", "https://app.example/"], &[]);
    let names = "authorization,content-type,mcp-param-region";
    let preflight = (gateway.request("OPTIONS", "/mcp").header("Origin", "https://app.example"))
        .header("Access-Control-Request-Method", "DELETE")
        .header("Access-Control-Request-Headers", names);
    let response = preflight.send();
    assert_eq!(response.status, 204);
    assert_eq!(response.header("access-control-allow-origin"), Some("https://app.example"));
    assert_eq!(response.header("access-control-allow-methods"), Some("DELETE"));
    assert_eq!(response.header("access-control-allow-headers"), Some(names));
    assert_eq!(response.header("access-control-allow-credentials"), None);
    assert_eq!(response.into_conn().send(&preflight).status, 204);
}

#[test]
fn an_allowed_origin_can_read_every_kind_of_response() {
    let gateway = guarded(&["--allow-origin", "https://app.example", "--max-message", "4KiB"], &[]);
    for origin in ["https://app.example", "http://localhost:6274"] {
        let page = gateway.bearer(ANN).header("Origin", origin);
        let client = page.legacy();
        let progress = json!({"name": "progress", "_meta": {"progressToken": 1}});
        let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        for (status, request) in [
            (200, initialize(&page)),
            (200, echo(&client, "plain")),
            (200, echo(&page.modern(), "plain")),
            (200, client.post(client.message("tools/call", progress))),
            (200, client.http("GET")),
            (200, page.request("GET", "/sse")),
            (200, page.request("GET", "/status")),
            (202, client.post(notice)),
            (400, client.post("{")),
            (401, initialize(&page).without("Authorization")),
            (404, echo(&client, "lost").header("Mcp-Session-Id", "unknown")),
            (404, page.request("GET", "/nowhere")),
            (413, echo(&client, &"x".repeat(5000))),
        ] {
            let response = request.send();
            let seen = (response.status, response.header("access-control-allow-origin"));
            assert_eq!(seen, (status, Some(origin)), "{} {}", request.method, request.target);
            let exposed = response.header("access-control-expose-headers").unwrap();
            assert!(exposed.contains("Mcp-Session-Id") && exposed.contains("WWW-Authenticate"));
        }
    }
}

#[test]
fn cors_headers_do_not_carry_over_to_the_next_request() {
    let gateway = Gateway::start(&[], &[]);
    let request = echo(&gateway.legacy(), "hi");
    let first = request.clone().header("Origin", "http://localhost").send();
    assert_eq!(first.into_conn().send(&request).header("access-control-allow-origin"), None);
}

#[test]
fn exposure_without_authentication_does_not_start() {
    for flags in [
        ["--listen", "0.0.0.0:0"],
        ["--public-url", "https://mcp.example"],
        ["--allow-host", "mcp.example"],
        ["--allow-host", "*"],
    ] {
        let said = fails_to_start(&Sandbox::new(), &flags);
        assert_contains(&said, &flags.join(" "));
        assert_contains(&said, "--no-auth");
    }
}

#[test]
fn a_request_through_a_proxy_needs_authentication_or_no_auth() {
    let (bare, open) = (Gateway::start(&[], &[]), Gateway::start(&["--no-auth"], &[]));
    let closed = guarded(&[], &[]);
    for (name, value) in [
        ("Forwarded", "for=192.0.2.1"),
        ("X-Forwarded-For", "192.0.2.1"),
        ("x-forwarded-proto", "https"),
    ] {
        let tunnel = bare.header(name, value);
        assert_contains(refused(initialize(&tunnel).send(), 403, "forbidden"), "--no-auth");
        assert_eq!([tunnel.get("/status").status, tunnel.get("/readyz").status], [403, 200]);
        open.header(name, value).legacy().assert_served();
        closed.header(name, value).bearer(ANN).legacy().assert_served();
    }
}

#[test]
fn no_auth_serves_other_hosts_with_a_warning() {
    let gateway = Gateway::start(&["--allow-host", "mcp.example", "--no-auth"], &[]);
    gateway.header("Host", "mcp.example").legacy().assert_served();
    gateway.wait_log("anyone who can reach");
}

#[test]
fn a_reload_cannot_leave_a_public_listener_unguarded() {
    let sandbox = with_tokens();
    let write = |settings: Value| {
        let servers = json!({"a": sandbox.entry(&[])});
        sandbox.write("servers.json", json!({"standpipe": settings, "mcpServers": servers}))
    };
    let config = write(json!({"listen": ["0.0.0.0:0"], "token-file": "tokens"}));
    let gateway = sandbox.launch(sandbox.command(&["serve", "--config", &config]));
    write(json!({"listen": ["127.0.0.1:0"]}));
    assert_contains(gateway.reload(), "reload failed");
    assert_eq!(gateway.get("/status").status, 401);
}

#[test]
fn a_unix_socket_has_the_same_guards_and_is_removed_at_exit() {
    let gateway = guarded(&["--listen", "unix:socket"], &[]);
    gateway.bearer(ANN).legacy().assert_served();
    gateway.bearer(ANN).sse().assert_served();
    assert_eq!(initialize(&gateway).send().status, 401);
    assert!(gateway.stop().success());
    assert!(!gateway.sandbox.dir().join("socket").exists());

    let bare = Gateway::start(&["--listen", "unix:socket"], &[]);
    bare.modern().assert_served();
    assert_eq!(bare.header("X-Forwarded-For", "192.0.2.1").get("/status").status, 403);
    assert_eq!(bare.header("Host", "mcp.example").get("/status").status, 403);
}

#[test]
fn a_dead_gateways_socket_is_taken_over_but_not_a_live_ones_or_a_file() {
    let (sandbox, flags) = (Sandbox::new(), ["--listen", "unix:socket"]);
    let second = |flags: &[&str]| Process::spawn(sandbox.serve_child_command(flags, &[])).finish();
    let first = sandbox.serve_child(&flags, &[]);
    assert_eq!(second(&flags).code, Some(69));
    first.legacy().assert_served();
    drop(first);
    sandbox.serve_child(&flags, &[]).legacy().assert_served();

    let notes = sandbox.write("notes", "keep");
    assert_eq!(second(&["--listen", "unix:notes"]).code, Some(69));
    assert_eq!(std::fs::read_to_string(notes).unwrap(), "keep");
}

#[test]
fn a_sockets_path_may_be_as_long_as_the_system_allows_and_no_longer() {
    let sandbox = Sandbox::new();
    let fits = |name: &String| SocketAddr::from_pathname(sandbox.path(name)).is_ok();
    let longest = (1..).map(|length| "s".repeat(length)).take_while(fits).last().unwrap();
    sandbox.serve_child(&["--listen", &format!("unix:{longest}")], &[]).legacy().assert_served();

    let path = sandbox.path(&format!("{longest}s"));
    let cause = format!("unix:{path} is {} bytes long", path.len());
    let limit = format!("may have {}: choose a shorter one", path.len() - 1);
    for verb in ["serve", "check"] {
        let ran = sandbox.run(&[verb, "--listen", &format!("unix:{longest}s"), "--", "sh"]);
        assert_eq!(ran.code, Some(64), "{ran:?}");
        assert_contains(&ran.stderr, &cause);
        assert_contains(&ran.stderr, &format!("{limit} (listen)"));
    }
    assert_contains(sandbox.run(&["status", &format!("unix:{path}")]).stderr, &limit);
}
