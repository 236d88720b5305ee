//! Each client's file, as that client and its users write it.

use crate::*;

#[test]
fn every_format_gives_the_same_servers_in_the_order_written() {
    let project = Project::new(&[]);
    let servers = json!({
        "zed": {"command": "sh", "args": ["-c", "x"], "env": {"A": "1"}, "pool": 2.0},
        "abe": {"type": "http", "url": "https://mcp.test/mcp", "headers": {"X-Unset": null}},
    });
    let expected = project.resolve("a.json", json!({"mcpServers": servers}), &[]);
    assert_eq!(each(&expected, "name"), json!(["zed", "abe"]));
    assert_eq!(each(&expected, "args"), json!([["-c", "x"], null]));
    assert_eq!(each(&expected, "pool"), json!([2, 1]));
    assert_eq!(expected["warnings"], json!([]));

    let toml = "model = 'm'\n[mcp_servers.zed]\ncommand = 'sh'\nargs = ['-c', 'x']\npool = 2\n\
                startup_timeout_sec = 20\n[mcp_servers.abe]\nurl = 'https://mcp.test/mcp'\n\
                [mcp_servers.zed.env]\nA = 1\n[projects.'/p']\ntrust_level = 'trusted'\n";
    let saved = format!(
        "\u{feff}// mine\r\n{{ /* all */ \"mcpServers\": {{\r\n\"//\": \"note\", \"zed\": {},}},\r\n\
         \"mcpServers\": {{\"abe\": {},}},}}\r\n",
        servers["zed"], servers["abe"]
    );
    for (name, content) in [
        (".vscode/mcp.json", json!({"inputs": [], "servers": servers}).to_string()),
        (".vscode/settings.json", json!({"a.b": 1, "mcp": {"servers": servers}}).to_string()),
        (".vscode/settings.json", json!({"mcp.servers": servers}).to_string()),
        ("p.code-workspace", json!({"settings": {"mcp": {"servers": servers}}}).to_string()),
        (".cursor/mcp.json", saved),
        (".codex/config.toml", toml.to_string()),
        ("cr.toml", toml.replace('\n', "\r")),
        ("CONFIG.TOML", format!("\u{feff}{}", toml.replace('\n', "\r\n"))),
    ] {
        assert_eq!(project.resolve(name, content, &[]), expected, "{name}");
    }
}

#[test]
fn any_name_gets_a_route_and_a_prefix() {
    let sh = json!({"command": "sh"});
    let servers = json!({
        "microsoft/playwright-mcp": sh, "Météo France": sh, "a__b_": sh,
        "short": {"command": "sh", "prefix": "s__"}, "bare": {"command": "sh", "prefix": ""},
    });
    let resolved = Project::new(&[]).resolve("mcp.json", json!({"servers": servers}), &[]);
    let [first, second] = ["microsoft-playwright-mcp", "Meteo-France"];
    assert_eq!(each(&resolved, "slug"), json!([first, second, "a__b_", "short", "bare"]));
    assert_eq!(each(&resolved, "prefix"), json!([first, second, "a_b", "s", ""]));
}

#[test]
fn relative_paths_start_from_the_project_of_the_file() {
    let project = Project::new(&[]);
    let file = json!({"standpipe": {"session-secret-file": "secret"}, "servers": {
        "a": {"command": "./bin/run", "args": ["${workspaceFolder}/x", "${workspaceFolderBasename}"]},
        "b": {"command": "bin/run", "cwd": "sub"},
    }});
    for name in ["my app/.vscode/mcp.json", "my app/.cursor/mcp.json", "my app/.mcp.json"] {
        let resolved = project.resolve(name, &file, &[]);
        let real = |names: [&str; 2]| json!(names.map(|name| project.real(name)));
        assert_eq!(each(&resolved, "cwd"), real(["my app", "my app/sub"]));
        assert_eq!(each(&resolved, "command"), real(["my app/bin/run", "my app/sub/bin/run"]));
        assert_eq!(resolved["servers"][0]["args"], json!([project.real("my app/x"), "my app"]));
        assert_eq!(resolved["standpipe"]["session-secret-file"], project.real("my app/secret"));
    }
}

#[test]
fn a_command_with_spaces_is_a_line_unless_it_is_a_path() {
    let project = Project::new(&[("TOOLS", "/my tools")]);
    project.sandbox.write("my server", "");
    for (command, program, args) in [
        ("npx  -y pkg", "npx".to_string(), json!(["-y", "pkg", "last"])),
        ("node ${TOOLS}/s.js", "node".to_string(), json!(["/my tools/s.js", "last"])),
        ("./my server", project.real("my server"), json!(["last"])),
        ("/not there/run", "/not there/run".to_string(), json!(["last"])),
        ("${TOOLS}/run", "/my tools/run".to_string(), json!(["last"])),
    ] {
        let server = project.server(json!({"command": command, "args": ["last"]}));
        assert_eq!((&server["command"], &server["args"]), (&json!(program), &args));
    }
}

