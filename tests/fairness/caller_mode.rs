//! `--mode caller`: each caller has a pool of their own.

use crate::*;

#[test]
fn each_caller_has_one_child_for_all_their_clients_from_first_use() {
    in_parallel([LEGACY, MODERN], |revision| {
        let gateway = guarded(&["--mode", "caller", "--threads", "2"], &["--revision", revision]);
        assert_eq!(gateway.sandbox.started(), [0; 0]);
        let (ann, bob) = callers(&gateway);
        let pids = [&ann, &bob].map(|caller| {
            let pids = [caller.legacy(), caller.modern(), caller.sse()].map(|c| c.child_pid());
            assert_eq!(pids, [pids[0]; 3]);
            pids[0]
        });
        assert_eq!(gateway.sandbox.started(), pids);
        assert_eq!(ann.status()["servers"][0]["mode"], "caller");
    });
}

#[test]
fn a_question_is_delivered_beside_another_callers_call() {
    let gateway = guarded(&["--mode", "caller"], &[]);
    let (ann, bob) = callers(&gateway);
    let bob = bob.legacy();
    let _slow = bob.hold("a");
    gateway.sandbox.wait_held("a");
    for client in [ann.legacy(), ann.modern()] {
        assert_eq!(
            parsed(&client.call("ask", json!({"kind": "elicitation"})))[0]["action"],
            "accept"
        );
    }
}

#[test]
fn a_callers_children_stop_after_idle_or_else_session_idle() {
    in_parallel(["--idle", "--session-idle"], |setting| {
        let gateway = guarded(&["--mode", "caller", setting, "200ms"], &[]);
        let ann = gateway.bearer(ANN).legacy();
        let first = ann.child_pid();
        wait_gone(first);
        gateway.wait_log(&format!("unused ({})", &setting[2..]));
        assert_ne!(ann.child_pid(), first);
    });
}

fn assert_personal(about: Value, sandbox: &Sandbox, name: &str) {
    assert_eq!(about["args"], json!([format!("of-{name}-{name}")]));
    assert_eq!(about["env"]["WHO"], name);
    assert_eq!(about["cwd"], sandbox.path(&format!("homes/{name}")));
}

#[test]
fn the_callers_name_goes_into_args_env_and_cwd() {
    let flags = ["--mode", "caller", "--env", "WHO=${caller}", "--cwd", "homes/${caller}"];
    let gateway = guarded(&flags, &["of-${caller}-${caller}"]);
    let (ann, bob) = callers(&gateway);
    assert_personal(ann.legacy().about(), &gateway.sandbox, "ann");
    assert_personal(bob.modern().about(), &gateway.sandbox, "bob");
}

#[test]
fn in_a_file_the_callers_name_beats_a_variable_wherever_the_mode_is_written() {
    let sandbox = with_tokens();
    let mut entry = sandbox.entry(&["of-${caller}-${caller}"]);
    (entry["cwd"], entry["env"]) = (json!("homes/${caller}"), json!({"WHO": "${caller}"}));
    entry["mode"] = json!("caller");
    sandbox.write("servers.json", json!({"mcpServers": {"a": entry}}));
    let mut command =
        sandbox.serve_command(&["--config", "servers.json", "--token-file", "tokens"]);
    command.env("caller", "everybody");
    let gateway = sandbox.launch(command).ready();
    assert_personal(gateway.at("/servers/a").bearer(BOB).legacy().about(), &sandbox, "bob");
}

#[test]
fn the_callers_name_is_refused_where_it_cannot_be_known() {
    let sandbox = Sandbox::new();
    let cases = [
        (json!({"command": "sh", "args": ["${caller}"]}), r#"${caller} needs "mode": "caller""#),
        (json!({"command": "./${caller}/x", "mode": "caller"}), "cannot be in the program's path"),
        (
            json!({"command": "sh", "args": ["${caller}"], "mode": "caller", "envelope": true}),
            "envelope",
        ),
    ];
    for (entry, message) in cases {
        sandbox.write("servers.json", json!({"mcpServers": {"a": entry}}));
        let ran = sandbox.run(&["check", "--config", "servers.json"]);
        assert_eq!(ran.code, Some(78), "{ran:?}");
        assert_contains(ran.stderr, message);
    }
}

#[test]
fn a_session_whose_callers_pool_is_evicted_is_told_once() {
    let gateway = guarded(&["--mode", "caller", "--max-children", "1"], &[]);
    let (ann, bob) = callers(&gateway);
    let (user, bystander) = (ann.legacy(), ann.legacy());
    let first = user.child_pid();
    bob.modern().assert_served();
    gateway.wait_log(r#"evicted an idle pool of caller "ann""#);
    assert_contains(&user.call("about", json!({}))["error"]["message"], "max-children");
    assert_ne!(user.child_pid(), first);
    bystander.assert_served();
}
