//! The lines themselves: their stored format, and what a client can put in them.

use crate::*;

/// A line's text, with each value that differs between runs reduced to its type and length.
fn shape(mut line: Value) -> String {
    for (name, value) in line.as_object_mut().unwrap() {
        match &**name {
            "time" | "session" => *value = json!(value.as_str().unwrap().len()),
            "id" => *value = json!(value.as_str().unwrap().find('-')),
            "duration_ms" => *value = json!(value.is_f64()),
            _ => {}
        }
    }
    line.to_string()
}

#[test]
fn lines_are_written_as_in_the_stored_sample_of_version_1() {
    let gateway = audited(&["--audit-bodies", "--threads", "1"]);
    gateway.post("/mcp", "{}").send().assert_status(401);
    let client = gateway.bearer(ANN).legacy();
    let held = client.hold("a");
    wait_line(&gateway.sandbox, json!({"event": "start", "name": "hold"}));
    gateway.sandbox.open("a");
    held.reply();
    client.call("fail", json!({"code": -5}));
    gateway.stop();
    let mut lines = parse(&read(&gateway.sandbox, LOG));
    let time = humantime::parse_rfc3339(lines[0]["time"].as_str().unwrap()).unwrap();
    assert!(time.elapsed().unwrap() < 10 * DEADLINE);
    lines.retain(|line| {
        line["method"] != "initialize" && (line["event"] != "start" || line["name"] == "hold")
    });
    let sample = parse(include_str!("version-1.jsonl"));
    let shapes = |lines: Vec<Value>| lines.into_iter().map(shape).collect::<Vec<_>>();
    assert_eq!(shapes(lines.clone()), shapes(sample), "{}", json!(lines));
}

#[test]
fn what_a_client_sends_stays_one_string() {
    let gateway = audited(&["--audit-bodies"]);
    let nasty = "\"}\n{\"outcome\":\"ok\",\\ \r\0\x1b[2J\u{7f}\u{85}\u{2028}\u{202e}é😀";
    let client = gateway.bearer(ANN).legacy();
    let info = json!({"name": nasty, "version": "v".repeat(500)});
    let hello = json!({"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": info});
    let hello = client.message("initialize", hello);
    gateway.bearer(ANN).post("/mcp", hello).send().assert_status(200);
    client.call(nasty, json!({"outcome": "ok"}));
    client.request(nasty, json!({}));
    client.call("echo", json!({"text": nasty}));
    let lines = finish(&gateway);
    assert_lines(
        &having(&lines, json!({"client": nasty})),
        json!([{"client_version": "v".repeat(128)}]),
    );
    assert_lines(
        &having(&lines, json!({"name": nasty})),
        json!([{"arguments": r#"{"outcome":"ok"}"#}]),
    );
    assert_eq!(having(&lines, json!({"method": nasty})).len(), 1);
    let echoed = &having(&lines, json!({"name": "echo"}))[0];
    let inner = |name: &str| serde_json::from_str::<Value>(echoed[name].as_str().unwrap()).unwrap();
    assert_eq!(inner("arguments"), json!({"text": nasty}));
    assert_eq!(inner("result")["content"][0]["text"], nasty);
    let text = read(&gateway.sandbox, LOG);
    let is_unsafe = |c: char| c != '\n' && c.is_control() || "\u{2028}\u{202e}".contains(c);
    assert!(!text.contains(is_unsafe), "{text:?}");
    assert_eq!(
        text.matches(r#""outcome":"ok""#).count(),
        having(&lines, json!({"outcome": "ok"})).len()
    );
}

#[test]
fn long_text_is_cut_between_characters_and_a_tasks_id_is_hashed() {
    let gateway = audited(&["--audit-bodies"]);
    let client = gateway.bearer(ANN).legacy();
    client.call(&"€".repeat(5000), json!({}));
    client.call("echo", json!({"text": "€".repeat(100_000)}));
    client.request("tasks/get", json!({"taskId": "abc"}));
    let lines = finish(&gateway);
    assert_eq!(having(&lines, json!({"name": "€".repeat(341) + "...(cut)"})).len(), 1);
    let echoed = &having(&lines, json!({"name": "echo"}))[0];
    assert!(echoed["bytes_in"].as_u64().unwrap() > 300_000);
    for body in ["arguments", "result"].map(|name| echoed[name].as_str().unwrap()) {
        let kept = body.strip_suffix("...(cut)").unwrap();
        assert!(kept.ends_with('€') && (65_534..=65_536).contains(&kept.len()));
    }
    assert_lines(
        &having(&lines, json!({"method": "tasks/get"})),
        json!([{"name": "ba7816bf8f01cfea"}]),
    );
}
