//! What passes between a client and a shared child.

use std::fs::File;

use crate::support::*;

fn asking(desktop: &Desktop, revision: &str, child: &[&str]) -> Client {
    let capabilities = json!({"sampling": {}, "elicitation": {}});
    Client::stdio(Process::spawn(desktop.share(&[], child)), revision, capabilities)
}

#[test]
fn questions_progress_and_cancellation_reach_their_own_window_in_every_pair_of_eras() {
    let pairs = [LEGACY, MODERN].map(|client| [LEGACY, MODERN].map(|child| (client, child)));
    in_parallel(pairs.concat(), |(revision, child)| {
        let desktop = Desktop::new();
        let [a, b] = [(); 2].map(|()| asking(&desktop, revision, &["--revision", child]));
        assert_eq!(a.child_pid(), b.child_pid());

        let answers = parsed(&a.call("ask", json!({"kinds": ["sampling", "elicitation"]})));
        assert_eq!(answers[0]["content"]["text"], "Paris");
        assert_eq!(answers[1]["content"]["name"], "Ann");

        let params =
            json!({"name": "progress", "arguments": {"count": 2}, "_meta": {"progressToken": 7}});
        b.result("tools/call", params);
        let progress =
            |it: &Value| json!([it["params"]["progressToken"], it["params"]["progress"]]);
        assert_eq!(b.take_aside().iter().map(progress).collect::<Value>(), json!([[7, 1], [7, 2]]));

        let (mut cancelled, kept) = (a.hold("a"), b.hold("b"));
        let ours = desktop.sandbox.wait_held("a").message()["id"].clone();
        cancelled.cancel();
        let notices = desktop.sandbox.wait_received("notifications/cancelled", 1);
        assert_eq!(notices[0]["params"]["requestId"], ours);
        desktop.sandbox.open("b");
        assert_eq!(text(&kept.reply()), "b");
        a.assert_served();
        assert_eq!(a.take_aside(), [] as [Value; 0]);
    });
}

#[test]
fn windows_that_use_the_same_ids_at_once_each_get_their_own_replies() {
    let desktop = Desktop::new();
    in_parallel(0..6, |number| {
        let window = desktop.window(&[], &[]);
        let texts: Vec<_> =
            (0..300).map(|call| format!("{number}-{call}").repeat(call % 50 + 1)).collect();
        let calls: Vec<_> =
            texts.iter().map(|it| window.start_tool("echo", json!({"text": it}))).collect();
        assert_eq!(calls.into_iter().map(|call| text(&call.reply())).collect::<Vec<_>>(), texts);
    });
    assert_eq!(desktop.sandbox.started().len(), 1);
}

#[test]
fn messages_larger_than_any_pipe_pass_in_both_directions() {
    let desktop = Desktop::new();
    let (window, long) = (desktop.window(&[], &[]), "é".repeat(3 << 20));
    assert!(window.text("echo", json!({"text": long})) == long);
}

#[test]
fn a_question_that_either_window_could_have_caused_reaches_neither() {
    let desktop = Desktop::new();
    let [a, b] = [(); 2].map(|()| asking(&desktop, LEGACY, &[]));
    let _held = a.hold("a");
    desktop.sandbox.wait_held("a");
    let (questions, reply) =
        b.converse("tools/call", json!({"name": "ask", "arguments": {"kind": "elicitation"}}));
    assert_contains(&parsed(&reply)[0]["error"]["message"], "share --scope session");
    a.assert_served();
    assert_eq!((questions, a.take_aside()), (vec![], vec![]));
}

/// The child says this after its reply, when no call could have caused it.
fn say_later(window: &Client, message: Value) {
    let reply = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}"#;
    window.call("raw", json!({"text": format!("{reply}\n{message}\n"), "silent": true}));
}

