//! What is denied is neither listed nor callable, however it is asked for.

use crate::*;

#[test]
fn each_kind_of_rule_narrows_only_its_callers_on_every_route_and_page() {
    let kinds = [
        ("read-only", json!(true)),
        ("allow-tools", json!(["l*", "rea?"])),
        ("deny-tools", json!(["WI*"])),
    ];
    let cases = kinds.iter().flat_map(|kind| [LEGACY, MODERN].map(|era| (kind.clone(), era)));
    in_parallel(cases, |((key, value), era)| {
        let gateway = serve(&format!("{FILES} --page 1 --revision {era}"), for_interns(key, value));
        let (anns, bobs) = (clients(&gateway.bearer(ANN)), clients(&gateway.bearer(BOB)));
        for ((ann, prefix), (bob, _)) in anns.iter().zip(&bobs) {
            assert_denied(bob, prefix, "wipe");
            assert_allowed(bob, prefix, "read");
            assert_eq!(tools(ann, prefix), ["list", "read", "wipe"]);
            assert_eq!(tools(bob, prefix), ["list", "read"]);
            assert_allowed(ann, prefix, "wipe");
            assert_denied(bob, prefix, "wipe");
        }
        assert_eq!(calls_of(&gateway, "wipe"), anns.len());
    });
}

#[test]
fn every_rule_that_matches_narrows_what_the_server_and_the_defaults_leave() {
    let sandbox = with_tokens();
    let rules = json!([
        {"callers": ["bob"], "allow-tools": ["list", "wipe", "x", "y"]},
        {"callers": ["nobody", "group:interns"], "read-only": true},
        {"callers": ["ann"], "deny-tools": ["list"], "read-only": false},
    ]);
    let args = format!("{FILES} --tool x --tool y --reader x --reader y");
    let a = entry(&sandbox, &args, json!({"rules": rules, "deny-tools": "x"}));
    let defaults = json!({"rules": [{"callers": "*", "deny-tools": "y"}]});
    write_servers(&sandbox, defaults, json!({"a": a}));
    let gateway = start(&sandbox);
    for (token, expected) in [(ANN, &["read", "wipe"][..]), (BOB, &["list"])] {
        for (client, prefix) in clients(&gateway.bearer(token)) {
            assert_eq!(tools(&client, prefix), expected);
            for tool in ["list", "read", "wipe", "x", "y"] {
                let assert = if expected.contains(&tool) { assert_allowed } else { assert_denied };
                assert(&client, prefix, tool);
            }
        }
    }
}

