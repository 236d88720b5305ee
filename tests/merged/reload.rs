//! SIGHUP.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::*;

#[track_caller]
fn reload(gateway: &Gateway, servers: &[Server]) {
    write(&gateway.sandbox, servers);
    assert_contains(gateway.reload(), "reloaded:");
}

fn version(name: &'static str, n: usize) -> Server {
    full(name, "").with("env", json!({"VERSION": n}))
}

#[test]
fn a_new_server_starts_and_clients_hear_of_it() {
    let gateway = serve(&[bare("a", "--tool x")]);
    let all = clients(&gateway);
    for client in &all {
        client.listen(&[]);
        assert_eq!(client.tool_names(), ["a__x"]);
    }
    reload(&gateway, &[bare("new", "--tool x"), bare("a", "--tool x")]);
    for client in &all {
        hear(client, TOOLS_CHANGED);
        assert_eq!(client.tool_names(), ["new__x", "a__x"]);
        assert_eq!(client.text("new__x", json!({})), "new:x");
        assert_eq!(client.text("a__x", json!({})), "a:x");
    }
    gateway.at("/servers/new").legacy().assert_served();
}

#[test]
fn an_untouched_server_keeps_its_children_sessions_and_streams() {
    let (a, s) = (full("a", ""), full("s", "").with("mode", "session"));
    let gateway = serve(&[full("gone", ""), a.clone(), s.clone(), version("b", 1)]);
    let (own, private, merged) =
        (gateway.at("/servers/a").sse(), gateway.at("/servers/s").legacy(), gateway.legacy());
    own.listen(&["test://a/readme"]);
    let pids = || [own.child_pid(), private.child_pid(), pid(&merged, "a"), pid(&merged, "s")];
    let before = pids();
    reload(&gateway, &[s, version("b", 2), a]);
    assert_eq!(pids(), before);
    own.call("update", json!({"uri": "test://a/readme"}));
    assert_eq!(own.notification()["method"], "notifications/resources/updated");
}

#[test]
fn a_removed_server_finishes_its_calls_and_is_gone() {
    let gateway = serve(&[full("gone", ""), bare("a", "--tool x")]);
    let (merged, own) = (gateway.legacy(), gateway.at("/servers/gone").legacy());
    merged.listen(&[]);
    let calls = [merged.start_tool("gone__hold", json!({"gate": "1"})), own.hold("2")];
    let child = gateway.sandbox.wait_held("1").pid;
    gateway.sandbox.wait_held("2");

    reload(&gateway, &[bare("a", "--tool x")]);
    hear(&merged, TOOLS_CHANGED);
    assert_eq!(merged.tool_names(), ["a__x"]);
    assert_eq!(merged.call("gone__echo", json!({}))["error"]["code"], -32602);
    assert_eq!(own.start_tool("echo", json!({})).outcome().0, 404);
    for (call, gate) in calls.into_iter().zip(["1", "2"]) {
        gateway.sandbox.open(gate);
        assert_eq!(text(&call.reply()), gate);
    }
    wait_gone(child);
}

#[test]
fn a_removed_servers_streams_end() {
    let gateway = serve(&[full("gone", "")]);
    let all = clients(&gateway.at("/servers/gone"));
    all.iter().for_each(|client| client.listen(&[]));
    reload(&gateway, &[]);
    for client in &all {
        let mut stream = client.stream.lock().take().unwrap();
        assert!(stream.is_complete());
    }
    assert_eq!(gateway.legacy().tool_names(), [""; 0]);
}

#[test]
fn a_changed_server_finishes_its_calls_while_its_successor_serves() {
    let gateway = serve(&[version("a", 1)]);
    let (merged, own) = (gateway.legacy(), gateway.at("/servers/a").legacy());
    own.listen(&["test://a/readme"]);
    let call = merged.start_tool("a__hold", json!({"gate": "g"}));
    let old = gateway.sandbox.wait_held("g").pid;

    reload(&gateway, &[version("a", 2)]);
    assert_eq!(own.about()["env"]["VERSION"], "2");
    assert_ne!(pid(&merged, "a"), old);
    hear(&own, TOOLS_CHANGED);
    wait_until("the subscription", || own.about()["subscribed"] == json!(["test://a/readme"]));
    gateway.sandbox.open("g");
    assert_eq!(text(&call.reply()), "g");
    wait_gone(old);
}

#[test]
fn a_question_of_a_changed_server_can_still_be_answered() {
    let gateway = serve(&[version("a", 1)]);
    let client = gateway.legacy();
    let mut call = client.start_tool("a__ask", json!({"kind": "elicitation"}));
    let question = call.next().unwrap();
    reload(&gateway, &[version("a", 2)]);
    client.answer(&question, answer_to(&question));
    assert_contains(text(&call.reply()), "Ann");
}

