//! `share --sandbox`.

use super::*;

fn window(desktop: &Desktop, flags: &[&str]) -> Client {
    desktop.open(desktop.command(&[&["share"], flags, &["--", child_program()]].concat()))
}

#[test]
fn only_clients_with_the_same_sandbox_share_a_child() {
    let desktop = Desktop::new();
    let place = &desktop.sandbox;
    write_all(place, &["docs/a", "other"]);
    let free = window(&desktop, &[]);
    assert_can(&free, "read", place, &["docs/a", "other"], &[]);
    let [bare, first, second] =
        [&["--sandbox"][..], &["--sandbox-read", "docs"], &["--sandbox-read=~/docs"]]
            .map(|flags| window(&desktop, flags));
    assert_can(&bare, "read", place, &[], &["docs/a", "other"]);
    assert_can(&first, "read", place, &["docs/a"], &["other"]);
    assert_eq!(first.child_pid(), second.child_pid());
    assert_contains(desktop.run(&["status", "local"]).stdout, "--sandbox");

    let wide = window(&desktop, &["--sandbox-write", "."]);
    let log = desktop.files(".log").remove(0);
    assert_can(&wide, "read", place, &["other"], &[log.to_str().unwrap()]);
    assert_eq!(attempt(&wide, "unix", desktop.files(".control")[0].display()), None);
}

#[test]
fn with_no_daemon_the_command_is_still_confined() {
    let desktop = Desktop::new();
    let place = &desktop.sandbox;
    write_all(place, &["docs/a", "other"]);
    let before = window(&desktop, &["--sandbox-read", "docs"]);
    before.assert_served();
    desktop.run(&["stop"]);
    std::fs::remove_dir(desktop.sockets()).unwrap();
    write_all(place, &["standpipe/run", ".local/state/standpipe/run"]);
    for client in [before, window(&desktop, &["--sandbox-read", "docs"])] {
        assert_can(&client, "read", place, &["docs/a"], &["other"]);
        let home = variable(&client, "HOME");
        assert_contains(client.process().finish().stderr, "this server is not shared");
        assert!(!std::path::Path::new(&home).exists());
    }
}

#[test]
fn a_daemon_from_before_sandboxes_is_sent_nothing() {
    use std::io::{Read, Write};

    let desktop = Desktop::new();
    let place = &desktop.sandbox;
    let first = window(&desktop, &[]);
    let socket = desktop.files(".sock").remove(0);
    drop(first);
    desktop.run(&["stop"]);
    write_all(place, &["other", ".local/state/standpipe/run"]);
    let listener = std::os::unix::net::UnixListener::bind(socket).unwrap();
    let old = std::thread::spawn(move || {
        let (mut link, _) = listener.accept().unwrap();
        link.write_all(b"standpipe share 1\n").unwrap();
        link.read(&mut [0]).unwrap()
    });
    assert_can(&window(&desktop, &["--sandbox"]), "read", place, &[], &["other"]);
    assert_eq!(old.join().unwrap(), 0);
}
