//! Sockets that are passed as systemd passes them.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::Child;

use super::*;

/// `command` with these as its descriptors 3 and 4. Its log is the sandbox's file `log`.
fn activate(sandbox: &Sandbox, command: &Command, [first, second]: [OwnedFd; 2]) -> Child {
    let line = r#"LISTEN_PID=$$ LISTEN_FDS=2 LISTEN_FDNAMES=a:b exec "$@" 3<&0 4<&1 </dev/null >/dev/null"#;
    let mut shell = run_as("sh", &sandbox.command(&["-c", line, "sh", STANDPIPE]));
    shell.args(command.get_args()).stdin(first).stdout(second);
    shell.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap()
}

/// Stops the gateway that has the control socket.
struct Stopper<'a>(&'a Sandbox);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&[&["stop"][..], &CONTROL].concat()).output();
    }
}

#[test]
fn passed_sockets_serve_outlive_an_upgrade_and_a_restart_and_reach_no_child() {
    let sandbox = Sandbox::new();
    let (tcp, unix) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UnixListener::bind(sandbox.path("http.sock")).unwrap(),
    );
    let ends =
        [Endpoint::tcp(tcp.local_addr().unwrap()), Endpoint::unix(sandbox.path("http.sock"))];
    let watch = r#"for fd in 3 4; do [ -S /dev/fd/$fd ] && : >leaked; done; exec "$@""#;
    let flags = ["--listen", "unix:unused.sock", "--", "sh", "-c", watch, "sh"];
    let mut command = sandbox.serve_command(&[&CONTROL[..], &flags].concat());
    command.args(sandbox.child(&[]));
    let verb = |verb| assert_eq!(sandbox.run(&[&[verb][..], &CONTROL].concat()).code, Some(0));
    for _ in 0..2 {
        // Nothing runs yet, and the connection waits.
        let early = ends[0].request("GET", "/healthz").start();
        let mut first = activate(
            &sandbox,
            &command,
            [tcp.try_clone().unwrap().into(), unix.try_clone().unwrap().into()],
        );
        let _stopper = Stopper(&sandbox);
        early.response().assert_status(200);
        let clients = ends.each_ref().map(Endpoint::legacy);
        assert!(!clients[0].about()["env"].to_string().contains("LISTEN_"));
        verb("reload");
        verb("upgrade");
        assert!(first.wait().unwrap().success());
        clients.iter().for_each(Client::assert_served);
    }
    assert!(has(&sandbox, "http.sock") && !has(&sandbox, "leaked"));
    let log = std::fs::read_to_string(sandbox.path("log")).unwrap();
    assert!(!log.contains("unused.sock") && !log.contains("WARN"), "{log}");
}

#[test]
fn a_passed_socket_that_is_no_listener_or_is_exposed_with_no_token_is_refused() {
    let tcp = |address| OwnedFd::from(TcpListener::bind(address).unwrap());
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap().into();
    for (second, status, cause) in
        [(udp, 69, "use ListenStream="), (tcp("0.0.0.0:0"), 78, "no authentication")]
    {
        let sandbox = Sandbox::new();
        let mut process = activate(
            &sandbox,
            &sandbox.serve_child_command(&CONTROL, &[]),
            [tcp("127.0.0.1:0"), second],
        );
        let _stopper = Stopper(&sandbox);
        assert_eq!(wait_for("its exit", || process.try_wait().unwrap()).code(), Some(status));
        assert_contains(std::fs::read_to_string(sandbox.path("log")).unwrap(), cause);
    }
}

#[test]
fn sockets_that_were_passed_to_another_process_are_not_looked_for() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_child_command(&[], &[]);
    command.env("LISTEN_PID", "1").env("LISTEN_FDS", "9");
    sandbox.launch(command).ready().legacy().assert_served();
}
