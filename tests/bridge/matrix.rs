//! Every client revision and transport against a child of every revision.

use crate::*;

/// The specification's table. `Via::Http` under 2026-07-28 is both `http` and `http-stateless`.
fn is_defined(revision: &str, via: Via) -> bool {
    match revision {
        "2024-11-05" => via != Via::Http,
        "2025-03-26" | "2025-06-18" | LEGACY | MODERN => via != Via::Sse,
        _ => unreachable!("{revision} has no row"),
    }
}

fn capabilities(revision: &str) -> Value {
    match revision {
        "2024-11-05" | "2025-03-26" => json!({"sampling": {}, "roots": {}}),
        "2025-06-18" => json!({"sampling": {}, "roots": {}, "elicitation": {}}),
        _ => all_capabilities(),
    }
}

/// Every pair in the table, and the legacy clients that stray off it.
fn clients() -> Vec<(&'static str, Via)> {
    let pairs =
        REVISIONS.into_iter().flat_map(|r| [Via::Http, Via::Sse, Via::Stdio].map(|via| (r, via)));
    pairs.filter(|(revision, via)| is_defined(revision, *via) || *revision != MODERN).collect()
}

fn greeting(client: &Client, revision: &str) {
    let info = json!({"name": "scripted", "version": "1.2.3"});
    let greeting = if client.is_modern() {
        let found = client.result("server/discover", json!({}));
        assert!(found["supportedVersions"].as_array().unwrap().contains(&json!(revision)));
        assert_eq!(found["_meta"][meta_key("serverInfo")], info);
        found
    } else {
        assert_eq!(client.hello["protocolVersion"], revision);
        assert_eq!(client.hello["serverInfo"], info);
        assert_eq!(client.result("ping", json!({})), json!({}));
        client.hello.clone()
    };
    assert_eq!(greeting["instructions"], "How to use scripted.");
    assert_eq!(greeting["capabilities"]["tools"], json!({"listChanged": true}));
}

fn requests(client: &Client) {
    let (uri, none) = ("test://scripted/readme", json!({}));
    let reference = json!({"type": "ref/prompt", "name": "greet"});
    let completion = json!({"ref": reference, "argument": {"name": "a", "value": ""}});
    let echo = json!({"name": "echo", "arguments": {"text": "héllo"}});
    let cases = [
        ("tools/list", none.clone(), "/tools/0/name", "echo"),
        ("prompts/list", none.clone(), "/prompts/0/name", "greet"),
        ("resources/list", none.clone(), "/resources/0/uri", uri),
        (
            "resources/templates/list",
            none,
            "/resourceTemplates/0/name",
            "test://scripted/items/{id}",
        ),
        ("resources/read", json!({"uri": uri}), "/contents/0/uri", uri),
        ("prompts/get", json!({"name": "greet"}), "/messages/0/content/text", "scripted:greet"),
        ("completion/complete", completion, "/completion/values/0", "scripted:greet"),
        ("tools/call", echo, "/content/0/text", "héllo"),
    ];
    for (method, params, pointer, expected) in cases {
        let result = client.result(method, params);
        assert_eq!(result.pointer(pointer), Some(&json!(expected)), "{method}: {result}");
        let cacheable =
            client.is_modern() && (method.ends_with("/list") || method.ends_with("/read"));
        assert_eq!(
            result.get("resultType").cloned(),
            client.is_modern().then(|| json!("complete"))
        );
        assert_eq!(result["ttlMs"].is_u64(), cacheable, "{method}: {result}");
        assert_eq!(result["cacheScope"].is_string(), cacheable, "{method}: {result}");
    }
    let missing = client.request("resources/read", json!({"uri": "test://missing"}));
    assert_eq!(code(&missing), if client.is_modern() { -32602 } else { -32002 });
    assert_eq!(code(&client.call("no-such-tool", json!({}))), -32602);
    assert_eq!(code(&client.request("no/such", json!({}))), -32601);
}

fn content(client: &Client, child: &str) {
    let both = client.revision.as_str().min(child);
    let result = client.call("rich", json!({}))["result"].clone();
    let has =
        |kind| result["content"].as_array().unwrap().iter().any(|block| block["type"] == kind);
    assert_eq!([has("audio"), has("resource_link")], [both >= "2025-03-26", both >= "2025-06-18"]);
    client.result("prompts/get", json!({"name": "rich"}));
    assert_contains(client.call("primes", json!({})), "2,3,5");
}

fn progress_and_logs(client: &Client) {
    let script =
        steps(json!([["progress", {"count": 2}], ["log", {"level": "error", "data": "note"}]]));
    let mut params =
        json!({"name": "script", "arguments": script, "_meta": {"progressToken": "t"}});
    if client.is_modern() {
        params["_meta"][meta_key("logLevel")] = json!("warning");
    } else {
        assert_eq!(client.result("logging/setLevel", json!({"level": "warning"})), json!({}));
    }
    client.result("tools/call", params);
    let heard: Vec<_> =
        client.take_aside().iter().map(|message| message["params"].clone()).collect();
    let progress = |n| json!({"progressToken": "t", "progress": n, "total": 2, "message": ""});
    assert_eq!(heard, [progress(1), progress(2), json!({"level": "error", "data": "note"})]);
}

