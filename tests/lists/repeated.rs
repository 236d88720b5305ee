//! The lists that are answered from memory while their child runs, and those that must not be.

use super::*;

const MODERN_CHILD: [&str; 2] = ["--revision", "2026-07-28"];

fn asked(gateway: &Gateway, method: &str) -> usize {
    gateway.sandbox.received(method).len()
}

#[test]
fn a_promised_list_is_fetched_once_for_each_revision_and_repeated_to_the_byte() {
    let gateway = Gateway::start(&[], &[]);
    let old = || gateway.client(Via::Http, "2025-03-26", json!({}));
    let kinds: [&dyn Fn() -> Client; 3] = [&|| gateway.legacy(), &|| gateway.modern(), &old];
    for (count, connect) in (1..).zip(kinds) {
        for method in LISTS {
            let first = reply(&connect(), method);
            assert_eq!(reply(&connect(), method), first);
            assert_eq!(asked(&gateway, method), count, "{method}");
        }
    }
    let sse = gateway.client(Via::Sse, LEGACY, json!({}));
    assert_eq!(reply(&sse, "tools/list"), reply(&gateway.legacy(), "tools/list"));
    assert_eq!(asked(&gateway, "tools/list"), 3);
}

#[test]
fn a_modern_childs_list_is_repeated_to_a_legacy_client_as_it_was_translated() {
    let gateway = Gateway::start(&[], &MODERN_CHILD);
    let [first, second] = [(); 2].map(|()| reply(&gateway.legacy(), "tools/list"));
    assert!(first == second && !second.contains("ttlMs"), "{first}\n{second}");
    assert_eq!(asked(&gateway, "tools/list"), 1);
}

#[test]
fn a_list_after_the_call_that_changed_it_is_the_new_one() {
    for child in [&[][..], &MODERN_CHILD] {
        let gateway = Gateway::start(&["--threads", "2"], child);
        let (writer, reader) = (gateway.legacy(), gateway.legacy());
        for name in (0..20).map(|number| format!("new{number}")) {
            assert!(!reader.tool_names().contains(&name));
            writer.call("change", json!({"add": name}));
            assert!(reader.tool_names().contains(&name));
        }
    }
}

#[test]
fn each_child_of_a_pool_has_its_own_list() {
    let gateway = Gateway::start(&["--pool", "2", "--threads", "2"], &[]);
    // `/readyz` waits for only one of them.
    wait_until("both children", || {
        let children = &gateway.status()["servers"][0]["children"];
        [0, 1].iter().all(|&at| children[at]["state"] == "ready")
    });
    let first = gateway.legacy();
    let mut others = std::iter::repeat_with(|| gateway.legacy()).take(1000);
    let second = others.find(|other| other.child_pid() != first.child_pid()).unwrap();
    first.call("change", json!({"add": "mine"}));
    for _ in 0..2 {
        let has_it = |client: &Client| client.tool_names().contains(&"mine".to_owned());
        assert_eq!([has_it(&first), has_it(&second)], [true, false]);
    }
}

#[test]
fn a_new_child_is_asked_again() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.legacy();
    client.call("change", json!({"add": "lost"}));
    assert!(client.tool_names().contains(&"lost".to_owned()));
    client.call("crash", json!({}));
    assert!(!client.tool_names().contains(&"lost".to_owned()));
}

#[test]
fn a_list_is_fetched_again_after_an_announcement_that_is_skipped_or_a_request_for_roots() {
    let notice = json!({"jsonrpc": "2.0", "method": TOOLS_CHANGED}).to_string();
    let copy = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    for (tool, arguments, fetches) in [
        ("raw", json!({"text": "working\n"}), 1),
        ("raw", json!({"text": notice.replace('}', "\n")}), 2),
        ("raw", json!({"text": format!("read {copy}\nworking... {notice}\n")}), 2),
        ("ask", json!({"kind": "roots"}), 2),
    ] {
        let gateway = Gateway::start(&[], &[]);
        let client = gateway.client(Via::Http, LEGACY, json!({"roots": {}}));
        client.tool_names();
        client.call(tool, arguments.clone());
        client.tool_names();
        assert_eq!(asked(&gateway, "tools/list"), fetches, "{tool} {arguments}");
    }
}

#[test]
fn a_tool_that_a_repeated_list_shows_as_read_only_can_be_called() {
    let sandbox = with_tokens();
    let child = ["--unannounced", "--ttl", "600000", "--tool", "x", "--reader", "x"];
    let mut entry = sandbox.entry(&[&MODERN_CHILD[..], &child].concat());
    entry["rules"] = json!([{"callers": ["bob"], "read-only": true}]);
    let own_keys = json!({"token-file": "tokens"});
    sandbox.write("mcp.json", json!({"standpipe": own_keys, "mcpServers": {"a": entry}}));
    sandbox.open("x-writes");
    let gateway = serve(&sandbox);
    let [ann, bob] = [ANN, BOB].map(|token| own(&gateway).bearer(token).legacy());
    assert!(bob.call("x", json!({}))["error"].is_object());
    gateway.sandbox.close("x-writes");
    ann.tool_names();
    let list_and_call = || {
        assert!(bob.tool_names().contains(&"x".to_owned()));
        assert_eq!(bob.text("x", json!({})), "scripted:x");
        asked(&gateway, "tools/list")
    };
    let fetches = [(); 4].map(|()| list_and_call());
    assert_eq!(fetches, [3, 4, 4, 4]);
}

