//! Lost sessions are made again, and dropped streams reopened.

use crate::mock::{JSON, Mock, Wire, text_result};
use crate::support::*;
use crate::{connect, wait_notification};

#[test]
fn a_lost_session_is_made_again_with_its_subscriptions() {
    let unknown =
        r#"{"jsonrpc":"2.0","error":{"code":-32000,"message":"No valid session ID"},"id":null}"#;
    let (answer, restarted) = (
        unknown.replace("null", "7"),
        unknown.replace("No valid session ID", "Server not initialized"),
    );
    for (status, headers, body) in
        [(404, "", ""), (400, JSON, unknown), (400, JSON, &answer), (400, JSON, &restarted)]
    {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
        client.listen(&["test://kept", "test://dropped"]);
        client.result("resources/unsubscribe", json!({"uri": "test://dropped"}));

        let call = client.start_tool("any", json!({}));
        remote.next().respond(status, headers, body);
        let again = remote.next();
        assert_eq!(again.seen.header("mcp-session-id"), Some("s2"));
        assert_eq!(again.seen.header("mcp-protocol-version"), Some(LEGACY));
        again.result(text_result("done"));
        assert_eq!(text(&call.reply()), "done");
        wait_notification(&client, "notifications/tools/list_changed");

        let in_s2 = |what| {
            remote.seen(what).into_iter().filter(|seen| seen.header("mcp-session-id") == Some("s2"))
        };
        assert_eq!(remote.seen("initialize")[1].message()["params"], client.initialize_params());
        assert_eq!(in_s2("notifications/initialized").count(), 1);
        let renewed: Vec<_> = in_s2("resources/subscribe")
            .map(|seen| seen.message()["params"]["uri"].clone())
            .collect();
        assert_eq!(renewed, ["test://kept"]);
        assert_eq!(client.process().finish().code, Some(0));
        assert_eq!(in_s2("DELETE").count(), 1);
    }
}

#[test]
fn a_call_that_got_an_error_of_its_own_is_not_sent_again() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    for (status, message) in [(400, "the browser session crashed"), (404, "no such page")] {
        let (call, exchange) = (client.start_tool("any", json!({})), remote.next());
        let (id, error) =
            (&exchange.seen.message()["id"], json!({"code": -32603, "message": message}));
        exchange.respond(status, JSON, json!({"jsonrpc": "2.0", "id": id, "error": error}));
        assert_contains(call.reply(), message);
    }
    assert_eq!(remote.seen("tools/call").len(), 2);
    // Any 404 still ends the session.
    let _call = client.start_tool("any", json!({}));
    assert_eq!(remote.next().seen.header("mcp-session-id"), Some("s2"));
}

#[test]
fn calls_that_lose_a_session_together_share_the_new_one() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let calls = [(); 3].map(|()| client.start_tool("any", json!({})));
    for exchange in [(); 3].map(|()| remote.next()) {
        exchange.respond(404, "", "");
    }
    (0..3).for_each(|_| remote.next().result(text_result("done")));
    assert_eq!(calls.map(|call| text(&call.reply())), ["done"; 3]);
    assert_eq!(remote.seen("initialize").len(), 2);
}

#[test]
fn a_call_is_tried_in_one_new_session_only() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let call = client.start_tool("any", json!({}));
    (0..2).for_each(|_| remote.next().respond(404, "", ""));
    assert_contains(call.reply(), "HTTP 404");
}