fn questions(client: &Client, child: &str, roots: bool) {
    let elicitation = client.revision.as_str().min(child) >= "2025-06-18";
    for (kind, possible) in [("sampling", true), ("elicitation", elicitation), ("roots", roots)] {
        if possible {
            let (asked, reply) = client.converse("tools/call", ask(json!({"kind": kind})));
            assert_eq!(asked.len(), 1, "{kind}: {reply}");
            assert_eq!(parsed(&reply), json!([answer_to(&asked[0])]));
        }
    }
}

fn changes(client: &Client) {
    client.listen(&["test://watched"]);
    client.call("update", json!({"uri": "test://watched"}));
    assert_eq!(client.notification()["params"]["uri"], "test://watched");
    client.call("change", json!({"list": "prompts"}));
    assert_eq!(client.notification()["method"], "notifications/prompts/list_changed");
}

fn cancellation(client: &Client, sandbox: &Sandbox) {
    let mut call = client.hold("never");
    let held = sandbox.wait_held("never").message();
    call.cancel();
    let names_it = |notice: &Value| notice["params"]["requestId"] == held["id"];
    wait_until("the cancellation", || sandbox.received(CANCELLED).iter().any(names_it));
    client.assert_served();
}

fn against(child: &str, mode: &str) {
    let speaks = if child == "both" && mode == "session" {
        LEGACY
    } else if child == "both" {
        MODERN
    } else {
        child
    };
    let served =
        clients().into_iter().filter(|(revision, _)| mode == "shared" || *revision != MODERN);
    in_parallel(served, |(revision, via)| {
        let (sandbox, flags, args) =
            (Sandbox::new(), ["--mode", mode, "--threads", "2"], ["--revision", child]);
        let gateway = (via != Via::Stdio).then(|| sandbox.serve_child(&flags, &args));
        let client = match &gateway {
            Some(gateway) => gateway.client(via, revision, capabilities(revision)),
            None => Client::stdio(
                stdio_process(&sandbox, &flags, &args),
                revision,
                capabilities(revision),
            ),
        };
        greeting(&client, revision);
        assert_eq!(client.about()["revision"], speaks);
        requests(&client);
        content(&client, speaks);
        progress_and_logs(&client);
        questions(&client, speaks, speaks == MODERN || mode == "session");
        changes(&client);
        cancellation(&client, &sandbox);
    });
}

macro_rules! children {
    ($($name:ident: $child:expr,)+) => {
        $(#[test]
        fn $name() {
            against($child, "shared");
            against($child, "session");
        })+

        #[test]
        fn the_table_has_a_child_and_a_client_of_every_revision_that_is_served() {
            let found = with_child(MODERN, &[]).modern().result("server/discover", json!({}));
            let mut served: Vec<String> = serde_json::from_value(found["supportedVersions"].clone()).unwrap();
            served.sort();
            assert_eq!(served, REVISIONS);
            assert_eq!([$($child),+][..REVISIONS.len()], REVISIONS);
        }
    };
}

children! {
    every_client_reaches_a_2024_11_05_child: "2024-11-05",
    every_client_reaches_a_2025_03_26_child: "2025-03-26",
    every_client_reaches_a_2025_06_18_child: "2025-06-18",
    every_client_reaches_a_2025_11_25_child: LEGACY,
    every_client_reaches_a_2026_07_28_child: MODERN,
    every_client_reaches_a_child_of_both_eras: "both",
}

#[test]
fn strict_transports_never_agrees_to_a_pair_that_is_off_the_table() {
    let gateway = with_child(LEGACY, &["--strict-transports"]);
    for (revision, via) in
        clients().into_iter().filter(|(r, via)| *r != MODERN && *via != Via::Stdio)
    {
        let client = Client::open(&gateway, via, revision, json!({}));
        let reply = client.request("initialize", client.initialize_params());
        let agreed = reply["result"]["protocolVersion"].as_str();
        assert_eq!(
            agreed == Some(revision),
            is_defined(revision, via),
            "{revision} {via:?}: {reply}"
        );
        assert!(agreed.is_none_or(|offered| is_defined(offered, via)), "{reply}");
    }
}

#[test]
fn transports_chooses_the_fronts_that_are_served() {
    in_parallel(["http", "http-stateless", "sse"], |only| {
        let gateway = with_child(LEGACY, &["--transports", only]);
        let legacy = Client::open(&gateway, Via::Http, LEGACY, json!({}));
        let (session, _) = legacy.start("initialize", legacy.initialize_params()).outcome();
        let (stateless, _) = gateway.modern().start("tools/list", json!({})).outcome();
        let statuses = [session, stateless, gateway.get("/sse").status];
        assert!(statuses.iter().all(|status| [200, 400, 404].contains(status)), "{statuses:?}");
        assert_eq!(
            statuses.map(|status| status == 200),
            ["http", "http-stateless", "sse"].map(|t| t == only)
        );
    });
}
