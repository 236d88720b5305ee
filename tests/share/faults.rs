//! A machine on which something is wrong. The client gets a working server all the same.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use crate::support::*;

/// The user that a test which is run by root gives things to.
const NOBODY: u32 = 65534;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Asserts that `share` has become the server, and has said why.
#[track_caller]
fn assert_direct(client: &Client, cause: &str) {
    assert_eq!(client.child_pid(), client.process().pid());
    assert_contains(client.process().wait_log("this server is not shared"), cause);
}

/// The path of the daemon's socket, with no daemon.
fn socket_of(desktop: &Desktop) -> PathBuf {
    let _window = desktop.window(&[], &[]);
    let socket = desktop.files(".sock").remove(0);
    desktop.run(&["stop"]);
    socket
}

/// `share` with only the runtime directory for its socket.
fn homeless(desktop: &Desktop) -> Client {
    let mut command = desktop.share(&[], &[]);
    command
        .env("XDG_STATE_HOME", desktop.sandbox.dir())
        .env("HOME", desktop.sandbox.write("no home", ""));
    desktop.open(command)
}

#[test]
fn whatever_lies_in_the_sockets_place_is_replaced() {
    let desktop = Desktop::new();
    let socket = socket_of(&desktop);
    for is_socket in [true, false] {
        match is_socket {
            true => drop(UnixListener::bind(&socket).unwrap()),
            false => fs::write(&socket, "junk").unwrap(),
        }
        // A process that another test is starting has a copy of the listener for a moment.
        wait_until("the socket to close", || UnixStream::connect(&socket).is_err());
        let [a, b] = [(); 2].map(|()| desktop.window(&[], &[]));
        assert_eq!(a.child_pid(), b.child_pid());
        desktop.run(&["stop"]);
    }
}

#[test]
fn only_the_user_can_enter_the_directory_or_connect() {
    let desktop = Desktop::new();
    fs::create_dir_all(desktop.sockets()).unwrap();
    fs::set_permissions(desktop.sockets(), Permissions::from_mode(0o777)).unwrap();
    let _window = desktop.window(&[], &[]);
    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&desktop.sockets()), 0o700);
    assert_eq!(desktop.files("").iter().map(mode).collect::<Vec<_>>(), [0o600; 3]);
}

#[test]
fn a_directory_that_is_a_link_or_another_users_is_left_alone() {
    let desktop = Desktop::new();
    fs::create_dir(desktop.sockets().parent().unwrap()).unwrap();
    symlink(desktop.project("elsewhere"), desktop.sockets()).unwrap();
    assert_direct(&homeless(&desktop), "it is a link, or belongs to another user");
    if is_root() {
        fs::remove_file(desktop.sockets())
            .and_then(|()| fs::create_dir(desktop.sockets()))
            .unwrap();
        chown(desktop.sockets(), Some(NOBODY), None).unwrap();
        assert_direct(&homeless(&desktop), "belongs to another user");
    }
    assert_eq!(desktop.files(""), [] as [PathBuf; 0]);
}

#[test]
fn a_path_that_is_too_long_leads_to_the_next_directory_and_then_to_no_daemon() {
    let desktop = Desktop::new();
    let long = desktop.project(&"long".repeat(30));
    let window = |home| {
        let mut command = desktop.share(&[], &[]);
        command.env("XDG_RUNTIME_DIR", &long).env("HOME", &long).env("XDG_STATE_HOME", home);
        desktop.open(command)
    };
    let [a, b] = [(); 2].map(|()| window(desktop.sandbox.dir()));
    assert_eq!(a.child_pid(), b.child_pid());
    assert_direct(&window(&long), "bytes long");
}

#[test]
fn a_home_in_which_nothing_can_be_made_costs_only_the_stored_lists() {
    let desktop = Desktop::new();
    let [a, b] = [(); 2].map(|()| homeless(&desktop));
    assert_eq!(a.tool_names(), b.tool_names());
    assert_eq!(a.child_pid(), b.child_pid());
}

#[test]
fn a_daemon_of_another_version_or_one_that_is_stuck_is_sent_nothing() {
    let cases = [("standpipe share 1\n", "another version"), ("", "did not answer")];
    in_parallel(cases, |(greeting, cause)| {
        let desktop = Desktop::new();
        let window = homeless(&desktop);
        let socket = desktop.files(".sock").remove(0);
        desktop.run(&["stop"]);
        drop(window);
        let listener = UnixListener::bind(socket).unwrap();
        let other = std::thread::spawn(move || {
            let (mut sent, mut got) = (Vec::new(), listener.accept().unwrap().0);
            got.write_all(greeting.as_bytes()).unwrap();
            drop(listener);
            got.read_to_end(&mut sent).map(|_| sent).unwrap()
        });
        let mut command = desktop.share(&[], &[]);
        command.env("HOME", desktop.sandbox.path("no home"));
        assert_direct(&desktop.open(command), cause);
        assert_eq!(other.join().unwrap(), b"");
    });
}

#[test]
fn a_project_that_is_deleted_before_or_after_the_client_starts_still_has_a_server() {
    let desktop = Desktop::new();
    let project = desktop.project("a");
    let mut command = desktop.share(&[], &[]);
    command.current_dir(&project);
    let window = desktop.open(command);
    fs::remove_dir(&project).unwrap();
    window.call("crash", json!({}));
    let cwd = PathBuf::from(window.about()["cwd"].as_str().unwrap());
    assert_eq!((cwd.parent(), cwd.read_dir().unwrap().count()), (Some(&*desktop.sockets()), 0));

    let mut command = std::process::Command::new("sh");
    command.args(["-c", "rmdir \"$PWD\" && exec \"$@\"", "sh", STANDPIPE, "share", "--"]);
    command.args(desktop.sandbox.child(&[])).current_dir(desktop.project("b"));
    command.env_clear().env("PATH", "/bin:/usr/bin");
    command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, desktop.sandbox.dir())));
    desktop.open(command).assert_served();
}
