//! What becomes of each kind of entry.

use crate::*;

const DESKTOP: &str = ".config/Claude/claude_desktop_config.json";

/// The words between `share` and `--`.
fn flags(name: &str, command: &[&str]) -> Vec<String> {
    let user = User::new();
    let entry = json!({"command": command[0], "args": command[1..]});
    user.write(CURSOR, json!({"mcpServers": {name: entry}}));
    user.adopt(&[]);
    let args: Vec<String> =
        serde_json::from_value(user.entry(CURSOR, name)["args"].take()).unwrap();
    assert_eq!(args[args.len() - command.len()..], *command);
    args[1..args.len() - command.len() - 1].to_vec()
}

#[test]
fn the_name_is_one_that_share_takes_and_no_client_expands() {
    assert_eq!(flags("io.github/My \"Server\"", &["x"]), ["--name", "io.github/My \"Server\""]);
    assert_eq!(flags("-a", &["x"]), ["--name=-a"]);
    assert_eq!(flags("--", &["x"]), ["--name=--"]);
    assert_eq!(flags("a${KEY}b", &["x"]), ["--name", "a-KEY-b"]);
    assert_eq!(flags("a{env:KEY}b", &["x"]), ["--name", "a-env-KEY-b"]);
}

#[test]
fn a_server_that_keeps_one_clients_state_gets_a_child_for_each() {
    for (name, command, is_stateful) in [
        ("a", &["npx", "@playwright/mcp@latest"][..], true),
        ("a", &["npx", "-y", "chrome-devtools-mcp"], true),
        ("a", &["docker", "run", "-i", "mcp/sequentialthinking"], true),
        ("a", &["uvx", "mcp-shell-server"], true),
        ("Browser", &["node", "index.js"], true),
        ("a", &["uvx", "chroma-mcp"], false),
        ("a", &["npx", "replicate-mcp"], false),
        ("a", &["npx", "mcp-remote", "https://a.test/mcp"], false),
    ] {
        let expected: &[&str] = if is_stateful { &["--scope", "session"] } else { &[] };
        assert_eq!(flags(name, command)[2..], *expected, "{command:?}");
    }
}

