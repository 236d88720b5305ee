//! What only one client's files have: shapes, variables and units.

use crate::*;

#[test]
fn each_clients_spelling_gives_the_same_servers() {
    let project = Project::new(&[]);
    let url = "https://mcp.test/mcp";
    let local = json!({"command": "sh", "args": ["-c", "x"], "env": {"A": "1"}});
    let remote = |key: &str| json!({key: url, "headers": {"X-A": "1"}});
    let usual = |key| json!({"mcpServers": {"a": local, "b": remote(key)}});
    let expected = project.resolve("a.json", usual("url"), &[]);
    let opencode = json!({
        "a": {"type": "local", "command": ["sh", "-c", "x"], "environment": {"A": "1"}},
        "b": {"type": "remote", "url": url, "headers": {"X-A": "1"}, "oauth": false},
    });
    let nested = json!({"command": {"path": "sh", "args": ["-c", "x"], "env": {"A": "1"}}});
    let cline = json!({"a": {"transport": local}, "b": {"transport": remote("url")}});
    for (name, file) in [
        ("cline_mcp_settings.json", json!({"mcpServers": cline})),
        (".gemini/settings.json", usual("httpUrl")),
        ("mcp_config.json", usual("serverUrl")),
        ("opencode.json", json!({"$schema": "x", "mcp": opencode})),
        ("opencode.jsonc", json!({"mcp": {"timeout": {"startup": 1}, "servers": opencode}})),
        (".zed/settings.json", json!({"context_servers": {"a": local, "b": remote("url")}})),
        ("zed.json", json!({"context_servers": {"a": nested, "b": remote("url")}})),
        (".mcp.json", json!({"$schema": "x", "a": local, "b": remote("url")})),
    ] {
        assert_eq!(project.resolve(name, file, &[]), expected, "{name}");
    }
}

#[test]
fn a_clients_own_references_are_plain_text_in_other_files() {
    let project = Project::new(&[("A", "one")]);
    project.sandbox.write("word", "two\n");
    let args = ["$A/x", "{env:A}", "$UNSET", "${A}"];
    for (name, expected) in [
        (".gemini/settings.json", ["one/x", "{env:A}", "$UNSET", "one"]),
        (".copilot/mcp-config.json", ["one/x", "{env:A}", "$UNSET", "one"]),
        ("opencode.json", ["$A/x", "one", "$UNSET", "one"]),
        (".mcp.json", ["$A/x", "{env:A}", "$UNSET", "one"]),
    ] {
        let resolved = project.resolve(name, lone(json!({"command": "sh", "args": args})), &[]);
        assert_eq!(resolved["servers"][0]["args"], json!(expected), "{name}");
    }
    let copied = project.resolve("copy.json", lone(json!({"httpUrl": "https://$A.test"})), &[]);
    assert_eq!(copied["servers"][0]["url"], "https://one.test");
}

#[test]
fn a_referenced_file_reaches_the_child_and_is_not_printed() {
    let project = Project::new(&[]);
    project.sandbox.write("key", "hunter2\n");
    for (name, reference) in
        [("opencode.json", "{file:key}"), (".windsurf/a.json", "${file:../key}")]
    {
        let file = lone(project.entry(json!({"args": [reference]})));
        assert_eq!(project.resolve(name, &file, &[])["servers"][0]["args"], json!(["***"]));
        let gateway = project.serve(name, file, &[]);
        assert_eq!(gateway.at("/servers/a").legacy().about()["args"], json!(["hunter2"]));
    }
}

#[test]
fn an_unset_variable_of_geminis_is_empty_and_no_password_is_quoted() {
    let project = Project::new(&[]);
    let file = lone(project.entry(json!({"env": {"A": "$UNSET", "B": "pw$hunter2"}})));
    let gateway = project.serve(".gemini/settings.json", file, &[]);
    assert_eq!(gateway.at("/servers/a").legacy().about()["env"]["A"], "");
    gateway.wait_log("env: variable UNSET is not set, and is left empty");
    gateway.wait_log("env: a $VARIABLE is not set");
    assert!(!gateway.log().contains("hunter2"));
}

