use crate::support::*;
use crate::{TOKEN, json_of, run, start};

#[test]
fn it_prints_a_tools_text_in_either_era() {
    for revision in REVISIONS {
        let ran = run(&["call", "echo", "text=a=b é"], &["--revision", revision]);
        assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (Some(0), "a=b é\n", ""));
    }
}

#[test]
fn arguments_are_typed_by_the_tools_schema() {
    let sandbox = Sandbox::new();
    let ran = start(
        &sandbox,
        &["call", "region", "region=7", "shard=7", "more:=[null]"],
        &["--page", "2"],
    )
    .finish();
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let sent = &sandbox.received("tools/call")[0]["params"]["arguments"];
    assert_eq!(*sent, json!({"region": "7", "shard": 7, "more": [null]}));

    let ran = start(&sandbox, &["call", "region", "shard=seven"], &[]).finish();
    assert_eq!(
        (ran.code, ran.stderr.as_str()),
        (Some(64), "standpipe: shard must be of type integer")
    );
    assert_eq!(sandbox.received("tools/call").len(), 1);
}

#[test]
fn progress_goes_to_stderr_and_json_is_the_whole_result() {
    for revision in [LEGACY, MODERN] {
        let ran = run(&["call", "--json", "progress", "count=2"], &["--revision", revision]);
        assert_eq!(json_of(&ran)["content"][0]["type"], "text");
        assert_eq!(ran.stderr, "progress 1/2\nprogress 2/2");
    }
}

#[test]
fn content_that_is_not_text_gets_a_line() {
    assert_contains(run(&["call", "rich"], &[]).stdout, "\n[image image/png]\n");
}

#[test]
fn an_error_exits_1_and_a_lost_server_69() {
    for revision in [LEGACY, MODERN] {
        for (args, code, message) in [
            (&["fail"][..], 1, "the tool fail reported an error"),
            (&["fail", "code=-1234"], 1, "(error -1234)"),
            (&["ecko"], 1, "the server lists no tool ecko; did you mean echo?"),
            (&["ask", "kind=sampling", "insist=true"], 1, "answers no questions"),
            (&["crash", "code=3"], 69, "exit status 3"),
            (
                &["raw", "text={\"id\":$ID,\"result\":{]}\n", "silent=true"],
                69,
                "reply is not valid",
            ),
        ] {
            let ran = run(&[&["call"], args].concat(), &["--revision", revision]);
            assert_eq!(ran.code, Some(code), "{ran:?}");
            assert_contains(ran.stderr, message);
        }
    }
    let failed = run(&["call", "--json", "fail"], &[]);
    assert_eq!(serde_json::from_str::<Value>(&failed.stdout).unwrap()["isError"], true);
    assert_eq!(failed.code, Some(1));
}

#[test]
fn a_stubborn_server_and_its_grandchild_are_not_left_behind() {
    let ran = run(&["call", "fork"], &["--stubborn"]);
    wait_gone(ran.stdout.trim().parse().unwrap());
}

#[test]
fn an_interrupt_cancels_the_call_and_ends_the_server() {
    retry_if_slower_than(STOP_GRACE, || {
        let sandbox = Sandbox::new();
        let process = start(&sandbox, &["call", "hold", "gate=never"], &[]);
        let id = sandbox.wait_held("never").message()["id"].clone();
        process.signal(Signal::INT);
        assert_eq!(process.finish().code, Some(130));
        assert_eq!(sandbox.received("notifications/cancelled")[0]["params"]["requestId"], id);
        assert!(!sandbox.started().into_iter().any(is_alive));
    });
}

#[test]
fn it_calls_a_url_with_a_token_over_each_transport() {
    let sandbox = Sandbox::new();
    let remote = sandbox.serve_child(&["--token-file", &sandbox.write("tokens", TOKEN)], &[]);
    for path in ["/mcp", "/sse"] {
        let mut command =
            sandbox.command(&["call", "region", "region=é", "shard=1", "--url", &remote.url(path)]);
        command.args(["--header", "Authorization: Bearer ${KEY}"]).env("KEY", TOKEN);
        let ran = Process::spawn(command).finish();
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "é\n"), "{ran:?}");
        let refused = sandbox.run(&["call", "echo", "--url", &remote.url(path)]);
        assert_eq!(refused.code, Some(69));
        assert_contains(refused.stderr, "HTTP 401");
    }
}

