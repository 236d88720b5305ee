//! `${...}` and `~`.

use crate::*;

#[test]
fn each_form_is_expanded_once() {
    let project = Project::new(&[("A", "one"), ("EMPTY", ""), ("TRICK", "~/${A}")]);
    let (home, here) = (project.real("home"), project.real(""));
    let cases = [
        ("${A}", "one"),
        ("<${env:A}${A}>", "<oneone>"),
        ("${EMPTY}", ""),
        ("${A:-x}", "one"),
        ("${A:-${UNSET}}", "one"),
        ("${UNSET:-x y}", "x y"),
        ("${UNSET:-}", ""),
        ("${EMPTY:-x}", "x"),
        ("${UNSET:-${A}}!", "one!"),
        ("${UNSET:-{\"a\":1}}", "{\"a\":1}"),
        ("${TRICK}", "~/${A}"),
        ("~", &home),
        ("~/${A}", &format!("{home}/one")),
        ("${userHome}${/}a${pathSeparator}b", &format!("{home}/a/b")),
        ("${CLAUDE_PROJECT_DIR}", &here),
        ("$${A}", "${A}"),
        ("$A ${1} ${A%.c} $$ ~x a~/", "$A ${1} ${A%.c} $$ ~x a~/"),
    ];
    let server = project.server(json!({"command": "sh", "args": cases.map(|(given, _)| given)}));
    assert_eq!(server["args"], json!(cases.map(|(_, expected)| expected)));
}

#[test]
fn a_variable_that_only_the_child_has_is_left_to_it() {
    let server = Project::new(&[("MINE", "operator")]).server(json!({
        "command": "sh", "args": ["${OWN}", "${MINE}"],
        "env": {"OWN": "x"}, "env-from-header": "X-Mine=MINE",
    }));
    assert_eq!(server["args"], json!(["${OWN}", "${MINE}"]));
}

#[test]
fn the_operators_value_never_stands_in_for_a_callers() {
    let entry = json!({
        "url": "https://mcp.test", "headers": {"A": "${MINE}"}, "env-from-header": "X-Mine=MINE",
    });
    let refusal = Project::new(&[("MINE", "operator")]).refusal("mcp.json", lone(entry));
    assert_contains(refusal, "only the child has MINE");
}

#[test]
fn one_servers_variable_is_not_there_for_the_next() {
    let file = json!({"mcpServers": {
        "a": {"command": "sh", "env": {"SECRET": "x"}},
        "b": {"command": "sh", "args": ["${SECRET}"]},
    }});
    let refusal = Project::new(&[]).refusal("mcp.json", file);
    assert_contains(refusal, r#"server "b": args: variable SECRET is not set"#);
}

#[test]
fn our_own_keys_are_expanded_too() {
    let file = json!({"standpipe": {"listen": "${PORT}"}, "servers": {
        "a": {"command": "sh", "pool": "${POOL:-2}"},
    }});
    let resolved = Project::new(&[("PORT", "9100")]).resolve("mcp.json", file, &[]);
    assert_eq!(resolved["standpipe"]["listen"], json!(["127.0.0.1:9100"]));
    assert_eq!(resolved["servers"][0]["pool"], 2);
}