#[test]
fn what_may_change_unannounced_or_differ_by_request_always_reaches_the_child() {
    let none = || json!({});
    for (flags, child, method, params) in [
        ("", "--unannounced", "tools/list", none()),
        ("", "--revision 2026-07-28 --ttl 0", "tools/list", none()),
        ("", "", "resources/list", none()),
        ("", "--page 2", "tools/list", none()),
        ("", "--refuse tools/list", "tools/list", none()),
        ("", "", "tools/list", json!({"cursor": "1"})),
        ("", "", "tools/list", json!({"filter": "a"})),
        ("", "", "tools/list", json!({"_meta": {"example.com/user": "ann"}})),
        ("", "", "tools/list", json!({"_meta": {"io.modelcontextprotocol/clientInfo": {}}})),
        ("--mode session", "", "tools/list", none()),
    ] {
        let words = |text: &'static str| text.split_whitespace().collect::<Vec<_>>();
        let gateway = Gateway::start(&words(flags), &words(child));
        let client = gateway.legacy();
        client.request(method, none());
        for _ in 0..2 {
            client.request(method, params.clone());
        }
        assert_eq!(asked(&gateway, method), 3, "{flags} {child} {method} {params}");
    }
}

#[test]
fn a_modern_childs_list_is_repeated_only_to_a_like_client_and_within_its_lifetime() {
    let gateway = Gateway::start(&[], &[&MODERN_CHILD[..], &["--ttl", "600000"]].concat());
    let ttl = |client: Client| client.result("tools/list", json!({}))["ttlMs"].clone();
    assert_eq!([ttl(gateway.modern()), ttl(gateway.modern())], [600_000, 540_000]);
    assert_eq!(asked(&gateway, "tools/list"), 1);
    assert_eq!(ttl(gateway.client(Via::Http, "2026-07-28", json!({"roots": {}}))), 600_000);

    let brief = Gateway::start(&[], &[&MODERN_CHILD[..], &["--ttl", "100"]].concat());
    wait_until("a second fetch", || {
        brief.modern().tool_names();
        asked(&brief, "tools/list") > 1
    });
}

#[test]
fn a_private_list_is_repeated_only_to_its_caller() {
    let gateway = guarded(&[], &[&MODERN_CHILD[..], &["--scope", "private"]].concat());
    for (token, fetches) in [(ANN, 1), (ANN, 1), (BOB, 2), (ANN, 2), (BOB, 2)] {
        gateway.bearer(token).modern().tool_names();
        assert_eq!(asked(&gateway, "tools/list"), fetches);
    }
}

#[test]
fn callers_who_share_a_list_each_get_their_own_view_of_it_through_a_reload() {
    let sandbox = with_tokens();
    let configure = |sandbox: &Sandbox, denied: &str| {
        let mut entry = sandbox.entry(&["--bare", "--tool", "x", "--tool", "y"]);
        entry["rules"] = json!([{"callers": ["bob"], "deny-tools": [denied]}]);
        let own = json!({"token-file": "tokens"});
        sandbox.write("mcp.json", json!({"standpipe": own, "mcpServers": {"a": entry}}));
    };
    configure(&sandbox, "x");
    let gateway = serve(&sandbox);
    let routes = [(own(&gateway), ""), (gateway.at(""), "a__")];
    for (denied, left) in [("x", "y"), ("y", "x")] {
        configure(&gateway.sandbox, denied);
        gateway.reload();
        for (at, prefix) in routes.iter().chain(&routes) {
            for (token, names) in [(ANN, &["x", "y"][..]), (BOB, &[left])] {
                let names: Vec<_> = names.iter().map(|name| format!("{prefix}{name}")).collect();
                assert_eq!(at.bearer(token).legacy().tool_names(), names);
                assert_eq!(at.bearer(token).modern().tool_names(), names);
            }
        }
    }
}

#[test]
fn a_public_list_is_repeated_as_private_to_a_caller_with_a_token() {
    let gateway = guarded(&[], &MODERN_CHILD);
    for token in [ANN, BOB] {
        let list = gateway.bearer(token).modern().result("tools/list", json!({}));
        assert_eq!(list["cacheScope"], "private");
    }
    assert_eq!(asked(&gateway, "tools/list"), 1);
}
