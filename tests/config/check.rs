//! What `check` prints.

use crate::*;

#[test]
fn it_lists_the_routes_and_starts_nothing() {
    let project = Project::new(&[]);
    let file = json!({"mcpServers": {
        "my git": {"command": "touch", "args": ["started"]},
        "raw": {"command": "cat", "envelope": true},
        "far": {"url": "https://mcp.test/mcp"},
    }});
    let ran = project.check("mcp.json", file, &[]);
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    assert_eq!(
        ran.stdout.lines().collect::<Vec<_>>(),
        [
            "SERVER  ROUTE                RUNS",
            "my git  /servers/my-git/mcp  touch started",
            "raw     /servers/raw/        cat",
            "far     /servers/far/mcp     https://mcp.test/mcp",
        ]
    );
    assert!(!project.sandbox.dir().join("started").exists());
}

#[test]
fn it_warns_of_a_missing_program_and_of_a_container_that_would_be_left() {
    let docker = |args: &[&str]| json!({"command": "/no/docker", "args": args});
    let file = json!({"mcpServers": {
        "a": {"command": "env", "args": ["/no/docker", "run", "-i", "image"]},
        "b": docker(&["run", "-i", "--name", "box", "image"]),
        "d": {"command": "env", "args": ["/no/docker", "run", "--init", "-i", "image"]},
        "e": {"command": "/no/docker", "args": ["run", "--name=box", "image"], "pool": 2},
        "c": docker(&["exec", "-i", "box"]),
    }});
    let ran = Project::new(&[]).check("mcp.json", file, &[]);
    assert_eq!(ran.code, Some(0));
    assert_contains(&ran.stderr, "server \"a\": docker run without --init");
    assert_eq!(ran.stderr.matches("without --init").count(), 1);
    assert_contains(&ran.stderr, "server \"e\": docker run with --name can run only one child");
    assert_eq!(ran.stderr.matches("with --name").count(), 1);
    assert_eq!(ran.stderr.matches("cannot run \"/no/docker\"").count(), 3);
}

#[test]
fn it_warns_of_a_container_that_wants_a_terminal() {
    let docker = |flag| json!({"command": "docker", "args": ["run", "--init", flag, "image"]});
    let file = json!({"mcpServers": {"a": docker("-it"), "b": docker("-i")}});
    let ran = Project::new(&[]).check("mcp.json", file, &[]);
    assert_contains(&ran.stderr, "server \"a\": docker run with -t needs a terminal");
    assert_eq!(ran.stderr.matches("needs a terminal").count(), 1);
}

#[test]
fn it_warns_of_a_remote_that_no_relay_could_reach() {
    let file = json!({"mcpServers": {
        "a": {"url": "https://mcp.test:99999/mcp"},
        "b": {"url": "https://mcp.test/mcp", "ca-file": "gone.pem"},
        "c": {"url": "https://mcp.test/mcp", "via": "no-such-delegate"},
        "d": {"url": "https://mcp.test/mcp", "via": "sh"},
    }});
    let warnings = Project::new(&[]).resolve("mcp.json", file, &[])["warnings"].clone();
    assert_eq!(warnings.as_array().unwrap().len(), 3, "{warnings}");
    for (index, cause) in ["port", "(ca-file)", "(via)"].into_iter().enumerate() {
        assert_contains(&warnings[index], cause);
    }
}

#[test]
fn an_empty_cwd_is_the_project() {
    let project = Project::new(&[]);
    assert_eq!(project.server(json!({"command": "sh", "cwd": ""}))["cwd"], project.real(""));
}

#[test]
fn it_refuses_what_serve_would() {
    let project = Project::new(&[]);
    let file = |own: Value| json!({"standpipe": own, "mcpServers": {}});
    assert_contains(project.refusal("a.json", file(json!({"listen": "0.0.0.0:1"}))), "--no-auth");
    assert_contains(project.refusal("a.json", file(json!({"token-file": "gone"}))), "gone");
}

#[test]
fn no_secret_is_printed() {
    let project =
        Project::new(&[("GH_TOKEN", "hunter2"), ("STANDPIPE_TOKEN", "hunter2hunter2hunter2")]);
    project.sandbox.write(".env", "B=hunter2\n");
    let file = json!({"servers": {
        "a": {"command": "sh", "env": {"A": "hunter2"}, "envFile": ".env", "args": [
            "${GH_TOKEN}", "${input:x}", "--api-key", "hunter2", "pg://u:hunter2@db/app", "plain",
        ]},
        "b": {"url": "https://mcp.test/${input:x}/mcp?k=hunter2", "headers": {"X-A": "hunter2"}},
    }});
    let input = ["--input", "x=hunter2x"];
    for output in [&[][..], &["--json"], &["--emit", "claude-desktop"], &["--emit", "codex"]] {
        let ran = project.check("mcp.json", &file, &[&input, output].concat());
        assert_eq!(ran.code, Some(0));
        assert!(!(ran.stdout + &ran.stderr).contains("hunter2"), "{output:?}");
    }
    let resolved = project.resolve("mcp.json", &file, &input);
    let (a, b) = (&resolved["servers"][0], &resolved["servers"][1]);
    assert_eq!(a["env"], json!({"A": "***", "B": "***"}));
    assert_eq!(a["args"], json!(["***", "***", "--api-key", "***", "pg://***@db/app", "plain"]));
    assert_eq!(b["url"], "https://mcp.test/***/mcp?***");
    assert_eq!(b["headers"], json!({"X-A": "***"}));
}
