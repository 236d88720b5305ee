//! Clients of each era, through `connect`, to standpipe over each transport.

use crate::support::*;
use crate::{connect, spawn, wait_notification};

/// Runs `check` for a client of each era against a remote that serves only one transport.
fn each_way(check: impl Fn(&Gateway, &Client)) {
    for (transport, path, child) in
        [("http-stateless", "/mcp", MODERN), ("http", "/mcp", LEGACY), ("sse", "/sse", LEGACY)]
    {
        for revision in [LEGACY, MODERN] {
            println!("a {revision} client over {transport}");
            // Session mode refuses modern requests, which makes `http` a legacy remote.
            let mode = if transport == "http" { "session" } else { "shared" };
            let remote = Gateway::start(
                &["--transports", transport, "--mode", mode],
                &["--revision", child],
            );
            check(&remote, &connect(&remote.sandbox, revision, &[&remote.url(path)]));
        }
    }
}

#[test]
fn the_transport_is_detected_and_text_passes_unchanged() {
    each_way(|_, client| {
        let text = "é \u{2028} \"quoted\"\n".repeat(20_000);
        assert_eq!(client.text("echo", json!({"text": text})), text);
        assert_eq!(client.call("fail", json!({"code": -1234}))["error"]["code"], -1234);
    });
}

#[test]
fn calls_run_concurrently() {
    each_way(|remote, client| {
        let (first, second) = (client.hold("first"), client.hold("second"));
        remote.sandbox.wait_held("first");
        remote.sandbox.open("second");
        assert_eq!(text(&second.reply()), "second");
        remote.sandbox.open("first");
        assert_eq!(text(&first.reply()), "first");
    });
}

#[test]
fn progress_comes_before_the_reply_with_the_clients_token() {
    each_way(|_, client| {
        let params = json!({"name": "progress", "arguments": {"count": 3}, "_meta": {"progressToken": "mine"}});
        client.result("tools/call", params);
        let seen: Vec<_> =
            client.take_aside().into_iter().map(|note| note["params"].clone()).collect();
        assert_eq!(seen.iter().map(|params| &params["progress"]).collect::<Vec<_>>(), [1, 2, 3]);
        assert!(seen.iter().all(|params| params["progressToken"] == "mine"), "{seen:?}");
    });
}

#[test]
fn questions_reach_the_client_and_answers_the_remote() {
    each_way(|_, client| {
        for kind in ["sampling", "elicitation"] {
            let (questions, reply) =
                client.converse("tools/call", json!({"name": "ask", "arguments": {"kind": kind}}));
            assert_eq!(questions.len(), 1, "{reply}");
            assert_eq!(parsed(&reply), json!([answer_to(&questions[0])]));
        }
    });
}

#[test]
fn notifications_flow() {
    each_way(|remote, client| {
        let uri = "test://scripted/readme";
        client.listen(&[uri]);
        remote.sandbox.wait_frame(uri);
        client.call("update", json!({"uri": uri}));
        assert_eq!(
            wait_notification(client, "notifications/resources/updated")["params"]["uri"],
            uri
        );
        client.call("change", json!({"list": "tools", "add": "fresh"}));
        wait_notification(client, "notifications/tools/list_changed");
        assert!(client.tool_names().contains(&"fresh".into()), "{}", remote.log());
    });
}

#[test]
fn a_cancel_reaches_the_remotes_child() {
    each_way(|remote, client| {
        let mut call = client.hold("never");
        let id = remote.sandbox.wait_held("never").message()["id"].clone();
        call.cancel();
        let cancels = || remote.sandbox.received("notifications/cancelled");
        wait_until("the cancel", || {
            cancels().iter().any(|cancel| cancel["params"]["requestId"] == id)
        });
        client.assert_served();
    });
}

#[test]
fn at_end_of_input_calls_finish_the_session_ends_and_the_exit_is_0() {
    each_way(|remote, client| {
        let call = client.hold("last");
        remote.sandbox.wait_held("last");
        client.process().close_stdin();
        remote.sandbox.open("last");
        assert_eq!(text(&call.reply()), "last");
        let ran = client.process().finish();
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), ""));
        wait_until("the session to end", || remote.status()["sessions"] == 0);
    });
}

