//! A filtered tool is neither listed nor callable, on any route, however it is spelled.

use crate::*;

const TOOLS: &str = "--tool read_a --tool read_key --tool wipe --tool wipe.all";

fn filtered(server: Server) -> Server {
    server.with("allow-tools", ["read_*", "wipe*"]).with("deny-tools", ["*_key", "wipe*"])
}

#[test]
fn a_filtered_tool_is_neither_listed_nor_callable() {
    let gateway = serve(&[filtered(full("a", TOOLS)), filtered(full("b", TOOLS).modern())]);
    for server in ["a", "b"] {
        let own = clients(&gateway.at(&format!("/servers/{server}"))).map(|c| (c, String::new()));
        let merged = clients(&gateway).map(|client| (client, format!("{server}__")));
        for (client, prefix) in own.into_iter().chain(merged) {
            let expected =
                if prefix.is_empty() { &["read_a"][..] } else { &["a__read_a", "b__read_a"] };
            assert_eq!(client.tool_names(), expected);
            for tool in ["read_key", "wipe", "echo"] {
                let reply = client.call(&format!("{prefix}{tool}"), json!({}));
                assert_eq!(reply["error"]["code"], -32602, "{prefix}{tool}: {reply}");
            }
            client.text(&format!("{prefix}read_a"), json!({}));
        }
    }
    let calls = gateway.sandbox.received("tools/call");
    assert_eq!(calls.len(), 12);
    assert!(calls.iter().all(|call| call["params"]["name"] == "read_a"));
}

#[test]
fn every_page_of_a_list_is_filtered() {
    let gateway = serve(&[bare("a", &format!("{TOOLS} --page 1")).with("deny-tools", "read_*")]);
    let client = gateway.at("/servers/a").legacy();
    let (mut params, mut names) = (json!({}), Vec::new());
    loop {
        let page = client.result("tools/list", params);
        names.extend(page["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()));
        let Some(cursor) = page.get("nextCursor") else { break };
        params = json!({"cursor": cursor});
    }
    assert_eq!(names, ["wipe", "wipe.all"]);
}

#[test]
fn no_spelling_of_a_call_gets_past_a_denial() {
    let servers = [
        full("a", TOOLS).with("deny-tools", "wipe"),
        full("s", TOOLS).with("deny-tools", "wipe").with("mode", "session"),
    ];
    let gateway = serve(&servers);
    for (route, prefix) in [("/servers/a", ""), ("/servers/s", ""), ("", "a__"), ("", "s__")] {
        let client = gateway.at(route).client(Via::Http, "2025-03-26", json!({}));
        let call = r#""method":"tools/call""#;
        for members in [
            format!(r#""id":1,{call},"params":{{"name":"@\u0077ipe"}}"#),
            format!(r#""id":1,{call},"params":{{"n\u0061me":"@wipe"}}"#),
            format!(r#""id":1,{call},"params":{{"name":"@WIPE"}}"#),
            format!(r#""id":1,{call},"params":{{"name":"@wipe "}}"#),
            format!(r#""id":1,{call},"params":{{"name":["@wipe"]}}"#),
            format!(r#""id":1,{call},"params":["@wipe"]"#),
            format!(r#""id":1,{call},"params":{{"name":"@echo","name":"wipe"}}"#),
            format!(r#""id":1,{call},"params":{{"name":"@echo","Name":"wipe"}}"#),
            format!(r#""id":1,{call},"params":{{"name":"@echo"}},"Params":{{"name":"wipe"}}"#),
            r#""id":1,"method":"tools\/call","params":{"name":"@wipe"}"#.to_string(),
            r#""id":1,"method":"x","Method":"tools/call","params":{"name":"@wipe"}"#.to_string(),
            format!(r#"{call},"params":{{"name":"@wipe"}}"#),
        ] {
            let message = format!(r#"{{"jsonrpc":"2.0",{}}}"#, members.replace('@', prefix));
            for body in [format!("[{message}]"), message] {
                let reply = client.post(&body).send().text();
                assert!(!reply.contains("\"result\""), "{route} {body}: {reply}");
            }
        }
        assert_eq!(client.text(&format!("{prefix}echo"), json!({"text": "last"})), "last");
    }
    gateway.sandbox.assert_no_child_read_wipe();
}

#[test]
fn a_denial_covers_the_name_that_the_tool_has_when_merged() {
    let gateway = serve(&[bare("a", "--tool wipe.all")]);
    let client = gateway.legacy();
    let name = client.tool_names().remove(0);
    write(&gateway.sandbox, &[bare("a", "--tool wipe.all").with("deny-tools", "wipe.all")]);
    assert_contains(gateway.reload(), "reloaded");
    assert_eq!(client.tool_names(), [""; 0]);
    assert!(client.call(&name, json!({})).get("error").is_some());
    assert!(gateway.sandbox.frames("wipe.all").is_empty());
}

#[test]
fn the_flags_filter_a_lone_command_over_stdio_too() {
    let sandbox = Sandbox::new();
    let command = sandbox.serve_child_command(&["--stdio", "--allow-tools", "echo"], &[]);
    let client = Client::stdio(Process::spawn(command), LEGACY, json!({}));
    assert_eq!(client.tool_names(), ["echo"]);
    assert_eq!(client.call("about", json!({}))["error"]["code"], -32602);
    client.assert_served();
}