#[test]
fn what_a_child_says_between_calls_reaches_its_only_user_and_never_a_later_one() {
    let desktop = Desktop::new();
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": "x"}});
    let question = json!({"jsonrpc": "2.0", "id": "late", "method": "elicitation/create", "params": {"message": "Who?"}});
    let first = asking(&desktop, LEGACY, &[]);
    say_later(&first, log.clone());
    assert_eq!(first.notification(), log);
    say_later(&first, question.clone());
    assert_eq!(first.notification()["params"]["message"], "Who?");
    drop(first);
    desktop.sandbox.wait_frame(r#""id":"late""#);

    let second = asking(&desktop, LEGACY, &[]);
    say_later(&second, question);
    desktop.sandbox.wait_frame("no certain owner");
    second.assert_served();
    assert_eq!(second.take_aside(), [] as [Value; 0]);
}

#[test]
fn a_child_that_does_not_start_is_tried_once_and_its_last_words_reach_the_client() {
    in_parallel([LEGACY, MODERN], |revision| {
        let desktop = Desktop::new();
        desktop.sandbox.open("broken");
        let process = Process::spawn(desktop.share(&[], &["--fail-while", "broken"]));
        let client = Client::open_stdio(process, revision, json!({}));
        let (method, params) = match revision {
            MODERN => ("server/discover", json!({})),
            _ => ("initialize", client.initialize_params()),
        };
        let error = client.request(method, params)["error"]["message"].clone();
        assert_contains(&error, "exit status 1");
        assert_contains(&error, "cannot start today");
        // On macOS a child that exits is taken to have read the probe, so one is tried without it.
        // That is not so if it had exited before the probe could be written.
        let most = if revision == MODERN && !HAS_LINUX_CALLS { 2 } else { 1 };
        let starts = desktop.sandbox.started().len();
        assert!((1..=most).contains(&starts), "{starts} starts");
        desktop.sandbox.close("broken");
        client.shake_hands().assert_served();
    });
}

#[test]
fn a_program_that_is_missing_is_named() {
    let desktop = Desktop::new();
    let process = Process::spawn(desktop.command(&["share", "--", "no-such-program"]));
    let client = Client::open_stdio(process, LEGACY, json!({}));
    let reply = client.request("initialize", client.initialize_params());
    assert_contains(&reply["error"]["message"], "no-such-program\\\": not found in PATH");
}

#[test]
fn a_childs_stderr_reaches_its_client_only_while_it_has_no_other() {
    let desktop = Desktop::new();
    let first = desktop.window(&[], &[]);
    first.call("stderr", json!({"text": "for one"}));
    first.process().wait_log("for one");
    let second = desktop.window(&[], &[]);
    second.call("stderr", json!({"text": "for none"}));
    let log = || std::fs::read_to_string(&desktop.files(".log")[0]).unwrap();
    wait_until("the daemon's log to have it", || log().contains("for none"));
    assert_eq!(
        [first, second].map(|it| it.process().finish().stderr.contains("for none")),
        [false; 2]
    );
}

#[test]
fn bad_and_early_lines_get_errors_and_the_client_goes_on() {
    let desktop = Desktop::new();
    let client = Client::open_stdio(Process::spawn(desktop.share(&[], &[])), LEGACY, json!({}));
    client.process().write("\r\nnot json\n");
    assert_eq!(reason(&client.read().unwrap()), "invalid_json");
    assert_eq!(client.result("ping", json!({})), json!({}));
    assert_contains(client.request("tools/list", json!({})), "send initialize first");
    client.shake_hands().assert_served();
}

#[test]
fn stdin_and_stdout_may_be_files() {
    let desktop = Desktop::new();
    let script = Client::new(Via::Stdio, LEGACY, json!({"roots": {}}));
    let initialize = script.message("initialize", script.initialize_params());
    let call = script.tool_message("echo", json!({"text": "from a file"}));
    let input = desktop.sandbox.write("in", format!("\u{feff}{initialize}\r\n{call}"));
    let mut command = desktop.share(&[], &[]);
    command
        .stdin(File::open(input).unwrap())
        .stdout(File::create(desktop.sandbox.path("out")).unwrap());
    assert!(command.status().unwrap().success());
    let output = std::fs::read_to_string(desktop.sandbox.path("out")).unwrap();
    assert_eq!(text(&serde_json::from_str(output.lines().last().unwrap()).unwrap()), "from a file");
}