#[test]
fn no_spelling_or_batch_gets_past_a_rule() {
    let rules = [for_interns("read-only", true), for_interns("deny-tools", "wipe")];
    let modes =
        |keys: &Value| ["shared", "caller", "session"].map(|m| with(keys.clone(), "mode", m));
    in_parallel(rules.iter().flat_map(modes), |keys| {
        let gateway = serve(FILES, keys);
        for (route, prefix) in routes(&gateway.bearer(BOB)) {
            let client = route.client(Via::Http, "2025-03-26", json!({}));
            assert_allowed(&client, prefix, "read");
            let call = r#""method":"tools/call""#;
            for members in [
                format!(r#""id":1,{call},"params":{{"name":"@\u0077ipe"}}"#),
                format!(r#""id":1,{call},"params":{{"n\u0061me":"@wipe"}}"#),
                format!(r#""id":1,{call},"params":{{"name":"@WIPE"}}"#),
                format!(r#""id":1,{call},"params":{{"name":"@wipe "}}"#),
                format!(r#""id":1,{call},"params":{{"name":["@wipe"]}}"#),
                format!(r#""id":1,{call},"params":{{"name":"@wipe","task":{{}}}}"#),
                format!(r#""id":1,{call},"params":{{"name":"@read","name":"wipe"}}"#),
                format!(r#""id":1,{call},"params":{{"name":"wipe","name":"@read"}}"#),
                format!(r#""id":1,{call},"params":{{"name":"@read","Name":"wipe"}}"#),
                format!(r#""id":1,{call},"params":{{"name":"@read"}},"Params":{{"name":"wipe"}}"#),
                format!(r#""id":1,{call},"method":"ping","params":{{"name":"@wipe"}}"#),
                r#""id":1,"method":"tools\/call","params":{"name":"@wipe"}"#.to_string(),
                r#""id":1,"method":"Tools/Call","params":{"name":"@wipe"}"#.to_string(),
                r#""id":1,"method":"tools/call ","params":{"name":"@wipe"}"#.to_string(),
                r#""id":1,"method":"TOOLS/LIST","params":{"cursor":"wipe"}"#.to_string(),
                format!(r#"{call},"params":{{"name":"@wipe"}}"#),
                format!(r#""id":null,{call},"params":{{"name":"@wipe"}}"#),
            ] {
                let message = format!(r#"{{"jsonrpc":"2.0",{}}}"#, members.replace('@', prefix));
                for body in [format!("[{message}]"), message] {
                    let reply = client.post(&body).send().text();
                    assert!(!reply.contains("\"result\""), "{body}: {reply}");
                }
            }
            let [read, wipe] = ["read", "wipe"].map(|tool| format!("{prefix}{tool}"));
            let batch = json!([&wipe, &read].map(|tool| client.tool_message(tool, json!({}))));
            let replies = client.post(&batch).send().json();
            let to =
                |at: usize| replies.as_array().unwrap().iter().find(|r| r["id"] == batch[at]["id"]);
            assert_unknown(to(0).unwrap(), &wipe);
            assert_eq!(text(to(1).unwrap()), "scripted:read");
        }
        gateway.sandbox.assert_no_child_read_wipe();
    });
}

#[test]
fn headers_neither_stand_in_for_a_name_nor_give_a_hidden_tool_away() {
    for keys in [for_interns("read-only", true), for_interns("allow-tools", "echo")] {
        let gateway = serve("--reader echo", keys);
        for (route, prefix) in routes(&gateway.bearer(BOB)) {
            let (client, tool) = (route.modern(), format!("{prefix}region"));
            let call = client.post(client.tool_message(&tool, json!({"region": "north"})));
            let disguised = call.clone().header("Mcp-Name", &format!("{prefix}echo")).send().json();
            assert_eq!(reason(&disguised), "header_mismatch");
            // A tool that the caller had would be refused for the lack of its header.
            assert_unknown(&call.send().json(), &tool);
        }
        assert_eq!(calls_of(&gateway, "region"), 0);
    }
}

#[test]
fn a_list_that_differs_by_caller_is_private() {
    let sandbox = with_tokens();
    write(&sandbox, &format!("{FILES} --revision {MODERN}"), for_interns("read-only", true));
    let scope = |client: &Client| client.result("tools/list", json!({}))["cacheScope"].clone();
    let gateway = start(&sandbox);
    for (route, _) in [ANN, BOB].iter().flat_map(|token| routes(&gateway.bearer(token))) {
        assert_eq!(scope(&route.modern()), "private");
        assert_ne!(scope(&route.legacy()), "public");
    }
}

#[test]
fn a_name_that_is_denied_at_one_server_is_the_next_ones_in_lists_and_calls_alike() {
    let sandbox = with_tokens();
    let first = with(for_interns("read-only", true), "prefix", "");
    let a = entry(&sandbox, &format!("{FILES} --name a"), first);
    let b = entry(&sandbox, "--bare --name b --tool wipe --tool read", json!({"prefix": ""}));
    write_servers(&sandbox, json!({}), json!({"a": a, "b": b}));
    let gateway = start(&sandbox);
    for (token, owner) in [(ANN, "a:wipe"), (BOB, "b:wipe")] {
        let client = gateway.bearer(token).legacy();
        assert_eq!(tools(&client, ""), ["list", "read", "wipe"]);
        assert_eq!(client.text("wipe", json!({})), owner);
        // For bob, a's list must now be fetched again, and b has the name meanwhile.
        gateway.bearer(ANN).at("/servers/a").legacy().text("change", json!({}));
        assert_eq!(client.text("read", json!({})), "a:read");
    }
}

#[test]
fn the_client_of_stdio_is_held_by_read_only_and_by_a_rule_for_everybody() {
    let sandbox = Sandbox::new();
    let a = entry(&sandbox, FILES, json!({"rules": [{"callers": ["*"], "read-only": true}]}));
    sandbox.write("mcp.json", json!({"mcpServers": {"a": a}}));
    for era in [LEGACY, MODERN] {
        let args: Vec<_> = FILES.split(' ').collect();
        let lone = sandbox.serve_child_command(&["--stdio", "--read-only"], &args);
        let merged = sandbox.serve_command(&["--stdio", "--config", "mcp.json"]);
        for (command, prefix) in [(lone, ""), (merged, "a__")] {
            let client = Client::stdio(Process::spawn(command), era, json!({}));
            assert_denied(&client, prefix, "wipe");
            assert_allowed(&client, prefix, "read");
            assert_eq!(tools(&client, prefix), ["list", "read"]);
        }
    }
    assert!(sandbox.frames("wipe").is_empty());
}

#[test]
fn the_audit_log_tells_a_denied_tool_from_one_that_does_not_exist() {
    let sandbox = with_tokens();
    let rules = json!([{"callers": "bob", "read-only": true, "deny-tools": "list"}]);
    let a =
        entry(&sandbox, &format!("{FILES} --tool x"), json!({"rules": rules, "deny-tools": "x"}));
    let hr = entry(&sandbox, FILES, json!({"allow-callers": ["ann"]}));
    write_servers(&sandbox, json!({"audit-log": "audit.jsonl"}), json!({"a": a, "hr": hr}));
    let gateway = start(&sandbox);
    let [(own, _), (merged, _)] = routes(&gateway.bearer(BOB));
    let denied = ["list", "wipe", "x", "a__list", "a__wipe", "a__x", "hr__read"];
    for tool in denied.into_iter().chain(["a__none"]) {
        assert_denied(&if tool.contains("__") { &merged } else { &own }.modern(), "", tool);
    }
    gateway.stop();
    let log = std::fs::read_to_string(sandbox.path("audit.jsonl")).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let outcome = |tool: &str| {
        let ending = lines.iter().find(|line| line["name"] == tool && line["outcome"].is_string());
        ending.unwrap_or_else(|| panic!("no {tool} in {log}"))["outcome"].clone()
    };
    assert_eq!(denied.map(outcome), ["forbidden"; 7]);
    assert_eq!(outcome("a__none"), "invalid_params");
}
