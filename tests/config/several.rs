//! `--config`, repeated.

use crate::*;

/// Resolves these files in order.
fn resolve(project: &Project, first: (&str, Value), second: (&str, Value)) -> Value {
    project.sandbox.write(second.0, second.1);
    project.resolve(first.0, first.1, &["--config", second.0])
}

fn run(word: &str) -> Value {
    json!({"command": "sh", "args": [word]})
}

#[test]
fn a_later_entry_replaces_an_earlier_one_of_its_name() {
    let project = Project::new(&[]);
    let user = json!({"a": run("user"), "b": run("${UNSET}"), "c": run("user"), "d": run("user")});
    let own = json!({"b": run("app"), "c": {"disabled": true}, "d": {"url": "http://localhost:8808/servers/d/mcp"}});
    let resolved = resolve(
        &project,
        ("home/.cursor/mcp.json", json!({"mcpServers": user})),
        ("app/.vscode/mcp.json", json!({"servers": own})),
    );
    assert_eq!(each(&resolved, "name"), json!(["a", "d", "b"]));
    assert_eq!(each(&resolved, "args"), json!([["user"], ["user"], ["app"]]));
    assert_eq!(each(&resolved, "cwd"), json!(["", "", "app"].map(|name| project.real(name))));
    assert_contains(&resolved["warnings"], "app/.vscode/mcp.json has a server of that name");
}

#[test]
fn defaults_hold_for_every_file_and_a_files_own_come_last() {
    let first = json!({"threads": 1, "pool": 2, "allow-callers": "ann", "deny-tools": "x"});
    let second = json!({"threads": 2, "allow-callers": "bob"});
    let resolved = resolve(
        &Project::new(&[]),
        ("a.json", json!({"standpipe": first, "servers": {"a": run("")}})),
        ("b.json", json!({"standpipe": second, "servers": {"b": run("")}})),
    );
    assert_eq!(resolved["standpipe"]["threads"], 2);
    assert_eq!(each(&resolved, "pool"), json!([2, 2]));
    assert_eq!(each(&resolved, "deny-tools"), json!([["x"], ["x"]]));
    assert_eq!(each(&resolved, "allow-callers"), json!([["ann"], ["bob"]]));
}

#[test]
fn a_clients_restrictions_hold_for_its_other_files_only() {
    let project = Project::new(&[]);
    let settings =
        json!({"disabledMcpjsonServers": ["a"], "permissions": {"deny": ["mcp__b__rm"]}});
    let servers = json!({"mcpServers": {"a": run(""), "b": run("")}});
    for (name, denied) in [(".mcp.json", json!([["rm"]])), (".cursor/mcp.json", json!([[], []]))] {
        let resolved =
            resolve(&project, (".claude/settings.json", settings.clone()), (name, servers.clone()));
        assert_eq!(each(&resolved, "deny-tools"), denied, "{name}");
    }
}

#[test]
fn restrictions_in_a_file_that_has_no_servers_hold() {
    let policy = json!({"permissions": {"deny": ["mcp__a__rm"]}});
    let mut own = policy.clone();
    own["standpipe"] = json!({});
    for first in [("etc/claude-code/managed-settings.json", policy), ("policy.json", own)] {
        let resolved = resolve(&Project::new(&[]), first, (".mcp.json", lone(run(""))));
        assert_eq!(each(&resolved, "deny-tools"), json!([["rm"]]));
    }
}

#[test]
fn two_files_cannot_share_a_route() {
    let project = Project::new(&[]);
    project.sandbox.write("b.json", json!({"servers": {"a b": run("")}}));
    let ran =
        project.check("a.json", json!({"servers": {"a/b": run("")}}), &["--config", "b.json"]);
    assert_eq!(ran.code, Some(78));
    assert_contains(ran.stderr, "has the same route as server \"a b\"");
}

#[test]
fn a_reload_reads_every_file() {
    let project = Project::new(&[]);
    project.sandbox.write("b.json", json!({"servers": {}}));
    let gateway = project.serve("a.json", lone(project.entry(json!({}))), &["--config", "b.json"]);
    project.sandbox.write("b.json", json!({"servers": {"b": project.entry(json!({}))}}));
    assert_contains(gateway.reload(), "1 added, 0 changed, 0 removed, 1 untouched");
    gateway.at("/servers/b").legacy().assert_served();
}
