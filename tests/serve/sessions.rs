//! Sessions on `/mcp` in shared mode, and what real legacy clients do with them.

use crate::*;

#[test]
fn clients_are_initialized_from_the_childs_one_handshake() {
    each(&[], &["--name", "demo"], |gateway| {
        let clients = [gateway.legacy(), gateway.legacy(), gateway.legacy()];
        for client in &clients {
            assert_eq!(client.hello["serverInfo"], json!({"name": "demo", "version": "1.2.3"}));
            assert_eq!(client.hello["instructions"], "How to use demo.");
            assert_eq!(client.hello["capabilities"]["resources"]["subscribe"], true);
            assert!(client.session.as_ref().unwrap().bytes().all(|byte| byte.is_ascii_graphic()));
            client.assert_served();
        }
        assert_ne!(clients[0].session, clients[1].session);
        assert_eq!(gateway.sandbox.received("initialize").len(), 1);
        assert_eq!(gateway.sandbox.received("notifications/initialized").len(), 1);
        assert_eq!(gateway.status()["sessions"], 3);
    });
}

#[test]
fn an_unknown_revision_is_offered_the_newest_legacy_one() {
    each(&[], &[], |gateway| {
        for asked in ["1999-01-01", "2025-12-31", "2099-01-01", MODERN, "draft"] {
            let client = Client::open(gateway, Via::Http, LEGACY, json!({}));
            let mut params = client.initialize_params();
            params["protocolVersion"] = json!(asked);
            assert_eq!(client.result("initialize", params)["protocolVersion"], LEGACY, "{asked}");
        }
    });
}

#[test]
fn a_missing_session_is_400_and_an_unknown_one_404() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let real = client.session.clone().unwrap();
        for request in [echo(&client, "lost"), client.http("GET"), client.http("DELETE")] {
            for unknown in ["nonsense", &real[1..], &format!("{real}A"), &"A".repeat(real.len())] {
                refused(
                    request.clone().header("Mcp-Session-Id", unknown).send(),
                    404,
                    "unknown_session",
                );
            }
        }
        let missing = echo(&client, "lost").without("Mcp-Session-Id").send();
        assert_contains(refused(missing, 400, "invalid_request").to_lowercase(), "mcp-session-id");
        for verb in ["GET", "DELETE"] {
            assert!(
                [400, 405].contains(&client.http(verb).without("Mcp-Session-Id").send().status)
            );
        }
        assert!(gateway.sandbox.frames("lost").is_empty());
    });
}

#[test]
fn delete_ends_a_session_with_its_stream_and_its_calls() {
    each(&[], &[], |gateway| {
        let (client, other) = (gateway.legacy(), gateway.legacy());
        client.listen(&[]);
        let mut call = client.hold("never");
        let held = gateway.sandbox.wait_held("never");
        assert_eq!(client.delete() / 100, 2);
        assert_eq!(client.read(), None);
        assert!(call.next().is_none_or(|reply| reply["error"].is_object()));
        let cancelled = gateway.sandbox.wait_received("notifications/cancelled", 1);
        assert_eq!(cancelled[0]["params"]["requestId"], held.message()["id"]);
        refused(echo(&client, "a").send(), 404, "unknown_session");
        assert_eq!(client.delete(), 404);
        assert_eq!(other.child_pid(), held.pid);
    });
}

