//! `${cmd:...}`.

use rustix::process::Signal;

use crate::*;

const SECRET: &str = "hunter2-hunter2";

/// What the server `a` was started with.
fn about(gateway: &Gateway) -> Value {
    gateway.at("/servers/a").legacy().about()
}

fn variable(gateway: &Gateway, name: &str) -> Value {
    given_variables(&about(gateway))[name].clone()
}

impl Project {
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.real(name)).unwrap_or_default()
    }

    fn with_env(&self, env: Value) -> Value {
        lone(self.entry(json!({"env": env})))
    }

    /// The pid that a command writes to the file `pid`.
    fn wait_pid(&self) -> u32 {
        wait_for("the command to start", || self.read("pid").trim().parse().ok())
    }
}

#[test]
fn the_value_is_the_first_line_and_is_not_expanded_again() {
    let project = Project::new(&[("VAULT", "work")]);
    project.sandbox.write("sub/here", "beside the file");
    let pem = "-----BEGIN KEY-----\nabc\n-----END KEY-----";
    let cases = [
        ("${cmd:echo one}", "one"),
        ("<${cmd:printf one}${cmd: echo two}>", "<onetwo>"),
        (r"${cmd:printf 'one\r\n'}", "one"),
        (r"${cmd:printf '\357\273\277one\nlogin: ann\n'}", "one"),
        ("${cmd:echo ' a b '}", " a b "),
        (&format!("${{cmd:echo '{pem}'}}"), pem),
        (r"${cmd:printf '{\n}\n'}", "{\n}"),
        (r#"${cmd:echo "a b" | awk '{print $2}'} # {"#, "b # {"),
        ("${cmd:echo ${VAULT} ${UNSET:-x} $# # a comment}", "work x 0"),
        ("${cmd:\r\ncat here\r\n}", "beside the file"),
        ("${cmd:cat here}", "beside the file"),
        ("${cmd:echo '~/${VAULT} ${cmd:touch ran}'}", "~/${VAULT} ${cmd:touch ran}"),
        ("${cmd:cat; echo no input}", "no input"),
        ("${UNSET:-${cmd:echo default}}", "default"),
        ("${VAULT:-${cmd:touch ran}}", "work"),
        ("$${cmd:touch ran}", "${cmd:touch ran}"),
        ("${cmd:-x} ${cmd:0:3}", "x ${cmd:0:3}"),
    ];
    let env: Value = cases.iter().enumerate().map(|(n, it)| (format!("V{n}"), it.0)).collect();
    let gateway = project.serve("sub/mcp.json", project.with_env(env), &[]);
    let given = given_variables(&about(&gateway));
    for (n, (written, expected)) in cases.iter().enumerate() {
        assert_eq!(given[&format!("V{n}")], *expected, "{written}");
    }
    assert!(!project.sandbox.dir().join("sub/ran").exists());
    assert!(!gateway.log().contains("was not run"), "{}", gateway.log());
}

#[test]
fn it_runs_once_a_load_and_only_a_new_value_restarts() {
    let project = Project::new(&[]);
    project.sandbox.write("vault", "first");
    let value = "${cmd:echo >>runs; cat vault}";
    let mut file = project.with_env(json!({"A": value, "B": value}));
    file["standpipe"] = json!({"env": {"ALL": value}});
    file["mcpServers"]["off"] =
        json!({"command": "sh", "disabled": true, "env": {"A": "${cmd:echo >>runs}"}});
    let gateway = project.serve("mcp.json", file, &[]);
    assert_eq!((variable(&gateway, "ALL"), project.read("runs").len()), (json!("first"), 1));

    assert_contains(gateway.reload(), "1 untouched; 0 restarted");
    project.sandbox.write("vault", "second");
    assert_contains(gateway.reload(), "1 restarted");
    assert_eq!((variable(&gateway, "B"), project.read("runs").len()), (json!("second"), 3));

    std::fs::remove_file(project.real("vault")).unwrap();
    assert_contains(gateway.reload(), "${cmd:...} exited with status 1");
    assert_eq!(variable(&gateway, "A"), "second");
}

#[test]
fn a_failure_names_the_entry_and_the_key_and_shows_no_output() {
    for (command, why) in [
        ("echo $S; echo $S >&2; exit 3", "exited with status 3"),
        ("no-such-password-manager", "exited with status 127, as for a program that is not"),
        ("echo\u{a0}a", "has a no-break space"),
        ("true", "printed nothing"),
        ("echo; echo $S", "printed an empty first line"),
        (r"printf '%s\377' $S", "printed something that is not UTF-8"),
        ("echo $S; kill $$", "was killed"),
        ("echo $S; echo $$ >pid; yes", "printed more than 64KiB"),
        (r"echo $S '$''{caller}'", "printed ${caller}"),
    ] {
        let project = Project::new(&[]);
        let file = project.with_env(json!({"KEY": format!("${{cmd:{command}}}")}));
        let file = project.sandbox.write("mcp.json", file);
        let mut serve = project.sandbox.serve_command(&["--config", &file]);
        serve.env("S", SECRET);
        let ran = Process::spawn(serve).finish();
        assert_eq!(ran.code, Some(78), "{}", ran.stderr);
        assert_contains(&ran.stderr, &format!(r#":1: server "a": env: KEY: ${{cmd:...}} {why}"#));
        assert!(!ran.stderr.contains(SECRET) && project.sandbox.started().is_empty());
    }
}

#[test]
fn what_a_stopped_command_started_is_killed_and_an_agent_is_not_waited_for() {
    let project = Project::new(&[]);
    let sleeper = "sleep 600 & echo $! >pid";
    let file = project.with_env(json!({"A": format!("${{cmd:{sleeper}; yes}}")}));
    let file = project.sandbox.write("mcp.json", file);
    Process::spawn(project.sandbox.serve_command(&["--config", &file])).finish();
    wait_gone(project.wait_pid());

    let file = project.with_env(json!({"A": format!("${{cmd:{sleeper}; echo one}}")}));
    let gateway = project.serve("mcp.json", file, &[]);
    assert_eq!(variable(&gateway, "A"), "one");
    assert!(is_alive(project.wait_pid()));
    signal(project.wait_pid(), Signal::KILL);
}

#[test]
fn a_reload_that_waits_for_its_command_holds_nothing_else_up() {
    let project = Project::new(&[]);
    let wait = "while [ -e locked ]; do echo $$ >pid; sleep 0.02; done";
    let file = project.with_env(json!({"A": format!("${{cmd:v=$(cat vault); {wait}; echo $v}}")}));
    project.sandbox.write("vault", "first");
    let gateway = project.serve("mcp.json", file, &[]);
    let first = wait_for("a child", || project.sandbox.started().pop());

    project.sandbox.write("locked", "");
    gateway.process.signal(Signal::HUP);
    project.wait_pid();
    project.sandbox.write("vault", "second");
    gateway.process.signal(Signal::HUP);
    signal(first, Signal::KILL);
    wait_until("another child", || project.sandbox.started().len() == 2);
    assert!(!gateway.log().contains("reloaded:"));

    std::fs::remove_file(project.real("locked")).unwrap();
    assert_contains(gateway.process.wait_log_count("reloaded:", 2), "1 restarted");
    assert_eq!(variable(&gateway, "A"), "second");

    std::fs::remove_file(project.real("pid")).unwrap();
    project.sandbox.write("locked", "");
    gateway.process.signal(Signal::HUP);
    let command = project.wait_pid();
    assert!(gateway.stop().success());
    wait_gone(command);
}

#[test]
fn what_only_reads_a_file_runs_nothing() {
    let project = Project::new(&[]);
    let touch = format!("touch {}; echo {SECRET}", project.real("ran"));
    let value = format!("${{cmd:{touch}}}");
    let file = json!({"standpipe": {"env": {"ALL": value}}, "mcpServers": {
        "a": {"command": "sh", "env": {"KEY": value}},
        "b": {"url": value, "headers": {"X-Key": value}, "headersHelper": touch},
        "c": {"url": format!("https://{value}/mcp"), "http_headers_helper": touch},
    }});
    for flags in [&[][..], &["--json"], &["--emit", "claude-code"], &["--emit", "codex"]] {
        let ran = project.check(".mcp.json", &file, flags);
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        assert!(!ran.stdout.contains(SECRET) && !ran.stderr.contains(SECRET), "{}", ran.stdout);
        for key in ["standpipe: env", "\"a\": env", "\"b\": url", "\"b\": headers"] {
            assert_contains(&ran.stderr, &format!("{key}: ${{cmd:...}} was not run"));
        }
        assert_contains(&ran.stderr, "\"c\": http_headers_helper was not run");
    }
    assert_contains(project.sandbox.run(&["adopt"]).stdout, ".mcp.json");

    let mut broken = file;
    broken["mcpServers"]["d"] = json!({});
    let broken = project.sandbox.write("broken.json", broken);
    let ran = Process::spawn(project.sandbox.serve_command(&["--config", &broken])).finish();
    assert_eq!(ran.code, Some(78));
    assert!(!project.sandbox.dir().join("ran").exists());
}

#[test]
fn text_from_a_variable_an_input_or_an_env_file_is_not_run() {
    const TRICK: &str = "${cmd:touch ran}";
    let project = Project::new(&[("TRICK", TRICK), ("WORDS", "a; touch ran")]);
    project.sandbox.write(".env", format!("FILED='{TRICK}'"));
    let env = json!({"A": "${TRICK}", "B": "${input:x}", "C": "${cmd:echo ${WORDS}}"});
    let file = lone(project.entry(json!({"env": env, "envFile": ".env"})));
    let gateway = project.serve("mcp.json", file, &["--input", &format!("x={TRICK}")]);
    for name in ["A", "B", "FILED"] {
        assert_eq!(variable(&gateway, name), TRICK);
    }
    assert_eq!(variable(&gateway, "C"), "a; touch ran");
    assert!(!project.sandbox.dir().join("ran").exists());

    for header in ["A: ${TRICK}", "A: $${cmd:echo ${WORDS}}", "A: ${cmd:pass ${caller}}"] {
        let args = ["connect", "https://mcp.test", "--header", header];
        let file = lone(json!({"command": "standpipe", "args": args, "mode": "caller"}));
        assert_contains(project.refusal("mcp.json", file), "cannot be put into a ${cmd:...}");
    }
    let file = json!({"command": "sh", "mode": "caller", "env": {"A": "${cmd:pass ${caller}}"}});
    assert_contains(project.refusal("mcp.json", lone(file)), "${caller} cannot be in a");
}

#[test]
fn a_clients_header_that_holds_a_command_reaches_no_child() {
    let project = Project::new(&[]);
    let file = lone(project.entry(json!({"env-from-header": "X-Key=KEY"})));
    let gateway = project.serve("mcp.json", file, &[]);
    let client = |key| gateway.at("/servers/a").header("X-Key", key).modern();
    assert!(client("${cmd:touch ran}").call("echo", json!({"text": "hi"}))["error"].is_object());
    assert!(project.sandbox.started().is_empty());
    client("plain").assert_served();
}

#[test]
fn it_is_not_run_for_a_command_line_or_a_setting() {
    let project = Project::new(&[]);
    let entry = json!({"command": "sh", "args": ["${cmd:pass show a}"]});
    let resolved = project.resolve("mcp.json", lone(entry), &[]);
    assert_contains(&resolved["servers"][0]["args"][0], "${cmd:");
    assert_contains(&resolved["warnings"], "args: ${cmd:...} is left as it is written");
    let refusal = project.refusal("mcp.json", lone(json!({"command": "sh", "cwd": "${cmd:pwd}"})));
    assert_contains(refusal, "cwd: ${cmd:...} is only for env");
}
