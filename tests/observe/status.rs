use super::*;

fn assert_members(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[name], value, "{name} in {actual}");
    }
}

#[test]
fn status_shows_each_server_and_child() {
    let gateway = two_servers(&[]);
    let client = gateway.at("/servers/a").legacy();
    let _call = client.hold("x");
    let pid = gateway.sandbox.wait_held("x").pid;

    assert_contains(gateway.get("/status").header("content-type").unwrap(), "application/json");
    let status = gateway.status();
    let version = env!("CARGO_PKG_VERSION");
    assert_members(&status, json!({"version": version, "draining": false, "sessions": 1}));
    let [a, b] = &status["servers"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_members(
        a,
        json!({
            "name": "a", "slug": "a", "mode": "shared", "revision": LEGACY, "state": "ready",
            "restarts": 0, "in_flight": 1, "queued": 0, "last_error": null,
        }),
    );
    assert_members(&a["children"][0], json!({"pid": pid, "state": "ready", "in_flight": 1}));
    assert_members(b, json!({"name": "b", "revision": MODERN, "in_flight": 0, "calls": 0}));
    assert_eq!(b["children"].as_array().unwrap().len(), 2);
}

#[test]
fn a_crash_shows_as_a_restart_and_the_last_error() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    client.call("crash", json!({"code": 3}));
    let pid = client.child_pid();
    let server = &gateway.status()["servers"][0];
    assert_members(server, json!({"state": "ready", "restarts": 1}));
    assert_contains(&server["last_error"], "exit status 3");
    assert_eq!(server["children"][0]["pid"], pid);
}

#[test]
fn slow_lazy_and_broken_servers_are_told_apart() {
    let sandbox = Sandbox::new();
    let mut lazy = sandbox.entry(&[]);
    lazy["lazy"] = json!(true);
    let servers = json!({"mcpServers": {
        "broken": {"command": "no-such-program"},
        "lazy": lazy,
        "slow/one": sandbox.entry(&["--start-gate", "never"]),
    }});
    let config = sandbox.write("config.json", servers);
    let gateway = sandbox.launch(sandbox.serve_command(&["--config", &config]));
    let servers = wait_for("the servers to be tried", || {
        let servers = gateway.status()["servers"].take();
        (servers[0]["last_error"].is_string() && servers[2]["children"][0]["pid"].is_u64())
            .then_some(servers)
    });
    assert_contains(&servers[0]["last_error"], "no-such-program");
    assert_members(&servers[1], json!({"state": "idle", "children": []}));
    assert_members(&servers[2], json!({"name": "slow/one", "state": "starting", "revision": null}));
}

#[test]
fn a_caller_sees_no_trace_of_a_server_that_is_closed_to_it() {
    let (ann, bob) = ("ann-0123456789abcdef0123", "bob-0123456789abcdef0123");
    let sandbox = Sandbox::new();
    let mut private = sandbox.entry(&["env-secret"]);
    private["allow-callers"] = json!(["ann"]);
    private["env"] = json!({"KEY": "env-secret"});
    let config = sandbox.write("config.json", json!({"mcpServers": {"payroll": private}}));
    let tokens = sandbox.write("tokens", format!("ann {ann}\nbob {bob}\n"));
    let gateway = sandbox.serve(&["--config", &config, "--token-file", &tokens]);
    for path in ["/status", "/metrics"] {
        assert_eq!(gateway.get(path).status, 401);
        let page = gateway.bearer(ann).get(path).text();
        assert!(page.contains("payroll") && !page.contains("env-secret"), "{page}");
        let page = gateway.bearer(bob).get(path).text();
        assert!(page.contains("sessions") && !page.contains("payroll"), "{page}");
    }
}
