//! `--audit-log` and `--audit-bodies`, on the real binary.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the suite oauth uses the rest")]
#[path = "../oauth/app.rs"]
mod app;
mod calls;
mod file;
mod format;
mod refusals;
mod unwritable;

use support::*;

const LOG: &str = "audit.jsonl";

/// One child behind ann's and bob's tokens, with the audit log.
#[track_caller]
fn audited(flags: &[&str]) -> Gateway {
    guarded(&[&["--audit-log", LOG], flags].concat(), &[])
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap_or_default()
}

/// The lines that are whole. Each must be JSON.
#[track_caller]
fn parse(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line:?}"))).collect()
}

fn has(line: &Value, members: &Value) -> bool {
    members.as_object().unwrap().iter().all(|(name, value)| line[name] == *value)
}

/// The lines that have these members. A null stands for one that is left out.
fn having(lines: &[Value], members: Value) -> Vec<Value> {
    lines.iter().filter(|line| has(line, &members)).cloned().collect()
}

#[track_caller]
fn assert_has(line: &Value, members: Value) {
    assert!(has(line, &members), "{line} lacks some of {members}");
}

#[track_caller]
fn wait_line(sandbox: &Sandbox, members: Value) -> Value {
    let find = || having(&parse(&read(sandbox, LOG)), members.clone()).pop();
    wait_for(&format!("a line with {members}"), find)
}

/// Stops the gateway, and gives its lines but for `start`, which depends on the machine's speed.
#[track_caller]
fn finish(gateway: &Gateway) -> Vec<Value> {
    assert!(gateway.stop().success());
    endings(&read(&gateway.sandbox, LOG))
}

#[track_caller]
fn endings(text: &str) -> Vec<Value> {
    parse(text).into_iter().filter(|line| line["event"] != "start").collect()
}

/// The lines are these, in any order.
#[track_caller]
fn assert_lines(lines: &[Value], expected: Value) {
    let mut left = lines.to_vec();
    for members in expected.as_array().unwrap() {
        let at = left.iter().position(|line| has(line, members));
        left.remove(at.unwrap_or_else(|| panic!("no line has {members}: {left:#?}")));
    }
    assert!(left.is_empty(), "there are more lines: {left:#?}");
}
