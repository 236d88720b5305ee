//! How a sandbox is asked for, and that what cannot be enforced is not served.

use crate::support::*;

/// The servers that `check --json` finds in a file, and its warnings.
fn resolve(name: &str, file: Value, flags: &[&str]) -> (Vec<Value>, String) {
    let place = Sandbox::new();
    let path = place.write(name, file);
    let ran = place.run(&[&["check", "--json", "--config", &path], flags].concat());
    let text = ran.stdout.replace(place.dir().to_str().unwrap(), "");
    let resolved: Value = serde_json::from_str(&text).expect(&ran.stderr);
    (resolved["servers"].as_array().unwrap().clone(), resolved["warnings"].to_string())
}

fn lone(mut entry: Value) -> Value {
    if entry.get("url").is_none() && entry.get("command").is_none() {
        entry["command"] = json!("sh");
    }
    json!({"servers": {"a": entry}})
}

#[test]
fn each_spelling_gives_its_sandbox() {
    let share = ["share", "--sandbox-read", "r", "--sandbox-write=~/w", "--", "sh"];
    let defaults = ["--sandbox-read", "/d", "--sandbox-write", "/e", "--sandbox-network"];
    let cases: [(Value, &[&str], Value); 13] = [
        (json!({}), &[], json!([false, [], [], false])),
        (json!({"sandbox": true}), &[], json!([true, [], [], false])),
        (json!({"sandbox": {}}), &[], json!([true, [], [], false])),
        (json!({"sandbox": {"read": "r", "network": true}}), &[], json!([true, ["/r"], [], true])),
        (json!({"sandbox-write": ["w"], "sandbox": false}), &[], json!([true, [], ["/w"], false])),
        (json!({}), &defaults, json!([true, ["/d"], ["/e"], true])),
        (
            json!({"sandbox": {"write": [], "network": false}}),
            &defaults,
            json!([true, ["/d"], [], false]),
        ),
        (json!({"sandbox": false}), &["--sandbox"], json!([false, [], [], false])),
        (json!({"sandboxEnabled": false}), &["--sandbox"], json!([true, [], [], false])),
        (json!({"sandboxEnabled": true}), &defaults, json!([true, ["/d", ""], [], false])),
        (
            json!({"sandboxEnabled": false, "sandbox": {"network": {"allowedDomains": ["a"]}}}),
            &[],
            json!([false, [], [], false]),
        ),
        (json!({"command": "standpipe", "args": share}), &[], json!([true, ["/r"], ["/w"], false])),
        (json!({"url": "http://127.0.0.1:1/"}), &["--sandbox"], json!([false, [], [], false])),
    ];
    for (entry, flags, expected) in cases {
        let (servers, warnings) = resolve("c.json", lone(entry.clone()), flags);
        let server = servers.first().expect(&warnings);
        let keys = ["sandbox", "sandbox-read", "sandbox-write", "sandbox-network"];
        assert_eq!(json!(keys.map(|key| &server[key])), expected, "{entry} {flags:?}");
    }
}

#[test]
fn a_sandbox_that_would_not_be_enforced_skips_its_server() {
    let vs_code = |sandbox| json!({"sandboxEnabled": true, "sandbox": sandbox});
    let with = |key: &str, value, entry| {
        let mut file = lone(entry);
        file[key] = value;
        file
    };
    for (file, cause) in [
        (lone(json!({"sandbox": "docker"})), "must be true, false or an object"),
        (lone(json!({"sandbox": {"deny": ["/a"]}})), "sandbox.deny is not known"),
        (lone(json!({"sandbx": true})), "looks like a restriction"),
        (lone(json!({"sandbox_write": ["a"]})), "looks like a restriction"),
        (lone(json!({"url": "http://127.0.0.1:1/", "sandbox": true})), "needs a command"),
        (lone(json!({"url": "http://127.0.0.1:1/", "user": "a"})), "needs a command"),
        (
            lone(vs_code(json!({"network": {"allowedDomains": ["a"]}}))),
            "all of the network or none",
        ),
        (lone(vs_code(json!({"filesystem": {"denyRead": ["**/.env"]}}))), "with no globs"),
        (with("standpipe", json!({"sandbox": {"wirte": ["a"]}}), json!({})), "did you mean"),
        (with("sandbox", json!({"filesystem": {"denyRead": "a"}}), vs_code(json!({}))), "an array"),
    ] {
        let (servers, warnings) = resolve(".vscode/mcp.json", file.clone(), &[]);
        assert!(servers.is_empty(), "{file}");
        assert_contains(warnings, cause);
    }
}

#[test]
fn settings_that_cannot_go_together_are_an_error() {
    let denied = json!({"network": {"deniedDomains": ["a"]}});
    for (entry, cause) in [
        (json!({"sandbox": denied, "sandbox-network": true}), "deniedDomains cannot be enforced"),
        (json!({"sandbox": {"write": [""]}}), "write: a path cannot be empty"),
        (json!({"sandbox": {"network": "some"}}), "sandbox: network: "),
    ] {
        let place = Sandbox::new();
        let ran = place.run(&["check", "--config", &place.write("c.json", lone(entry))]);
        assert_eq!(ran.code, Some(78));
        assert_contains(ran.stderr, cause);
    }
}

#[test]
fn a_container_is_refused_a_sandbox() {
    let place = Sandbox::new();
    let engine = crate::program(&place, "docker", "#!/bin/sh\n");
    let ran = place.run(&["serve", "--stdio", "--sandbox", "--", &engine, "run", "-i", "image"]);
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, "a container runs outside any sandbox");
}

#[test]
fn adopt_takes_no_sandbox_away() {
    let place = Sandbox::new();
    let entry = json!({"command": STANDPIPE, "args": ["share", "--sandbox", "--", "sh"]});
    let path = place.write("c.json", lone(entry.clone()));
    let ran = place.run(&["adopt", "--undo", "--yes", "--config", &path]);
    assert_contains(ran.stdout + &ran.stderr, "it would lose its sandbox");
    assert_eq!(std::fs::read_to_string(path).unwrap(), lone(entry).to_string());
}

#[test]
#[cfg_attr(all(target_os = "linux", not(feature = "posix")), ignore = "this system has a sandbox")]
fn where_the_system_has_no_sandbox_the_command_does_not_run() {
    let desktop = Desktop::new();
    let place = &desktop.sandbox;
    for verb in [&["serve", "--stdio"][..], &["share"]] {
        let ran = desktop.run(&[verb, &["--sandbox", "--", "touch", "ran"]].concat());
        assert_eq!(ran.code, Some(69));
        assert_contains(ran.stderr, "only Linux has (sandbox)");
    }
    let file = place.write("c.json", lone(json!({"command": "touch", "args": ["ran"]})));
    place.launch(place.serve_command(&["--sandbox", "--config", &file])).wait_log("only Linux has");
    assert!(!place.dir().join("ran").exists());
}
