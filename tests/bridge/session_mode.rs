//! `--mode session`: a child for each session.

use crate::*;

fn start(flags: &[&str], child: &[&str]) -> Gateway {
    Gateway::start(&[&["--mode", "session", "--threads", "3"], flags].concat(), child)
}

#[test]
fn each_session_has_its_own_child_which_sees_its_own_initialize() {
    let gateway = start(&[], &[]);
    let declared = json!({"roots": {"listChanged": true}, "experimental": {"x": {}}});
    let clients = [gateway.client(Via::Http, LEGACY, declared), gateway.legacy(), gateway.sse()];
    for client in &clients {
        assert_eq!(client.about()["hello"], client.initialize_params());
    }
    let pids = clients.each_ref().map(Client::child_pid);
    assert!(pids[0] != pids[1] && pids[1] != pids[2] && pids[0] != pids[2]);
    assert_eq!(gateway.sandbox.received("notifications/initialized").len(), 3);
    clients[0].notify("notifications/roots/list_changed", json!({}));
    assert_eq!(gateway.sandbox.wait_frame("roots/list_changed").pid, pids[0]);
}

#[test]
fn one_spare_is_started_ahead_and_is_not_probed() {
    let gateway = start(&[], &["--probe", "exit"]);
    let spare = wait_for("the spare", || gateway.sandbox.started().pop());
    assert_eq!(gateway.legacy().child_pid(), spare);
    wait_until("the next spare", || gateway.sandbox.started().len() == 2);
    assert!(gateway.sandbox.received("server/discover").is_empty());
}

#[test]
fn a_spare_that_dies_is_replaced() {
    let gateway = start(&[], &[]);
    signal(wait_for("the spare", || gateway.sandbox.started().pop()), Signal::KILL);
    wait_until("the next spare", || gateway.sandbox.started().len() == 2);
    gateway.legacy().assert_served();
}

#[test]
fn delete_or_the_end_of_an_sse_stream_ends_the_child() {
    let gateway = start(&[], &[]);
    let (http, sse, other) = (gateway.legacy(), gateway.sse(), gateway.legacy());
    let pids = [http.child_pid(), sse.child_pid()];
    assert_eq!(http.delete() / 100, 2);
    drop(sse);
    pids.into_iter().for_each(wait_gone);
    assert_eq!(http.start("ping", json!({})).outcome().0, 404);
    other.assert_served();
}

#[test]
fn an_idle_session_is_reaped_and_does_not_come_back() {
    with_growing_limit(2, |limit, time| {
        let gateway = start(&["--session-idle", time], &[]);
        let listening = within(limit, || {
            let listening = gateway.legacy();
            listening.listen(&[]);
            listening
        })?;
        let kept = listening.child_pid();
        let (reaped, idle) = within(limit, || {
            let idle = gateway.legacy();
            (idle.child_pid(), idle)
        })?;
        wait_gone(reaped);
        assert_eq!(idle.start_tool("echo", json!({})).outcome().0, 404);
        assert_eq!(listening.child_pid(), kept);
        Some(())
    });
}

#[test]
fn past_max_children_an_idle_session_is_evicted_and_otherwise_it_is_503() {
    let gateway = start(&["--max-children", "2"], &[]);
    let (busy, idle) = (gateway.legacy(), gateway.legacy());
    busy.listen(&[]);
    let evicted = idle.child_pid();
    let third = gateway.legacy();
    third.listen(&[]);
    wait_gone(evicted);
    let fourth = Client::open(&gateway, Via::Http, LEGACY, json!({}));
    let mut call = fourth.start("initialize", fourth.initialize_params());
    assert!(call.response().header("retry-after").is_some());
    let (status, reply) = call.outcome();
    assert_eq!(status, 503);
    assert_contains(&reply["error"]["message"], "max-children");
    assert_eq!(gateway.sandbox.started().into_iter().filter(|pid| is_alive(*pid)).count(), 2);
    busy.assert_served();
}

#[test]
fn modern_requests_are_refused_with_the_legacy_revisions() {
    let gateway = start(&[], &["--revision", "both"]);
    let client = gateway.modern();
    for (method, expected) in
        [("server/discover", -32601), ("tools/list", -32022), ("subscriptions/listen", -32022)]
    {
        let (status, reply) = client.start(method, json!({"notifications": {}})).outcome();
        assert_eq!((status, code(&reply)), (400, expected));
        let mut supported: Vec<String> =
            serde_json::from_value(reply["error"]["data"]["supported"].clone()).unwrap();
        supported.sort();
        assert_eq!(supported, REVISIONS[..4]);
    }
}

