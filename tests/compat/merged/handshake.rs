//! Servers' instructions and extensions are part of the merged endpoint's handshake.

use super::*;

const TASKS: &str = "io.modelcontextprotocol/tasks";

fn hello(client: &Client) -> Value {
    if client.is_modern() {
        client.result("server/discover", json!({}))
    } else {
        client.hello.clone()
    }
}

/// The servers under whose names the client is given instructions.
fn instructors(client: &Client) -> Vec<String> {
    let hello = hello(client);
    let lines = hello["instructions"].as_str().unwrap_or_default().lines();
    lines.filter_map(|line| line.strip_prefix("# ")).map(String::from).collect()
}

#[test]
fn instructions_and_extensions_are_those_of_the_servers_that_the_caller_sees() {
    let mut canned = Canned::new();
    canned.scripted("a", &[]);
    canned.scripted("b", &["--revision", MODERN, "--tasks"])["allow-callers"] = json!(["ann"]);
    canned.entries["b"]["prefix"] = json!("");
    canned.server("c");
    canned.declare("c", json!({"extensions": {"x/good": {"n": 1}, "x/bad": true}}));
    let gateway = canned.launch(&["--token-file", &canned.sandbox.path("tokens")]).ready();
    let a = "# a\n\nIts tools have the prefix `a__`.\n\nHow to use a.";
    for (token, instructions) in [(ANN, format!("{a}\n\n# b\n\nHow to use b.")), (BOB, a.into())] {
        for client in [gateway.bearer(token).legacy(), gateway.bearer(token).modern()] {
            let (hello, mut extensions) = (hello(&client), json!({"x/good": {"n": 1}}));
            if token == ANN && client.is_modern() {
                extensions[TASKS] = json!({});
            }
            assert_eq!(hello["instructions"], instructions);
            assert_eq!(hello["capabilities"]["extensions"], extensions);
        }
    }
    assert_eq!(warnings(&gateway, r#""c": an extension"#).len(), 1);
}

#[test]
fn a_modern_task_is_polled_at_the_server_that_made_it() {
    let mut canned = Canned::new();
    for server in ["a", "b"] {
        canned.scripted(server, &["--revision", MODERN, "--tasks"]);
    }
    let gateway = canned.serve();
    let client = gateway.client(Via::Http, MODERN, json!({"extensions": {TASKS: {}}}));
    assert_eq!(hello(&client)["capabilities"]["extensions"], json!({TASKS: {}}));
    let id = &client.call("b__task", json!({}))["result"]["taskId"];
    assert_eq!(client.result("tasks/get", json!({"taskId": id}))["taskId"], *id);
    assert_eq!(gateway.sandbox.wait_frame("tasks/get").name, "b");
}

#[test]
fn a_handshake_starts_the_clients_own_children_and_no_lazy_server() {
    let mut canned = Canned::new();
    canned.scripted("session", &[])["mode"] = json!("session");
    canned.scripted("caller", &[])["mode"] = json!("caller");
    canned.scripted("lazy", &[])["lazy"] = json!(true);
    let gateway = canned.launch(&["--token-file", &canned.sandbox.path("tokens")]).ready();
    let connect = || gateway.bearer(ANN).legacy();
    wait_until("instructions", || instructors(&connect()) == ["session", "caller"]);
    assert!(gateway.sandbox.events("start").iter().all(|child| child.name != "lazy"));
    connect().tool_names();
    wait_until("more", || instructors(&connect()) == ["session", "caller", "lazy"]);
}

#[test]
fn a_handshake_waits_a_while_for_a_server_that_is_starting() {
    retry_if_slower_than(std::time::Duration::from_secs(5), || {
        let mut canned = Canned::new();
        canned.scripted("slow", &["--start-delay", "500ms"]);
        assert_eq!(instructors(&canned.launch(&[]).legacy()), ["slow"]);
    });
    let mut canned = Canned::new();
    canned.scripted("stuck", &["--start-gate", "go"]);
    let gateway = canned.launch(&[]);
    assert_eq!(instructors(&gateway.modern()), [""; 0]);
    gateway.sandbox.open("go");
    wait_until("its instructions", || instructors(&gateway.modern()) == ["stuck"]);
}

#[test]
fn a_handshake_that_a_client_would_refuse_is_repaired_on_the_servers_own_route() {
    let mut canned = Canned::new();
    canned.server("s");
    let capabilities =
        json!({"tools": {"listChanged": null}, "prompts": null, "resources": [], "logging": true});
    let info = json!({"name": "s", "version": "1", "icons": null});
    let given = json!({"protocolVersion": LEGACY, "capabilities": capabilities, "serverInfo": info, "instructions": null});
    canned.result("s", "initialize", given);
    let gateway = canned.serve();
    let capabilities = json!({"tools": {}, "resources": {}, "logging": {}});
    let info = json!({"name": "s", "version": "1"});
    let wanted =
        json!({"protocolVersion": LEGACY, "capabilities": capabilities, "serverInfo": info});
    assert_eq!(gateway.at("/servers/s").legacy().hello, wanted);
    assert_contains(&warnings(&gateway, "its handshake has flaws")[0], "instructions is not valid");
}

#[test]
fn a_server_that_has_never_started_holds_up_only_the_first_handshake() {
    let mut canned = Canned::new();
    canned.server("s")["mode"] = json!("session");
    canned.result("s", "tools/list", tools(&["x"]));
    canned.reply("s", "initialize", "exit");
    let gateway = canned.serve();
    let _clients = [(); 3].map(|()| gateway.legacy());
    assert_eq!(canned.asked("s", "initialize"), 1);

    canned.result("s", "initialize", json!({"protocolVersion": LEGACY, "instructions": "Hi."}));
    wait_until("its tools", || gateway.legacy().tool_names() == ["s__x"]);
    wait_until("its instructions", || instructors(&gateway.legacy()) == ["s"]);
}

#[test]
fn what_a_child_says_while_the_handshake_waits_for_another_follows_the_reply() {
    let mut canned = Canned::new();
    canned.server("asks")["mode"] = json!("session");
    // The server's own closing brace ends the question.
    let question = r#"{"jsonrpc":"2.0","id":"r","method":"roots/list""#;
    canned.result(
        "asks",
        "initialize",
        format!("{}}}\n{question}", json!({"protocolVersion": LEGACY})),
    );
    canned.scripted("stuck", &["--start-gate", "never"])["mode"] = json!("session");
    let gateway = canned.serve();
    let client = Client::open(&gateway, Via::Sse, LEGACY, json!({"roots": {}}));
    client.deliver(&client.message("initialize", client.initialize_params()));
    assert_eq!(client.notification()["result"]["protocolVersion"], LEGACY);
    assert_eq!(client.notification()["method"], "roots/list");
}

#[test]
fn a_client_that_only_shakes_hands_gives_up_its_child_first() {
    for mode in ["session", "caller"] {
        let mut canned = Canned::new();
        canned.server("s")["mode"] = json!(mode);
        canned.result("s", "tools/list", tools(&["x"]));
        let tokens = ["a", "b", "c"].map(|name| name.repeat(32));
        let file = tokens.iter().map(|token| format!("{} {token}\n", &token[..1]));
        let file = canned.sandbox.write("tokens", file.collect::<String>());
        let gateway = canned.launch(&["--token-file", &file, "--max-children", "2"]).ready();
        let user = gateway.bearer(&tokens[0]).legacy();
        assert_eq!(user.text("s__x", json!({})), "s:x");
        let _others = [1, 2].map(|n| gateway.bearer(&tokens[n]).legacy());
        gateway.wait_log("evicted");
        assert_eq!(user.text("s__x", json!({})), "s:x");
    }
}

#[test]
fn a_child_that_a_list_starts_gets_the_log_level_that_was_set_after_the_handshake() {
    let mut canned = Canned::new();
    canned.scripted("s", &[])["mode"] = json!("session");
    let gateway = canned.launch(&["--max-children", "1"]).ready();
    let client = gateway.legacy();
    let _evictor = gateway.legacy();
    gateway.wait_log("evicted");
    client.result("logging/setLevel", json!({"level": "error"}));
    client.tool_names();
    gateway.sandbox.wait_frame("logging/setLevel");
}
