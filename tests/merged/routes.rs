//! Each server on its own routes, and calls through the merged endpoint.

use crate::*;

#[test]
fn each_server_is_unchanged_on_its_own_routes() {
    let gateway = serve(&[bare("a", "--tool x"), bare("org/Météo 2", "--tool y.z").modern()]);
    for (slug, name, tool) in [("a", "a", "x"), ("org-Meteo-2", "org/Météo 2", "y.z")] {
        let own = gateway.at(&format!("/servers/{slug}"));
        assert_eq!(own.legacy().hello["serverInfo"]["name"], name);
        assert_eq!(own.get("/readyz").status, 200);
        for client in clients(&own) {
            assert_eq!(client.tool_names(), [tool]);
            assert_eq!(client.text(tool, json!({})), format!("{name}:{tool}"));
        }
    }
    for path in ["/servers/c/mcp", "/servers/c/sse", "/servers/c/readyz"] {
        assert_eq!(gateway.get(path).status, 404, "{path}");
    }
}

#[test]
fn each_server_has_its_own_pool_mode_and_limits() {
    with_growing_limit(1, |_, time| {
        let gateway = serve(&[
            full("pooled", "").with("pool", 3),
            full("private", "").with("mode", "session"),
            full("small", "").with("max-message", "4KiB"),
            full("hasty", "").with("timeout", time),
        ]);
        wait_until("the pool", || started(&gateway, "pooled").len() == 3);
        let own = |name: &str| gateway.at(&format!("/servers/{name}")).legacy();
        assert_ne!(own("private").child_pid(), own("private").child_pid());
        assert_eq!(own("small").child_pid(), own("small").child_pid());

        let (merged, long) = (gateway.legacy(), json!({"text": "x".repeat(5000)}));
        assert_eq!(merged.text("pooled__echo", long.clone()).len(), 5000);
        assert_eq!(reason(&merged.call("small__echo", long.clone())), "too_large");
        assert_eq!(own("small").start_tool("echo", long).outcome().0, 413);
        // The server is unavailable to a merged call if its list of tools did not come in time.
        let why = reason(&merged.call("hasty__hold", json!({"gate": "never"})));
        (why != "unavailable").then(|| assert_eq!(why, "timeout"))
    });
}

#[test]
fn a_session_is_good_only_on_the_route_that_made_it() {
    let gateway = serve(&[full("a", ""), full("b", "")]);
    let mut client = gateway.at("/servers/a").legacy();
    for elsewhere in [gateway.at("/servers/b"), gateway.at("")] {
        client.endpoint = Some(elsewhere);
        assert_eq!(client.start("tools/list", json!({})).outcome().0, 404);
    }
}

#[test]
fn every_client_reaches_servers_of_both_eras_merged() {
    let servers = [bare("a", "--tool x --prompt p"), bare("b", "--tool x --prompt p").modern()];
    let gateway = serve(&servers);
    let sandbox = Sandbox::new();
    let file = write(&sandbox, &servers);
    let over_stdio = [LEGACY, MODERN].map(|revision| {
        let process = Process::spawn(sandbox.serve_command(&["--stdio", "--config", &file]));
        Client::stdio(process, revision, json!({}))
    });
    for client in clients(&gateway).iter().chain(&over_stdio) {
        // A call needs no list before it.
        assert_eq!(client.text("b__x", json!({})), "b:x");
        assert_eq!(client.text("a__x", json!({})), "a:x");
        assert_eq!(client.tool_names(), ["a__x", "b__x"]);
        assert_eq!(listed(client, "prompts/list", "prompts", "name"), ["a__p", "b__p"]);
        for server in ["a", "b"] {
            let prompt = client.result("prompts/get", json!({"name": format!("{server}__p")}));
            assert_eq!(prompt["messages"][0]["content"]["text"], format!("{server}:p"));
        }
    }
    for client in over_stdio {
        assert_eq!(client.process().finish().code, Some(0));
    }
}

#[test]
fn the_merged_endpoint_introduces_itself_as_standpipe() {
    let gateway = serve(&[full("a", "")]);
    let hello = gateway.legacy().hello.clone();
    assert_eq!(hello["serverInfo"]["name"], "standpipe");
    assert_eq!(hello["capabilities"]["tools"]["listChanged"], true);
    let discovered = gateway.modern().result("server/discover", json!({}));
    assert_eq!(discovered["_meta"][meta_key("serverInfo")]["name"], "standpipe");
}

