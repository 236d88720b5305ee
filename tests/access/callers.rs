//! What is one caller's is not another's.

use crate::issuer::*;
use crate::*;

#[test]
fn another_callers_session_does_not_exist() {
    for mode in ["shared", "session"] {
        let gateway = guarded(&["--mode", mode], &[]);
        let ann = gateway.bearer(ANN).legacy();
        let call = ann.hold("gate");
        gateway.sandbox.wait_held("gate");

        let bob = moved(&ann, &gateway.bearer(BOB));
        let params = json!({"requestId": call.id});
        let cancel =
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
        let unknown = echo(&bob, "x").header("Mcp-Session-Id", "unknown").send();
        let as_for_no_session = refused(unknown, 404, "unknown_session");
        for request in
            [echo(&bob, "intruder"), bob.post(cancel), bob.http("GET"), bob.http("DELETE")]
        {
            assert_eq!(refused(request.send(), 404, "unknown_session"), as_for_no_session);
        }
        gateway.sandbox.open("gate");
        assert_eq!(text(&call.reply()), "gate");
        ann.assert_served();
        assert!(gateway.sandbox.frames("intruder").is_empty());
    }
}

#[test]
fn bare_tokens_are_separate_callers_whatever_their_lines() {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("{ANN}\n{BOB}\n"));
    let gateway = sandbox.serve_child(&["--token-file", "tokens"], &[]);
    let ann = gateway.bearer(ANN).legacy();
    sandbox.write("tokens", format!("{BOB}\n{ANN}\n"));
    assert_contains(gateway.reload(), "reloaded");
    refused(echo(&moved(&ann, &gateway.bearer(BOB)), "x").send(), 404, "unknown_session");
    ann.assert_served();
}

#[test]
fn another_callers_sse_stream_does_not_exist() {
    let gateway = guarded(&[], &[]);
    let ann = gateway.bearer(ANN).sse();
    refused(echo(&moved(&ann, &gateway.bearer(BOB)), "intruder").send(), 404, "unknown_session");
    ann.assert_served();
    assert!(gateway.sandbox.frames("intruder").is_empty());
}

#[test]
fn another_caller_cannot_answer_a_question() {
    let gateway = guarded(&[], &[]);
    let (ann, bob) = (gateway.bearer(ANN).legacy(), gateway.bearer(BOB).legacy());
    let mut call = ann.start_tool("ask", json!({"kind": "elicitation"}));
    let question = call.next().unwrap();
    let result = json!({"action": "accept", "content": {"name": "intruder"}});
    let forged = json!({"jsonrpc": "2.0", "id": question["id"], "result": result});
    assert_eq!(moved(&ann, &gateway.bearer(BOB)).post(&forged).send().status, 404);
    bob.post(&forged).send();
    bob.assert_served();

    ann.answer(&question, answer_to(&question));
    assert_eq!(parsed(&call.reply())[0]["content"]["name"], "Ann");
    assert!(gateway.sandbox.frames("intruder").is_empty());
}

#[test]
fn another_callers_request_state_does_not_exist() {
    for revision in [LEGACY, MODERN] {
        let gateway = guarded(&[], &["--revision", revision]);
        let (ann, bob) = (gateway.bearer(ANN).modern(), gateway.bearer(BOB).modern());
        let params = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
        let retry = retry_params(params.clone(), &ann.request("tools/call", params));
        assert!(retry["requestState"].is_string(), "{retry}");

        let (status, reply) = bob.start("tools/call", retry.clone()).outcome();
        assert_eq!(status, 404, "{reply}");
        assert!(gateway.sandbox.frames("Ann").is_empty());
        assert_eq!(parsed(&ann.request("tools/call", retry))[0]["content"]["name"], "Ann");
    }
}

/// `open` for everyone, and `private` for ann and the group `ops`.
fn restricted() -> (Gateway, Signer) {
    let (sandbox, signer) = (with_tokens(), Signer::new("one"));
    let servers = json!({"private": {"allow-callers": ["ann", "group:ops"]}, "open": {}});
    let config = write_servers(&sandbox, servers);
    let flags = signer.trusted(&sandbox, &["--config", &config, "--token-file", "tokens"]);
    (sandbox.serve(&flags), signer)
}

#[test]
fn allow_callers_guards_a_servers_own_routes() {
    let (gateway, signer) = restricted();
    let private = gateway.at("/servers/private");
    let member = signer.token(json!({"sub": "carol", "groups": ["dev", "ops"]}));
    for token in [ANN, &signer.token(json!({})), &member] {
        private.bearer(token).legacy().assert_served();
    }
    for token in [BOB, &signer.token(json!({"sub": "group:ops", "groups": ["ann"]}))] {
        let outsider = private.bearer(token);
        let stream = outsider.request("GET", "/sse");
        for request in [initialize(&outsider), echo(&outsider.modern(), "intruder"), stream] {
            assert_contains(refused(request.send(), 403, "forbidden"), "allow-callers");
        }
        gateway.at("/servers/open").bearer(token).legacy().assert_served();
    }
    assert!(gateway.sandbox.frames("intruder").is_empty());
}