#[test]
fn an_entry_that_is_left_alone_says_why() {
    for (entry, why) in [
        (r#""command": "x", "disabled": true"#, "it is disabled"),
        (r#""command": "x", "enabled": false"#, "it is disabled"),
        (r#""command": "x", "sandboxEnabled": true"#, "a sandbox (sandboxEnabled)"),
        (r#""command": "x", "environment_id": "far""#, "another machine"),
        (r#""command": "x", "remote": true"#, "another machine"),
        (r#""command": "x", "dev": {"watch": "*.ts"}"#, "restarts or debugs it (dev)"),
        (r#""command": "/bin/standpipe", "args": ["connect", "u"]"#, "already runs standpipe"),
        (r#""command": "npx", "args": ["standpipe@1", "share", "--", "x"]"#, "already runs"),
        (r#""command": "sh", "args": ["-c", "exec standpipe serve --stdio -- x"]"#, "already runs"),
        (r#""url": "https://a.test/mcp""#, "no process to share"),
        (r#""command": "x", "httpUrl": "https://a.test/mcp""#, "both a command and httpUrl"),
        (r#""settings": {}"#, "it has no command"),
        (r#""command": "x", "command": "y""#, r#"the key "command" twice"#),
        (r#""command": {"path": "x"}, "args": ["y"]"#, "args apart from its path"),
        (r#""command": "x", "args": null"#, "args must be an array"),
        (r#""command": "x", "args": [["y"]]"#, "an argument must be a single value"),
        (r#""command": 1"#, "not a string"),
        (r#""command": []"#, "is empty"),
        (r#""command": "cd x && y""#, "put each argument in"),
        (r#""command": "KEY=1 x""#, "starts with a variable"),
        (r#""command": "~/x""#, "write the whole path"),
        (r#""command": "cmd", "args": ["/c", "npx"]"#, "for Windows"),
    ] {
        let user = User::new();
        let entry = format!(r#""a": {{{entry}}}"#);
        user.write(CURSOR, format!(r#"{{"mcpServers": {{{entry}, "b": {{"command": "x"}}}}}}"#));
        let said = user.adopt(&[]);
        assert_contains(said.lines().find(|line| line.contains("a is left alone")).unwrap(), why);
        assert_contains(said, "Changed 1 entry in 1 file");
        assert_contains(user.read(CURSOR), &entry);
    }
}

#[test]
fn an_entry_that_was_disabled_since_is_undone_too() {
    let user = User::new();
    let disable = |text: &str| text.replace("\"command\"", "\"disabled\": true, \"command\"");
    user.write(CURSOR, PLAIN);
    user.adopt(&[]);
    user.write(CURSOR, disable(&user.read(CURSOR)));
    user.undo(&[]);
    assert_eq!(user.read(CURSOR), disable(PLAIN));
}

#[test]
fn undo_leaves_another_use_of_standpipe_and_says_so() {
    let user = User::new();
    let file = lone(json!({"command": "standpipe", "args": ["connect", "https://a.test"]}));
    user.write(DESKTOP, &file);
    assert_contains(user.undo(&[]), "a is left alone: it runs standpipe, but not as adopt");
    assert_eq!(user.read(DESKTOP), file.to_string());
}

#[test]
fn a_client_that_cannot_reach_a_url_is_given_connect() {
    let (user, url) = (User::new(), "https://a.test/v1/mcp");
    let file = lone(json!({"type": "http", "url": url}));
    user.write(DESKTOP, &file);
    user.adopt(&[]);
    let args = json!(["share", "--name", "a", "--", user.program, "connect", url]);
    let expected = json!({"type": "http", "command": user.program, "args": args});
    assert_eq!(user.entry(DESKTOP, "a"), expected);
    user.undo(&[]);
    assert_eq!(user.read(DESKTOP), file.to_string());

    // The client may have written it again, in any order.
    for entry in [expected, json!({"args": args, "type": "http", "command": user.program})] {
        user.write(DESKTOP, format!("{:#}", lone(entry)));
        user.undo(&[]);
        assert_eq!(user.read(DESKTOP), format!("{file:#}"));
    }
}

#[test]
fn no_secret_of_a_url_entry_moves_to_a_command_line() {
    for entry in [
        json!({"url": "https://a.test/mcp", "headers": {"Authorization": "hunter"}}),
        json!({"url": "https://a.test/mcp?k=hunter"}),
        json!({"url": "https://a.test?k=hunter"}),
        json!({"url": "https://a.test/hunter/mcp"}),
        json!({"url": "https://ann:hunter@a.test/mcp"}),
    ] {
        let user = User::new();
        user.write(DESKTOP, lone(entry.clone()));
        let said = user.adopt(&[]);
        assert!(said.contains("a is left alone") && !said.contains("hunter"), "{said}");
        assert_eq!(user.entry(DESKTOP, "a"), entry);
    }
}

#[test]
fn a_command_and_arguments_that_codex_joins_from_two_files_stay_together() {
    let whole = "command = 'x'\nargs = ['y']";
    for (in_project, is_split) in [
        ("args = ['z']", true),
        ("command = 'z'", true),
        ("enabled = false", false),
        (whole, false),
    ] {
        let user = User::new();
        let listed = format!("[projects.{:?}]", user.path("other"));
        user.write(".codex/config.toml", format!("{listed}\n[mcp_servers.a]\n{whole}"));
        user.write("other/.codex/config.toml", format!("[mcp_servers.a]\n{in_project}"));
        assert_eq!(user.adopt(&[]).contains("another file's entry"), is_split, "{in_project}");
        assert_eq!(user.is_adopted(".codex/config.toml"), !is_split);
    }
}