#[test]
fn a_stdio_client_falls_back_to_initialize_on_the_same_pipe() {
    let sandbox = Sandbox::new();
    let process = stdio_process(&sandbox, &["--mode", "session"], &[]);
    let probe = Client::new(Via::Stdio, MODERN, json!({})).message("server/discover", json!({}));
    process.write(format!("{probe}\n"));
    assert_contains(process.read_line().unwrap(), "-32601");
    Client::stdio(process, LEGACY, json!({})).assert_served();
}

#[test]
fn legacy_tasks_work() {
    let gateway = start(&[], &["--tasks"]);
    let client = gateway.legacy();
    assert!(client.hello["capabilities"]["tasks"].is_object());
    let task =
        client.result("tools/call", json!({"name": "task", "task": {"ttl": 1000}}))["task"].clone();
    assert_eq!(client.result("tasks/get", json!({"taskId": task["taskId"]})), task);
    assert_eq!(client.result("tasks/list", json!({}))["tasks"], json!([task]));
}

#[test]
fn what_a_child_says_outside_any_call_goes_to_its_own_session_only() {
    let gateway = start(&[], &[]);
    let (ann, bob) = (gateway.legacy(), gateway.legacy());
    ann.listen(&[]);
    bob.listen(&[]);
    let frames = [
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":1}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/vendor"}"#,
        r#"{"jsonrpc":"2.0","id":"late","method":"roots/list"}"#,
    ];
    ann.call("raw", json!({"text": frames.join("\n") + "\n", "silent": true}));
    let heard = [(); 4].map(|()| ann.notification());
    let methods = [
        "notifications/tools/list_changed",
        "notifications/message",
        "notifications/vendor",
        "roots/list",
    ];
    assert_eq!(heard.each_ref().map(|message| &message["method"]), methods);
    ann.answer(&heard[3], answer_to(&heard[3]));
    assert_eq!(
        gateway.sandbox.wait_frame(r#""id":"late""#).message()["result"],
        answer_to(&heard[3])
    );
    bob.call("change", json!({"list": "prompts"}));
    assert_eq!(bob.notification()["method"], "notifications/prompts/list_changed");
}

#[test]
fn a_question_asked_before_the_stream_opens_waits_for_it() {
    // The filesystem server asks for roots as soon as it is initialized.
    let gateway = start(&[], &[]);
    let client = gateway.legacy();
    let frames = concat!(
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#,
        "\n",
        r#"{"jsonrpc":"2.0","id":0,"method":"roots/list"}"#,
        "\n"
    );
    client.call("raw", json!({"text": frames, "silent": true}));
    client.listen(&[]);
    assert_eq!(client.notification()["method"], "roots/list");
}

#[test]
fn a_restarted_child_is_given_the_sessions_initialize_and_subscriptions() {
    let gateway = start(&[], &[]);
    let (client, other) = (gateway.legacy(), gateway.legacy());
    client.listen(&["test://a"]);
    let pids = [client.child_pid(), other.child_pid()];
    assert_eq!(reason(&client.call("crash", json!({}))), "child_exited");
    let about = client.about();
    assert_eq!(about["hello"], client.initialize_params());
    assert_eq!(about["subscribed"], json!(["test://a"]));
    assert!(pids.iter().all(|pid| about["pid"] != *pid));
    assert_eq!(other.child_pid(), pids[1]);
}

#[test]
fn a_childs_refusal_of_initialize_reaches_the_client_and_leaves_no_session() {
    let gateway = start(&[], &["--refuse", "initialize"]);
    let client = Client::open(&gateway, Via::Http, LEGACY, json!({}));
    let reply = client.request("initialize", client.initialize_params());
    assert_contains(&reply["error"]["message"], "refused by the script");
    wait_until("the session to go", || gateway.status()["sessions"] == 0);
}

#[test]
fn a_session_does_not_outlive_a_restart_of_standpipe() {
    let first = start(&[], &[]);
    let mut client = first.legacy();
    assert!(first.stop().success());
    assert!(!first.sandbox.started().into_iter().any(is_alive));
    let second = first.sandbox.serve_child(&["--mode", "session"], &[]);
    client.endpoint = Some(second.endpoint.clone());
    assert_eq!(client.start_tool("echo", json!({})).outcome().0, 404);
}

#[test]
fn one_clients_refused_initialize_does_not_park_the_server() {
    let gateway = start(&[], &[]);
    let client = Client::open(&gateway, Via::Http, LEGACY, json!({}));
    let mut params = client.initialize_params();
    params["clientInfo"]["name"] = json!("");
    for _ in 0..6 {
        let hello = client.message("initialize", params.clone());
        assert_contains(&client.post(hello).send().json()["error"], "the client has no name");
    }
    assert_eq!(gateway.get("/readyz").status, 200);
    gateway.legacy().assert_served();
}
