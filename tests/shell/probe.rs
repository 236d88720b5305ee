use crate::mock::closed_port;
use crate::support::*;
use crate::{json_of, run, start};

#[test]
fn it_finds_every_revision_and_lists_every_page() {
    for revision in REVISIONS {
        let child = [
            "--revision",
            revision,
            "--page",
            "1",
            "--bare",
            "--tool",
            "a",
            "--tool",
            "b",
            "--prompt",
            "p",
        ];
        let report = json_of(&run(&["probe", "--json"], &child));
        assert_eq!(
            [&report["name"], &report["revision"], &report["transport"]],
            ["scripted", revision, "stdio"]
        );
        let names = |list: &str| {
            report[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["name"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (names("tools"), names("prompts")),
            (vec![json!("a"), json!("b")], vec![json!("p")])
        );
    }
}

#[test]
fn it_finds_a_legacy_server_however_that_takes_the_probe() {
    for probe in ["error", "silent", "exit", "list"] {
        let report = json_of(&run(
            &["probe", "--json"],
            &["--probe", probe, "--revision", "2025-06-18", "--banner"],
        ));
        assert_eq!(report["revision"], "2025-06-18", "{probe}");
    }
}

#[test]
fn it_finds_the_era_of_a_server_that_is_slow_to_start() {
    for (speaks, probe, revision) in [("both", "error", MODERN), (LEGACY, "exit", LEGACY)] {
        let child = ["--revision", speaks, "--probe", probe, "--start-delay", "3500ms"];
        assert_eq!(json_of(&run(&["probe", "--json"], &child))["revision"], revision);
    }
}

#[test]
fn the_summary_reads_as_text_that_cannot_steer_a_terminal() {
    let ran = run(&["probe"], &["--tool", "red\x1b[31m"]);
    for part in [
        "revision      2025-11-25\n",
        "\n  region(region?, shard?)  region\n",
        "\nresources (1)\n  test://scripted/readme",
    ] {
        assert_contains(&ran.stdout, part);
    }
    assert!(ran.stdout.contains("red [31m") && !ran.stdout.contains('\x1b'));
}

#[test]
fn a_list_that_is_refused_is_reported_and_the_rest_shown() {
    let ran = run(&["probe", "--json"], &["--refuse", "resources/templates/list"]);
    assert_eq!(json_of(&ran)["resources"][0]["uri"], "test://scripted/readme");
    assert_contains(ran.stderr, "resources/templates/list");
}

#[test]
fn it_names_the_transport_of_a_url_and_ends_its_session() {
    for (mode, path, transport, revision) in [
        ("shared", "/mcp", "http-stateless", MODERN),
        ("session", "/mcp", "http", LEGACY),
        ("shared", "/sse", "sse", LEGACY),
    ] {
        let remote = Gateway::start(&["--mode", mode], &[]);
        let report = json_of(&remote.sandbox.run(&["probe", "--json", "--url", &remote.url(path)]));
        assert_eq!(
            [&report["transport"], &report["revision"], &report["tools"][0]["name"]],
            [transport, revision, "echo"]
        );
        wait_until("the session to end", || remote.status()["sessions"] == 0);
    }
}

#[test]
fn a_server_that_cannot_be_had_exits_69_with_the_cause() {
    let (sandbox, (_held, closed)) = (Sandbox::new(), closed_port());
    for (args, cause) in [
        (&["--", "no-such-program"][..], "no-such-program"),
        (
            &["--", "sh", "-c", "echo 'set API_KEY' >&2; exit 3"],
            "set API_KEY\nstandpipe: the server ended with exit status 3",
        ),
        (
            &["--timeout", "200ms", "--", "sh", "-c", "cat >/dev/null"],
            "no reply in 200ms (timeout)",
        ),
        (&["--url", &format!("http://{closed}/mcp")], "connection refused"),
    ] {
        let ran = sandbox.run(&[&["probe"], args].concat());
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(69), ""), "{ran:?}");
        assert_contains(ran.stderr, cause);
    }
    assert_contains(run(&["probe"], &["--revision", "2099-01-01"]).stderr, "2099-01-01");
}

#[test]
fn it_takes_a_command_or_a_url_and_not_both() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&["probe"]).code, Some(64));
    assert_eq!(
        start(&sandbox, &["probe", "--url", "http://remote.invalid"], &[]).finish().code,
        Some(64)
    );
    assert_eq!(start(&sandbox, &["probe", "--header", "A: b"], &[]).finish().code, Some(64));
}

#[test]
fn a_list_that_never_ends_is_given_up() {
    let script = r#"
        reply() { read -r _ && printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$1" "$2"; }
        reply 1 '"error":{"code":-32601,"message":"no"}'
        reply 2 '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}'
        read -r _; id=3
        while reply $id "\"result\":{\"tools\":[],\"nextCursor\":\"$id\"}"; do id=$((id + 1)); done"#;
    let ran = Sandbox::new().run(&["probe", "--", "sh", "-c", script]);
    assert_contains(ran.stderr, "tools/list: the list goes on past 10000 pages");
}

#[test]
fn replies_to_no_request_do_not_put_off_the_timeout() {
    let script = r#"while echo '{"jsonrpc":"2.0","id":99,"result":{}}'; do :; done"#;
    let ran = Sandbox::new().run(&["probe", "--timeout", "200ms", "--", "sh", "-c", script]);
    assert_contains(ran.stderr, "no reply in 200ms (timeout)");
}
