use super::*;

#[test]
fn calls_finish_on_the_old_child_and_the_session_goes_on_with_the_new() {
    let gateway = start(&[], &[]);
    let client = gateway.sse();
    let call = client.hold("x");
    let old = gateway.sandbox.wait_held("x").pid;
    assert_eq!(
        run(&gateway, &["restart", "scripted-child"]),
        "server \"scripted-child\": restarted\n"
    );
    assert!(is_alive(old));
    assert_ne!(gateway.legacy().child_pid(), old);
    gateway.sandbox.open("x");
    assert_eq!(text(&call.reply()), "x");
    wait_gone(old);
    wait_tools_changed(&client);
    assert_ne!(client.child_pid(), old);
}

#[test]
fn the_new_child_starts_only_when_an_idle_old_one_has_gone() {
    let gateway = start(&[], &["--linger"]);
    let old = gateway.legacy().child_pid();
    let restart = spawn(&gateway, &["restart", "scripted-child"]);
    wait_until("the new child", || gateway.sandbox.started().len() == 2);
    assert!(!is_alive(old));
    stdout_of(restart.finish());
}

#[test]
fn a_lazy_server_starts_again_at_once_only_if_it_was_running() {
    let gateway = start(&["--lazy"], &[]);
    assert_contains(run(&gateway, &["restart", "scripted-child"]), "when it is next used");
    assert!(gateway.sandbox.started().is_empty());
    gateway.legacy().assert_served();
    assert_contains(run(&gateway, &["restart", "scripted-child"]), "restarted");
    assert_eq!(gateway.sandbox.started().len(), 2);
}

#[test]
fn a_child_that_cannot_start_is_reported() {
    let gateway = start(&[], &["--fail-while", "broken"]);
    gateway.sandbox.open("broken");
    let ran = spawn(&gateway, &["restart", "scripted-child"]).finish();
    assert_eq!(ran.code, Some(69));
    assert_contains(&ran.stderr, "cannot start");
    assert_contains(&ran.stderr, "exit status 1");
}

#[test]
fn only_the_named_server_restarts_and_an_unknown_name_lists_the_names() {
    let gateway = start_two();
    let slug = gateway.status()["servers"][1]["slug"].as_str().unwrap().to_owned();
    let pids = || ["a", &slug].map(|it| gateway.at(&format!("/servers/{it}")).legacy().child_pid());
    for name in ["b c", &slug] {
        let before = pids();
        run(&gateway, &["restart", name]);
        assert!(pids()[0] == before[0] && pids()[1] != before[1]);
    }
    for verb in ["restart", "tail"] {
        let ran = spawn(&gateway, &[verb, "c"]).finish();
        assert_eq!(ran.code, Some(64));
        assert_contains(ran.stderr, r#"no server is called "c"; the servers are "a", "b c""#);
    }
}