#[test]
fn input_that_ends_at_once_is_still_answered() {
    let remote = Gateway::start(&[], &[]);
    let client = Client::new(Via::Stdio, LEGACY, json!({}));
    let process = spawn(&remote.sandbox, &[&remote.url("/mcp")], &[]);
    let hello = client.message("initialize", client.initialize_params());
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let call = client.tool_message("echo", json!({"text": "piped"}));
    process.write(format!("\r\n{hello}\r\n{initialized}\r\n{call}"));
    let ran = process.finish();
    let replies: Vec<Value> =
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((ran.code, replies.len()), (Some(0), 2), "{ran:?}");
    assert_eq!(text(&replies[1]), "piped");
}

#[test]
fn a_legacy_remote_sees_the_clients_own_handshake_and_can_ask_for_roots() {
    let remote = Gateway::start(&["--mode", "session"], &[]);
    let ping = json!({"jsonrpc": "2.0", "id": "first", "method": "ping"});
    for start in [String::new(), "\u{feff}".into(), format!("{ping}\n")] {
        let process = spawn(&remote.sandbox, &[&remote.url("/mcp")], &[]);
        process.write(&start);
        if start.contains("ping") {
            assert_contains(process.read_line().unwrap(), "first");
        }
        let client = Client::stdio(process, LEGACY, all_capabilities());
        assert_eq!(client.about()["hello"], client.initialize_params());
        let roots = answer_to(&json!({"method": "roots/list"}));
        assert_eq!(parsed(&client.call("ask", json!({"kind": "roots"}))), json!([roots]));
    }
}

#[test]
fn a_file_of_more_calls_than_a_gateway_queues_is_answered_in_full() {
    const CALLS: usize = 5500;
    let remote = Gateway::start(&[], &[]);
    let client = Client::new(Via::Stdio, MODERN, json!({}));
    let line =
        |n: usize| format!("{}\n", client.tool_message("echo", json!({"text": n.to_string()})));
    let mut command = remote.sandbox.command(&["connect", &remote.url("/mcp")]);
    let calls = remote.sandbox.write("calls", (0..CALLS).map(line).collect::<String>());
    let output = command.stdin(std::fs::File::open(calls).unwrap()).output().unwrap();
    let replies = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut echoed: Vec<usize> =
        replies.map(|reply| text(&reply.unwrap()).parse().unwrap()).collect();
    echoed.sort_unstable();
    assert!(output.status.success() && echoed.into_iter().eq(0..CALLS));
}

#[test]
fn arguments_are_mirrored_into_headers_even_if_the_client_never_listed() {
    let remote = Gateway::start(&[], &["--revision", MODERN, "--page", "3", "--tool", "naïve"]);
    let client = connect(&remote.sandbox, MODERN, &[&remote.url("/mcp")]);
    assert_eq!(client.text("region", json!({"region": " 東京 ", "shard": 7})), " 東京 ");
    assert_eq!(remote.sandbox.received("tools/call").len(), 1);
    assert_eq!(client.text("naïve", json!({})), "scripted:naïve");
}

#[test]
fn a_forced_transport_is_the_only_one_tried() {
    let remote = Gateway::start(&[], &["--revision", "both"]);
    let reach = |transport, path| {
        let process = spawn(&remote.sandbox, &["--transport", transport, &remote.url(path)], &[]);
        (
            crate::first_reply(&process, LEGACY),
            remote.status()["sessions"].clone(),
            process.finish(),
        )
    };
    for (transport, path, sessions) in
        [("http-stateless", "/mcp", 0), ("http", "/mcp", 1), ("sse", "/sse", 1)]
    {
        let (reply, open, _) = reach(transport, path);
        assert_eq!(
            (&reply["result"]["serverInfo"]["name"], open),
            (&json!("scripted"), json!(sessions)),
            "{reply}"
        );
        wait_until("the session to end", || remote.status()["sessions"] == 0);
    }
    assert_contains(&reach("http", "/sse").0["error"]["message"], "HTTP 405");
}
