//! `check --emit`.

use crate::*;

fn emitted(project: &Project, client: &str, entry: Value, flags: &[&str]) -> Value {
    let file = json!({"mcpServers": {"my git": entry, "raw": {"command": "sh", "envelope": true}}});
    let ran = project.check("mcp.json", file, &[flags, &["--emit", client]].concat());
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    match client {
        "codex" => toml::from_str(&ran.stdout).unwrap(),
        _ => serde_json::from_str(&ran.stdout).unwrap(),
    }
}

#[test]
fn emit_points_each_client_at_each_server() {
    let url = "http://127.0.0.1:8808/servers/my-git/mcp";
    let program = std::fs::canonicalize(STANDPIPE).unwrap();
    let connect = json!({"command": program, "args": ["connect", url]});
    for (client, expected) in [
        ("claude-desktop", json!({"mcpServers": {"my git": connect}})),
        ("cursor", json!({"mcpServers": {"my git": {"url": url}}})),
        ("vscode", json!({"servers": {"my git": {"type": "http", "url": url}}})),
        ("claude-code", json!({"mcpServers": {"my git": {"type": "http", "url": url}}})),
        ("gemini", json!({"mcpServers": {"my git": {"httpUrl": url}}})),
        ("opencode", json!({"mcp": {"my git": {"type": "remote", "url": url}}})),
        ("codex", json!({"mcp_servers": {"my-git": {"url": url}}})),
    ] {
        assert_eq!(emitted(&Project::new(&[]), client, json!({"command": "sh"}), &[]), expected);
    }
}

#[test]
fn emit_asks_for_credentials_in_each_clients_own_way() {
    let project = Project::new(&[("STANDPIPE_TOKEN", "0123456789abcdef0123")]);
    let entry = json!({"command": "sh", "env-from-header": {"X-Key": "KEY"}});
    let flags = ["--public-url", "https://gw.test/p/"];
    let emit = |client| emitted(&project, client, entry.clone(), &flags);
    let url = "https://gw.test/p/servers/my-git/mcp";

    let headers = json!({"Authorization": "Bearer ${env:STANDPIPE_TOKEN}", "x-key": "${env:KEY}"});
    assert_eq!(emit("cursor")["mcpServers"]["my git"], json!({"url": url, "headers": headers}));
    let vscode = emit("vscode");
    assert_eq!(vscode["servers"]["my git"]["headers"]["x-key"], "${input:KEY}");
    assert_eq!([0, 1].map(|n| vscode["inputs"][n]["id"].clone()), ["KEY", "STANDPIPE_TOKEN"]);
    assert_eq!(
        emit("codex")["mcp_servers"]["my-git"],
        json!({"url": url, "bearer_token_env_var": "STANDPIPE_TOKEN", "env_http_headers": {"x-key": "KEY"}})
    );
    let desktop = &emit("claude-desktop")["mcpServers"]["my git"];
    assert_eq!(desktop["args"][3], "Authorization: Bearer ${STANDPIPE_TOKEN}");
    assert!(desktop["env"]["STANDPIPE_TOKEN"].is_string());
}

#[test]
fn emit_needs_an_address_that_a_client_can_use() {
    let project = Project::new(&[]);
    let flags = ["--listen", "0.0.0.0:9100", "--no-auth", "--transports", "sse"];
    let entry = &emitted(&project, "vscode", json!({"command": "sh"}), &flags)["servers"]["my git"];
    assert_eq!(entry, &json!({"type": "sse", "url": "http://127.0.0.1:9100/servers/my-git/sse"}));
    let flags = ["--listen", "unix:s", "--emit", "cursor"];
    let ran = project.check("mcp.json", lone(json!({"command": "sh"})), &flags);
    assert_eq!(ran.code, Some(78));
    assert_contains(ran.stderr, "--public-url");
}

const TOKEN: (&str, &str) = ("STANDPIPE_TOKEN", "0123456789abcdef0123");

#[test]
fn each_client_refers_to_the_token_in_its_own_syntax() {
    let project = Project::new(&[TOKEN]);
    for (client, container, expected) in [
        ("claude-code", "mcpServers", "Bearer ${STANDPIPE_TOKEN}"),
        ("gemini", "mcpServers", "Bearer ${STANDPIPE_TOKEN}"),
        ("opencode", "mcp", "Bearer {env:STANDPIPE_TOKEN}"),
    ] {
        let file = emitted(&project, client, json!({"command": "sh"}), &[]);
        assert_eq!(file[container]["my git"]["headers"], json!({"Authorization": expected}));
    }
}

