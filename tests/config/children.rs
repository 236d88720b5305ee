//! What a file's children are really given.

use crate::*;

const TOKEN: &str = "0123456789abcdef0123";

/// A child's variables, less those that every child of these tests has.
fn variables(gateway: &Endpoint, server: &str) -> Value {
    let about = gateway.at(&format!("/servers/{server}")).legacy().about();
    let mut env = given_variables(&about);
    for name in ["PATH", "HOME", "STANDPIPE_SERVING"] {
        assert!(env.remove(name).is_some(), "{name}");
    }
    Value::Object(env)
}

#[test]
fn a_server_gets_the_base_set_and_its_own_variables_only() {
    let project = Project::new(&[
        ("A_SECRET", "a"),
        ("OTHER", "o"),
        ("LC_TIME", "C"),
        ("no_proxy", "x"),
        ("STANDPIPE_TOKEN", TOKEN),
    ]);
    let file = json!({"mcpServers": {
        "a": project.entry(json!({"env": {"KEY": "${A_SECRET}", "no_proxy": null}})),
        "b": project.entry(json!({"env_vars": ["OTHER", {"name": "UNSET"}]})),
        "c": project.entry(json!({"inherit-env": true})),
    }});
    let gateway = project.serve("mcp.json", file, &[]);
    let client = gateway.bearer(TOKEN);
    assert_eq!(variables(&client, "a"), json!({"KEY": "a", "LC_TIME": "C"}));
    assert_eq!(variables(&client, "b"), json!({"OTHER": "o", "LC_TIME": "C", "no_proxy": "x"}));
    assert_eq!(
        variables(&client, "c"),
        json!({"A_SECRET": "a", "OTHER": "o", "LC_TIME": "C", "no_proxy": "x"})
    );
}

#[test]
fn values_arrive_as_they_were_written() {
    let project = Project::new(&[("HELD", "from env")]);
    project.sandbox.write("app/.env", "\u{feff}FILE=\"a b\"\r\nBOTH=file\r\nFLAG=file\r\n");
    let file = format!(
        r#"{{"servers": {{"a": {{"command": {:?}, "args": [8080, "é ☃"], "envFile": ".env",
            "env": {{"N": 1.10, "BIG": 12345678901234567890123, "ON": true, "EMPTY": "",
                "BOTH": "env", "IN": "${{input:a-b}}", "IN2": "${{input:c}}"}}}}}}}}"#,
        child_program()
    );
    let flags =
        ["--env", "FLAG=flag", "--env", "ALL=1", "--input", "a-b=x=${y}", "--input", "c=${HELD}"];
    let gateway = project.serve("app/.vscode/mcp.json", file, &flags);
    assert_eq!(
        variables(&gateway, "a"),
        json!({
            "N": "1.10", "BIG": "12345678901234567890123", "ON": "true", "EMPTY": "", "ALL": "1",
            "FILE": "a b", "BOTH": "env", "FLAG": "file", "IN": "x=${y}", "IN2": "from env",
        })
    );
    let about = gateway.at("/servers/a").legacy().about();
    assert_eq!(about["args"], json!(["8080", "é ☃"]));
    assert_eq!(about["cwd"], project.real("app"));
}

#[test]
fn a_url_entry_is_served_with_its_secrets_off_the_command_line() {
    let far = Sandbox::new();
    let tokens = far.write("tokens", TOKEN);
    let remote = far.serve_child(&["--token-file", &tokens, "--env-from-header", "X-Who=WHO"], &[]);
    let project = Project::new(&[("FAR_TOKEN", TOKEN), ("WHO", "bob")]);
    let url = remote.url("/mcp");
    let file = format!(
        "[mcp_servers.a]\nurl = '{url}'\nbearer_token_env_var = 'FAR_TOKEN'\n\
         http_headers = {{ X-Who = 'ann' }}\n\
         [mcp_servers.b]\nurl = '{url}'\nheaders = {{ X-API-Key = '${{FAR_TOKEN}}' }}\n\
         env_http_headers = {{ X-Who = 'WHO', X-None = 'UNSET' }}\n"
    );
    let gateway = project.serve("config.toml", file, &[]);
    for (tool, who) in [("a__about", "ann"), ("b__about", "bob")] {
        assert_eq!(parsed(&gateway.legacy().call(tool, json!({})))["env"]["WHO"], who);
    }
    assert_bare_relay(&gateway.status());
    assert!(!gateway.log().contains(TOKEN));
}

#[test]
fn what_emit_prints_for_claude_desktop_reaches_the_server() {
    let project = Project::new(&[]);
    let file = json!({"mcpServers": {"a b": project.entry(json!({}))}});
    let gateway = project.serve("mcp.json", &file, &[]);
    let flags = ["--listen", &gateway.host(), "--emit", "claude-desktop"];
    let emitted: Value =
        serde_json::from_str(&project.check("mcp.json", file, &flags).stdout).unwrap();
    let entry = &emitted["mcpServers"]["a b"];
    let mut command = std::process::Command::new(entry["command"].as_str().unwrap());
    command.env_clear().args(entry["args"].as_array().unwrap().iter().map(|a| a.as_str().unwrap()));
    command.env("HOME", project.sandbox.dir());
    Client::stdio(Process::spawn(command), LEGACY, json!({})).assert_served();
}

#[test]
fn a_script_that_serves_the_same_file_again_is_stopped() {
    let project = Project::new(&[]);
    // The count keeps this test from running away if the guard is ever broken.
    let script = format!(
        "echo >> starts; [ $(wc -l < starts) -gt 9 ] || exec '{STANDPIPE}' serve --stdio --config mcp.json"
    );
    project.sandbox.write("again.sh", script);
    let gateway =
        project.serve("mcp.json", lone(json!({"command": "sh", "args": ["again.sh"]})), &[]);
    gateway.wait_log("is served by a standpipe that started this one");
}
