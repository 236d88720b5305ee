//! Only the id and the progress token change on the way through.

use crate::*;

/// The frame that the child read for `body`, with the id that standpipe gave it as `$ID`.
fn as_the_child_read(gateway: &Gateway, body: &str, marker: &str) -> String {
    let mut response = gateway.legacy().post(body).send();
    response.assert_status(200);
    let frame = gateway.sandbox.wait_frame(marker).frame;
    let members: std::collections::HashMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(&frame).unwrap();
    let id = members["id"].get();
    assert!(id.parse::<u64>().unwrap() < 1 << 53, "JavaScript cannot hold {id}");
    let at = id.as_ptr() as usize - frame.as_ptr() as usize;
    format!("{}$ID{}", &frame[..at], &frame[at + id.len()..])
}

#[test]
fn a_request_reaches_the_child_byte_for_byte() {
    let bodies = [
        r#"{"jsonrpc":"2.0","id":$ID,"method":"tools/call","params":{"name":"echo","arguments":{"z":1.0,"a":1E400,"n":123456789012345678901234567890,"m":-0.0,"case":0}},"x-unknown":[null]}"#,
        r#"{"params":{"arguments":{"id":7,"nested":{"id":"8","method":"x"},"case":1},"name":"echo"},"method":"tools/call","jsonrpc":"2.0","id":$ID}"#,
        r#"{ "jsonrpc" : "2.0" ,	"id" : $ID , "method" : "tools/call", "params": {"name": "echo", "arguments": {"case":2}} }"#,
        r#"{"jsonrpc":"2.0","\u0069d":$ID,"method":"tools\/call","params":{"name":"echo","arguments":{"s":"\ud800 \u00e9 é 😀 \"id\":1 \\","case":3}}}"#,
        r#"{"jsonrpc":"2.0","id":$ID,"method":"tools/call","params":{"name":"echo","_meta":{"traceparent":"00-ab"},"arguments":{"k":1,"k":2,"case":4}}}"#,
    ];
    each(&[], &[], |gateway| {
        for (n, body) in bodies.iter().enumerate() {
            let sent = body.replace("$ID", r#""mine""#);
            assert_eq!(as_the_child_read(gateway, &sent, &format!(r#""case":{n}"#)), *body);
        }
    });
}

#[test]
fn line_breaks_between_tokens_become_spaces() {
    let body = "{\r\n\"jsonrpc\":\"2.0\",\n\"id\":$ID,\n\"method\":\"tools/call\",\r\"params\":{\"name\":\"echo\",\n\"arguments\":{\"text\":\"a\\nb\"}}\n}";
    each(&[], &[], |gateway| {
        let read =
            as_the_child_read(gateway, &format!("\n{}\r\n", body.replace("$ID", "1")), "a\\nb");
        assert_eq!(read.trim(), body.replace(['\r', '\n'], " "));
    });
}

#[test]
fn a_reply_reaches_the_client_byte_for_byte() {
    let frames = [
        r#"{"result":{"content":[],"id":5,"z":1.10,"big":1e999,"s":"\udc00\u00e9é"},"x":{},"jsonrpc":"2.0","id":$ID}"#,
        r#"{"jsonrpc": "2.0", "id": $ID, "error": {"code": -5, "message": "m", "data": {"id": 1}}}"#,
    ];
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        for (frame, end) in frames.iter().zip(["\n", "\r\n"]) {
            let call = client
                .tool_message("raw", json!({"text": frame.to_string() + end, "silent": true}));
            let mut response = client.post(&call).send();
            assert_eq!(response.status, 200);
            assert_eq!(response.header("content-type"), Some("application/json"));
            assert_eq!(response.text(), frame.replace("$ID", &call["id"].to_string()));
        }
    });
}

#[test]
fn the_clients_own_spelling_of_its_id_comes_back() {
    let long = format!("\"{}\"", "i".repeat(5000));
    let ids = ["0", "-7", "18446744073709551616", r#""""#, r#""1""#, r#""\u0041\"é""#, &long];
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        for id in ids {
            for rest in [r#""method":"tools/call","params":{"name":"echo"}"#, r#""method":"ping""#]
            {
                let body = format!(r#"{{"jsonrpc":"2.0","id":{id},{rest}}}"#);
                assert_contains(client.post(body).send().text(), &format!(r#""id":{id},"result""#));
            }
        }
    });
}

#[test]
fn colliding_ids_each_get_their_own_reply() {
    each(&["--pool", "2"], &[], |gateway| {
        let clients = [gateway.legacy(), gateway.legacy(), gateway.modern()];
        let gates: Vec<_> = (0..9).map(|n| format!("gate-{n}")).collect();
        let start = |(n, gate): (usize, &String)| {
            let mut call = clients[n % 3].tool_message("hold", json!({"gate": gate}));
            call["id"] = json!(1);
            clients[n % 3].send(call)
        };
        let calls: Vec<_> = gates.iter().enumerate().map(start).collect();
        gates.iter().for_each(|gate| drop(gateway.sandbox.wait_held(gate)));
        for (call, gate) in calls.into_iter().zip(&gates).rev() {
            gateway.sandbox.open(gate);
            assert_eq!(text(&call.reply()), *gate);
        }
    });
}

#[test]
fn many_clients_at_once_each_hear_only_their_own_replies() {
    each(&["--pool", "3"], &[], |gateway| {
        in_parallel(0..8, |n| {
            let client = if n % 2 == 0 { gateway.legacy() } else { gateway.modern() };
            let mut conn = gateway.connect();
            for round in 0..50 {
                let nonce = format!("{n}-{round}");
                let mut response = conn.send(&echo(&client, &nonce));
                assert_eq!(text(&response.json()), nonce);
                conn = response.into_conn();
            }
        });
    });
}

#[test]
fn a_childs_error_and_an_unknown_method_pass_through() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let (status, reply) = client.start_tool("fail", json!({"code": -5, "data": [1]})).outcome();
        assert_eq!(status, 200);
        assert_eq!(reply["error"], json!({"code": -5, "message": "failed", "data": [1]}));
        let (status, reply) = client.start("vendor/thing", json!({"a": 1})).outcome();
        assert_eq!((status, &reply["error"]["code"]), (200, &json!(-32601)));
        assert_eq!(gateway.sandbox.received("vendor/thing")[0]["params"], json!({"a": 1}));
    });
}

#[test]
fn a_childs_pages_pass_through() {
    each(&[], &["--bare", "--tool", "a", "--tool", "b", "--page", "1"], |gateway| {
        let client = gateway.legacy();
        let first = client.result("tools/list", json!({}));
        let second = client.result("tools/list", json!({"cursor": first["nextCursor"]}));
        assert_eq!([&first["tools"][0]["name"], &second["tools"][0]["name"]], ["a", "b"]);
        assert!(second.get("nextCursor").is_none());
    });
}

#[test]
fn characters_that_split_lines_are_escaped_in_an_event() {
    each(&[], &[], |gateway| {
        let awkward = "a\u{2028}b\u{2029}c\u{85}d";
        let request = echo(&gateway.legacy(), awkward).header("Accept", "text/event-stream");
        let data = request.send().event().unwrap().data;
        assert!(data.is_ascii(), "{data}");
        assert_eq!(text(&serde_json::from_str(&data).unwrap()), awkward);
    });
}

#[test]
fn a_bare_cr_in_a_reply_does_not_end_an_event() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let frame = "{\"jsonrpc\":\"2.0\",\r\"id\":$ID,\r\"result\":{\"content\":[]}}\n";
        let call = client.tool_message("raw", json!({"text": frame, "silent": true}));
        let reply = client.post(call).header("Accept", "text/event-stream").send().json();
        assert_eq!(reply["result"], json!({"content": []}));
    });
}
