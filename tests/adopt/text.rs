//! The text of a file, in each way that people and programs write one.

use crate::*;

const CODEX: &str = ".codex/config.toml";

/// Each file, before and after. `@` stands for the path of standpipe.
const EDITS: &[(&str, &str, &str)] = &[
    (
        CURSOR,
        r#"{"mcpServers":{"a":{"command":"x","args":["y",1],"env":{"K":"v"}}}}"#,
        r#"{"mcpServers":{"a":{"command":"@","args":["share", "--name", "a", "--", "x", "y",1],"env":{"K":"v"}}}}"#,
    ),
    (
        CURSOR,
        r#"{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x", "args": []}}}"#,
        r#"{"mcpServers": {"a": {"command": "@", "args": [ "share", "--name", "a", "--", "x" ]}, "b": {"command": "@", "args": ["share", "--name", "b", "--", "x"]}}}"#,
    ),
    (
        CURSOR,
        r#"{"mcpServers": {"a": {"args": [ /* none, yet */ ], "command": "\u0078\/${env:A B}",},}}"#,
        r#"{"mcpServers": {"a": {"args": ["share", "--name", "a", "--", "\u0078\/${env:A B}" /* none, yet */ ], "command": "@",},}}"#,
    ),
    (
        CURSOR,
        r#"{"mcpServers": {"a": {"command": "x", "args": [ ]}, "a": {"command": "y", "args": [ "z" ]}}}"#,
        r#"{"mcpServers": {"a": {"command": "@", "args": ["share", "--name", "a", "--", "x" ]}, "a": {"command": "@", "args": [ "share", "--name", "a", "--", "y", "z" ]}}}"#,
    ),
    (
        "app/.vscode/mcp.json",
        "// é\n{\n\t\"servers\": {\n\t\t\"a\": {\n\t\t\t\"command\": \"x\", // why\n\t\t\t\"args\": [ // these:\n\t\t\t\t\"y\", /* one, */\n\t\t\t\t// \"off\",\n\t\t\t\t\"z\",\n\t\t\t],\n\t\t},\n\t\t\"b\": {\n\t\t\t\"command\": \"x\"\n\t\t}\n\t}\n}",
        "// é\n{\n\t\"servers\": {\n\t\t\"a\": {\n\t\t\t\"command\": \"@\", // why\n\t\t\t\"args\": [ // these:\n\t\t\t\t\"share\", \"--name\", \"a\", \"--\", \"x\",\n\t\t\t\t\"y\", /* one, */\n\t\t\t\t// \"off\",\n\t\t\t\t\"z\",\n\t\t\t],\n\t\t},\n\t\t\"b\": {\n\t\t\t\"command\": \"@\",\n\t\t\t\"args\": [ \"share\", \"--name\", \"b\", \"--\", \"x\" ]\n\t\t}\n\t}\n}",
    ),
    (
        CURSOR,
        r#"{"mcpServers": {"a b": {"command": "npx  -y x"}, "c": {"command": "uv run", "args": ["x"]}}}"#,
        r#"{"mcpServers": {"a b": {"command": "@ share --name a-b -- npx  -y x"}, "c": {"command": "@ share --name c -- uv run", "args": ["x"]}}}"#,
    ),
    (
        CURSOR,
        r#"{"mcpServers": {"a": {"command": "/My Apps/x"}}}"#,
        r#"{"mcpServers": {"a": {"command": "@", "args": [ "share", "--name", "a", "--", "/My Apps/x" ]}}}"#,
    ),
    (
        ".claude.json",
        r#"{"history": ["\ud83d", "\ude00\ud83d\n"], "mcpServers": {"\ud83d\ude00\\ud83d": {"command": "x", "args": []}}}"#,
        r#"{"history": ["\ud83d", "\ude00\ud83d\n"], "mcpServers": {"\ud83d\ude00\\ud83d": {"command": "@", "args": ["share", "--name", "😀\\ud83d", "--", "x"]}}}"#,
    ),
    (
        "app/.mcp.json",
        r#"{"$schema": "s", "a": {"command": "x", "args": ["--", "y"]}}"#,
        r#"{"$schema": "s", "a": {"command": "@", "args": ["share", "--name", "a", "--", "x", "--", "y"]}}"#,
    ),
    (
        "app/opencode.jsonc",
        r#"{"mcp": {"a": {"type": "local", "command": ["x"]}, "timeout": {"startup": 1}}}"#,
        r#"{"mcp": {"a": {"type": "local", "command": ["@", "share", "--name", "a", "--", "x"]}, "timeout": {"startup": 1}}}"#,
    ),
    (
        ".config/zed/settings.json",
        r#"{"context_servers": {"a": {"command": {"path": "x"}, "settings": {}}, "b": {"command": {"args": ["y"], "path": "x"}}}, "agent_servers": {"c": {"command": "x"}}}"#,
        r#"{"context_servers": {"a": {"command": {"path": "@", "args": [ "share", "--name", "a", "--", "x" ]}, "settings": {}}, "b": {"command": {"args": ["share", "--name", "b", "--", "x", "y"], "path": "@"}}}, "agent_servers": {"c": {"command": "x"}}}"#,
    ),
    (
        "app/cline_mcp_settings.json",
        r#"{"mcpServers": {"a": {"transport": {"type": "stdio", "command": "x"}}}}"#,
        r#"{"mcpServers": {"a": {"transport": {"type": "stdio", "command": "@", "args": [ "share", "--name", "a", "--", "x" ]}}}}"#,
    ),
    (
        CODEX,
        "[mcp_servers.a] # one\ncommand = 'x' # two\nargs = [\n  # three, four\n  'y',\n]\n\n[mcp_servers.\"b.c\"]\n  command=\"\"\"x\"\"\"\n[mcp_servers.\"b.c\".env]\nK = 'v'",
        "[mcp_servers.a] # one\ncommand = \"@\" # two\nargs = [\n  # three, four\n  \"share\", \"--name\", \"a\", \"--\", 'x',\n  'y',\n]\n\n[mcp_servers.\"b.c\"]\n  command=\"@\"\n  args = [ \"share\", \"--name\", \"b.c\", \"--\", \"\"\"x\"\"\" ]\n[mcp_servers.\"b.c\".env]\nK = 'v'",
    ),
    (
        CODEX,
        "mcp_servers.a.command = 'x'\nmcp_servers.b = { command = 'x', cwd = '/' }\nmcp_servers.c.command = 'uvx x'\n",
        "mcp_servers.a.command = \"@\"\nmcp_servers.a.args = [ \"share\", \"--name\", \"a\", \"--\", 'x' ]\nmcp_servers.b = { command = \"@\", args = [ \"share\", \"--name\", \"b\", \"--\", 'x' ], cwd = '/' }\nmcp_servers.c.command = '@ share --name c -- uvx x'\n",
    ),
    (
        CODEX,
        "mcp_servers = { a.command = 'x', b.args = [], b.command = 'y' }",
        "mcp_servers = { a.command = \"@\", a.args = [ \"share\", \"--name\", \"a\", \"--\", 'x' ], b.args = [\"share\", \"--name\", \"b\", \"--\", 'y'], b.command = \"@\" }",
    ),
];

