//! A reload applies rules and groups at once, to calls that wait too, and restarts nothing.

use crate::*;

#[test]
fn only_the_clients_whose_tools_changed_are_told_and_the_child_goes_on() {
    let args = format!("{FILES} --unannounced");
    let keys = for_interns("read-only", true);
    let gateway = serve(&args, keys.clone());
    let (anns, bobs) = (clients(&gateway.bearer(ANN)), clients(&gateway.bearer(BOB)));
    anns.iter().chain(&bobs).for_each(|(client, _)| client.listen(&[]));
    let expect = |clients: &[(Client, &str)], expected: &[&str]| {
        for (client, prefix) in clients {
            assert_eq!(client.notification()["method"], TOOLS_CHANGED);
            assert_eq!(tools(client, prefix), expected);
            let assert = if expected.contains(&"wipe") { assert_allowed } else { assert_denied };
            assert(client, prefix, "wipe");
        }
    };
    let regroup = |members: Value| {
        let servers = json!({"a": entry(&gateway.sandbox, &args, keys.clone())});
        write_servers(&gateway.sandbox, json!({"groups": {"interns": members}}), servers);
        assert_contains(gateway.reload(), "1 changed, 0 removed, 0 untouched; 0 restarted");
    };
    regroup(json!(["ann", "bob"]));
    expect(&anns, &["list", "read"]);
    regroup(json!(["ann"]));
    expect(&bobs, &["list", "read", "wipe"]);
    // Ann's rule moves, and stays the same.
    let rules =
        json!([{"callers": "bob", "allow-tools": "list"}, {"callers": "ann", "read-only": true}]);
    reload(&gateway, &args, json!({"rules": rules}));
    expect(&bobs, &["list"]);
    assert_eq!(gateway.sandbox.started().len(), 1);

    gateway.stop();
    for (client, _) in anns.iter().chain(&bobs) {
        let rest = client.take_aside().into_iter().chain(std::iter::from_fn(|| client.read()));
        assert_eq!(rest.filter(|message| message["method"] == TOOLS_CHANGED).count(), 0);
    }
}

#[test]
fn a_queued_call_that_a_reload_denies_never_runs_and_one_in_flight_finishes() {
    let cases = [
        (for_interns("deny-tools", ["wipe", "hold"]), "unknown tool"),
        (for_interns("read-only", true), "the call has not run"),
        (json!({"allow-callers": ["ann"]}), "closed it to this caller"),
    ];
    in_parallel(cases, |(keys, cause)| {
        let gateway = serve(FILES, json!({"max-in-flight": 1}));
        let (ann, bobs) = (gateway.bearer(ANN), clients(&gateway.bearer(BOB)));
        bobs.iter().for_each(|(bob, prefix)| assert_allowed(bob, prefix, "read"));
        let (running, spared) = (bobs[0].0.hold("gate"), ann.at("/servers/a").legacy());
        gateway.sandbox.wait_held("gate");
        let spared = spared.start_tool("wipe", json!({}));
        let queued: Vec<_> =
            (bobs.iter().filter(|(bob, prefix)| prefix.is_empty() || !bob.is_modern()))
                .map(|(bob, prefix)| bob.start_tool(&format!("{prefix}wipe"), json!({})))
                .collect();
        ann.wait_status("queued", queued.len() as u64 + 1);
        reload(&gateway, FILES, with(keys, "max-in-flight", 1));
        queued.into_iter().for_each(|call| assert_contains(call.reply(), cause));
        gateway.sandbox.open("gate");
        assert_eq!(text(&running.reply()), "gate");
        assert_eq!(text(&spared.reply()), "scripted:wipe");
        assert_eq!(calls_of(&gateway, "wipe"), 1);
    });
}

#[test]
fn a_retry_of_a_tool_that_has_been_denied_since_is_refused() {
    let rules = [for_interns("deny-tools", "ask"), for_interns("read-only", true)];
    in_parallel(rules.iter().flat_map(|keys| [(LEGACY, keys), (MODERN, keys)]), |(era, keys)| {
        let args = format!("--revision {era}");
        for route in 0..2 {
            let gateway = serve(&args, json!({}));
            let routes = routes(&gateway.bearer(BOB));
            let ((route, prefix), (other, _)) = (&routes[route], &routes[1 - route]);
            let (bob, tool) = (route.modern(), format!("{prefix}ask"));
            let params = json!({"name": tool, "arguments": {"kind": "elicitation"}});
            let asked = bob.request("tools/call", params.clone());
            assert_eq!(asked["result"]["resultType"], "input_required", "{asked}");
            reload(&gateway, &args, keys.clone());
            let retry = retry_params(params, &asked);
            assert_unknown(&bob.request("tools/call", retry.clone()), &tool);
            let elsewhere = other.modern().request("tools/call", retry);
            assert_eq!(elsewhere["error"]["code"], -32602, "{elsewhere}");
            assert!(gateway.sandbox.frames("Ann").is_empty());
        }
    });
}

