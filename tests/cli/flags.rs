use crate::support::*;

/// The gateway's settings and the lone server's, as `check` resolves them.
fn resolved(flags: &str) -> (Value, Value) {
    let flags = flags.split_whitespace();
    let args: Vec<_> = ["check", "--json"].into_iter().chain(flags).chain(["--", "sh"]).collect();
    let ran = Sandbox::new().run(&args);
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    let all: Value = serde_json::from_str(&ran.stdout).unwrap();
    (all["standpipe"].clone(), all["servers"][0].clone())
}

#[test]
fn values_are_read_as_people_type_them() {
    let (gateway, server) = resolved(
        "--listen 9000 --listen [::1]:9001 --transports http,SSE --rate 20 --keepalive 1.5s \
         --max-message 12M --timeout 90s --mode Session --capabilities none --log-level DEBUG \
         --deny-tools a,b --deny-tools c --env-from-header X-Key=KEY --idle off",
    );
    assert_eq!(gateway["listen"], json!(["127.0.0.1:9000", "[::1]:9001"]));
    assert_eq!(gateway["transports"], json!(["http", "sse"]));
    assert_eq!(gateway["rate"], "20/s");
    assert_eq!(gateway["keepalive"], "1s 500ms");
    assert_eq!(gateway["log-level"], "debug");
    assert_eq!(server["max-message"], "12MiB");
    assert_eq!(server["timeout"], "1m 30s");
    assert_eq!(server["mode"], "session");
    assert_eq!(server["capabilities"], json!(["none"]));
    assert_eq!(server["deny-tools"], json!(["a", "b", "c"]));
    assert_eq!(server["env-from-header"], json!({"x-key": "KEY"}));
    assert_eq!(server["idle"], Value::Null);
}

#[test]
fn each_limit_sets_its_own_value_and_no_other() {
    let numbers = "threads max-sessions max-connections pool max-children max-in-flight max-queue";
    let times = "keepalive head-timeout body-timeout list-wait drain-timeout timeout session-idle";
    let switches = "strict-transports no-auth access-log envelope";
    let both = |(gateway, server): (Value, Value)| {
        let members = [gateway, server].map(|value| value.as_object().unwrap().clone());
        Value::Object(members.into_iter().flatten().collect())
    };
    let defaults = both(resolved(""));
    for (names, value) in [(numbers, json!(7)), (times, json!("7s")), (switches, json!(true))] {
        for name in names.split(' ') {
            let mut expected = defaults.clone();
            expected[name] = value.clone();
            let flag = format!("--{name}={}", value.to_string().trim_matches('"'));
            assert_eq!(both(resolved(&flag)), expected, "{flag}");
        }
    }
}

#[test]
fn the_last_of_a_repeated_flag_counts() {
    let (_, server) = resolved("--pool 2 --pool 3 --lazy --lazy=false");
    assert_eq!((&server["pool"], &server["lazy"]), (&json!(3), &json!(false)));
}

#[test]
fn stdio_listens_only_when_asked_to() {
    assert_eq!(resolved("").0["listen"], json!(["127.0.0.1:8808"]));
    assert_eq!(resolved("--stdio").0["listen"], json!([]));
    assert_eq!(resolved("--stdio --listen 9000").0["listen"], json!(["127.0.0.1:9000"]));
}

#[test]
fn a_lone_command_is_required_unless_it_may_be_stopped() {
    for (flags, required) in [("", true), ("--lazy", false), ("--idle 1m", false)] {
        assert_eq!(resolved(flags).1["required"], required, "{flags}");
    }
}

#[test]
fn a_wrong_command_line_exits_64_and_names_the_cause() {
    for (line, cause) in [
        ("", "Usage:"),
        ("serv", "serve"),
        ("serve", "--config"),
        ("serve npx -y server", "-- CMD"),
        ("check --merged -- sh", "--emit"),
        ("serve --config a -- sh", "cannot be used with"),
        ("serve --config a --input secret", "--input: write ID=VALUE"),
        ("check --pol 2 -- sh", "--pol"),
        ("check --pool 0 -- sh", "--pool: \"0\" is not a whole number from 1"),
        ("check --pool -1 -- sh", "--pool: \"-1\" is not a whole number from 1"),
        ("check --pool 65 -- sh", "pool (65) is more than max-children (64)"),
        ("check --threads 257 -- sh", "from 1 to 256"),
        ("check --timeout 30 -- sh", "--timeout: 30 needs a unit"),
        ("check --max-message 2GiB -- sh", "--max-message: must be from 1 byte to 1GiB"),
        ("check --listen :80 -- sh", "--listen: \":80\" has no host"),
        ("check --rate 0/s -- sh", "--rate:"),
        ("check --transports ws -- sh", "not one of stdio, sse, http, http-stateless"),
        ("check --transports stdio -- sh", "--stdio"),
        ("check --capabilities roots -- sh", "--capabilities:"),
        ("check --child-revision 2030-01-01 -- sh", "2026-07-28"),
        ("check --tls-cert c.pem -- sh", "tls-cert and tls-key go together"),
        ("check --token-file= -- sh", "--token-file: needs a value"),
        ("check --allow-callers= -- sh", "--allow-callers"),
        ("check --public-url example.com -- sh", "--public-url: must start with http"),
        ("check --upstream http://localhost -- sh", "upstream needs envelope"),
        ("check --envelope --stdio -- sh", "cannot go with --stdio"),
        ("check --env UNSET -- sh", "--env: variable UNSET is not set"),
        ("check --env STANDPIPE_TOKEN -- sh", "never given to a child"),
        ("check --env-from-header X-Key -- sh", "is not HEADER=VAR"),
        ("completions cmd", "bash"),
    ] {
        let ran = Sandbox::new().run(&line.split_whitespace().collect::<Vec<_>>());
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(64), ""), "{line}: {}", ran.stderr);
        assert_contains(ran.stderr, cause);
    }
}

#[test]
fn the_version_goes_to_stdout() {
    let ran = Sandbox::new().run(&["--version"]);
    assert_eq!(ran.code, Some(0));
    assert_eq!(ran.stdout.trim(), format!("standpipe {}", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_program_that_does_not_exist_exits_69_at_any_log_level() {
    let sandbox = Sandbox::new();
    for level in ["info", "off"] {
        let command = sandbox.serve_command(&["--log-level", level, "--", "no-such-program"]);
        let ran = Process::spawn(command).finish();
        assert_eq!(ran.code, Some(69));
        assert_contains(ran.stderr, "no-such-program");
    }
}

#[test]
fn a_lone_command_inherits_all_but_our_own_variables() {
    const TOKEN: &str = "0123456789abcdef0123";
    let sandbox = Sandbox::new();
    sandbox.write("sub dir/file", "");
    let flags = ["--env", "SET=a=b, c ", "--env", "KEPT=replaced", "--cwd", "sub dir"];
    let mut command = sandbox.serve_child_command(&flags, &[]);
    command.envs([("ANY", "1"), ("KEPT", "2"), ("STANDPIPE_TOKEN", TOKEN)]);
    command.env("NOTIFY_SOCKET", sandbox.path("notify"));
    let gateway = sandbox.launch(command).ready();
    let about = gateway.bearer(TOKEN).legacy().about();
    let mut env = given_variables(&about);
    env.retain(|name, _| name != "PATH" && name != "HOME");
    assert_eq!(Value::Object(env), json!({"ANY": "1", "KEPT": "replaced", "SET": "a=b, c "}));
    assert!(about["cwd"].as_str().unwrap().ends_with("/sub dir"));
}