#[test]
fn a_disabled_entry_is_not_read() {
    let file = json!({"mcpServers": {
        "a": {"disabled": true, "command": "${UNSET}"},
        "b": {"enabled": false},
        "c": {"disabled": "true"},
        "d": {"disabled": false, "enabled": true, "command": "sh"},
    }});
    let resolved = Project::new(&[]).resolve("mcp.json", file, &[]);
    assert_eq!((each(&resolved, "name"), &resolved["warnings"]), (json!(["d"]), &json!([])));
}

#[test]
fn claude_codes_servers_for_this_project_replace_the_users() {
    let project = Project::new(&[]);
    let run = |word: &str| json!({"command": "sh", "args": [word]});
    let file = json!({
        "mcpServers": {"a": run("user"), "b": run("user"), "off": run("user")},
        "projects": {
            project.real(""): {"mcpServers": {"b": run("local")}, "disabledMcpServers": ["off"]},
            "/elsewhere": {"mcpServers": {"c": run("other")}},
        },
    });
    let resolved = project.resolve("home/.claude.json", file, &[]);
    assert_eq!(each(&resolved, "args"), json!([["user"], ["local"]]));
    assert_eq!(each(&resolved, "cwd"), json!([project.real(""), project.real("")]));
    assert_contains(&resolved["warnings"][0], "/elsewhere");
}

#[test]
fn other_programs_restrictions_are_honoured() {
    let toml = "[mcp_servers.a]\ncommand = 'sh'\nenabled_tools = ['x', 'y']\n\
                disabled_tools = ['y']\nrequired = true\n\
                [mcp_servers.b]\ncommand = 'sh'\nenabled_tools = []\n\
                [mcp_servers.c]\ncommand = 'sh'\nenvironment_id = 'remote'\n";
    let resolved = Project::new(&[]).resolve("config.toml", toml, &["--deny-tools", "z"]);
    assert_eq!(each(&resolved, "allow-tools"), json!([["x", "y"], []]));
    assert_eq!(each(&resolved, "deny-tools"), json!([["z", "y"], ["z"]]));
    assert_eq!(each(&resolved, "required"), json!([true, false]));
    assert_contains(&resolved["warnings"][0], "skipped: it asks for another machine");
}

#[test]
fn an_entry_beats_a_flag_which_beats_the_standpipe_key() {
    let file = json!({
        "standpipe": {"pool": 2, "timeout": "2s", "max-queue": 2, "keepalive": "2s", "threads": 2},
        "mcpServers": {"a": {"command": "sh", "pool": "4"}, "b": {"command": "sh"}},
    });
    let flags = ["--pool", "3", "--timeout", "3s", "--threads", "3"];
    let resolved = Project::new(&[]).resolve("mcp.json", file, &flags);
    assert_eq!(each(&resolved, "pool"), json!([4, 3]));
    assert_eq!(each(&resolved, "timeout"), json!(["3s", "3s"]));
    assert_eq!(each(&resolved, "max-queue"), json!([2, 2]));
    assert_eq!(resolved["standpipe"]["keepalive"], "2s");
    assert_eq!(resolved["standpipe"]["threads"], 3);
}

#[test]
fn our_keys_take_strings_arrays_and_objects() {
    let server = Project::new(&[]).server(json!({
        "command": "sh", "allow-callers": ["CN=a,O=b", "group:x"], "deny-tools": "a, b",
        "env-from-header": {"X-Key": "KEY"}, "envelope": true, "upstream": "https://up.test/v1/",
        "idle": null, "max-message": 2048,
    }));
    assert_eq!(server["allow-callers"], json!(["CN=a,O=b", "group:x"]));
    assert_eq!(server["deny-tools"], json!(["a", "b"]));
    assert_eq!(server["env-from-header"], json!({"x-key": "KEY"}));
    assert_eq!(server["envelope"], true);
    assert_eq!(server["upstream"], "https://up.test/v1");
    assert_eq!(server["max-message"], "2KiB");
}

#[test]
fn an_entry_that_is_this_standpipe_is_skipped() {
    let token = json!({"Authorization": "Bearer ${env:STANDPIPE_TOKEN}"});
    let file = json!({"mcpServers": {
        "stdio": {"command": STANDPIPE, "args": ["serve", "--stdio", "--config", "./mcp.json"]},
        "shell": {"command": "sh", "args": ["-c", "standpipe serve --config=mcp.json --stdio"]},
        "url": {"url": "http://localhost:9100/servers/x/mcp", "headers": token},
        "connect": {"command": STANDPIPE, "env": {"STANDPIPE_TOKEN": "x"},
            "args": ["connect", "http://127.0.0.1:9100/mcp", "-H", "A: ${STANDPIPE_TOKEN}"]},
        "login": {"httpUrl": "HTTP://ann:pw@LOCALHOST:9100/mcp"},
        "public": {"url": "HTTPS://ann@GW.test:443/p/mcp"},
        "other-port": {"url": "http://localhost:9101/mcp"},
        "other-file": {"command": STANDPIPE, "args": ["serve", "--stdio", "--config", "b.json"]},
    }});
    let resolved = Project::new(&[]).resolve(
        "mcp.json",
        file,
        &["--listen", "9100", "--public-url", "https://gw.test/p", "--no-auth"],
    );
    assert_eq!(each(&resolved, "name"), json!(["other-port", "other-file"]));
    assert_eq!(resolved["warnings"].to_string().matches("this standpipe itself").count(), 6);
}