#[test]
fn a_calls_stream_resumes_after_its_last_event_without_a_second_post() {
    let (remote, sandbox) = (Mock::legacy(true), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let _standing = remote.next().stream();
    let call = client.start_tool("any", json!({}));
    let first = remote.next().stream();
    let reply = first.reply_to_it(text_result("resumed"));
    first.write("id: e0\nretry: 10\ndata: \n\nid: e1\n\n");
    drop(first);
    let second = remote.next().stream();
    assert_eq!(
        (second.seen.method.as_str(), second.seen.header("last-event-id")),
        ("GET", Some("e1"))
    );
    second.event(reply);
    assert_eq!(text(&call.reply()), "resumed");
    assert_eq!(remote.seen("tools/call").len(), 1);
}

#[test]
fn the_get_stream_is_reopened_from_its_last_event() {
    let (remote, sandbox) = (Mock::legacy(true), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    remote.next().stream().write("id: e7\ndata: \n\n");
    remote.next().respond(503, "", "");
    let reopened = remote.next().stream();
    assert_eq!(reopened.seen.header("last-event-id"), Some("e7"));
    reopened.event(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
    wait_notification(&client, "notifications/tools/list_changed");
    reopened.write("id\n\n");
    drop(reopened);
    assert_eq!(remote.next().seen.header("last-event-id"), None);
}

#[test]
fn a_late_answer_is_not_taken_for_one_to_the_next_sessions_question() {
    let (remote, sandbox) = (Mock::legacy(true), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    let question = json!({"jsonrpc": "2.0", "id": 0, "method": "roots/list"});
    remote.next().stream().event(question.clone());
    let old = wait_notification(&client, "roots/list");
    remote.next().respond(404, "", "");
    let stream = remote.next().stream();
    stream.event(question);
    let new = wait_notification(&client, "roots/list");

    client.answer(&old, json!({"roots": [{"uri": "file:///old"}]}));
    client.answer(&new, json!({"roots": []}));
    let answer = remote.next();
    assert_eq!(answer.seen.header("mcp-session-id"), Some("s2"));
    assert_eq!(answer.seen.message(), json!({"jsonrpc": "2.0", "id": 0, "result": {"roots": []}}));
}

#[test]
fn a_redirect_within_the_origin_is_followed() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    for status in [301, 307, 308] {
        let call = client.start_tool("any", json!({}));
        remote.next().respond(status, "Location: /mcp/\r\n", "");
        let moved = remote.next();
        assert_eq!((&*moved.seen.target, &*moved.seen.what()), ("/mcp/", "tools/call"));
        moved.result(text_result("found"));
        assert_eq!(text(&call.reply()), "found");
    }
    // These may follow a POST that has run.
    for status in [302, 303] {
        let call = client.start_tool("any", json!({}));
        remote.next().respond(status, "Location: /mcp/\r\n", "");
        assert_eq!(reason(&call.reply()), "bad_reply");
    }
}

#[test]
fn a_replaced_remote_fails_the_call_in_flight_and_takes_up_the_rest() {
    let uri = "test://scripted/readme";
    for (transport, path) in [("http-stateless", "/mcp"), ("http", "/mcp"), ("sse", "/sse")] {
        println!("over {transport}");
        let [old, new] =
            ["old", "new"].map(|name| Gateway::start(&[], &["--name", name, "--revision", "both"]));
        let wire = Wire::to(&old);
        let url = format!("http://{}{path}", wire.address);
        let client = connect(&old.sandbox, LEGACY, &["--transport", transport, &url]);
        client.listen(&[uri]);
        old.sandbox.wait_frame(uri);
        let call = client.hold("cut");
        old.sandbox.wait_held("cut");

        wire.switch(&new);
        assert_eq!(reason(&call.reply()), "child_exited");
        // No call prompts this: the stream's loss alone must.
        wait_notification(&client, "notifications/tools/list_changed");
        assert_eq!(client.about()["name"], "new");
        new.sandbox.wait_frame(uri);
        client.call("update", json!({"uri": uri}));
        wait_notification(&client, "notifications/resources/updated");
        assert!(new.sandbox.frames("\"cut\"").is_empty());
    }
}

#[test]
fn cancelling_the_call_that_renews_a_session_loses_no_subscription() {
    let (remote, sandbox) = (Mock::legacy_leaving(false, &["resources/subscribe"]), Sandbox::new());
    let client = connect(&sandbox, LEGACY, &[&remote.url("/mcp")]);
    for uri in ["test://a", "test://b"] {
        let call = client.start("resources/subscribe", json!({"uri": uri}));
        remote.next().result(json!({}));
        call.reply();
    }
    let mut call = client.start_tool("any", json!({}));
    remote.next().respond(404, "", "");
    let first = remote.next();
    call.cancel();
    client.result("ping", json!({}));
    first.result(json!({}));
    assert_eq!(remote.next().seen.message()["params"], json!({"uri": "test://b"}));
}

#[test]
#[cfg_attr(any(not(target_os = "linux"), feature = "posix"), ignore = "needs /proc/self/exe")]
fn the_relay_restarts_after_the_binary_has_been_removed() {
    let remote = Gateway::start(&[], &[]);
    let copy = format!("{STANDPIPE}-removed-{}", std::process::id());
    std::fs::hard_link(STANDPIPE, &copy).unwrap();
    let mut command = std::process::Command::new(&copy);
    command.args(["connect", &remote.url("/mcp")]).env_clear().env("HOME", remote.sandbox.dir());
    let client = Client::stdio(Process::spawn(command), MODERN, json!({}));
    client.assert_served();
    std::fs::remove_file(&copy).unwrap();

    let mut children = children_of(client.process().pid()).into_iter();
    let (relay, _) = children.find(|(pid, _)| command_line(*pid).ends_with(" relay")).unwrap();
    signal(relay, Signal::KILL);
    wait_gone(relay);
    wait_until("a call to succeed", || client.call("echo", json!({}))["result"].is_object());
}