#[test]
fn an_idle_session_is_forgotten_but_its_id_still_works() {
    each(&["--session-idle", "200ms"], &[], |gateway| {
        let client = gateway.client(Via::Http, "2025-03-26", json!({"sampling": {}}));
        wait_until("the session to be forgotten", || gateway.status()["sessions"] == 0);
        assert_eq!(parsed(&client.call("ask", json!({"kind": "sampling"})))[0]["model"], "m");
        assert!(!client.call("rich", json!({})).to_string().contains(r#""type":"resource_link""#));
    });
}

#[test]
fn a_session_with_a_stream_or_a_call_is_not_idle() {
    each(&["--session-idle", "200ms"], &[], |gateway| {
        let (listening, calling) = (gateway.legacy(), gateway.legacy());
        listening.listen(&["test://a"]);
        let call = calling.hold("a");
        gateway.sandbox.wait_held("a");
        // A later session idles out, so the time has passed for these two as well.
        gateway.legacy();
        wait_until("the idle session to go", || gateway.status()["sessions"] == 2);
        gateway.sandbox.open("a");
        assert_eq!(text(&call.reply()), "a");
        calling.call("update", json!({"uri": "test://a"}));
        assert_eq!(listening.notification()["params"]["uri"], "test://a");
    });
}

#[test]
fn a_session_outlives_a_restart_of_standpipe() {
    let sandbox = Sandbox::new();
    let first = sandbox.serve_child(&["--threads", "3"], &[]);
    let mut clients = [first.legacy(), first.legacy(), first.legacy()];
    assert!(first.stop().success());
    let second = sandbox.serve_child(&["--threads", "1"], &[]);
    for client in &mut clients {
        client.endpoint = Some(second.endpoint.clone());
        client.assert_served();
    }
}

#[test]
fn sessions_spread_over_the_pool_and_each_stays_with_its_child() {
    each(&["--pool", "2"], &[], |gateway| {
        gateway.process.wait_log_count(" ready (", 2);
        let clients: Vec<_> = (0..24).map(|_| gateway.legacy()).collect();
        let pids: Vec<_> = clients.iter().map(Client::child_pid).collect();
        assert!(pids.iter().any(|pid| *pid != pids[0]), "one child has every session");
        // Even though its child is now the busier one.
        let _busy = clients[0].hold("never");
        gateway.sandbox.wait_held("never");
        assert_eq!(clients.iter().map(Client::child_pid).collect::<Vec<_>>(), pids);
        assert_eq!(gateway.sandbox.started().len(), 2);
    });
}

#[test]
fn accept_and_the_version_header_may_be_missing_or_misstated() {
    each(&[], &[], |gateway| {
        let request = echo(&gateway.legacy(), "a");
        let plain = [
            request.clone().without("Accept"),
            request.clone().header("Accept", "*/*"),
            request.clone().header("Accept", "application/json"),
            request.clone().header("Accept", "text/event-stream, application/json"),
            request
                .clone()
                .header("Accept", "text/event-stream")
                .repeat("Accept", "application/json"),
            request.clone().header("Content-Type", "application/json; charset=utf-8"),
            request.clone().without("MCP-Protocol-Version"),
            request.clone().header("MCP-Protocol-Version", "2025-03-26"),
        ];
        for request in plain {
            let mut response = request.send();
            assert_eq!(
                response.header("content-type"),
                Some("application/json"),
                "{:?}",
                request.headers
            );
            assert_eq!(text(&response.json()), "a");
        }
        let mut response = request.header("Accept", "text/event-stream").send();
        assert!(response.is_stream());
        assert_eq!(text(&response.json()), "a");
    });
}

#[test]
fn a_client_may_initialize_twice() {
    each(&[], &[], |gateway| {
        let mut client = gateway.legacy();
        let mut again =
            client.post(client.message("initialize", client.initialize_params())).send();
        assert_eq!(again.json()["result"], client.hello);
        client.assert_served();
        client.session = again.header("mcp-session-id").map(String::from).or(client.session.take());
        client.assert_served();
    });
}

#[test]
fn a_second_get_stream_is_served() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let first = client.http("GET").send();
        let mut second = client.http("GET").without("Accept").send();
        assert!(first.is_stream() && second.is_stream());
        // The newer one is the one that a client which lost its stream is reading.
        client.call("change", json!({}));
        assert_eq!(second.message().unwrap()["method"], "notifications/tools/list_changed");
    });
}

#[test]
fn ping_and_set_level_are_answered_without_the_child() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let _busy = client.start_tool("deaf", json!({"gate": "never"}));
        gateway.sandbox.wait_held("never");
        assert_eq!(client.result("ping", json!({})), json!({}));
        assert_eq!(client.result("logging/setLevel", json!({"level": "error"})), json!({}));
        let reply = client.request("logging/setLevel", json!({"level": "loud"}));
        assert_eq!(reply["error"]["code"], -32602);
    });
}

#[test]
fn legacy_tasks_are_hidden_and_refused() {
    each(&[], &["--tasks"], |gateway| {
        let client = gateway.legacy();
        assert_eq!(client.hello["capabilities"].get("tasks"), None);
        for method in ["tasks/list", "tasks/get", "tasks/result", "tasks/cancel"] {
            // A 404 would tell a legacy client that its session has ended.
            let (status, reply) = client.start(method, json!({"taskId": "t"})).outcome();
            assert_eq!((status, &reply["error"]["code"]), (200, &json!(-32601)), "{method}");
        }
        let reply = client.request("tools/call", json!({"name": "task", "task": {"ttl": 1000}}));
        assert_eq!(reply["result"].get("task"), None, "a task that nobody could fetch");
        assert!(gateway.sandbox.frames("tasks/").is_empty());
    });
}

#[test]
fn a_shared_child_is_offered_sampling_and_elicitation_but_never_roots() {
    let declared =
        |flags| Gateway::start(flags, &[]).legacy().about()["hello"]["capabilities"].clone();
    let usual = declared(&[]);
    assert_eq!(
        usual.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["sampling", "elicitation", "extensions"]
    );
    assert_eq!(declared(&["--capabilities", "none"]), json!({}));
}

#[test]
fn a_clients_roots_change_does_not_reach_a_shared_child() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        client.notify("notifications/roots/list_changed", json!({}));
        client.assert_served();
        assert!(gateway.sandbox.frames("roots/list_changed").is_empty());
    });
}
