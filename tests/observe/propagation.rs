//! What a child is told of its call's trace.

use super::collector::{Collector, TAKEN, with_variables};
use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
const OTHER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-b7ad6b7169203331-01";

fn traced(variables: &[(&str, &str)], child: &[&str]) -> Gateway {
    with_variables(variables, &["--otlp-endpoint", &Collector::answering(&[TAKEN]).url], child)
}

/// The `_meta` that the child reads when a client sends this one.
#[track_caller]
fn childs_meta(gateway: &Gateway, client: &Client, meta: Value) -> Value {
    let params = json!({"name": "echo", "arguments": {"text": "hi"}, "_meta": meta});
    assert_eq!(text(&client.request("tools/call", params)), "hi");
    gateway.sandbox.received("tools/call").pop().unwrap()["params"]["_meta"].take()
}

/// The trace id, span id and flags.
#[track_caller]
fn context(meta: &Value) -> [String; 3] {
    let fields: Vec<_> = meta["traceparent"].as_str().unwrap().split('-').collect();
    assert_eq!(fields.iter().map(|field| field.len()).collect::<Vec<_>>(), [2, 32, 16, 2]);
    assert!(fields[0] == "00" && !PARENT.contains(fields[2]) && !OTHER.contains(fields[2]));
    [1, 2, 3].map(|at| fields[at].to_owned())
}

#[test]
fn the_child_gets_our_span_in_the_clients_trace_in_either_era() {
    in_parallel([LEGACY, MODERN], |revision| {
        let gateway = traced(&[], &["--revision", revision]);
        let mut spans = std::collections::BTreeSet::new();
        for client in [gateway.legacy(), gateway.modern(), gateway.sse()] {
            let kept = json!({"tracestate": "a=1,b=2", "baggage": "user=ann", "x/y": [1, {}]});
            let mut sent = kept.clone();
            (sent["traceparent"], sent["progressToken"]) = (json!(PARENT), json!("mine"));
            let meta = childs_meta(&gateway, &client, sent);
            let [trace, span, flags] = context(&meta);
            assert_eq!([trace, flags], [TRACE, "01"]);
            assert!(spans.insert(span) && meta["progressToken"].is_number(), "{meta}");
            kept.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&meta[key], value));
            assert_eq!(meta.get(meta_key("protocolVersion")).is_some(), revision == MODERN);
        }
        let frames = gateway.sandbox.frames("tools/call");
        assert!(frames.iter().all(|frame| frame.frame.matches("traceparent").count() == 1));
    });
}

#[test]
fn a_call_with_no_valid_parent_starts_a_trace_and_keeps_its_baggage() {
    let gateway = traced(&[], &[]);
    let (client, mut traces) = (gateway.legacy(), std::collections::BTreeSet::new());
    for parent in [
        json!(PARENT.to_uppercase()),
        json!(PARENT.replacen("00", "ff", 1)),
        json!(PARENT.replace(TRACE, &"0".repeat(32))),
        json!(PARENT.replace("00f067aa0ba902b7", &"0".repeat(16))),
        json!(PARENT.replace("0af7", "é+f")),
        json!(format!("{PARENT}-more")),
        json!(PARENT[..54]),
        json!(""),
        json!({"traceparent": PARENT}),
        json!(null),
    ] {
        let sent = json!({"traceparent": parent, "tracestate": "a=1", "baggage": "user=ann"});
        let meta = childs_meta(&gateway, &client, sent);
        let [trace, _, flags] = context(&meta);
        assert!(trace != TRACE && flags == "01" && traces.insert(trace), "{parent}: {meta}");
        assert_eq!((meta.get("tracestate"), &meta["baggage"]), (None, &json!("user=ann")));
    }
    let later = json!({"traceparent": format!("01-{TRACE}-00f067aa0ba902b7-ff-more")});
    let [trace, _, flags] = context(&childs_meta(&gateway, &client, later));
    assert_eq!([trace, flags], [TRACE, "03"]);
}