#[test]
fn calls_that_wait_for_a_changed_server_are_not_lost() {
    let gateway = launch(&[], &[full("a", "--start-gate never")]);
    let client = gateway.legacy();
    let call = client.start_tool("a__echo", json!({"text": "waited"}));
    wait_until("the queue", || gateway.status()["servers"][0]["queued"] != 0);
    reload(&gateway, &[full("a", "")]);
    assert_eq!(text(&call.reply()), "waited");
}

#[test]
fn a_changed_env_file_changes_its_server() {
    let sandbox = Sandbox::new();
    sandbox.write(".env", "KEY=old");
    let file = write(&sandbox, &[full("a", "").with("envFile", ".env")]);
    let gateway = sandbox.serve(&["--config", &file]);
    sandbox.write(".env", "KEY=new");
    gateway.reload();
    assert_eq!(gateway.at("/servers/a").legacy().about()["env"]["KEY"], "new");
}

#[test]
fn a_broken_file_is_reported_and_changes_nothing() {
    let gateway = serve(&[full("a", "")]);
    let client = gateway.legacy();
    let (child, tools) = (pid(&client, "a"), client.tool_names());
    let other = gateway.sandbox.entry(&[]);
    for (content, cause) in [
        ("{\"mcpServers\": {\n  \"a\": }".to_string(), "mcp.json:2:8"),
        (String::new(), "found no servers"),
        (json!({"mcpServers": {"b": other, "c": {"command": "${UNSET}"}}}).to_string(), "UNSET"),
        (
            json!({"mcpServers": {"b": other}, "standpipe": {"token-file": "t"}}).to_string(),
            "token-file",
        ),
    ] {
        gateway.sandbox.write("mcp.json", content);
        let line = gateway.reload();
        assert_contains(&line, "reload failed:");
        assert_contains(&line, cause);
        assert_eq!((pid(&client, "a"), client.tool_names()), (child, tools.clone()));
    }
    assert_eq!(gateway.sandbox.started(), [child]);
    reload(&gateway, &[bare("b", "--tool x")]);
    assert_eq!(client.tool_names(), ["b__x"]);
}

#[test]
fn a_reload_tries_a_parked_server_again() {
    let sandbox = Sandbox::new();
    sandbox.open("down");
    let file = write(&sandbox, &[full("a", "--fail-while down")]);
    let gateway = sandbox.serve(&["--config", &file]);
    wait_until("parking", || gateway.status()["servers"][0]["state"] == "parked");
    sandbox.close("down");
    gateway.reload();
    wait_until("its start", || gateway.get("/servers/a/readyz").status == 200);
}

#[test]
fn a_reload_leaves_a_lone_command_running() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    let child = client.child_pid();
    assert_contains(gateway.reload(), "reloaded:");
    assert_eq!(client.child_pid(), child);
}

#[test]
fn reloading_under_load_loses_no_call_and_repeats_none() {
    let servers = |round: usize| {
        let mut servers = vec![full("same", ""), version("a", round), version("b", round).modern()];
        servers.extend(round.is_multiple_of(2).then(|| full("flicker", "")));
        servers.rotate_left(round % 3);
        servers
    };
    let gateway = serve(&servers(0));
    let (stop, served) = (AtomicBool::new(false), AtomicUsize::new(0));
    let work = |client: Client, tool: String| {
        while !stop.load(Relaxed) {
            let nonce = format!("nonce {}", fastrand::u64(..));
            assert_eq!(client.text(&tool, json!({"text": nonce})), nonce);
            served.fetch_add(1, Relaxed);
        }
    };
    /// Ends the load when the reloads end, even by a panic.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        for server in ["same", "a", "b"] {
            let own =
                clients(&gateway.at(&format!("/servers/{server}"))).map(|c| (c, "echo".into()));
            let merged = clients(&gateway).map(|client| (client, format!("{server}__echo")));
            for (client, tool) in own.into_iter().chain(merged) {
                scope.spawn(move || work(client, tool));
            }
        }
        for round in 1..=12 {
            let before = served.load(Relaxed);
            wait_until("more calls", || served.load(Relaxed) > before + 50);
            reload(&gateway, &servers(round));
        }
    });
    assert_eq!(gateway.sandbox.frames("nonce").len(), served.load(Relaxed));
    assert_eq!(started(&gateway, "same").len(), 1);
    let alive = || gateway.sandbox.started().into_iter().filter(|pid| is_alive(*pid)).count();
    wait_until("the old children to end", || alive() == 4);
}