#[test]
fn merged_is_one_entry_with_every_servers_headers() {
    let entry =
        |header: &str, name: &str| json!({"command": "sh", "env-from-header": {header: name}});
    let file = json!({"mcpServers": {"a": entry("X-A", "A"), "b": entry("X-B", "B"), "c": entry("X-A", "A")}});
    let flags = ["--emit", "claude-code", "--merged"];
    let project = Project::new(&[]);
    let headers = json!({"x-a": "${A}", "x-b": "${B}"});
    let expected = json!({"type": "http", "url": "http://127.0.0.1:8808/mcp", "headers": headers});
    let written: Value =
        serde_json::from_str(&project.check("mcp.json", file, &flags).stdout).unwrap();
    assert_eq!(written, json!({"mcpServers": {"standpipe": expected}}));

    let file = json!({"mcpServers": {"a": entry("X-A", "A"), "b": entry("X-A", "B")}});
    let ran = project.check("mcp.json", file, &flags);
    assert_eq!(ran.code, Some(78));
    assert_contains(ran.stderr, "would get each other's x-a");
}

#[test]
fn the_token_leaves_authorization_to_a_server_that_takes_it() {
    let project = Project::new(&[TOKEN]);
    let entry = json!({"command": "sh", "env-from-header": {"Authorization": "THEIRS"}});
    let file = emitted(&project, "cursor", entry, &[]);
    assert_eq!(
        file["mcpServers"]["my git"]["headers"],
        json!({"X-API-Key": "${env:STANDPIPE_TOKEN}", "authorization": "${env:THEIRS}"})
    );

    let both =
        json!({"command": "sh", "env-from-header": {"Authorization": "A", "X-API-Key": "B"}});
    let ran = project.check("mcp.json", lone(both), &["--emit", "cursor"]);
    assert_eq!(ran.code, Some(78));
    assert_contains(ran.stderr, "leaves no header for standpipe's own token");
}

#[test]
fn a_filter_is_repeated_as_far_as_the_client_can_spell_it() {
    let project = Project::new(&[]);
    let entry = json!({"command": "sh", "allow-tools": ["a", "b"], "deny-tools": ["b", "rm*"]});
    let emit = |client| emitted(&project, client, entry.clone(), &[]);
    let codex = &emit("codex")["mcp_servers"]["my-git"];
    assert_eq!(
        [&codex["enabled_tools"], &codex["disabled_tools"]],
        [&json!(["a", "b"]), &json!(["b"])]
    );
    let gemini = &emit("gemini")["mcpServers"]["my git"];
    assert_eq!(
        [&gemini["includeTools"], &gemini["excludeTools"]],
        [&json!(["a", "b"]), &json!(["b"])]
    );
    assert_eq!(
        emit("opencode")["tools"].to_string(),
        r#"{"my_git_*":false,"my_git_a":true,"my_git_b":false,"my_git_rm*":false}"#
    );
    let globbed = emitted(&project, "gemini", json!({"command": "sh", "allow-tools": "r*"}), &[]);
    assert_eq!(globbed["mcpServers"]["my git"].get("includeTools"), None);
}

#[test]
fn a_client_that_asked_before_a_call_still_asks() {
    let project = Project::new(&[]);
    let codex = "[mcp_servers.a]\ncommand = 'sh'\ntool_timeout_sec = 600\n\
                 omit_tools_from = ['direct']\n\
                 [mcp_servers.a.tools.rm]\napproval_mode = 'prompt'\n";
    let written: Value =
        toml::from_str(&project.check("c.toml", codex, &["--emit", "codex"]).stdout).unwrap();
    assert_eq!(written["mcp_servers"]["a"]["tools"], json!({"rm": {"approval_mode": "prompt"}}));
    assert_eq!(written["mcp_servers"]["a"]["tool_timeout_sec"], 600);

    assert_eq!(written["mcp_servers"]["a"]["omit_tools_from"], json!(["direct"]));

    let servers = json!({"a": {"command": ["sh"]}});
    let opencode = json!({"mcp": servers, "permission": {"bash": "ask", "a_rm": "ask"}});
    let ran = project.check("opencode.json", &opencode, &["--emit", "opencode"]);
    let written: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((&written["permission"], ran.stderr.as_str()), (&json!({"a_rm": "ask"}), ""));
    let ran = project.check("c.toml", codex, &["--emit", "opencode"]);
    assert_contains(ran.stderr, "server \"a\": only a client can apply its rule (tools)");

    let agents = json!({"mcp": servers, "agent": {"plan": {"tools": {"a_*": false}}}});
    assert_eq!(project.resolve("opencode.json", &agents, &[])["servers"][0]["name"], "a");
    for (name, file, client) in [
        ("c.toml", codex.to_string(), "codex"),
        ("opencode.json", opencode.to_string(), "opencode"),
        ("opencode.json", agents.to_string(), "opencode"),
    ] {
        let ran = project.check(name, file, &["--emit", client, "--merged"]);
        assert_eq!(ran.code, Some(78));
        assert_contains(ran.stderr, "server \"a\": the client's rule for it");
    }
}

#[test]
fn one_servers_switches_leave_anothers_tools_alone() {
    let only_ls = json!({"command": "sh", "allow-tools": "ls"});
    let file = json!({"mcpServers": {"git": only_ls, "git hub": only_ls}});
    let ran = Project::new(&[]).check("mcp.json", file, &["--emit", "opencode"]);
    let written: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(written["tools"], json!({"git_hub_*": false, "git_hub_ls": true}));
}
