//! Sockets and other processes.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::*;

#[test]
fn a_child_reaches_no_secret_no_socket_and_no_other_process() {
    let place = with_tokens();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    place.write("open/file", "");
    // They lie where the child may write, so it is not their paths that keep it out.
    let _stream = UnixListener::bind(place.path("open/stream")).unwrap();
    let _datagram = UnixDatagram::bind(place.path("open/datagram")).unwrap();
    let name = SocketAddr::from_abstract_name(place.path("name")).unwrap();
    let _unnamed = UnixListener::bind_addr(&name).unwrap();
    let done = |flags: &[&str]| {
        let gateway = serve(&place, &[&["--token-file", "tokens"], flags].concat());
        let (client, pid) = (gateway.bearer(ANN).legacy(), gateway.process.pid());
        let attempts = [
            ("pair", "pair", String::new()),
            ("own processes", "shell", "sleep 60 & kill $!".to_owned()),
            ("tcp", "tcp", tcp.local_addr().unwrap().to_string()),
            ("udp", "udp", udp.local_addr().unwrap().to_string()),
            ("unix", "unix", place.path("open/stream")),
            ("datagram", "datagram", place.path("open/datagram")),
            ("abstract", "abstract", place.path("name")),
            ("tokens", "read", place.path("tokens")),
            ("write", "write", place.path("elsewhere")),
            ("environment", "read", format!("/proc/{pid}/environ")),
            ("arguments", "read", format!("/proc/{pid}/cmdline")),
            ("signal", "signal", pid.to_string()),
            ("limits", "shell", format!("prlimit --pid {pid} --core=0")),
        ];
        let done = attempts.iter().filter(|(_, what, it)| attempt(&client, what, it).is_some());
        done.map(|(name, ..)| *name).collect::<Vec<_>>()
    };
    assert_eq!(done(&[]).len(), 13);
    assert_eq!(done(&["--sandbox-write", "open"]), ["pair", "own processes"]);
    let with_network = ["pair", "own processes", "tcp", "udp"];
    assert_eq!(done(&["--sandbox-write", "open", "--sandbox-network"]), with_network);
    assert_eq!(done(&["--sandbox-read", "/"]), ["pair", "own processes"]);
    assert_eq!(done(&["--sandbox-read", "/proc"]), ["pair", "own processes", "arguments"]);
}

/// The `errno` that a call in Perl leaves in a process of the child's, or 0.
fn errno(client: &Client, setup: &str, call: &str) -> i32 {
    let script = format!("perl -e '{setup}; $! = 0; {call}; print $! + 0'");
    attempt(client, "shell", script).unwrap().parse().unwrap()
}

#[test]
fn a_child_traces_no_process() {
    let place = Sandbox::new();
    let mut sleep = std::process::Command::new("sleep");
    sleep.arg("600");
    let other = Process::spawn(sleep);
    let errors = |flag: &str| {
        let gateway = serve(&place, &[flag]);
        // The first lasts until its parent has closed the pipe.
        let own = "pipe R, W; $pid = fork or close(W), <R>, exit".to_owned();
        let seize = format!("syscall {}, {}, $pid, 0, 0", libc::SYS_ptrace, libc::PTRACE_SEIZE);
        [own, format!("$pid = {}", other.pid())].map(|it| errno(&gateway.legacy(), &it, &seize))
    };
    // Yama may keep even a free child from the second.
    assert_eq!(errors("--sandbox=false")[0], 0);
    assert_eq!(errors("--sandbox"), [libc::EPERM; 2]);
}

#[test]
fn a_process_changes_its_priority_and_limits_only_without_naming_its_id() {
    let gateway = serve(&Sandbox::new(), &["--sandbox"]);
    let client = gateway.legacy();
    let errors = ["0", "$$"].map(|who| errno(&client, "", &format!("setpriority 0, {who}, 19")));
    assert_eq!(errors, [0, libc::EPERM]);
    let limits = ["ulimit -c 0", "prlimit --pid $$ --core=0"];
    assert_eq!(limits.map(|it| attempt(&client, "shell", it).is_some()), [true, false]);
}

#[test]
fn a_child_opens_standpipes_terminal_only_if_it_is_listed_and_never_types_into_it() {
    let place = Sandbox::new();
    let error = |flag: &str| {
        let (client, _terminal) = in_terminal(&place, &[flag], child_program());
        let open = "open(T, q(+<), q(/dev/tty)) or print($! + 0), exit";
        errno(&client, open, &format!("ioctl T, {}, $key = q(x)", libc::TIOCSTI))
    };
    // Newer kernels keep this for root, and say so with another error.
    assert!([0, libc::EIO].contains(&error("--sandbox=false")));
    assert_eq!(error("--sandbox"), libc::EACCES);
    assert_eq!(error("--sandbox-write=/dev/tty"), libc::EPERM);
}

#[test]
fn a_child_has_no_capability_and_no_descriptor_that_standpipe_inherited() {
    let place = Sandbox::new();
    place.write("inherited", "text");
    let client = |flag: &str| {
        let inner = place.serve_command(&["--stdio", flag, "--", child_program()]);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", r#"exec "$@" 7<inherited"#, "sh", STANDPIPE]).args(inner.get_args());
        shell.current_dir(place.dir()).env_clear().env("HOME", place.dir());
        Client::stdio(Process::spawn(shell), LEGACY, json!({}))
    };
    assert_eq!(attempt(&client("--sandbox=false"), "shell", "cat <&7").unwrap(), "text");
    let confined = client("--sandbox");
    assert_eq!(attempt(&confined, "shell", "cat <&7"), None);
    let status = attempt(&confined, "read", "/proc/self/status").unwrap();
    for line in ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert_contains(&status, line);
    }
}

#[test]
fn the_childs_variables_do_not_act_on_the_process_that_confines_it() {
    // The loader complains of a library that it cannot find, once for each program that it starts.
    let place = Sandbox::new();
    let flags = ["--sandbox", "--env", "LD_PRELOAD=/no/such/library.so"];
    let gateway = serve(&place, &flags);
    let client = gateway.legacy();
    client.call("stderr", json!({"text": "the last line"}));
    gateway.wait_log("the last line");
    assert_eq!(gateway.process.log_lines("/no/such/library.so").len(), 1);
    let names = given_variables(&client.about());
    assert_eq!(Vec::from_iter(names.keys()), ["HOME", "LD_PRELOAD", "PATH", "TMPDIR"]);
}

#[test]
fn an_envelopes_child_is_confined() {
    let place = Sandbox::new();
    write_all(&place, &["listed", "other"]);
    let script = r#"read -r _ || exit; printf 'HTTP/1.1 200 OK\n\n'; grep -l text listed other; :"#;
    for (flag, expected) in
        [("--sandbox=false", "listed\nother\n"), ("--sandbox-read=listed", "listed\n")]
    {
        let gateway = place.serve(&["--envelope", flag, "--", "sh", "-c", script]);
        assert_eq!(gateway.get("/").text(), expected);
    }
}