#[test]
fn a_bare_timeout_has_its_clients_unit() {
    let project = Project::new(&[]);
    for (name, key, value, expected) in [
        (".gemini/settings.json", "timeout", json!(30000), "30s"),
        (".copilot/mcp-config.json", "timeout", json!(1500), "1s 500ms"),
        ("cline_mcp_settings.json", "timeout", json!(60), "1m"),
        (".roo/mcp.json", "timeout", json!(3600), "1h"),
        (".zed/settings.json", "timeout", json!(90), "1m 30s"),
        ("opencode.json", "timeout", json!({"execution": 2000, "startup": 1}), "2s"),
        ("opencode.json", "timeout", json!(9000), "9s"),
        (".amazonq/mcp.json", "timeout", json!(120000), "2m"),
        (".mcp.json", "timeout", json!(600000), "10m"),
        (".gemini/settings.json", "timeout", json!(60), "5m"),
        ("a.json", "tool_timeout_sec", json!(1.5), "1s 500ms"),
        (".gemini/settings.json", "timeout", json!("7s"), "7s"),
    ] {
        let resolved = project.resolve(name, lone(json!({"command": "sh", key: value})), &[]);
        assert_eq!(resolved["servers"][0]["timeout"], expected, "{name}");
    }
    let both = project.server(json!({"command": "sh", "timeout": "7s", "tool_timeout_sec": 9}));
    assert_eq!(both["timeout"], "7s");
}

#[test]
fn an_input_takes_its_default_unless_it_is_given() {
    let project = Project::new(&[]);
    let file = json!({
        "inputs": [{"id": "a", "default": "${workspaceFolder}/db"}, {"id": "b", "default": "x"}],
        "servers": {"a": project.entry(json!({"args": ["${input:a}", "${input:b}", "${user_config.b}"]}))},
    });
    let gateway = project.serve(".vscode/mcp.json", file, &["--input", "b=given"]);
    let args = &gateway.at("/servers/a").legacy().about()["args"];
    assert_eq!(args, &json!([project.real("db"), "given", "given"]));
}

#[test]
fn a_plugins_option_takes_its_default() {
    let project = Project::new(&[]);
    let mut file = lone(project.entry(json!({"args": ["${user_config.depth}"]})));
    file["userConfig"] = json!({"depth": {"type": "number", "default": 3}});
    let gateway = project.serve(".claude-plugin/plugin.json", file, &[]);
    assert_eq!(gateway.at("/servers/a").legacy().about()["args"], json!(["3"]));
}

#[test]
fn another_clients_key_that_is_only_a_remark_stops_no_command() {
    let entry =
        json!({"command": "sh", "environment": "production", "serverUrl": "https://a.test"});
    let resolved = Project::new(&[]).resolve("a.json", lone(entry), &[]);
    assert_eq!(each(&resolved, "command"), json!(["sh"]));
    assert_contains(&resolved["warnings"], "serverUrl is ignored: the entry has a command");
}

#[test]
fn a_server_that_the_client_supplies_is_skipped() {
    let file = json!({"context_servers": {
        "extension": {"source": "extension", "settings": {}},
        "stub": {"enabled": true},
        "own": {"command": "sh", "settings": {}},
    }});
    let resolved = Project::new(&[]).resolve(".zed/settings.json", file, &[]);
    assert_eq!(each(&resolved, "name"), json!(["own"]));
    assert_eq!(resolved["warnings"].to_string().matches("only the client knows").count(), 2);
}

#[test]
fn a_command_that_is_wrapped_for_windows_runs_without_cmd() {
    let project = Project::new(&[]);
    let file = lone(json!({"command": "cmd", "args": ["/c", child_program(), "x"]}));
    let gateway = project.serve(".mcp.json", file, &[]);
    assert_eq!(gateway.at("/servers/a").legacy().about()["args"], json!(["x"]));
    gateway.wait_log("server \"a\": cmd /c is for Windows");
}
