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
