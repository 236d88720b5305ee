//! MCP Apps: pages are read from their tool's server, and call that server's tools by their own names.

use super::*;

/// Adds a server whose tool `show` names the page, and which has these other tools.
fn app<'a>(canned: &'a mut Canned, server: &str, page: &str, others: &[&str]) -> &'a mut Value {
    let (mut show, mut private) = (tool("show"), tool("for_model"));
    show["_meta"] = match server {
        "old" => json!({"ui/resourceUri": page}),
        _ => json!({"ui": {"resourceUri": page}}),
    };
    private["_meta"] = json!({"ui": {"visibility": ["model"]}});
    let all = others.iter().map(|name| tool(name)).chain([show, private]);
    canned.result(server, "tools/list", json!({"tools": all.collect::<Value>()}));
    canned.server(server)
}

fn refusal(client: &Client, tool: &str) -> String {
    client.call(tool, json!({}))["error"]["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_page_that_only_a_tool_names_is_read_from_that_tools_server() {
    let mut canned = Canned::new();
    canned.scripted("other", &["--resource", "ui://other/page", "--template", "ui://{any}"]);
    app(&mut canned, "new", "ui://new/page", &[]);
    app(&mut canned, "old", "ui://old/page", &[]);
    let gateway = canned.serve();
    for client in [gateway.modern(), gateway.legacy()] {
        for server in ["new", "old", "other"] {
            let uri = format!("ui://{server}/page");
            assert_eq!(read(&client, &uri), format!("{server}:{uri}"));
        }
    }
}

#[test]
fn a_page_calls_its_own_servers_tools_by_their_own_names() {
    let mut canned = Canned::new();
    canned.scripted("plain", &["--tool", "refresh"]);
    app(&mut canned, "a", "ui://a", &["refresh", "get.data"]);
    let gateway = canned.serve();
    for client in [gateway.modern(), gateway.legacy()] {
        for name in ["refresh", "get.data", "show"] {
            assert_eq!(client.text(name, json!({})), format!("a:{name}"));
        }
        for name in ["echo", "for_model"] {
            assert_eq!(refusal(&client, name), format!("unknown tool: {name}"));
        }
    }
}

#[test]
fn what_two_servers_could_own_is_refused_and_only_those_that_the_caller_sees_count() {
    let mut canned = Canned::new();
    app(&mut canned, "a", "ui://page", &[]);
    app(&mut canned, "b", "ui://page", &[])["allow-callers"] = json!(["ann"]);
    app(&mut canned, "c", "ui://page", &[])["allow-callers"] = json!(["nobody"]);
    let gateway = canned.launch(&["--token-file", &canned.sandbox.path("tokens")]).ready();
    let [ann, bob] = [ANN, BOB].map(|token| gateway.bearer(token).legacy());
    for message in [refusal(&ann, "show"), read(&ann, "ui://page")] {
        assert_contains(message, r#"could belong to any of the servers "a", "b"; use /servers/"#);
    }
    assert_eq!(ann.text("b__show", json!({})), "b:show");
    assert_eq!([bob.text("show", json!({})), read(&bob, "ui://page")], ["a:show", "a:ui://page"]);
    assert_eq!(warnings(&gateway, "could belong").len(), 2);
}

#[test]
fn a_pages_call_of_a_denied_tool_reaches_neither_it_nor_another_servers() {
    let rule = |key: &str, value: Value| ("rules", json!([{"callers": "*", key: value}]));
    let names = json!(["wipe", "both"]);
    for (key, value) in
        [rule("deny-tools", names.clone()), rule("read-only", json!(true)), ("deny-tools", names)]
    {
        let mut canned = Canned::new();
        app(&mut canned, "a", "ui://a", &["wipe", "both"])[key] = value;
        app(&mut canned, "b", "ui://b", &["both"]);
        let gateway = canned.serve();
        for name in ["wipe", "both"] {
            assert_eq!(refusal(&gateway.legacy(), name), format!("unknown tool: {name}"));
        }
        assert_eq!(["a", "b"].map(|server| canned.asked(server, "tools/call")), [0, 0]);
    }
}
