//! A restriction is enforced, or what it covers is not served.

use crate::*;

/// A file with the servers `a` and `b`, and these other members.
fn two(mut top: Value) -> Value {
    top["mcpServers"] = json!({"a": {"command": "sh"}, "b": {"command": "sh"}});
    top
}

#[test]
fn copilots_tools_narrow_what_is_allowed_and_never_widen_it() {
    let project = Project::new(&[]);
    for (tools, flags, expected) in [
        (json!(["read_file"]), &[][..], json!(["read_file"])),
        (json!([]), &[], json!([])),
        (json!(["*"]), &[], json!(null)),
        (json!(true), &[], json!(null)),
        (json!("*"), &["--allow-tools", "read_*"], json!(["read_*"])),
        (json!(["read_file", "rm"]), &["--allow-tools", "read_*"], json!(["read_file"])),
        (json!([{"name": "described"}]), &[], json!(null)),
        (json!({"rm": {"approval_mode": "prompt"}}), &[], json!(null)),
    ] {
        let resolved =
            project.resolve("a.json", lone(json!({"command": "sh", "tools": tools})), flags);
        assert_eq!(each(&resolved, "allow-tools"), json!([expected]), "{tools}");
    }
}

#[test]
fn a_denial_with_stray_spaces_still_names_its_tool() {
    let server = Project::new(&[]).server(json!({"command": "sh", "disabledTools": [" rm "]}));
    assert_eq!(server["deny-tools"], json!(["rm"]));
}

#[test]
fn a_server_that_the_top_of_the_file_leaves_out_is_not_served() {
    let project = Project::new(&[]);
    for (top, served, cause) in [
        (json!({"mcp": {"excluded": ["B"]}}), json!(["a"]), "mcp.excluded lists it"),
        (json!({"mcp": {"allowed": ["a"]}}), json!(["a"]), "mcp.allowed does not list it"),
        (json!({"mcp": {"allowed": ["a", "b"], "excluded": "b"}}), json!(["a"]), "mcp.excluded"),
        (json!({"excludeMCPServers": ["b"]}), json!(["a"]), "excludeMCPServers"),
        (json!({"deniedMcpServers": [{"serverName": "b"}]}), json!(["a"]), "deniedMcpServers"),
        (json!({"disabledMcpServers": {"b": {"command": "sh"}}}), json!(["a"]), "lists it"),
        (json!({"deniedMcpServers": {"serverUrl": "*"}}), json!([]), "other than names"),
        (json!({"disabledServers": ["b"]}), json!([]), "did you mean \"disabledMcpServers\"?"),
        (json!({"agent": {"tool_permissions": {"default": "deny"}}}), json!([]), "denies all"),
        (json!({"permissions": {"deny": ["mcp__b"]}}), json!(["a"]), "denies all of its tools"),
        (json!({"tools": {"b*": false}}), json!(["a"]), "tools denies all"),
        (json!({"deniedMcpServers": [{"serverUrl": "*"}]}), json!([]), "other than names"),
        (json!({"tools": {"sandbox": "docker"}}), json!([]), "a sandbox (tools.sandbox)"),
        (json!({"mcp": {"exclude": ["b"]}}), json!([]), "\"mcp.exclude\" looks like a restriction"),
        (json!({"mcp": {"allow": ["a"]}}), json!([]), "\"mcp.allow\" looks like"),
        (json!({"permision": {"a_rm": "deny"}}), json!([]), "did you mean \"permission\"?"),
        (json!({"allow-callers": ["ann"]}), json!([]), "it goes in an entry, or under"),
        (json!({"standpip": {"deny-tools": "rm"}}), json!([]), "did you mean \"standpipe\"?"),
        (json!({"Standpipe": {"sandbox": true}}), json!([]), "did you mean \"standpipe\"?"),
        (json!({"Standpipe": {"user": "nobody"}}), json!([]), "did you mean \"standpipe\"?"),
        (json!({"sandbox": {"write": ["/srv"]}}), json!([]), "it goes in an entry, or under"),
        (json!({"Sandbox": {"writes": ["/srv"]}}), json!([]), "it goes in an entry, or under"),
        (json!({"sandbx": true}), json!([]), "it goes in an entry, or under"),
        (json!({"rules": [{"deny-tools": ["rm"]}]}), json!([]), "it goes in an entry, or under"),
        (json!({"sandbox-write": ["/srv"]}), json!([]), "it goes in an entry, or under"),
        (json!({"max-child-memory": "1GiB"}), json!([]), "it goes in an entry, or under"),
        (json!({"rules": {"callers": "*", "read-only": true}}), json!([]), "it goes in an entry"),
    ] {
        let resolved = project.resolve("a.json", two(top.clone()), &[]);
        assert_eq!(each(&resolved, "name"), served, "{top}");
        assert_contains(resolved["warnings"][0].as_str().unwrap(), cause);
    }
}