#[test]
fn the_http_headers_stand_in_for_what_meta_lacks() {
    let gateway = traced(&[], &[]);
    let endpoint = gateway.header("TraceParent", PARENT).header("tracestate", "h=\"1\\");
    let endpoint = endpoint.header("baggage", "from=header");
    for client in [endpoint.legacy(), endpoint.modern(), endpoint.sse()] {
        let meta = childs_meta(&gateway, &client, json!({"tracestate": "stale=1"}));
        assert_eq!(context(&meta)[0], TRACE);
        assert_eq!([&meta["tracestate"], &meta["baggage"]], ["h=\"1\\", "from=header"]);

        let meta = childs_meta(&gateway, &client, json!({"traceparent": OTHER, "baggage": "a=b"}));
        assert_eq!(context(&meta)[0], OTHER[3..35]);
        assert_eq!((meta.get("tracestate"), &meta["baggage"]), (None, &json!("a=b")));
    }
}

#[test]
fn a_list_whose_child_is_given_baggage_is_neither_kept_nor_answered_from_memory() {
    let gateway = traced(&[], &[]);
    let ann = gateway.header("baggage", "user=ann").legacy();
    for client in [&ann, &gateway.legacy(), &ann, &gateway.legacy()] {
        client.result("prompts/list", json!({}));
    }
    let asked = gateway.sandbox.received("prompts/list");
    let baggage: Vec<_> =
        asked.iter().map(|it| it["params"]["_meta"]["baggage"].as_str()).collect();
    assert_eq!(baggage, [Some("user=ann"), None, Some("user=ann")]);
}

#[test]
fn a_request_gets_a_meta_wherever_it_has_room_for_one() {
    let bare = json!({"jsonrpc": "2.0", "id": "a", "method": "prompts/list"});
    let empty = json!({"jsonrpc": "2.0", "id": "a", "method": "prompts/list", "params": {}});
    // Each has a gateway of its own, since a second list would not reach the child.
    let [first, second] = [bare, empty].map(|request| {
        let gateway = traced(&[], &[]);
        gateway.legacy().send(request).reply();
        context(&gateway.sandbox.received("prompts/list")[0]["params"]["_meta"])
    });
    assert_ne!(first, second);
}

#[test]
fn a_retry_for_a_legacy_client_stays_in_its_span() {
    let gateway = traced(&[], &["--revision", MODERN]);
    gateway.legacy().text("ask", json!({"kind": "sampling"}));
    let received = gateway.sandbox.received("tools/call");
    assert_eq!(context(&received[0]["params"]["_meta"]), context(&received[1]["params"]["_meta"]));
}

#[test]
fn the_sampler_decides_the_flag_that_the_child_gets() {
    let unsampled = PARENT.replace("-01", "-00");
    // The last seven bytes of the first trace's id are 0.28 of their range, and the other's 0.81.
    let metas = [PARENT, &unsampled, OTHER, ""].map(|parent| json!({"traceparent": parent}));
    let cases = [
        ("", "", "1011"),
        ("parentbased_always_off", "", "1010"),
        ("parentbased_traceidratio", "0", "1010"),
        ("ALWAYS_ON", "0", "1111"),
        ("always_off", "", "0000"),
        ("traceidratio", "0.25", "001"),
        ("traceidratio", "25", "1111"),
    ];
    in_parallel(cases, |(sampler, ratio, expected)| {
        let gateway = traced(&[("TRACES_SAMPLER", sampler), ("TRACES_SAMPLER_ARG", ratio)], &[]);
        let client = gateway.modern();
        let flag = |meta: &Value| context(&childs_meta(&gateway, &client, meta.clone()))[2].pop();
        assert_eq!(metas[..expected.len()].iter().flat_map(flag).collect::<String>(), expected);
    });
}

#[test]
fn with_tracing_off_meta_passes_byte_for_byte() {
    let gateway = Gateway::start(&[], &[]);
    let params = format!(r#"{{"_meta": {{ "traceparent" : "{PARENT}" }}, "name": "about"}}"#);
    let request = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    gateway.header("traceparent", OTHER).legacy().post(request).send().assert_status(200);
    assert_contains(gateway.sandbox.wait_frame("tools/call").frame, &params);
}
