//! Fixed tokens: how they are sent, what they guard, and how they change.

use crate::*;

#[test]
fn every_route_but_health_needs_a_token() {
    let sandbox = with_tokens();
    let config = write_servers(&sandbox, json!({"a": {}}));
    let gateway = sandbox.serve(&["--config", &config, "--token-file", "tokens"]);
    let closed = "/mcp /mcp/ /sse /messages /status /metrics /servers/a/mcp /servers/a/sse \
        /servers/none/mcp /nowhere /mcp?x=/healthz /healthz/../status //healthz";
    for path in closed.split(' ') {
        for method in ["GET", "POST", "DELETE", "OPTIONS"] {
            let response = gateway.request(method, path).send();
            let challenge = response.header("www-authenticate");
            assert_eq!(challenge, Some(r#"Bearer realm="standpipe""#), "{method} {path}");
            refused(response, 401, "unauthorized");
        }
    }
    for path in ["/healthz", "/readyz", "/readyz/?full", "/servers/a/readyz"] {
        assert_eq!(gateway.get(path).status, 200, "{path}");
    }
    assert_eq!(gateway.get("/.well-known/oauth-protected-resource/mcp").status, 404);
}

#[test]
fn the_open_routes_never_reach_an_envelope_child() {
    let script = r"cat >/dev/null; printf 'HTTP/1.1 418 Teapot\n\n'";
    let sandbox = with_tokens();
    let lone = sandbox.serve(&["--token-file", "tokens", "--envelope", "--", "sh", "-c", script]);
    let entry = json!({"command": "sh", "args": ["-c", script], "envelope": true});
    let config = sandbox.write("servers.json", json!({"mcpServers": {"a": entry}}));
    let many = sandbox.serve(&["--token-file", "tokens", "--config", &config]);
    for gateway in [lone, many] {
        assert_eq!(gateway.bearer(ANN).get("/servers/a/x").status, 418);
        for path in ["/healthz", "/readyz/", "/servers/a/readyz", "/servers/b/readyz/"] {
            assert_ne!(gateway.get(path).status, 418, "{path}");
            assert_ne!(gateway.request("HEAD", path).send().status, 418, "{path}");
            assert_eq!(gateway.post(path, "{}").send().status, 401, "{path}");
        }
    }
}

#[test]
fn a_token_is_sent_as_bearer_or_as_an_api_key() {
    let gateway = guarded(&[], &[]);
    gateway.bearer(ANN).legacy().assert_served();
    gateway.bearer(ANN).sse().assert_served();
    gateway.header("authorization", &format!("bearer  {ANN}")).modern().assert_served();
    gateway.header("X-API-Key", ANN).legacy().assert_served();
    gateway.header("X-API-Key", ANN).bearer("meant-for-another").modern().assert_served();
}

#[test]
fn a_wrong_token_never_reaches_the_child() {
    let gateway = guarded(&[], &[]);
    let call = echo(&gateway.bearer(ANN).legacy(), "intruder").without("Authorization");
    for wrong in ["ann", &ANN[..ANN.len() - 1], &format!("{ANN}0"), &ANN.to_uppercase()] {
        for (name, value) in [("Authorization", &*format!("Bearer {wrong}")), ("X-API-Key", wrong)]
        {
            let response = call.clone().header(name, value).send();
            assert_contains(response.header("www-authenticate").unwrap(), "invalid_token");
            refused(response, 401, "unauthorized");
        }
    }
    for request in [
        call.clone().header("Authorization", "Bearer "),
        call.clone().header("Authorization", &format!("Basic {ANN}")),
        call.clone().target(&format!("/mcp?access_token={ANN}")),
        call.clone().target(&format!("/t/{ANN}/mcp")),
    ] {
        refused(request.send(), 401, "unauthorized");
    }
    assert!(gateway.sandbox.frames("intruder").is_empty());
}

#[test]
fn each_request_on_a_connection_shows_its_own_token() {
    let gateway = guarded(&[], &[]);
    let call = echo(&gateway.bearer(ANN).legacy(), "hi");
    let first = call.send();
    assert_eq!(first.status, 200);
    assert_eq!(first.into_conn().send(&call.without("Authorization")).status, 401);
}

#[test]
fn the_body_of_a_refused_request_is_neither_awaited_nor_run() {
    let gateway = guarded(&[], &[]);
    let mut conn = gateway.connect();
    conn.write(initialize(&gateway).header("Expect", "100-continue").head());
    assert_eq!(conn.response().status, 401);

    let inner = gateway.request("GET", "/healthz").bytes();
    let mut conn = gateway.request("POST", "/mcp").body(inner).start();
    conn.shut_write();
    let all = String::from_utf8(conn.rest()).unwrap();
    assert_eq!(all.matches("HTTP/1.1 ").count(), 1, "{all}");
}

#[test]
fn a_token_may_be_in_the_path() {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("ann {ANN}\nbob b64/+0123456789ab==\n"));
    let gateway = sandbox.serve_child(&["--token-file", "tokens", "--token-in-path"], &[]);
    let ann = gateway.at(&format!("/t/{ANN}"));
    ann.modern().assert_served();
    moved(&ann.legacy(), &gateway.bearer(ANN)).assert_served();
    gateway.at("/t/b64%2F+0123456789ab%3D=").legacy().assert_served();

    let stream = ann.sse();
    assert!(stream.messages.as_ref().unwrap().starts_with(&format!("/t/{ANN}/messages")));
    stream.assert_served();
    for prefix in ["/t/wrong", "/t/", "/t"] {
        refused(initialize(&gateway.at(prefix)).send(), 401, "unauthorized");
    }
}

#[test]
fn the_variable_is_a_token_too_and_must_not_be_empty() {
    let sandbox = Sandbox::new();
    let command = |token: &str| {
        let mut command = sandbox.serve_child_command(&[], &[]);
        command.env("STANDPIPE_TOKEN", token);
        command
    };
    let gateway = sandbox.launch(command(&format!("{ANN}\r\n")));
    gateway.bearer(ANN).legacy().assert_served();
    assert_eq!(gateway.bearer(BOB).get("/status").status, 401);

    let ran = Process::spawn(command("")).finish();
    assert_eq!(ran.code, Some(78));
    assert_contains(ran.stderr, "STANDPIPE_TOKEN");
}

#[test]
fn a_bad_token_file_ends_start_up_with_its_cause() {
    let (sandbox, flags) = (Sandbox::new(), ["--token-file", "tokens"]);
    assert_contains(fails_to_start(&sandbox, &flags), "No such file");
    for (text, cause) in [("# nobody yet\n", "no token"), (&format!("\nann={ANN}\n"), "line 2")] {
        sandbox.write("tokens", text);
        let said = fails_to_start(&sandbox, &flags);
        assert!(said.contains("--token-file") && said.contains(cause), "{said}");
        assert!(!said.contains(ANN));
    }
}

#[test]
fn a_reload_adds_rotates_and_revokes_tokens() {
    let gateway = guarded(&["--threads", "4"], &[]);
    let (ann, bob) = (gateway.bearer(ANN).legacy(), gateway.bearer(BOB).legacy());
    let (rotated, new) = ("ann-second-0123456789", "new-0123456789abcdef");
    gateway.sandbox.write("tokens", format!("\u{feff}# staff\r\nann\t{rotated}\r\n{new}"));
    assert_contains(gateway.reload(), "reloaded");
    for _ in 0..8 {
        refused(echo(&ann, "old").send(), 401, "unauthorized");
        refused(echo(&bob, "revoked").send(), 401, "unauthorized");
    }
    moved(&ann, &gateway.bearer(rotated)).assert_served();
    gateway.bearer(new).legacy().assert_served();
}

#[test]
fn revoking_a_token_ends_its_streams_and_no_others() {
    let gateway = guarded(&[], &[]);
    let listeners = |token| {
        let caller = gateway.bearer(token);
        let clients = [caller.legacy(), caller.modern(), caller.sse()];
        clients.iter().for_each(|client| client.listen(&[]));
        clients
    };
    let (kept, revoked) = (listeners(ANN), listeners(BOB));
    gateway.sandbox.write("tokens", format!("ann {ANN}\n"));
    assert_contains(gateway.reload(), "reloaded");
    for client in &revoked {
        while let Some(message) = client.read() {
            assert_eq!(message.get("method"), None);
        }
    }
    gateway.bearer(ANN).legacy().call("change", json!({}));
    for client in &kept {
        assert_eq!(client.notification()["method"], "notifications/tools/list_changed");
    }
}

#[test]
fn a_broken_file_changes_nothing_and_an_empty_one_admits_nobody() {
    let gateway = guarded(&[], &[]);
    gateway.sandbox.write("tokens", format!("ann {ANN}\nbob: {BOB}\n"));
    assert_contains(gateway.reload(), "line 2");
    gateway.bearer(BOB).legacy().assert_served();

    gateway.sandbox.write("tokens", "");
    assert_contains(gateway.reload(), "reloaded");
    assert_eq!(gateway.bearer(ANN).get("/status").status, 401);
    assert_eq!(gateway.get("/status").status, 401);
}

#[test]
fn a_name_that_has_lost_its_token_is_reported_with_its_file_and_line() {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("{ANN}\nbob \n"));
    let log = sandbox.serve_child(&["--token-file", "tokens"], &[]).log();
    assert_contains(&log, "tokens: line 2: a word alone is a token");
    assert!(!log.contains("line 1"), "{log}");
}
