//! What a client enforces from outside an entry still holds.

use crate::*;

const DENIED: &str = r#"{"deniedMcpServers": [{"serverCommand": ["uvx", "mcp-server-git"]}]}"#;

#[test]
fn a_rule_that_would_see_only_standpipe_keeps_its_clients_entries_as_they_are() {
    let allowed = DENIED.replace("denied", "allowed");
    let required = "[mcp_servers.git.identity]\ncommand = 'uvx'\n";
    let sandboxed = r#"{"tools": {"sandbox": "docker"}}"#;
    for (rules, text, name) in [
        ("system/etc/claude-code/managed-settings.json", DENIED, ".claude.json"),
        ("system/etc/claude-code/managed-settings.d/a.json", &allowed, "app/.mcp.json"),
        (
            "system/Library/Application Support/ClaudeCode/managed-settings.json",
            DENIED,
            ".claude.json",
        ),
        (".claude/remote-settings.json", DENIED, ".claude.json"),
        ("app/.claude/settings.local.json", DENIED, ".claude.json"),
        ("system/etc/github-copilot/managed-settings.json", DENIED, "app/.vscode/mcp.json"),
        ("system/etc/github-copilot/managed-settings.json", DENIED, "app/.mcp.json"),
        ("system/etc/codex/requirements.toml", required, ".codex/config.toml"),
        ("app/.gemini/settings.json", sandboxed, ".gemini/settings.json"),
        ("system/etc/gemini-cli/settings.json", sandboxed, "app/.gemini/settings.json"),
    ] {
        let user = User::new();
        let file = if name.ends_with("toml") { "mcp_servers.git.command = 'uvx'" } else { PLAIN };
        let path = user.write(name, file);
        user.write(rules, text);
        user.write(CURSOR, PLAIN);
        for flags in [&[][..], &["--config", path.to_str().unwrap()]] {
            let said = user.adopt(flags);
            assert_contains(said.lines().find(|it| it.contains("git is left")).unwrap(), rules);
            assert_eq!(user.read(name), file);
        }
        assert!(user.is_adopted(CURSOR));
    }
}

#[test]
fn a_rule_by_name_holds_as_before_and_stops_nothing() {
    let user = User::new();
    user.write(".claude/settings.json", r#"{"deniedMcpServers": [{"serverName": "git"}]}"#);
    user.write(".gemini/settings.json", PLAIN.replacen('{', r#"{"sandbox": false, "#, 1));
    user.write(".claude.json", PLAIN);
    assert_contains(user.adopt(&[]), "Changed 2 entries");
}

#[test]
fn another_projects_rule_covers_its_own_entries_and_the_users() {
    let user = User::new();
    let [strict, free] = ["strict", "free"].map(|name| user.path(name).display().to_string());
    let mut file = lone(json!({"command": "x"}));
    file["projects"] = json!({strict: file, free: file});
    user.write(".claude.json", file);
    user.write("strict/.claude/settings.json", DENIED);
    let said = user.adopt(&[]);
    for part in ["  a is left alone", "a (in ~/strict) is left alone", "* a (in ~/free)"] {
        assert_contains(&said, part);
    }
}

#[test]
fn a_rule_that_came_later_is_pointed_out_and_does_not_stop_an_undo() {
    let user = User::new();
    user.write(".claude.json", PLAIN);
    user.adopt(&[]);
    user.write(".claude/settings.json", DENIED);
    assert_contains(user.adopt(&[]), "by their commands: use --undo");
    user.undo(&[]);
    assert_eq!(user.read(".claude.json"), PLAIN);
}

#[test]
fn a_client_in_a_sandbox_is_left_alone() {
    let mut user = User::new();
    user.write(".var/app/editor/config/mcp.json", PLAIN);
    let said = user.adopt(&["--config", "../.var/app/editor/config/mcp.json"]);
    assert_contains(said, "git is left alone: the client runs in a sandbox (Flatpak)");
    user.write(".gemini/settings.json", PLAIN);
    user.variables.push(("GEMINI_SANDBOX", "podman".into()));
    assert_contains(user.adopt(&[]), "git is left alone: the client runs in a sandbox (GEMINI_");
}
