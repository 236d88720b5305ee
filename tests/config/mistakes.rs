//! What is said of a file that is wrong, or doubtful.

use crate::*;

#[test]
fn a_syntax_error_gives_file_line_and_column_and_quotes_nothing() {
    let project = Project::new(&[]);
    for (name, content, place) in [
        ("a.json", "{\n  \"é\": hunter2\n}", "a.json:2:8:"),
        ("a.json", "\u{feff}{\r\n\"a\": \"hunter2\"\r\n\"b\": 1}", "a.json:2:15:"),
        ("a.json", "{\"a\": \"C:\\hunter2\"}", "a.json:1:10:"),
        ("a.json", "{\"a\": \"C:\\hunter2\"}", "for a backslash"),
        ("a.json", "{\r\"a\": 1,\r\"b\": hunter2}", "a.json:3:6:"),
        ("a.json", "{\"a\": hunter2}", "needs double quotes"),
        ("a.json", "\"mcpServers\": {}", "put { and } around"),
        ("a.json", "{“a”: 1}", "a.json:1:2: syntax error: Unexpected token (the line has curly"),
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.toml", "a\u{a0}= 1", "no-break"),
        ("a.toml", "[mcp_servers.a]\ncommand = hunter2\n", "a.toml:2:11:"),
        ("a.conf", "[mcp_servers.a]\n", "must end in .toml"),
    ] {
        let refusal = project.refusal(name, content);
        assert_contains(&refusal, place);
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_file_with_no_servers_in_it_says_where_they_go() {
    let project = Project::new(&[]);
    for content in
        ["", "// nothing", "[]", "{}", r#"{"statusLine": {"type": "command", "command": "sh"}}"#]
    {
        assert_contains(project.refusal("a.json", content), "no servers under \"mcpServers\"");
    }
    assert_contains(project.refusal("a.json", r#"{"mcpservers": {}}"#), "mean \"mcpServers\"?");
    assert_contains(project.refusal("a.json", r#"{"mcpServers": []}"#), "must be an object");
    let empty = project.resolve("a.json", r#"{"mcpServers": {}}"#, &[]);
    assert_contains(&empty["warnings"], "no server to serve");
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("wide.json"), b"\xff\xfe{\0}\0").unwrap();
    std::fs::File::create(sandbox.path("huge.json")).unwrap().set_len(1 << 30).unwrap();
    sandbox.write("deep.json", "[".repeat(100_000));
    for (name, cause) in [
        ("none.json", "cannot read none.json"),
        (".", "cannot read ."),
        ("wide.json", "wide.json is not UTF-8"),
        ("huge.json", "huge.json is larger than 64MiB"),
        ("deep.json", "nesting depth"),
    ] {
        for verb in ["check", "serve"] {
            let ran = sandbox.run(&[verb, "--listen", "0", "--config", name]);
            assert_eq!(ran.code, Some(78));
            assert_contains(ran.stderr, cause);
        }
    }
}

#[test]
fn a_repeated_name_is_named() {
    let project = Project::new(&[]);
    let sh = r#"{"command": "sh"}"#;
    for (content, cause) in [
        (
            format!("{{\"servers\": {{\"a\": {sh},\n\"a\": {sh}}}}}"),
            r#":2: server "a": the name is"#,
        ),
        (format!(r#"{{"servers": {{"a": {sh}}}, "mcpServers": {{"a": {sh}}}}}"#), "is repeated"),
        (format!(r#"{{"servers": {{"a b": {sh}, "a/b": {sh}}}}}"#), r#"route as server "a b""#),
        (format!(r#"{{"servers": {{"a": {sh}, "a_": {sh}}}}}"#), r#"prefix as server "a""#),
        (r#"{"servers": {"a": {"command": "x", "command": "y"}}}"#.into(), "\"command\" twice"),
    ] {
        assert_contains(project.refusal("a.json", content), cause);
    }
    let toml = "[mcp_servers.git]\ncommand = 'a'\n[mcp_servers.git]\ncommand = 'b'\n";
    assert_contains(
        project.refusal("a.toml", toml),
        "a.toml:3:14: syntax error: duplicate key git",
    );
}

#[test]
fn a_wrong_entry_names_the_server_the_key_and_the_cause() {
    let project = Project::new(&[("STANDPIPE_TOKEN", "hunter2hunter2hunter2")]);
    project.sandbox.write("bad.env", "A=1\nhunter2\n");
    let with = |key: &str, value: Value| json!({"command": "sh", key: value});
    let remote = |key: &str, value: Value| json!({"url": "https://mcp.test", key: value});
    for (entry, cause) in [
        (json!("sh"), "must be an object"),
        (json!({}), "has no \"command\""),
        (json!({"command": ""}), "has no \"command\""),
        (json!({"comand": "sh"}), "\"comand\" is ignored; did you mean \"command\"?"),
        (json!({"command": "${UNSET:-}"}), "has an empty \"command\""),
        (json!({"command": [["sh"]]}), "command: must be a single value"),
        (json!({"command": "a 'b c'"}), "command: is not run by a shell"),
        (with("url", json!("https://mcp.test")), "has both"),
        (with("args", json!("-c hunter2")), "args: must be an array"),
        (with("args", json!(["a\0b"])), "args: holds a NUL"),
        (with("args", json!(["${UNSET}"])), "args: variable UNSET is not set"),
        (with("args", json!(["${input:key}"])), "args: ${input:key} has no value: give --input"),
        (with("args", json!(["${command:pick}"])), "args: only the editor knows"),
        (with("args", json!(["${hunter2"])), "args: a ${ has no closing }"),
        (with("args", json!(["${U:-".repeat(99) + &"}".repeat(99)])), "args: ${...} is nested"),
        (with("env", json!({"A": "${env:UNSET}"})), "env: A: variable UNSET is not set"),
        (with("env", json!({"A": "${STANDPIPE_TOKEN}"})), "env: A: STANDPIPE_TOKEN is never"),
        (with("env_vars", json!(["STANDPIPE_TOKEN"])), "env_vars: STANDPIPE_TOKEN is never"),
        (with("env", json!({"A": ["hunter2"]})), "env: A: must be a single value"),
        (with("env", json!({"A=hunter2": ""})), "env: a variable's name cannot"),
        (with("envFile", json!("none.env")), "envFile: cannot read"),
        (with("disabled", json!("maybe")), "disabled: \"maybe\" is not true or false"),
        (with("pool", json!(1.5)), "pool: \"1.5\" is not a whole number"),
        (with("pool", json!([1])), "pool: must be a single value"),
        (with("idle", json!(30)), "idle: 30 needs a unit"),
        (with("mode", json!("solo")), "mode: \"solo\" is not one of shared, caller, session"),
        (with("deny-tools", json!({"a": true})), "deny-tools: must be an array"),
        (json!({"url": "mcp.test/hunter2"}), "url: must start with http"),
        (remote("headers", json!({"A": "hunter2\r\nB: 1"})), "headers: the value of A holds"),
        (remote("bearer_token_env_var", json!("UNSET")), "bearer_token_env_var: variable UNSET"),
        (remote("bearer_token_env_var", json!("sk-hunter2")), "bearer_token_env_var: must be the"),
        (remote("envelope", json!(true)), "envelope needs a command"),
    ] {
        let refusal = project.refusal("a.json", lone(entry));
        assert_contains(&refusal, &format!("a.json:1: server \"a\": {cause}"));
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
    let refusal = project.refusal("a.json", lone(with("envFile", json!("bad.env"))));
    assert!(refusal.trim_end().ends_with("bad.env:2: expected NAME=VALUE"), "{refusal}");
}

#[test]
fn every_wrong_server_is_reported_at_once() {
    let file =
        "{\"servers\": {\n\"a\": {},\n\"b\": {\"command\": \"sh\"},\n\"c\": {\n\"pool\": 0}}}";
    let refusal = Project::new(&[]).refusal("a.json", file);
    let places: Vec<_> = refusal.lines().map(|line| line.split(": ").nth(1).unwrap()).collect();
    assert_eq!(places, ["a.json:2", "a.json:5"]);
}

#[test]
fn an_unknown_key_under_standpipe_is_an_error() {
    let file = json!({"standpipe": {"tokenFile": "t"}, "mcpServers": {}});
    let refusal = Project::new(&[]).refusal("a.json", file);
    assert_contains(refusal, "standpipe: tokenFile: no such key; did you mean \"token-file\"?");
}

#[test]
fn a_doubtful_key_is_ignored_with_a_warning() {
    let project = Project::new(&[]);
    let plain = project.server(json!({"command": "sh"}));
    for (key, value, warning) in [
        ("timeout", json!(60000), "timeout 60000 is ignored: with no unit"),
        ("timeout", json!("60"), "write \"60s\" or \"60ms\""),
        ("pol", json!(2), "did you mean \"pool\"?"),
        ("max_in_flight", json!(2), "did you mean \"max-in-flight\"?"),
        ("enable", json!(true), "did you mean \"enabled\"?"),
        ("tool_timeout_sec", json!(0), "must be longer than zero"),
        ("rate", json!("5/s"), "it goes under the top-level \"standpipe\""),
    ] {
        let resolved = project.resolve("mcp.json", lone(json!({"command": "sh", key: value})), &[]);
        assert_eq!(resolved["servers"][0], plain);
        assert_contains(resolved["warnings"][0].as_str().unwrap(), warning);
    }
}

#[test]
fn other_programs_own_keys_pass_in_silence() {
    let entry = json!({
        "command": "sh", "type": "stdio", "transport": "stdio", "description": "x", "name": "x",
        "dev": {"watch": "*"}, "gallery": true, "version": "1", "autoApprove": [], "trust": true,
        "alwaysAllow": [], "readOnly": false, "startup_timeout_ms": 9, "scopes": [], "tools": {},
    });
    assert_eq!(Project::new(&[]).resolve("mcp.json", lone(entry), &[])["warnings"], json!([]));
}
