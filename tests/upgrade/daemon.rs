//! The daemon behind `share`.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use super::*;

fn window(desktop: &Desktop, revision: &str) -> Client {
    let process = Process::spawn(by_link(&desktop.sandbox, &desktop.share(&[], &[])));
    Client::stdio(process, revision, json!({"elicitation": {}}))
}

#[track_caller]
fn upgrade(desktop: &Desktop) {
    let ran = desktop.run(&["upgrade"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[test]
fn idle_clients_move_at_once_with_their_subscriptions_and_busy_ones_after_their_calls() {
    let (desktop, uri) = (Desktop::new(), "test://scripted/readme");
    let (idle, busy) = (window(&desktop, LEGACY), window(&desktop, LEGACY));
    let (old, old_child) = (desktop.daemon(), idle.child_pid());
    idle.listen(&[uri]);
    let call = busy.hold("a");
    desktop.sandbox.wait_held("a");
    install(&desktop.sandbox, &script(&desktop.sandbox, ""));
    upgrade(&desktop);
    assert!(has(&desktop.sandbox, "ran"));

    desktop.sandbox.wait_received("resources/subscribe", 2);
    let new_child = idle.child_pid();
    assert_ne!(new_child, old_child);
    assert_eq!(busy.child_pid(), old_child);
    // Only the new daemon has anything to hand over.
    upgrade(&desktop);
    desktop.sandbox.open("a");
    assert_eq!(text(&call.reply()), "a");
    [old, old_child, new_child].into_iter().for_each(wait_gone);
    assert_eq!(busy.child_pid(), idle.child_pid());
    assert_eq!(idle.about()["subscribed"], json!([uri]));
    assert_eq!((desktop.files(".sock").len(), desktop.files(".log").len()), (1, 1));
    assert_eq!([idle, busy].map(|it| it.process().finish().stdout), ["", ""]);
}

#[test]
fn a_client_whose_call_waits_for_its_answer_stays_until_it_has_retried() {
    let desktop = Desktop::new();
    let (client, other) = (window(&desktop, MODERN), window(&desktop, LEGACY));
    let params = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
    let (reply, old, other_child) =
        (client.request("tools/call", params.clone()), desktop.daemon(), other.child_pid());
    assert_eq!(reply["result"]["resultType"], "input_required", "{reply}");
    upgrade(&desktop);
    wait_until("the other client to move", || other.child_pid() != other_child);
    let reply = client.request("tools/call", retry_params(params, &reply));
    assert_eq!(parsed(&reply)[0]["action"], "accept");
    wait_gone(old);
    client.assert_served();
}

#[test]
fn no_call_fails_while_clients_move() {
    let desktop = Desktop::new();
    let clients = [LEGACY, MODERN].map(|revision| window(&desktop, revision));
    clients.iter().for_each(Client::assert_served);
    std::thread::scope(|scope| {
        let upgrades = scope.spawn(|| {
            for _ in 0..3 {
                let old = desktop.daemon();
                upgrade(&desktop);
                wait_gone(old);
            }
        });
        while !upgrades.is_finished() {
            clients.iter().for_each(Client::assert_served);
        }
    });
}

#[test]
fn a_daemon_whose_successor_fails_keeps_its_clients_and_its_socket() {
    let desktop = Desktop::new();
    assert_contains(desktop.run(&["upgrade"]).stderr, "no daemon is running");
    let client = window(&desktop, LEGACY);
    let child = client.child_pid();
    install(&desktop.sandbox, &script(&desktop.sandbox, "exit 3"));
    let ran = desktop.run(&["upgrade"]);
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, "exit status 3");
    assert_eq!(client.child_pid(), child);
    desktop.window(&[], &[]).assert_served();
    assert_eq!(desktop.daemons().len(), 1);
}

#[test]
fn a_daemon_that_an_old_share_starts_is_upgraded_to_the_program_behind_the_link() {
    let desktop = Desktop::new();
    let other = desktop.window(&[], &[]);
    let (client, first) = (window(&desktop, LEGACY), desktop.daemon());
    other.process().finish();
    install(&desktop.sandbox, &script(&desktop.sandbox, ""));
    signal(first, Signal::KILL);
    wait_gone(first);
    wait_until("the next daemon", || {
        client.call("echo", json!({"text": ""}))["result"].is_object()
    });
    assert!(!has(&desktop.sandbox, "ran"));
    upgrade(&desktop);
    assert!(has(&desktop.sandbox, "ran"));
    client.assert_served();
}

/// Where a process cannot run its own image again, a released `share` starts the new binary.
#[test]
fn a_daemon_that_is_told_no_greeting_gives_the_first() {
    let desktop = Desktop::new();
    std::fs::create_dir_all(desktop.sockets()).unwrap();
    let socket = desktop.sockets().join("0123456789.sock");
    let mut daemon = desktop.command(&["daemon"]);
    daemon.stdin(OwnedFd::from(UnixListener::bind(&socket).unwrap()));
    assert!(daemon.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    let (link, mut greeting) = (UnixStream::connect(socket).unwrap(), String::new());
    link.set_read_timeout(Some(DEADLINE)).unwrap();
    BufReader::new(link).read_line(&mut greeting).unwrap();
    assert_eq!(greeting, "standpipe share 1\n");
}

#[test]
#[ignore = "needs STANDPIPE_RELEASED, the path of a build that has no upgrade"]
fn a_daemon_and_shares_from_before_upgrade_existed_come_over() {
    let (desktop, released) = (Desktop::new(), std::env::var("STANDPIPE_RELEASED").unwrap());
    let open = || desktop.open(run_as(&released, &desktop.share(&[], &[])));
    let (busy, idle) = (open(), open());
    for _ in 0..2 {
        let old = desktop.daemon();
        let call = busy.hold("a");
        wait_until("the call", || desktop.daemons()[0]["servers"][0]["in_flight"] == 1);
        let verb = Process::spawn(desktop.command(&["upgrade"]));
        busy.assert_served();
        desktop.sandbox.open("a");
        assert_eq!(text(&call.reply()), "a");
        assert_eq!(verb.finish().code, Some(0));
        wait_gone(old);
        desktop.sandbox.close("a");
        assert!(command_line(desktop.daemon()).starts_with(STANDPIPE));
        assert_eq!(busy.child_pid(), idle.child_pid());
    }
}
