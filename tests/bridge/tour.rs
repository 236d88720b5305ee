//! One of everything that a client can ask of a child, checked for the revisions of both.

use crate::*;

/// `child` is the revision that standpipe speaks to it.
pub fn take(client: &Client, revision: &str, child: &str, mode: &str, sandbox: &Sandbox) {
    handshake(client, revision);
    assert_eq!(client.about()["revision"], child);
    requests(client);
    content(client, child);
    progress_and_logs(client);
    questions(client, child, child == MODERN || mode == "session");
    changes(client);
    cancellation(client, sandbox);
}

pub fn capabilities(revision: &str) -> Value {
    match revision {
        "2024-11-05" | "2025-03-26" => json!({"sampling": {}, "roots": {}}),
        "2025-06-18" => json!({"sampling": {}, "roots": {}, "elicitation": {}}),
        _ => all_capabilities(),
    }
}

fn handshake(client: &Client, revision: &str) {
    let info = json!({"name": "scripted", "version": "1.2.3"});
    let info = if client.is_modern() {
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
    assert_eq!(info["instructions"], "How to use scripted.");
    assert_eq!(info["capabilities"]["tools"], json!({"listChanged": true}));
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