#[test]
fn allow_callers_hides_a_server_on_the_merged_endpoint() {
    let (gateway, _) = restricted();
    let (ann, bob) = (gateway.bearer(ANN), gateway.bearer(BOB));
    let insider = ann.legacy();
    assert!(insider.tool_names().contains(&"private__echo".into()));
    let uri = insider.result("resources/list", json!({}))["resources"][0]["uri"].clone();
    let prompt = insider.result("prompts/list", json!({}))["prompts"][0]["name"].clone();
    assert!(prompt.as_str().unwrap().starts_with("private__"));
    let private_frames = || {
        let frames = gateway.sandbox.events("in");
        frames.iter().filter(|e| e.name == "private" && !e.frame.contains("/list")).count()
    };
    let before = private_frames();

    for outsider in [bob.legacy(), bob.modern(), bob.sse()] {
        assert_eq!(outsider.text("open__echo", json!({"text": "hi"})), "hi");
        for list in ["tools/list", "prompts/list", "resources/list", "resources/templates/list"] {
            let mut result = outsider.result(list, json!({}));
            // Its own value may be "private".
            result.as_object_mut().unwrap().remove("cacheScope");
            assert!(!result.to_string().contains("private"), "{result}");
        }
        let hidden = outsider.call("private__echo", json!({}));
        assert_eq!(reason(&hidden), reason(&outsider.call("unknown__echo", json!({}))));
        assert!(outsider.request("prompts/get", json!({"name": prompt}))["error"].is_object());
        outsider.request("resources/read", json!({"uri": uri}));
        outsider.request("resources/subscribe", json!({"uri": uri}));
        let reference = json!({"type": "ref/prompt", "name": prompt});
        let params = json!({"ref": reference, "argument": {"name": "a", "value": ""}});
        assert!(outsider.request("completion/complete", params)["error"].is_object());
    }
    assert_eq!(private_frames(), before);
    assert_eq!(insider.text("private__echo", json!({"text": "hi"})), "hi");
}

#[test]
fn a_hidden_servers_changes_are_not_announced() {
    let (gateway, _) = restricted();
    let (ann, bob) = (gateway.bearer(ANN).legacy(), gateway.bearer(BOB).legacy());
    ann.listen(&[]);
    bob.listen(&[]);
    ann.call("private__change", json!({"list": "prompts", "add": "new"}));
    while ann.notification()["method"] != "notifications/prompts/list_changed" {}
    ann.call("open__change", json!({"list": "tools", "add": "new"}));
    assert_eq!(bob.notification()["method"], "notifications/tools/list_changed");
}

#[test]
fn status_lists_only_the_callers_servers() {
    let (gateway, _) = restricted();
    let count = |token| gateway.bearer(token).status()["servers"].as_array().unwrap().len();
    assert_eq!([ANN, BOB].map(count), [2, 1]);
    let named = |token| gateway.bearer(token).get("/metrics").text().contains("\"private\"");
    assert_eq!([ANN, BOB].map(named), [true, false]);
}

#[test]
fn a_caller_who_leaves_the_group_loses_the_server_in_mid_session() {
    let (gateway, signer) = restricted();
    let carol = |groups| gateway.bearer(&signer.token(json!({"sub": "carol", "groups": groups})));
    let (before, after) = (carol(json!(["ops"])), carol(json!([])));

    let merged = before.legacy();
    assert_eq!(merged.text("private__echo", json!({"text": "hi"})), "hi");
    let merged = moved(&merged, &after);
    assert!(!merged.tool_names().contains(&"private__echo".into()));
    assert!(merged.call("private__echo", json!({"text": "late"}))["error"].is_object());

    let own = moved(&before.at("/servers/private").legacy(), &after.at("/servers/private"));
    refused(echo(&own, "late").send(), 403, "forbidden");
    assert!(gateway.sandbox.frames("late").is_empty());
}

#[test]
fn a_reload_applies_a_new_list_to_open_sessions() {
    let (gateway, _) = restricted();
    let merged = gateway.bearer(ANN).legacy();
    let own = gateway.bearer(ANN).at("/servers/private").legacy();
    write_servers(&gateway.sandbox, json!({"private": {"allow-callers": ["bob"]}, "open": {}}));
    assert_contains(gateway.reload(), "reloaded");
    assert!(merged.call("private__echo", json!({"text": "late"}))["error"].is_object());
    refused(echo(&own, "late").send(), 403, "forbidden");
    gateway.bearer(BOB).at("/servers/private").legacy().assert_served();
}

#[test]
fn an_unsubscribe_does_not_reach_a_server_that_a_reload_has_closed() {
    let (gateway, _) = restricted();
    let (merged, params) = (gateway.bearer(ANN).legacy(), json!({"uri": "test://private/readme"}));
    merged.result("resources/subscribe", params.clone());
    assert_eq!(gateway.sandbox.wait_frame("resources/subscribe").name, "private");
    write_servers(&gateway.sandbox, json!({"private": {"allow-callers": ["bob"]}, "open": {}}));
    assert_contains(gateway.reload(), "reloaded");
    // The child runs on, and standpipe itself ends the subscription there.
    gateway.sandbox.wait_received("resources/unsubscribe", 1);
    assert_eq!(merged.result("resources/unsubscribe", params), json!({}));
    gateway.bearer(BOB).at("/servers/private").legacy().assert_served();
    assert_eq!(gateway.sandbox.received("resources/unsubscribe").len(), 1);
}

#[test]
fn an_entry_that_admits_nobody_is_reported_and_not_quoted() {
    let sandbox = with_tokens();
    let servers = json!({"hr": {"allow-callers": ["ann", BOB, "group:ops"]}});
    let config = write_servers(&sandbox, servers);
    let gateway = sandbox.serve(&["--token-file", "tokens", "--config", &config]);
    let log = gateway.log();
    let reported = [1, 2, 3].map(|place| log.contains(&format!("entry {place} of allow-callers")));
    assert_eq!(reported, [false, true, true], "{log}");
    assert!(!log.contains(BOB), "{log}");
}