#[test]
fn a_clients_rules_for_tools_become_each_servers_filter() {
    let project = Project::new(&[]);
    let profile =
        json!({"context_servers": {"a": {"tools": {"ls": true}}, "b": {"tools": {"x": true}}}});
    let zed_denial = json!({"tool_permissions": {"tools": {"mcp:a:rm": {"default": "deny"}}}});
    let agent = json!({"tools": ["read", "@a/ls", "@b"]});
    let (open, only_a) = (json!([null, null]), json!([["rm"], []]));
    for (name, top, allow, deny) in [
        (
            ".mcp.json",
            json!({"permissions": {"deny": ["Bash(rm:*)", "mcp__a__rm"]}}),
            &open,
            &only_a,
        ),
        (".gemini/a.json", json!({"excludeTools": ["rm"]}), &open, &json!([["rm"], ["rm"]])),
        ("opencode.json", json!({"tools": {"bash": false, "a_rm": false}}), &open, &only_a),
        (
            "opencode.json",
            json!({"permissions": [{"action": "a_rm", "effect": "deny"}]}),
            &open,
            &only_a,
        ),
        (
            "opencode.json",
            json!({"permission": {"*": "deny", "a_read*": "allow", "b_*": "ask"}}),
            &json!([["read*"], null]),
            &json!([[], []]),
        ),
        (".zed/a.json", json!({"agent": zed_denial}), &open, &only_a),
        (
            ".zed/a.json",
            json!({"agent": {"default_profile": "p", "profiles": {"p": profile}}}),
            &json!([["ls"], ["x"]]),
            &json!([[], []]),
        ),
        (".kiro/agents/a.json", agent.clone(), &json!([["ls"], null]), &json!([[], []])),
        (".amazonq/cli-agents/a.json", agent, &json!([["ls"], null]), &json!([[], []])),
        ("a.json", json!({"tools": ["read"]}), &open, &json!([[], []])),
        (".codex/a.json", json!({"tools": {"a_search": false}}), &open, &json!([[], []])),
    ] {
        let resolved = project.resolve(name, two(top.clone()), &[]);
        assert_eq!(&each(&resolved, "allow-tools"), allow, "{top}");
        assert_eq!(&each(&resolved, "deny-tools"), deny, "{top}");
    }
}

