//! Bodies and command lines that are refused, with the cause.

use crate::*;

#[test]
fn a_body_that_is_not_one_json_message_gets_400_and_never_reaches_the_child() {
    let good = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo"}}"#;
    let with = |old: &str, new: &str| good.replace(old, new).into_bytes();
    let not_utf8 =
        good.replace("echo", "e#o").bytes().map(|b| if b == b'#' { 0xFF } else { b }).collect();
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let cases: Vec<(Vec<u8>, &str)> = vec![
        (vec![], "invalid_json"),
        (b" \r\n".to_vec(), "invalid_json"),
        (good[..good.len() - 1].into(), "invalid_json"),
        (with("}}", "},}"), "invalid_json"),
        (with("echo", "e\ncho"), "invalid_json"),
        (with("echo", r"e\xcho"), "invalid_json"),
        (with(":1,", ":01,"), "invalid_json"),
        (not_utf8, "invalid_json"),
        (format!("{good}{good}").into(), "invalid_json"),
        (format!("{good}\n{good}\n").into(), "invalid_json"),
        (b"42".to_vec(), "invalid_request"),
        (br#""tools/call""#.to_vec(), "invalid_request"),
        (b"null".to_vec(), "invalid_request"),
        (b"{}".to_vec(), "invalid_request"),
        (b"[]".to_vec(), "invalid_request"),
        (with("}}", r#"},"id":2}"#), "invalid_request"),
        (with("}}", r#"},"\u0069d":2}"#), "invalid_request"),
        (with("}}", r#"},"ID":2}"#), "invalid_request"),
        (with("}}", r#"},"method":"ping"}"#), "invalid_request"),
        (with("}}", r#","name":"crash"}}"#), "invalid_request"),
        (with("}}", &format!(r#","arguments":{{"a":{deep}}}}}}}"#)), "invalid_request"),
        (with(":1,", ":null,"), "invalid_request"),
        (with(":1,", ":{},"), "invalid_request"),
        (with(":1,", ":true,"), "invalid_request"),
        (with(r#""tools/call""#, "7"), "invalid_request"),
        (with(r#""method":"tools/call","#, ""), "invalid_request"),
        (with("2.0", "1.0"), "invalid_request"),
    ];
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        for (body, why) in &cases {
            let mut response = client.post("").body(body.clone()).send();
            let (status, reply) = (response.status, response.text());
            let shown = format!("{:.200} gave {reply}", String::from_utf8_lossy(body));
            assert_eq!(status, 400, "{shown}");
            assert_eq!(reason(&response.json()), *why, "{shown}");
        }
        client.assert_served();
        assert_eq!(gateway.sandbox.frames("call").len(), 1);
    });
}

#[test]
fn a_refusal_leaves_the_connection_usable() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let mut response = client.post("{nope").send();
        assert_eq!((response.status, &response.json()["error"]["code"]), (400, &json!(-32700)));
        assert_eq!(text(&response.into_conn().send(&echo(&client, "next")).json()), "next");
    });
}

#[test]
fn an_answer_to_no_question_never_reaches_the_child() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        for id in [json!(1), json!(2), json!("q-1")] {
            let answer = json!({"jsonrpc": "2.0", "id": id, "result": {"unasked": true}});
            assert!([202, 400].contains(&client.post(answer).send().status));
        }
        client.assert_served();
        assert!(gateway.sandbox.frames("unasked").is_empty());
    });
}

#[test]
fn a_call_with_no_id_does_not_slip_past_the_limits_as_a_notification() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let call = json!({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "crash"}});
        assert!([202, 400].contains(&client.post(call).send().status));
        client.assert_served();
        assert!(gateway.sandbox.frames("crash").is_empty());
    });
}

#[test]
fn a_program_that_cannot_run_ends_start_up_and_is_named() {
    let sandbox = Sandbox::new();
    let not_executable = sandbox.write("notes.txt", "hello");
    for program in ["no-such-program-here", "/no/such/program", &not_executable] {
        let ran = Process::spawn(sandbox.serve_command(&["--", program])).finish();
        assert_eq!(ran.code, Some(69), "{ran:?}");
        assert_contains(ran.stderr, program);
    }
}

#[test]
fn a_working_directory_that_does_not_exist_is_named() {
    let sandbox = Sandbox::new();
    let ran = Process::spawn(sandbox.serve_child_command(&["--cwd", "/no/such/dir"], &[])).finish();
    assert!(matches!(ran.code, Some(69 | 78)), "{ran:?}");
    assert_contains(ran.stderr, "/no/such/dir");
}

#[test]
fn an_address_in_use_ends_start_up_and_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, sandbox) = (taken.local_addr().unwrap().to_string(), Sandbox::new());
    let ran = Process::spawn(sandbox.serve_child_command(&["--listen", &address], &[])).finish();
    assert_eq!(ran.code, Some(69), "{ran:?}");
    assert_contains(ran.stderr, &address);
    sandbox.started().into_iter().for_each(wait_gone);
}

#[test]
fn a_bad_value_is_a_usage_error_that_names_the_flag() {
    let sandbox = Sandbox::new();
    let cases =
        [("--pool", "0"), ("--threads", "0"), ("--max-message", "big"), ("--timeout", "soon")];
    for (flag, value) in cases {
        let ran = Process::spawn(sandbox.serve_child_command(&[flag, value], &[])).finish();
        assert_eq!(ran.code, Some(64), "{ran:?}");
        assert_contains(ran.stderr, &flag[2..]);
    }
    assert!(sandbox.started().is_empty());
}
