//! Routes, listeners, Origin and Host, and what a child is started with.

use crate::*;

#[test]
fn start_up_prints_the_url_and_each_ready_child() {
    each(&["--pool", "2"], &["--name", "demo", "--revision", "2025-06-18"], |gateway| {
        gateway.wait_log(&format!("listening on {}", gateway.url("/mcp")));
        gateway.process.wait_log_count(" ready (", 2);
        for pid in gateway.sandbox.started() {
            gateway.wait_log(&format!("child {pid} ready (demo 1.2.3, 2025-06-18)"));
        }
    });
}

#[test]
fn a_trailing_slash_or_a_query_changes_nothing() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let absolute = gateway.url("/mcp");
        for target in ["/mcp/", "/mcp?a=b", "/mcp/?", "/servers/scripted-child/mcp/", &absolute] {
            assert_eq!(text(&echo(&client, target).target(target).send().json()), target);
        }
        for path in ["/healthz/", "/readyz?x", "/servers/scripted-child/readyz/", "/metrics/"] {
            assert_eq!(gateway.get(path).status, 200, "{path}");
        }
    });
}

#[test]
fn an_unknown_route_is_404_and_an_unknown_verb_405() {
    each(&[], &[], |gateway| {
        for path in
            ["/", "/mcpx", "/mcp/x", "/servers/other/mcp", "/servers/other/readyz", "/servers/"]
        {
            refused(gateway.get(path), 404, "not_found");
        }
        for (verb, path, allowed) in
            [("PUT", "/mcp", "POST"), ("GET", "/messages", "POST"), ("POST", "/healthz", "GET")]
        {
            let response = gateway.request(verb, path).send();
            assert_eq!(response.status, 405, "{verb} {path}");
            assert_contains(response.header("allow").expect("405 has Allow"), allowed);
        }
    });
}

#[test]
fn readyz_follows_the_child_and_healthz_does_not() {
    each_threads(|threads| {
        let sandbox = Sandbox::new();
        let command = sandbox.serve_child_command(&["--threads", threads], &["--start-gate", "go"]);
        let gateway = sandbox.launch(command);
        let statuses = || {
            ["/healthz", "/readyz", "/servers/scripted-child/readyz"].map(|p| gateway.get(p).status)
        };
        assert_eq!(statuses(), [200, 503, 503]);
        sandbox.open("go");
        wait_until("readiness", || statuses() == [200; 3]);
        sandbox.close("go");
        gateway.legacy().call("crash", json!({}));
        wait_until("the loss of readiness", || statuses() == [200, 503, 503]);
    });
}

#[test]
fn another_origin_or_host_gets_a_403_that_names_the_flag() {
    each(&[], &[], |gateway| {
        let request = echo(&gateway.legacy(), "private");
        let with = |name, value: &str| request.clone().header(name, value).send();
        assert_contains(
            refused(with("Origin", "https://app.example"), 403, "forbidden"),
            "allow-origin",
        );
        assert_contains(refused(with("Host", "app.example"), 403, "forbidden"), "allow-host");
        assert!(gateway.sandbox.frames("private").is_empty());
        assert_eq!(with("Origin", "http://localhost:3000").status, 200);
        assert_eq!(with("Host", "localhost").status, 200);
    });
}

#[test]
fn an_allowed_origin_gets_cors_on_replies_streams_and_errors() {
    let flags =
        ["--allow-origin", "https://app.example", "--allow-host", "app.example", "--no-auth"];
    each(&flags, &[], |gateway| {
        let page = gateway.header("Origin", "https://app.example").header("Host", "app.example");
        let client = page.legacy();
        let requests =
            [echo(&client, "a"), client.http("GET"), client.post("{"), client.http("DELETE")];
        for request in requests {
            let response = request.send();
            assert_eq!(response.header("access-control-allow-origin"), Some("https://app.example"));
            let exposed = response.header("access-control-expose-headers").unwrap();
            assert_contains(exposed.to_lowercase(), "mcp-session-id");
        }
    });
}

#[test]
fn one_session_is_served_on_every_listener() {
    each(&["--listen", "127.0.0.1:0", "--listen", "unix:s.sock"], &[], |gateway| {
        let mut client = gateway.legacy();
        client.endpoint = Some(Endpoint::unix(gateway.sandbox.path("s.sock")));
        client.assert_served();
        assert!(gateway.stop().success());
        assert!(!gateway.sandbox.dir().join("s.sock").exists());
    });
}

#[test]
fn a_child_gets_the_environment_the_directory_and_its_arguments_untouched() {
    let sandbox = Sandbox::new();
    sandbox.write("work dir/file", "");
    let flags = ["--env", "GIVEN=a=b c", "--env", "BOTH=flag", "--cwd", "work dir"];
    let args = ["--", "two words", "$HOME", "--pool", ""];
    let mut command = sandbox.serve_child_command(&flags, &args);
    command.envs([("INHERITED", "yes"), ("BOTH", "parent")]);
    let about = sandbox.launch(command).ready().legacy().about();
    assert_eq!(
        ["GIVEN", "BOTH", "INHERITED"].map(|name| &about["env"][name]),
        ["a=b c", "flag", "yes"]
    );
    assert_eq!(about["cwd"], json!(sandbox.dir().join("work dir").canonicalize().unwrap()));
    assert_eq!(about["args"], json!(args[1..]));
}