#[test]
fn an_entry_with_a_restriction_that_would_not_hold_is_not_served() {
    let project = Project::new(&[]);
    for (key, value, cause) in [
        ("allow-caller", json!(["ann"]), "did you mean \"allow-callers\"?"),
        ("denyTools", json!(["rm"]), "did you mean \"deny-tools\"?"),
        ("exludeTools", json!(["rm"]), "did you mean \"excludeTools\"?"),
        ("env-from-headers", json!({"A": "B"}), "did you mean \"env-from-header\"?"),
        ("disable", json!(true), "did you mean \"disabled\"?"),
        ("isActive", json!(false), "looks like a restriction"),
        ("mdoe", json!("caller"), "did you mean \"mode\"?"),
        ("blockedTools", json!(["rm"]), "looks like a restriction"),
        ("toolFilter", json!({}), "looks like a restriction"),
        ("readOnly", json!(true), "looks like a restriction"),
        ("token-file", json!("tokens"), "it goes under the top-level"),
        ("tools", json!({"rm": false}), "must be an array"),
        ("tools", json!({"rm": {"disabled": true}}), "must be an array"),
        ("tools", json!([{"name": "rm", "enabled": false}]), "must be an array"),
        ("tool", json!(["ls"]), "did you mean \"tools\"?"),
        ("callers", json!(["ann"]), "looks like a restriction"),
        ("standpipe", json!({"allow-callers": ["ann"]}), "looks like a restriction"),
        ("permissions", json!({"deny": ["rm"]}), "looks like a restriction"),
        ("allowedTools", json!([]), "looks like a restriction"),
        ("transport", json!({"blockedTools": ["rm"]}), "looks like a restriction"),
        ("environment_id", json!("remote"), "another machine"),
        ("sandbox", json!({"netwrok": false}), "did you mean \"network\"?"),
        ("experimental_environment", json!("remote"), "another machine"),
        ("max-child-memroy", json!("1GiB"), "looks like a restriction"),
        ("rule", json!({"callers": "*", "read-only": true}), "did you mean \"rules\"?"),
        ("rules", json!({"style": "brief"}), "it has another form"),
        ("rules", json!({"allowedTools": ["ls"]}), "it has another form"),
        ("rules", json!(["be brief"]), "it has another form"),
        ("user", json!({"name": "ann"}), "it has another form"),
    ] {
        let file =
            json!({"mcpServers": {"a": {"command": "sh", key: value}, "b": {"command": "sh"}}});
        let resolved = project.resolve("a.json", file, &[]);
        assert_eq!(each(&resolved, "name"), json!(["b"]), "{key}");
        let [warning] = &resolved["warnings"].as_array().unwrap()[..] else { panic!("{key}") };
        assert_contains(warning.as_str().unwrap(), "server \"a\": skipped: ");
        assert_contains(warning.as_str().unwrap(), cause);
    }
}

#[test]
fn a_key_that_only_resembles_a_restriction_stops_nothing() {
    let project = Project::new(&[]);
    let entry = json!({
        "command": "sh", "alwaysAllow": ["a"], "allowInsecure": true, "sandboxEnabled": false,
        "sandbox": {}, "supports_parallel_tool_calls": true, "scope": "user", "blockedTools": [],
        "allowedTools": ["*"], "disabledAutoApproveTools": ["a"], "enableToolCache": true,
        "environment_id": "local", "rules": false, "user": false,
    });
    for (name, mut top) in [
        (
            ".gemini/a.json",
            json!({"allowedTools": ["a"], "tools": {"sandbox": false, "allowed": []}}),
        ),
        (".claude/a.json", json!({"enabledMcpjsonServers": ["b"], "sandbox": {"enabled": true}})),
        (".claude-plugin/plugin.json", json!({"agents": ["./a.md"]})),
        ("a.json", json!({"disabledTools": [], "disabledMcpServers": {}})),
        (".codex/a.json", json!({"sandbox": "read-only", "sandbox_mode": "read-only"})),
        (
            ".claude/a.json",
            json!({"user": "ann", "sandbox": {"network": {"allowLocalBinding": true}}}),
        ),
    ] {
        top["mcpServers"] = json!({"a": entry});
        assert_eq!(each(&project.resolve(name, top, &[]), "name"), json!(["a"]), "{name}");
    }
}

#[test]
fn a_server_may_have_the_name_of_a_rules_key() {
    let file = json!({"mcpServers": {"callers": {"command": "sh"}}});
    assert_eq!(each(&Project::new(&[]).resolve("a.json", file, &[]), "name"), json!(["callers"]));
}

#[test]
fn a_misspelt_restriction_stops_a_running_server_at_a_reload() {
    let project = Project::new(&[]);
    let open = lone(project.entry(json!({})));
    let in_entry = lone(project.entry(json!({"allow-caller": "ann"})));
    let mut at_top = open.clone();
    at_top["standpipe"] = json!({"allow-caller": "ann"});
    for closed in [in_entry, at_top] {
        let gateway = project.serve("mcp.json", &open, &[]);
        project.sandbox.write("mcp.json", closed);
        assert_contains(gateway.reload(), "1 removed");
        gateway.wait_log("\"allow-caller\" looks like a restriction");
    }
}
