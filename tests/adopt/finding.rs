//! Which files are changed.

use std::collections::BTreeSet;

use crate::*;

/// For each client, a user's file and a project's.
const FILES: &[(&str, &[&str])] = &[
    ("claude-desktop", &["Library/Application Support/Claude/claude_desktop_config.json"]),
    ("claude-code", &[".claude.json", "app/.mcp.json"]),
    ("cursor", &[".cursor/mcp.json", "app/.cursor/mcp.json"]),
    ("vscode", &[".config/Code/User/profiles/1/mcp.json", "app/.vscode/mcp.json"]),
    ("codex", &[".codex/config.toml", "app/.codex/config.toml"]),
    ("gemini", &[".gemini/settings.json", "app/.qwen/settings.json"]),
    ("opencode", &[".config/opencode/opencode.jsonc", "app/opencode.json"]),
    ("zed", &[".config/zed/settings.json", "app/.zed/settings.json"]),
    ("windsurf", &[".codeium/windsurf/mcp_config.json", "app/.windsurf/mcp_config.json"]),
    ("cline", &[".cline/data/settings/cline_mcp_settings.json", "app/.cline/mcp.json"]),
    (
        "roo",
        &[".config/Cursor/User/globalStorage/r/settings/mcp_settings.json", "app/.roo/mcp.json"],
    ),
    ("copilot", &["app/.mcp.json", ".copilot/mcp-config.json", "app/.github/mcp.json"]),
    ("warp", &[".warp/.mcp.json", "app/.agents/.mcp.json"]),
    ("kiro", &[".kiro/settings/mcp.json", "app/.kiro/agents/a.json"]),
    ("amazon-q", &[".aws/amazonq/cli-agents/a.json", "app/.amazonq/mcp.json"]),
];

fn content(name: &str) -> &str {
    if name.ends_with(".toml") { "[mcp_servers.git]\ncommand = 'uvx'\nargs = []\n" } else { PLAIN }
}

#[test]
fn each_client_is_found_by_its_name_and_all_by_none() {
    let user = User::new();
    let names: Vec<_> = FILES.iter().map(|(client, _)| *client).collect();
    assert_contains(user.run(&["nobody"]).stderr, &format!("values: {}]", names.join(", ")));
    let all: BTreeSet<_> = FILES.iter().flat_map(|(_, files)| *files).copied().collect();
    all.iter().for_each(|name| drop(user.write(name, content(name))));
    let adopted = || all.iter().copied().filter(|it| user.is_adopted(it)).collect::<BTreeSet<_>>();
    for (client, files) in FILES {
        user.adopt(&[client]);
        assert_eq!(adopted(), files.iter().copied().collect());
        user.undo(&[]);
    }
    user.adopt(&[]);
    assert_eq!(adopted(), all);
    user.undo(&[]);
    all.iter().for_each(|name| assert_eq!(user.read(name), content(name)));
}

#[test]
fn a_clients_variable_moves_its_files() {
    for (variable, name) in [
        ("CLAUDE_CONFIG_DIR", "moved/.claude.json"),
        ("CODEX_HOME", "moved/config.toml"),
        ("COPILOT_HOME", "moved/mcp-config.json"),
        ("XDG_CONFIG_HOME", "moved/zed/settings.json"),
    ] {
        let mut user = User::new();
        user.write(name, content(name));
        assert_contains(user.adopt(&[]), "Found no servers.");
        user.variables.push((variable, user.path("moved").display().to_string()));
        user.adopt(&[]);
        assert!(user.is_adopted(name), "{variable}");
    }
}

#[test]
fn the_project_reaches_up_to_the_top_of_its_working_tree() {
    let mut user = User::new();
    let files = ["code/app/src/.mcp.json", "code/app/.mcp.json", "code/.mcp.json", "b/.mcp.json"];
    files.iter().for_each(|name| drop(user.write(name, PLAIN)));
    user.directory = "code/app/src";
    user.git(&["init", "-q", ".."]);
    user.adopt(&[]);
    assert_eq!(files.map(|name| user.is_adopted(name)), [true, true, false, false]);
}

#[test]
fn a_file_that_is_not_the_users_alone_changes_only_when_it_is_named() {
    for (name, why) in [
        ("app/.mcp.json", "under version control"),
        (".cursor/mcp.json", "under version control"),
        (".gemini/settings.json", "under version control"),
        (".claude/plugins/cache/market/plugin/1/.mcp.json", "a plugin's"),
        ("system/etc/claude-code/managed-mcp.json", "an administrator's"),
    ] {
        let user = User::new();
        user.write("app/.vscode/mcp.json", PLAIN);
        user.write(".gemini/.hg/requires", "");
        if name == CURSOR {
            std::os::unix::fs::symlink(user.write("app/dot.json", ""), user.place(name)).unwrap();
        }
        let path = user.write(name, PLAIN);
        user.git(&["init", "-q"]);
        user.git(&["add", ".", ":!.vscode"]);
        assert_contains(user.adopt(&[]), &format!("left alone: it is {why}"));
        assert!(!user.is_adopted(name) && user.is_adopted("app/.vscode/mcp.json"), "{name}");
        let named = ["--config", path.to_str().unwrap()];
        user.adopt(&named);
        assert!(user.is_adopted(name));
        user.undo(&named);
        assert_eq!(user.read(name), PLAIN);
        assert!(user.is_adopted("app/.vscode/mcp.json"));
    }
}

#[test]
fn a_file_counts_as_tracked_if_git_cannot_be_asked() {
    let mut user = User::new();
    user.write("app/.mcp.json", PLAIN);
    user.git(&["init", "-q"]);
    user.variables.push(("PATH", user.path("bin").display().to_string()));
    assert_contains(user.adopt(&[]), "under version control");
}

#[test]
fn a_file_with_no_servers_is_an_error_only_when_it_is_named() {
    let user = User::new();
    user.write("app/.vscode/mcp.json", "");
    user.write("app/.vscode/settings.json", r#"{"servers": []}"#);
    assert_contains(user.adopt(&[]), "Found no servers.");
    for (name, why) in [(".vscode/mcp.json", "has no servers"), ("absent.json", "No such file")] {
        let ran = user.run(&["--config", name]);
        assert_contains(ran.stderr, why);
        assert_eq!(ran.code, Some(78));
    }
}

#[test]
fn a_plain_undo_reaches_every_file_that_was_adopted_from_anywhere() {
    let mut user = User::new();
    let names = ["a/.mcp.json", "b/.codex/config.toml", "app/.mcp.json", "odd/servers.json"];
    let never = r#"{"mcpServers": {"a": {"command": "standpipe", "args": ["share", "--", "x"]}}}"#;
    for name in names.into_iter().chain(["gone/.mcp.json", "emptied/.mcp.json"]) {
        user.write(name, content(name));
        user.directory = name.split('/').next().unwrap();
        user.adopt(&["--config", name.split_once('/').unwrap().1]);
    }
    fs::remove_dir_all(user.path("gone")).unwrap();
    user.write("emptied/.mcp.json", "{}");
    user.directory = "app";
    user.write("app/.cursor/mcp.json", never);
    user.git(&["init", "-q"]);
    user.git(&["add", "."]);

    assert_contains(user.adopt(&["--undo", "codex"]), "Nothing to change.");
    assert_contains(user.adopt(&["--undo"]), "Changed 4 entries in 4 files");
    names.iter().for_each(|name| assert_eq!(user.read(name), content(name)));
    assert_eq!(user.read("app/.cursor/mcp.json"), never);
}
