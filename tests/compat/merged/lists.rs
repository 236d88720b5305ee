//! Cursors that lead nowhere, lists that are not declared, and lists that change unannounced.

use super::*;

#[test]
fn whatever_its_cursors_do_a_server_keeps_what_was_read() {
    let page = |names: &[&str], cursor: Value| {
        format!(r#""result":{}"#, json!({"tools": tools(names)["tools"], "nextCursor": cursor}))
    };
    let (x, y) = (|next| page(&["x"], json!(next)), |next| page(&["y"], json!(next)));
    let (last, refusal) = (page(&["y"], Value::Null), r#""error":{"code":-32602,"message":"no"}"#);
    // The first page, the page for each cursor, the tools that there are, and the warning.
    let cases = [
        ("same", x("1"), vec![("1", x("1"))], "x", Some("repeats a nextCursor")),
        ("ring", x("1"), vec![("1", y("2")), ("2", x("1"))], "xy", Some("repeats a nextCursor")),
        ("handle", x("1"), vec![("1", y("1"))], "xy", Some("repeats a nextCursor")),
        ("empty", x(""), vec![("", last)], "xy", None),
        ("restarts", x("1"), vec![("1", y("")), ("", x("1"))], "xy", Some("repeats a nextCursor")),
        ("refuses", x(""), vec![("", refusal.into())], "x", Some("refuses its empty nextCursor")),
        ("breaks", x("1"), vec![("1", refusal.into())], "x", Some("tools/list failed")),
    ];
    let (mut canned, mut wanted) = (Canned::new(), Vec::new());
    for (server, first, pages, names, _) in &cases {
        canned.server(server);
        canned.reply(server, "tools/list", first);
        pages.iter().for_each(|(at, page)| canned.reply(server, &format!("tools/list.{at}"), page));
        wanted.extend(names.chars().map(|name| format!("{server}__{name}")));
    }
    let gateway = canned.serve();
    assert_eq!(gateway.legacy().tool_names(), wanted);
    assert_eq!(gateway.modern().tool_names(), wanted);
    for (server, .., warning) in cases {
        let mut logged = warnings(&gateway, "tools/list");
        logged.extend(gateway.process.log_lines("merged list"));
        logged.retain(|line| line.contains(&format!("server {server:?}")));
        assert_eq!(logged.len(), usize::from(warning.is_some()), "{logged:?}");
        warning.inspect(|cause| assert_contains(&logged[0], cause));
    }
}

#[test]
fn lists_that_are_not_declared_are_listed() {
    let mut canned = Canned::new();
    canned.server("s");
    canned.declare("s", json!({}));
    canned.result("s", "tools/list", tools(&["x"]));
    canned.result("s", "resources/list", json!({"resources": [{"uri": "a:b", "name": "b"}]}));
    canned.reply("s", "prompts/list", r#""error":{"code":-32603,"message":"what?"}"#);
    let gateway = canned.serve();
    let client = gateway.legacy();
    wait_until("the tools", || client.tool_names() == ["s__x"]);
    assert_eq!(client.text("s__x", json!({})), "s:x");
    wait_until("the resource", || read(&client, "a:b") == "s:a:b");
    for _ in 0..3 {
        assert_eq!(client.result("prompts/list", json!({})), json!({"prompts": []}));
    }
    assert_eq!(canned.asked("s", "prompts/list"), 1);
    assert_eq!(warnings(&gateway, "does not declare them").len(), 2);
    assert_eq!(gateway.process.log_lines("prompts"), [""; 0]);
}

#[test]
fn a_server_that_hangs_or_exits_at_a_list_that_it_lacks_delays_nobody_and_is_asked_once() {
    let mut canned = Canned::new();
    for server in ["hang", "exit"] {
        canned.server(server);
        canned.declare(server, json!({"tools": {}}));
        canned.result(server, "tools/list", tools(&["x"]));
        canned.reply(server, "prompts/list", server);
    }
    let gateway = canned.serve();
    let client = gateway.legacy();
    assert_eq!(client.result("prompts/list", json!({})), json!({"prompts": []}));
    assert_contains(gateway.wait_log("no reply to prompts/list"), r#"server "exit""#);
    assert_eq!(client.text("exit__x", json!({})), "exit:x");
    client.result("prompts/list", json!({}));
    assert_eq!(client.text("exit__x", json!({})), "exit:x");
    assert_eq!(["hang", "exit"].map(|server| canned.asked(server, "prompts/list")), [1, 1]);
}

#[test]
fn a_list_that_changes_unannounced_is_fetched_for_a_list_or_a_miss_and_not_for_a_hit() {
    let notes = |uris: &[&str]| json!({"resources": uris.iter().map(|uri| json!({"uri": uri, "name": uri})).collect::<Value>()});
    let mut canned = Canned::new();
    for server in ["a", "b"] {
        canned.server(server);
        canned.result(server, "tools/list", tools(&["x"]));
        canned.result(server, "resources/list", notes(&[&format!("note:{server}")]));
    }
    canned
        .declare("b", json!({"tools": {"listChanged": true}, "resources": {"listChanged": true}}));
    let gateway = canned.serve();
    let client = gateway.legacy();
    for _ in 0..3 {
        assert_eq!(client.text("a__x", json!({})), "a:x");
        assert_eq!(read(&client, "note:a"), "a:note:a");
    }
    assert_eq!(["tools/list", "resources/list"].map(|list| canned.asked("a", list)), [1, 1]);

    for server in ["a", "b"] {
        let [added, listed] = ["added", "listed"].map(|what| format!("note:{server}-{what}"));
        canned.result(server, "resources/list", notes(&[&added]));
        wait_until("the read", || read(&client, &added) == format!("{server}:{added}"));
        canned.result(server, "resources/list", notes(&[&listed]));
        wait_until("the list", || {
            client.result("resources/list", json!({})).to_string().contains(&listed)
        });
    }
    canned.result("a", "tools/list", tools(&["called"]));
    wait_until("the call", || client.call("a__called", json!({})).get("result").is_some());
    canned.result("a", "tools/list", tools(&["listed"]));
    wait_until("the list", || client.tool_names() == ["a__listed", "b__x"]);
    assert_eq!(canned.asked("b", "tools/list"), 1);
}

#[test]
fn a_list_that_differs_every_time_does_not_keep_clients_listing() {
    let mut canned = Canned::new();
    canned.server("s");
    canned.result("s", "tools/list", json!({"tools": [tool("x@ID")], "ttlMs": 0}));
    canned.scripted("other", &[]);
    let gateway = canned.serve();
    let client = gateway.legacy();
    client.listen(&[]);
    let first = client.tool_names();
    wait_until("another list", || client.tool_names() != first);
    client.call("other__change", json!({"list": "prompts"}));
    assert_eq!(client.notification()["method"], "notifications/prompts/list_changed");
}

#[test]
fn a_server_with_no_completions_completes_nothing() {
    let mut canned = Canned::new();
    canned.scripted("old", &["--without", "completions"]);
    canned.scripted("new", &["--without", "completions", "--revision", MODERN]);
    let gateway = canned.serve();
    for client in [gateway.legacy(), gateway.modern()] {
        for name in ["old__greet", "new__greet"] {
            let argument = json!({"name": "a", "value": ""});
            let params = json!({"ref": {"type": "ref/prompt", "name": name}, "argument": argument});
            let result = client.result("completion/complete", params);
            assert_eq!(result["completion"], json!({"values": []}));
            assert_eq!(result["resultType"] == "complete", client.is_modern());
        }
    }
}

#[test]
fn a_resource_that_no_list_has_is_read_from_the_only_server_that_declares_resources() {
    let mut canned = Canned::new();
    canned.scripted("other", &["--without", "resources"]);
    canned.server("links");
    assert_eq!(read(&canned.serve().legacy(), "report://7"), "links:report://7");
}