#[test]
fn it_gets_a_prompt_whose_arguments_are_strings() {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        let child = ["--revision", revision, "--name", "s"];
        let ran = start(&sandbox, &["call", "--prompt", "greet", "a=1", "b=x"], &child).finish();
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "user: s:greet\n"));
        assert_contains(ran.stderr, "the prompt lists no argument a");
        let sent = &sandbox.received("prompts/get")[0]["params"]["arguments"];
        assert_eq!(*sent, json!({"a": "1", "b": "x"}));

        let ran = run(&["call", "--prompt", "greed"], &child);
        assert_eq!(ran.code, Some(1));
        assert_contains(ran.stderr, "the server lists no prompt greed; did you mean greet?");
    }
    assert_contains(run(&["call", "--prompt", "rich"], &[]).stdout, "\nuser: [image image/png]\n");
}

#[test]
fn it_reads_a_resource() {
    for revision in [LEGACY, MODERN] {
        let read = |args: &[&str]| {
            run(&[&["call", "--resource"], args].concat(), &["--revision", revision, "--name", "s"])
        };
        assert_eq!(read(&["test://s/items/7"]).stdout, "s:test://s/items/7\n");
        let whole = json_of(&read(&["test://s/readme", "--json"]));
        assert_eq!(whole["contents"][0]["uri"], "test://s/readme");
        let missing = read(&["test://nothing"]);
        assert_eq!(missing.code, Some(1));
        assert_contains(missing.stderr, "resources/read: Resource not found");
    }
}

#[test]
fn a_resource_that_is_one_blob_is_written_as_its_bytes() {
    let script = r#"
        reply() { read -r _ && printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$1" "$2"; }
        reply 2 '{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"s","version":"1"}}'
        read -r _; reply 3 '{"contents":[{"uri":"a:b","blob":"AP8b"}]}'"#;
    let args = ["call", "--resource", "a:b", "--revision", LEGACY, "--", "sh", "-c", script];
    assert_eq!(Sandbox::new().command(&args).output().unwrap().stdout, b"\0\xff\x1b");
}

#[test]
fn a_command_line_that_is_wrong_starts_no_server() {
    for (args, message) in [
        (&[][..], "<TOOL>"),
        (&["--resource", "a:b", "k=v"], "cannot be used with"),
        (&["--resource", "a:b", "--prompt", "p"], "cannot be used with"),
        (&["--prompt", "p", "echo"], "argument 1 is not KEY=VALUE"),
        (&["echo", "--root", "missing"], "--root missing: No such file"),
    ] {
        let sandbox = Sandbox::new();
        let ran = start(&sandbox, &[&["call"], args].concat(), &[]).finish();
        assert_eq!((ran.code, sandbox.started().len()), (Some(64), 0), "{ran:?}");
        assert_contains(ran.stderr, message);
    }
}

#[test]
fn log_messages_go_to_stderr_from_the_level_given() {
    let steps =
        json!([["log", {"level": "debug", "data": "a"}], ["log", {"level": "error", "data": [1]}]]);
    let args = ["call", "script", &format!("steps:={steps}")];
    for revision in [LEGACY, MODERN] {
        let child = ["--revision", revision];
        assert_eq!(run(&args, &child).stderr, "debug: a\nerror: [1]");
        let sandbox = Sandbox::new();
        let ran = start(&sandbox, &[&args[..], &["--log-level", "warning"]].concat(), &child);
        assert_eq!(ran.finish().stderr, "error: [1]");
        assert!(!sandbox.frames(r#"evel":"warning""#).is_empty());
    }
}

#[test]
fn roots_are_given_with_no_terminal() {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        sandbox.write("my notes/file", "");
        let args = ["call", "ask", "kind=roots", "--root", "my notes"];
        let ran = start(&sandbox, &args, &["--revision", revision]).finish();
        let uri = format!("file://{}", sandbox.path("my%20notes"));
        assert_eq!(json_of(&ran), json!([{"roots": [{"uri": uri, "name": "my notes"}]}]));
    }
}

#[test]
fn a_missing_capability_comes_with_its_remedy() {
    let ran = run(&["call", "fail", "code=-32021"], &["--revision", MODERN]);
    assert_eq!(ran.code, Some(1));
    assert_contains(ran.stderr, "(error -32021); call answers questions only at a terminal");
}

#[test]
fn a_revision_can_be_chosen() {
    for revision in [LEGACY, MODERN] {
        let ran = run(&["call", "about", "--revision", revision], &["--revision", "both"]);
        assert_eq!(json_of(&ran)["revision"], revision);
    }
    let ran = run(&["call", "about", "--revision", MODERN], &["--revision", LEGACY]);
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, "speaks 2025-11-25, and not 2026-07-28 (--revision)");
}
