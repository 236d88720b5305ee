//! Which directory a file's servers run in.

use crate::*;

fn cwd(project: &Project, name: &str) -> Value {
    project.resolve(name, lone(json!({"command": "sh"})), &[])["servers"][0]["cwd"].clone()
}

#[test]
fn a_user_level_files_project_is_where_standpipe_starts() {
    let project = Project::new(&[("CODEX_HOME", "elsewhere")]);
    for name in [
        "home/.claude.json",
        "home/.mcp.json",
        "home/.cursor/mcp.json",
        "home/.gemini/settings.json",
        "home/.copilot/mcp-config.json",
        "home/.kiro/settings/mcp.json",
        "home/.aws/amazonq/cli-agents/a.json",
        "home/.agents/.mcp.json",
        "home/.codeium/windsurf/mcp_config.json",
        "home/.config/Claude/claude_desktop_config.json",
        "home/.config/Code/User/mcp.json",
        "home/.config/Code/User/globalStorage/x/settings/cline_mcp_settings.json",
        "home/.config/opencode/opencode.json",
        "home/.config/zed/settings.json",
        "home/Library/Application Support/Claude/claude_desktop_config.json",
        "home/Library/Application Support/Code/User/mcp.json",
        "home/Library/Application Support/Code/User/globalStorage/x/settings/mcp_settings.json",
        "Library/Application Support/ClaudeCode/managed-mcp.json",
        "private/etc/claude-code/managed-mcp.json",
        "home/.cursor/../.claude.json",
        "another/.claude.json",
        "elsewhere/config.json",
    ] {
        assert_eq!(cwd(&project, name), project.real(""), "{name}");
    }
}

#[test]
fn a_project_file_belongs_to_the_directory_above_its_clients_folder() {
    let project = Project::new(&[]);
    for (directory, name) in [
        ("home/app", ".gemini/settings.json"),
        ("home/app", ".roo/mcp.json"),
        ("home/app", ".zed/settings.json"),
        ("home/app", ".kiro/settings/mcp.json"),
        ("home/app", ".kiro/agents/a.json"),
        ("home/app", ".opencode/opencode.json"),
        ("home/opencode", "opencode.json"),
        ("home/.codex/worktrees/app", ".mcp.json"),
        ("home", "servers.json"),
    ] {
        let name = format!("{directory}/{name}");
        assert_eq!(cwd(&project, &name), project.real(directory), "{name}");
    }
}

#[test]
fn a_user_level_file_is_known_through_a_link() {
    let project = Project::new(&[]);
    project.sandbox.write("home/dotfiles/cursor/mcp.json", "");
    std::os::unix::fs::symlink("dotfiles/cursor", project.real("home/.cursor")).unwrap();
    assert_eq!(cwd(&project, "home/.cursor/mcp.json"), project.real(""));
}

#[test]
fn the_home_directory_is_not_the_project_of_what_lies_below_it() {
    let project = Project::new(&[]);
    let home = project.real("home");
    let file = json!({
        "mcpServers": {"user": {"command": "sh"}},
        "projects": {&home: {"mcpServers": {"local": {"command": "sh"}}}},
    });
    project.sandbox.write("home/.claude.json", file);
    project.sandbox.write("home/app/x", "");
    let mut command = project.sandbox.command(&["check", "--json", "--config", "../.claude.json"]);
    command.env("HOME", &home).current_dir(project.real("home/app"));
    let resolved: Value = serde_json::from_str(&Process::spawn(command).finish().stdout).unwrap();
    assert_eq!(each(&resolved, "cwd"), json!([project.real("home/app")]));
}

#[test]
fn the_gateways_own_paths_stay_with_a_user_level_file() {
    let project = Project::new(&[]);
    let file = json!({"standpipe": {"session-secret-file": "secret"}, "mcpServers": {}});
    let resolved = project.resolve("home/.cursor/mcp.json", file, &[]);
    assert_eq!(resolved["standpipe"]["session-secret-file"], project.real("home/secret"));
}

#[test]
fn a_plugin_finds_its_own_files() {
    let project = Project::new(&[]);
    for (root, name, variable, cwd) in [
        ("p", ".mcp.json", "CLAUDE_PLUGIN_ROOT", "p"),
        ("p", ".claude-plugin/plugin.json", "CLAUDE_PLUGIN_ROOT", "p"),
        ("home/.claude/plugins/cache/m/p/1", ".mcp.json", "CLAUDE_PLUGIN_ROOT", ""),
        ("home/.gemini/extensions/p", "gemini-extension.json", "extensionPath", ""),
    ] {
        let file = lone(json!({"command": format!("${{{variable}}}/run")}));
        let server = &project.resolve(&format!("{root}/{name}"), file, &[])["servers"][0];
        assert_eq!(server["command"], project.real(&format!("{root}/run")));
        assert_eq!(server["cwd"], project.real(cwd));
    }
}

#[test]
fn a_plugins_child_is_told_where_the_plugin_lies() {
    let project = Project::new(&[]);
    project.sandbox.write("p/.claude-plugin/plugin.json", "{}");
    let file = json!({"a": project.entry(json!({"args": ["${CLAUDE_PLUGIN_ROOT}"]}))});
    let about = project.serve("p/.mcp.json", file, &[]).at("/servers/a").legacy().about();
    assert_eq!(about["args"][0], project.real("p"));
    assert_eq!(about["env"]["CLAUDE_PLUGIN_ROOT"], project.real("p"));
}

#[test]
fn warps_working_directory_is_the_childs() {
    let project = Project::new(&[]);
    let server = project.server(json!({"command": "sh", "working_directory": "sub"}));
    assert_eq!(server["cwd"], project.real("sub"));
}