#[test]
fn only_commands_and_arguments_change_and_undo_restores_every_byte() {
    in_parallel([("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")], |(mark, line_end)| {
        for (name, before, after) in EDITS {
            let user = User::new();
            let saved = |text: &str| format!("{mark}{}", text.replace('\n', line_end));
            let after = saved(after).replace('@', user.program.to_str().unwrap());
            user.write(name, saved(before));
            user.adopt(&[]);
            assert_eq!(user.read(name), after);
            assert_contains(user.adopt(&[]), "Nothing to change.");
            assert_eq!(user.read(name), after);
            user.undo(&[]);
            assert_eq!(user.read(name), saved(before));
        }
    });
}

#[test]
fn an_adopted_file_is_served_as_it_was_before() {
    let resolved = |user: &User, name: &str| {
        let args = ["check", "--json", "--config", &format!("../{name}")];
        let ran = Process::spawn(user.command(&user.program, &args)).finish();
        let resolved = serde_json::from_str::<Value>(&ran.stdout);
        resolved.ok().map(|mut resolved| resolved["servers"].take())
    };
    let mut compared = 0;
    for (name, before, _) in EDITS {
        let user = User::new();
        user.write(name, before);
        let expected = resolved(&user, name);
        user.adopt(&[]);
        assert_eq!(resolved(&user, name), expected, "{before}");
        compared += usize::from(expected.is_some());
    }
    // One has a name twice.
    assert_eq!(compared, EDITS.len() - 1);
}

#[test]
fn edits_made_since_survive_an_undo() {
    let user = User::new();
    let text = r#"{"mcpServers": {"a": {"command": "x", "args": ["y"]}, "b": {"command": "x"}}}"#;
    user.write(CURSOR, text);
    user.adopt(&[]);
    let edited = (user.read(CURSOR))
        .replace(r#""a", "--", "x", "y"]"#, r#""a", /* mine, */ "--idle", "1h", "--", "x2", "z"]"#)
        .replace(r#""x" ]}"#, r#""x", "new" ], "env": {}}, "c": {"command": "c"}"#);
    user.write(CURSOR, edited);
    user.undo(&[]);
    let expected = r#"{"mcpServers": {"a": {"command": "x2", "args": [/* mine, */ "z"]}, "b": {"command": "x", "args": [ "new" ], "env": {}}, "c": {"command": "c"}}}"#;
    assert_eq!(user.read(CURSOR), expected);
}

#[test]
fn a_file_that_its_client_has_written_again_is_undone_in_the_clients_style() {
    let user = User::new();
    let servers = json!({"a": {"command": "x", "args": ["y"]}, "b": {"command": "x", "args": []}});
    let mut file = json!({"numStartups": 1, "projects": {"/p": {"mcpServers": servers}}});
    user.write(".claude.json", format!("{file:#}"));
    assert_contains(user.adopt(&[]), "* b (in /p) -> standpipe share --name b -- x\n");
    let mut rewritten: Value = serde_json::from_str(&user.read(".claude.json")).unwrap();
    (rewritten["numStartups"], file["numStartups"]) = (json!(2), json!(2));
    user.write(".claude.json", format!("{rewritten:#}"));
    user.undo(&[]);
    assert_eq!(user.read(".claude.json"), format!("{file:#}"));
}

#[test]
fn a_formatters_trailing_commas_and_escapes_are_undone_too() {
    let user = User::new();
    let file =
        |a: &str, b: &str| format!(r#"{{"mcpServers": {{"a": {a}, "b": {{"command": "{b}"}}}}}}"#);
    let wrapped = "{\"command\": \"standpipe\", \"args\": [\n\"share\",\n\"--\",\n\"x\", // x\n]}";
    user.write(CURSOR, file(wrapped, r"\/bin\/standpipe share -- npx x"));
    user.undo(&[]);
    assert_eq!(user.read(CURSOR), file("{\"command\": \"x\", \"args\": [\n// x\n]}", "npx x"));
}