#[test]
fn a_task_is_out_of_reach_while_its_tool_is_denied() {
    let args = format!("--revision {MODERN} --tasks --reader task");
    let gateway = serve(&args, json!({}));
    let capabilities = json!({"extensions": {meta_key("tasks"): {}}});
    for (route, prefix) in routes(&gateway.bearer(BOB)) {
        let bob = route.client(Via::Http, MODERN, capabilities.clone());
        let made = bob.call(&format!("{prefix}task"), json!({}));
        let about = json!({"taskId": made["result"]["taskId"]});
        reload(&gateway, &args, for_interns("deny-tools", "task"));
        for method in ["tasks/get", "tasks/update"] {
            assert_contains(bob.request(method, about.clone()), "unknown task");
        }
        assert!(gateway.sandbox.received("tasks/update").is_empty());
        let cancels = gateway.sandbox.received("tasks/cancel").len();
        bob.request("tasks/cancel", about.clone());
        assert_eq!(gateway.sandbox.received("tasks/cancel").len(), cancels + 1);
        reload(&gateway, &args, for_interns("read-only", true));
        assert_eq!(bob.result("tasks/get", about)["status"], "working");
    }
}

#[test]
fn a_queued_request_that_would_reach_a_tool_which_a_reload_denies_never_runs() {
    let args = format!("--revision {MODERN} --tasks");
    let gateway = serve(&args, json!({"max-in-flight": 1}));
    let capabilities = json!({"extensions": {meta_key("tasks"): {}}});
    let bob = gateway.bearer(BOB).at("/servers/a").client(Via::Http, MODERN, capabilities);
    let about = json!({"taskId": bob.call("task", json!({}))["result"]["taskId"]});
    let running = bob.hold("gate");
    gateway.sandbox.wait_held("gate");
    let queued = [
        ("tasks/get", about.clone(), "unknown task"),
        ("tasks/update", about, "unknown task"),
        ("Tools/Call", json!({"name": "task"}), "must be spelt exactly"),
    ]
    .map(|(method, params, cause)| (method, bob.start(method, params), cause));
    gateway.bearer(ANN).wait_status("queued", 3);
    reload(&gateway, &args, with(for_interns("deny-tools", "task"), "max-in-flight", 1));
    gateway.sandbox.open("gate");
    assert_eq!(text(&running.reply()), "gate");
    for (method, call, cause) in queued {
        assert_contains(call.reply(), cause);
        assert!(gateway.sandbox.received(method).is_empty());
    }
}

#[test]
fn a_list_that_was_in_flight_is_filtered_by_the_new_rules() {
    let gateway = serve(FILES, json!({}));
    let bob = gateway.bearer(BOB).at("/servers/a").legacy();
    let deaf = bob.start_tool("deaf", json!({"gate": "gate"}));
    gateway.sandbox.wait_held("gate");
    let list = bob.start("tools/list", json!({}));
    gateway.bearer(ANN).wait_status("in_flight", 2);
    reload(&gateway, FILES, for_interns("read-only", true));
    gateway.sandbox.open("gate");
    assert_eq!(list.reply()["result"]["tools"].as_array().unwrap().len(), 2);
    deaf.reply();
}

#[test]
fn a_group_admits_its_tokens_to_a_server() {
    let keys = json!({"allow-callers": ["group:interns"]});
    let gateway = serve(FILES, keys.clone());
    let seen = || [ANN, BOB].map(|token| tools(&gateway.bearer(token).modern(), "a__").len());
    assert_eq!(seen(), [0, 3]);
    let servers = json!({"a": entry(&gateway.sandbox, FILES, keys)});
    write_servers(&gateway.sandbox, json!({"groups": {"interns": "ann"}}), servers);
    assert_contains(gateway.reload(), "0 restarted");
    assert_eq!(seen(), [3, 0]);
    assert!(!gateway.log().contains("admits nobody"));
}