#[test]
fn only_the_name_and_id_of_a_merged_call_change() {
    let gateway = serve(&[full("a", "")]);
    let arguments = r#""arguments":{"z":1.50,"name":"a__echo","text":"\u00e9"},"extra":[ 1 ]"#;
    let params = format!(r#"{{"name":"a\u005f_echo",{arguments}}}"#);
    let body = format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":"x"}}"#);
    let reply = gateway.legacy().post(body).send().json();
    assert_eq!((text(&reply).as_str(), &reply["id"]), ("é", &json!("x")));
    assert_contains(gateway.sandbox.wait_frame("extra").frame, &format!(r#""echo",{arguments}"#));
}

#[test]
fn an_unknown_name_is_invalid_params() {
    let gateway = serve(&[full("a", "")]);
    for client in clients(&gateway) {
        for name in ["echo", "b__echo", "__echo", ""] {
            for method in ["tools/call", "prompts/get"] {
                let reply = client.request(method, json!({"name": name}));
                assert_eq!(reply["error"]["code"], -32602, "{method} {name}: {reply}");
            }
        }
        assert_eq!(client.request("tools/call", json!({}))["error"]["code"], -32602);
    }
    assert_eq!(gateway.sandbox.received("tools/call").len(), 0);
}

#[test]
fn progress_questions_and_cancellation_cross_the_merged_endpoint() {
    let gateway = serve(&[full("a", ""), full("b", "").modern()]);
    for (client, server) in
        [gateway.legacy(), gateway.modern()].iter().flat_map(|c| [(c, "a"), (c, "b")])
    {
        let meta = json!({"progressToken": "mine"});
        let name = format!("{server}__progress");
        client
            .result("tools/call", json!({"name": name, "arguments": {"count": 2}, "_meta": meta}));
        let tokens: Vec<_> =
            client.take_aside().iter().map(|n| n["params"]["progressToken"].clone()).collect();
        assert_eq!(tokens, ["mine", "mine"]);

        let answers = client.text(&format!("{server}__ask"), json!({"kind": "elicitation"}));
        assert_contains(answers, "Ann");
    }
    let client = gateway.legacy();
    for (server, count) in [("a", 1), ("b", 2)] {
        let mut call = client.start_tool(&format!("{server}__hold"), json!({"gate": server}));
        gateway.sandbox.wait_held(server);
        call.cancel();
        gateway.sandbox.wait_received("notifications/cancelled", count);
    }
    let told =
        gateway.sandbox.frames("notifications/cancelled").into_iter().map(|entry| entry.name);
    assert_eq!(told.collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn a_merged_session_has_its_own_child_of_a_session_mode_server() {
    let gateway = serve(&[full("a", ""), full("s", "").with("mode", "session")]);
    let (ann, bob) = (gateway.legacy(), gateway.legacy());
    assert!(ann.tool_names().contains(&"s__echo".to_string()));
    let (anns, bobs) = (pid(&ann, "s"), pid(&bob, "s"));
    assert_ne!(anns, bobs);
    assert_eq!((pid(&ann, "s"), pid(&ann, "a")), (anns, pid(&bob, "a")));
    ann.delete();
    wait_gone(anns);
    assert_eq!(pid(&bob, "s"), bobs);

    let modern = gateway.modern();
    assert_eq!(modern.request("server/discover", json!({}))["error"]["code"], -32601);
    assert!(modern.tool_names().iter().all(|name| name.starts_with("a__")));
    assert!(modern.call("s__echo", json!({})).get("error").is_some());
}

#[test]
fn an_envelope_server_has_its_routes_and_is_not_merged() {
    let script = r"printf 'HTTP/1.1 200 OK\r\n\r\n'; head -n 1";
    let raw = full("raw", "").with("command", "sh").with("args", ["-c", script]);
    let gateway = serve(&[bare("a", "--tool x"), raw.with("envelope", true)]);
    assert_contains(gateway.get("/servers/raw/any/path").text(), "/any/path HTTP/1.1");
    assert_eq!(gateway.legacy().tool_names(), ["a__x"]);
}

#[test]
fn a_hundred_servers_all_start_and_serve() {
    let names = (0..100).map(|n| &*format!("s{n}").leak());
    let servers: Vec<_> = names.map(|name| bare(name, "--tool x")).collect();
    let gateway = serve(&servers);
    let client = gateway.legacy();
    let tools: Vec<_> = servers.iter().map(|server| format!("{}__x", server.0)).collect();
    wait_until("every tool", || client.tool_names() == tools);
    for tool in tools {
        assert_eq!(client.text(&tool, json!({})), tool.replace("__", ":"));
    }
    assert!(gateway.stop().success());
    let children = gateway.sandbox.started();
    assert_eq!(children.len(), 100);
    assert!(!children.into_iter().any(is_alive));
}
