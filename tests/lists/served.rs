//! What is answered with no child, and what still needs one.

use crate::*;

/// All that clients of each era are told when they connect.
fn transcript(endpoint: &Endpoint) -> Vec<String> {
    let mut told = Vec::new();
    for revision in ["2024-11-05", "2025-11-25"] {
        let client = Client::open(endpoint, Via::Http, revision, json!({}));
        let initialize = client.message("initialize", client.initialize_params());
        told.push(client.post(initialize).send().json()["result"].to_string());
        let client = endpoint.client(Via::Http, revision, json!({}));
        told.extend(LISTS.map(|method| reply(&client, method)));
    }
    let client = endpoint.modern();
    told.push(reply(&client, "server/discover"));
    client.listen(&[]);
    told.extend(LISTS.map(|method| reply(&client, method)));
    told
}

#[test]
fn clients_of_each_era_are_told_what_a_child_told_them_and_none_starts() {
    let modern = format!("--revision {MODERN} --ttl 0");
    for args in ["--tasks", "--revision 2024-11-05", "--without prompts", &modern] {
        let sandbox = installed(args);
        let runs = [(); 2].map(|()| {
            let gateway = serve(&sandbox);
            let told = [transcript(&own(&gateway)), transcript(&gateway)];
            gateway.stop();
            (told, sandbox.started())
        });
        assert_eq!(runs[0], runs[1], "{args}");
        assert_contains(&runs[1].0[0][1], r#""name":"echo""#);
    }
}

#[test]
fn an_idle_server_is_not_woken_on_its_own_route_even_with_no_disk() {
    let sandbox = installed("--bare --tool x");
    configure(&sandbox, json!({"lazy": false, "idle": "300ms"}));
    let gateway = serve_with(&sandbox, &["--list-cache", "off"]);
    sandbox.wait_received("resources/templates/list", 1);
    let children = sandbox.started();
    children.iter().copied().for_each(wait_gone);
    transcript(&own(&gateway));
    assert_eq!(own(&gateway).sse().tool_names(), ["x"]);
    assert_eq!(sandbox.started(), children);
    assert!(!cache(&sandbox).exists());
}

#[test]
fn a_merged_list_has_the_tools_of_a_server_too_slow_to_wait_for() {
    let sandbox = installed("--bare --tool x --start-gate up");
    let cold_start = |flags: &[&str]| {
        let gateway = serve_with(&sandbox, &[&["--list-wait", "100ms"], flags].concat());
        gateway.legacy().tool_names()
    };
    assert_eq!(cold_start(&[]), [""; 0]);
    sandbox.open("up");
    list_once(&sandbox);
    sandbox.close("up");
    assert_eq!(cold_start(&[]), ["a__x"]);
    assert_eq!(cold_start(&["--list-cache", "off"]), [""; 0]);
}

#[test]
fn pages_are_given_at_once_and_a_cursor_goes_to_a_child() {
    let sandbox = filled("--bare --tool x --tool y --tool z --page 2");
    let gateway = serve(&sandbox);
    let client = own(&gateway).legacy();
    let whole = client.result("tools/list", json!({}));
    assert_eq!((whole["tools"].as_array().unwrap().len(), whole.get("nextCursor")), (3, None));
    assert_eq!(sandbox.started().len(), 1);
    assert_eq!(client.result("tools/list", json!({"cursor": "2"}))["tools"][0]["name"], "z");
    assert_eq!(sandbox.started().len(), 2);
}

#[test]
fn the_filter_of_today_applies_to_a_list_of_yesterday() {
    let sandbox = filled("--bare --tool x --tool y");
    configure(&sandbox, json!({"deny-tools": ["x"]}));
    let gateway = serve(&sandbox);
    assert_eq!(own(&gateway).legacy().tool_names(), ["y"]);
    assert_eq!(gateway.modern().tool_names(), ["a__y"]);
    configure(&sandbox, json!({"deny-tools": ["y"]}));
    gateway.reload();
    wait_until("the new filter", || own(&gateway).modern().tool_names() == ["x"]);
    assert_eq!(sandbox.started().len(), 1);
}

#[test]
fn resources_come_from_a_child_unless_it_has_none() {
    for (args, starts) in [("", 2), ("--bare", 1), ("--without resources", 1)] {
        let sandbox = installed(args);
        let replies = [(); 2].map(|()| {
            let gateway = serve(&sandbox);
            let replies =
                [own(&gateway), gateway.at("")].map(|at| reply(&at.legacy(), "resources/list"));
            gateway.stop();
            replies
        });
        assert_eq!(replies[0], replies[1]);
        assert_eq!(sandbox.started().len(), starts, "{args}");
    }
}

#[test]
fn a_list_that_is_neither_declared_nor_asked_for_is_not_fetched() {
    let sandbox = filled("--without prompts");
    assert_eq!(sandbox.received("resources/templates/list").len(), 1);
    assert_eq!(sandbox.received("prompts/list").len(), 0);
    assert_eq!(sandbox.received("resources/list").len(), 0);
}

#[test]
fn a_failure_of_a_declared_list_is_not_kept() {
    let sandbox = installed("--bare --tool x --refuse tools/list");
    let gateway = serve(&sandbox);
    assert_contains(reply(&own(&gateway).legacy(), "tools/list"), "-32603");
    gateway.stop();
    upgrade(&sandbox, "--bare --tool x");
    assert_eq!(list_once(&sandbox), ["x"]);
}

#[test]
fn a_ttl_starts_no_child_and_counts_from_when_the_list_was_fetched() {
    let sandbox = filled(&format!("--revision {MODERN} --ttl 3600000"));
    for (minutes, left) in [(20, 39..=40), (90, 0..=0)] {
        date_entries(&sandbox, SystemTime::now() - Duration::from_secs(minutes * 60));
        let list = own(&serve(&sandbox)).modern().result("tools/list", json!({}));
        assert!(left.contains(&(list["ttlMs"].as_u64().unwrap() / 60_000)), "{}", list["ttlMs"]);
    }
    assert_eq!(sandbox.started().len(), 1);
}

#[test]
fn whatever_a_child_could_see_keeps_lists_apart() {
    let sandbox = filled("");
    let differences = [
        json!({"env": {"TOKEN": "other"}}),
        json!({"cwd": "/"}),
        json!({"capabilities": ["none"]}),
        json!({"child-revision": "2025-11-25"}),
    ];
    for (before, keys) in (1..).zip(differences) {
        configure(&sandbox, keys.clone());
        list_once(&sandbox);
        assert_eq!(sandbox.started().len(), before + 1, "{keys}");
    }
}

#[test]
fn nothing_is_kept_of_a_caller_or_a_session_or_a_server_that_always_runs() {
    for keys in [json!({"mode": "caller"}), json!({"mode": "session"}), json!({"lazy": false})] {
        let sandbox = installed("");
        configure(&sandbox, keys.clone());
        let tokens = sandbox.write("tokens", format!("ann {ANN}\n"));
        let gateway = serve_with(&sandbox, &["--token-file", &tokens]);
        assert!(!own(&gateway).bearer(ANN).legacy().tool_names().is_empty());
        gateway.stop();
        assert!(!cache(&sandbox).exists(), "{keys}");
    }
}

#[test]
fn a_list_that_is_never_answered_costs_no_call_its_log_messages_or_questions() {
    let sandbox = filled("");
    upgrade(&sandbox, "--stall prompts/list");
    let gateway = serve(&sandbox);
    let client = own(&gateway).client(Via::Http, LEGACY, all_capabilities());
    let mut call = client.start_tool("log", json!({"data": "mine"}));
    assert_eq!(call.next().unwrap()["params"]["data"], "mine");
    call.reply();
    let ask = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
    assert_eq!(parsed(&client.converse("tools/call", ask).1)[0]["content"]["name"], "Ann");
    assert!(gateway.stop().success());
}
