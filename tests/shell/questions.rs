//! `call` puts a server's questions to the person at the terminal.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::pty::OnTerminal;
use crate::support::*;
use crate::{json_of, run};

const CTRL_D: &str = "\x04";

fn command(sandbox: &Sandbox, args: &[&str], revision: &str) -> Command {
    let mut command = sandbox.command(&[&["call"], args].concat());
    command.arg("--").args(sandbox.child(&["--revision", revision]));
    command
}

/// Runs `call ARGS` on a terminal, once for each era.
fn in_each_era(args: &[&str], person: impl Fn(&mut OnTerminal)) {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        person(&mut OnTerminal::start(command(&sandbox, args, revision)));
    }
}

/// `call raw`, for a legacy server that writes these messages and nothing else.
fn sent(sandbox: &Sandbox, messages: &[Value]) -> OnTerminal {
    let lines: String = messages.iter().map(|message| format!("{message}\n")).collect();
    let text = format!("text={}", lines.replace(r#""$ID""#, "$ID"));
    OnTerminal::start(command(sandbox, &["raw", &text, "silent=true"], LEGACY))
}

fn consent(id: &str) -> Value {
    let params = json!({"message": format!("Is {id} fine?"), "requestedSchema": {}});
    json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params})
}

#[test]
fn a_form_is_filled_checked_reviewed_and_edited() {
    let schema = json!({"type": "object", "required": ["name", "age"], "properties": {
        "name": {"type": "string", "title": "Name", "description": "As on your passport"},
        "age": {"type": "integer", "minimum": 18},
        "news": {"type": "boolean", "default": true},
        "colours": {"type": "array", "items": {"enum": ["red", "green", "blue"]}},
        "note": {"type": "string"},
    }});
    let params = format!("params:={}", json!({"message": "Who?", "requestedSchema": schema}));
    in_each_era(&["ask", "kind=elicitation", &params], |person| {
        person.expect("asks (elicitation/create):\n  | Who?\n").reply("[answer]: ", "");
        person.expect("| Name: As on your passport").reply("name (string, required): ", "");
        person.expect("name is required.").expect("required): ").press(b"caf\xe9\n");
        person.expect("not UTF-8").reply("required): ", "Zoë");
        person.reply("age (integer, at least 18, required): ", "17");
        person.expect("age must be at least 18.").reply("required): ", "30");
        person.reply("news (yes or no) [yes]: ", "").expect("| 3. blue");
        person.reply("commas): ", "3, red").reply("note (string): ", "");
        person.expect(r#"{"name":"Zoë","age":30,"news":true,"colours":["blue","red"]}"#);
        person.reply("[accept]: ", "e").reply("[Zoë]: ", "").reply("[30]: ", ":=5");
        person.reply("[yes]: ", ":=").reply("[blue, red]: ", "").reply("(string): ", r#":="""#);
        let content = json!({"name": "Zoë", "age": 5, "colours": ["blue", "red"], "note": ""});
        let answers = json_of(&person.reply("[accept]: ", "").finish());
        assert_eq!(answers, json!([{"action": "accept", "content": content}]));
    });
}

#[test]
fn a_form_can_be_declined_or_cancelled_and_the_next_is_still_asked() {
    in_each_era(&["ask", "kind=elicitation", "rounds=4"], |person| {
        person.reply("[answer]: ", "d").reply("[answer]: ", "cancel");
        person.reply("[answer]: ", "").expect("name (string): ").press(CTRL_D);
        person.reply("[answer]: ", "").reply("(string): ", "secret").reply("[accept]: ", "no");
        let actions = ["decline", "cancel", "cancel", "decline"].map(|it| json!({"action": it}));
        assert_eq!(json_of(&person.finish()), json!(actions));
    });
}

#[test]
fn questions_that_come_together_are_asked_in_turn() {
    let kinds = r#"kinds:=["url","sampling","roots"]"#;
    in_each_era(&["ask", kinds, "--root", "file:///srv"], |person| {
        person.expect("page: https://example.com\nhost: example.com\n");
        person.reply("(c)ancel: ", "").reply("(c)ancel: ", "a");
        person.expect("| user: Who?").reply("assistant: ", "one\\").reply("> ", "two");
        let answers = json_of(&person.finish());
        assert_eq!(answers[0], json!({"action": "accept"}));
        assert_eq!(answers[1]["content"], json!({"type": "text", "text": "one\ntwo"}));
        assert_eq!(answers[2], json!({"roots": [{"uri": "file:///srv"}]}));
    });
}

#[test]
fn sampling_that_is_declined_fails_the_call() {
    in_each_era(&["ask", "kind=sampling", "insist=true"], |person| {
        let ran = person.reply("assistant: ", "").finish();
        assert_eq!(ran.code, Some(1));
        assert_contains(ran.stderr, "the user declined sampling/createMessage");
    });
}

#[test]
fn a_question_that_is_not_valid_is_refused_with_its_cause() {
    for (kind, params, cause) in [
        ("kind=elicitation", r#"params:={"message":"m"}"#, "requestedSchema is not an object"),
        ("kind=sampling", r#"params:={"tools":[]}"#, "did not declare sampling with tools"),
        ("kind=roots", "params:={}", "no root was given (--root)"),
        ("kind=other/thing", "params:={}", "not a known question"),
    ] {
        in_each_era(&["ask", kind, params, "insist=true"], |person| {
            assert_eq!(person.expect(cause).finish().code, Some(1));
        });
    }
}

#[test]
fn a_prompt_may_ask_too() {
    let sandbox = Sandbox::new();
    let mut person = OnTerminal::start(command(&sandbox, &["--prompt", "ask"], MODERN));
    let ran = person.reply("[answer]: ", "d").finish();
    assert_eq!(ran.stdout, "user: [{\"action\":\"decline\"}]\n");
}

#[test]
fn a_remote_server_asks_over_each_transport() {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        let remote = sandbox.serve_child(&[], &["--revision", revision]);
        for (path, transport) in [("/mcp", "http-stateless"), ("/mcp", "http"), ("/sse", "sse")] {
            let target = ["--url", &remote.url(path), "--transport", transport];
            let args = [&["call", "ask", "kind=elicitation"], &target[..]].concat();
            let mut person = OnTerminal::start(sandbox.command(&args));
            person.reply("[answer]: ", "").reply("(string): ", transport).reply("[accept]: ", "");
            assert_eq!(json_of(&person.finish())[0]["content"]["name"], transport);
        }
    }
}

#[test]
fn a_legacy_call_is_made_again_once_its_pages_are_visited() {
    let page =
        json!({"mode": "url", "message": "Log in", "url": "https://xn--80ak6aa92e.com/\u{202e}"});
    let args = ["fail", "code=-32042", &format!("data:={}", json!({"elicitations": [page]}))];
    let sandbox = Sandbox::new();
    let mut person = OnTerminal::start(command(&sandbox, &args, LEGACY));
    person.expect("page: https://xn--80ak6aa92e.com/%E2%80%AE\n").expect("it is Punycode");
    let ran = person.reply("(c)ancel: ", "a").reply("(c)ancel: ", "d").finish();
    assert_eq!((ran.code, sandbox.received("tools/call").len()), (Some(1), 2));

    let ran = run(&[&["call"], &args[..]].concat(), &["--revision", LEGACY]);
    assert_eq!(ran.code, Some(1));
    assert_contains(ran.stderr, "wants a visit to https://xn--80ak6aa92e.com/");
}

#[test]
fn only_what_can_be_answered_is_declared() {
    let declared = |ran: Ran| {
        let about = json_of(&ran);
        let modern = about["meta"].get(meta_key("clientCapabilities"));
        modern.unwrap_or(&about["hello"]["capabilities"]).clone()
    };
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        let about = || command(&sandbox, &["about"], revision);
        let all = json!({"sampling": {}, "elicitation": {"form": {}, "url": {}}});
        assert_eq!(declared(OnTerminal::start(about()).finish()), all);
        let mut no_keyboard =
            OnTerminal::start_with(about(), |it, _| it.stdin(Stdio::null()).stdout(Stdio::piped()));
        assert_eq!(declared(no_keyboard.finish()), json!({}));
        let mut no_screen = OnTerminal::start_with(about(), |it, _| {
            it.stderr(Stdio::null()).stdout(Stdio::piped())
        });
        assert_eq!(declared(no_screen.finish()), json!({}));
        let rooted = run(&["call", "about", "--root", "."], &["--revision", revision]);
        assert_eq!(declared(rooted), json!({"roots": {}}));
    }
}

#[test]
fn the_persons_time_does_not_count_against_the_timeout() {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::new();
        let args = ["ask", "kind=url", "--timeout", "3s"];
        let mut person = OnTerminal::start(command(&sandbox, &args, revision));
        person.expect("(c)ancel: ");
        let asked = Instant::now();
        wait_until("the timeout to pass", || asked.elapsed() > Duration::from_millis(3100));
        assert_eq!(json_of(&person.press("a\n").finish()), json!([{"action": "accept"}]));
    }
}

#[test]
fn the_server_is_heard_while_a_question_is_open() {
    let sandbox = Sandbox::new();
    let log = json!({"level": "info", "logger": "db", "data": "later"});
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": log});
    let ping = json!({"jsonrpc": "2.0", "id": "are-you-there", "method": "ping"});
    let mut person = sent(&sandbox, &[consent("first"), log, ping]);
    sandbox.wait_frame(r#""id":"are-you-there","result""#);
    person.expect("(c)ancel: ").press("y\n").expect("y\ninfo: db: later\n");
    let answer = sandbox.wait_frame(r#""id":"first","result""#).message();
    assert_eq!(answer["result"], json!({"action": "accept", "content": {}}));
}

#[test]
fn a_question_ends_when_the_server_cancels_it_or_replies() {
    let sandbox = Sandbox::new();
    let params = json!({"requestId": "first"});
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
    let mut person = sent(&sandbox, &[consent("first"), consent("second"), cancel]);
    person.expect("no longer waits").expect("Is second fine?").reply("(c)ancel: ", "d");
    sandbox.wait_frame(r#""id":"second","result":{"action":"decline"}"#);
    assert!(sandbox.frames(r#""id":"first""#).is_empty());

    let result = json!({"content": [{"type": "text", "text": "never mind"}]});
    let reply = json!({"jsonrpc": "2.0", "id": "$ID", "result": result});
    let ran = sent(&sandbox, &[consent("third"), reply]).expect("no longer waits").finish();
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "never mind\n"));
}

#[test]
fn an_interrupt_or_the_servers_end_closes_an_open_question() {
    for revision in [LEGACY, MODERN] {
        for (ends_server, code) in [(false, 130), (true, 69)] {
            let sandbox = Sandbox::new();
            let mut person = OnTerminal::start(command(&sandbox, &["ask", "kind=url"], revision));
            person.expect("(c)ancel: ");
            match ends_server {
                true => signal(sandbox.started()[0], Signal::KILL),
                false => signal(person.pid(), Signal::INT),
            }
            assert_eq!(person.finish().code, Some(code));
            assert!(!sandbox.started().into_iter().any(is_alive));
        }
    }
}

#[test]
fn a_servers_text_stays_text_on_a_terminal_and_is_unchanged_in_a_pipe() {
    let text = "a\x1b[31mb\x1b]0;title\x07c\u{9b}2J\rd\x1b]unended\né";
    let field = json!({"title": text, "enum": [text], "default": text});
    let form = json!({"message": text, "requestedSchema": {"properties": {text: field}}});
    let steps = json!([
        ["stderr", {"text": text}],
        ["log", {"data": text}],
        ["ask", {"kind": "elicitation", "params": form}],
        ["echo", {"text": text}],
    ]);
    let sandbox = Sandbox::new();
    let script = command(&sandbox, &["script", &format!("steps:={steps}")], LEGACY);
    let mut person = OnTerminal::start_with(script, |it, terminal| it.stdout(terminal));
    person.reply("[answer]: ", "").reply("]: ", "").reply("[accept]: ", "");
    let screen = person.finish().stderr;
    assert!(!screen.contains(|c: char| c.is_control() && c != '\n'), "{screen:?}");
    assert_eq!(screen.matches("abc 2J d\né\n").count(), 2, "{screen:?}");

    assert_eq!(run(&["call", "echo", &format!("text={text}")], &[]).stdout, format!("{text}\n"));
}
