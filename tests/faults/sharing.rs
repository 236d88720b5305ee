//! `share` on a disk that is full or read-only, beside another user, and in a terminal that closes.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::geteuid;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::*;

/// A mount namespace in which the sandbox's `disk` is a small tmpfs.
struct Disk {
    holder: Process,
    path: String,
}

impl Disk {
    /// `spoil` is a script, which is given the tmpfs as `$0`.
    fn new(desktop: &Desktop, spoil: &str) -> Disk {
        let path = desktop.project("disk").to_str().unwrap().to_owned();
        let mount = r#"mount -t tmpfs -o size=64k,nr_inodes=32,mode=700 none "$0""#;
        let mut unshare = Command::new("unshare");
        unshare.arg("--mount").args((!geteuid().is_root()).then_some("--map-root-user"));
        let script = format!("{mount} && {spoil} && echo spoilt >&2 && exec cat");
        unshare.args(["sh", "-c", &script, &path]);
        let holder = Process::spawn(unshare);
        holder.wait_log("spoilt");
        Disk { holder, path }
    }

    /// A window in which these variables name the tmpfs.
    fn window(&self, desktop: &Desktop, variables: &[&str]) -> Client {
        let mut share = desktop.share(&["--idle", "1ms"], &[]);
        share.envs(variables.iter().map(|name| (name, &self.path)));
        let target = self.holder.pid().to_string();
        let mut nsenter = vec!["nsenter", "--target", &target, "--mount"];
        if !geteuid().is_root() {
            nsenter.extend(["--user", "--preserve-credentials"]);
        }
        desktop.open(wrapped(&nsenter, &share))
    }
}

#[test]
#[ignore = "needs util-linux, and root or user namespaces"]
fn on_a_full_or_read_only_disk_clients_share_if_a_socket_can_be_made_and_are_served_if_not() {
    let no_bytes = r#"! cat /dev/zero > "$0/all""#;
    let no_files = r#"! (cd "$0" && touch $(seq 32))"#;
    let read_only = r#"mount -o remount,bind,ro "$0""#;
    let cases = [(no_bytes, None), (no_files, Some("No space")), (read_only, Some("Read-only"))];
    in_parallel(cases, |(spoil, refusal)| {
        let desktop = Desktop::new();
        let disk = Disk::new(&desktop, spoil);
        let home = ["HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"];
        let all = [&home[..], &["XDG_RUNTIME_DIR"]].concat();
        for (variables, refusal) in [(&home[..], None), (&all, refusal)] {
            let [a, b] = [(); 2].map(|()| disk.window(&desktop, variables));
            assert_eq!(a.tool_names(), b.tool_names());
            assert_eq!(a.child_pid() == b.child_pid(), refusal.is_none(), "{spoil} {variables:?}");
            if let Some(cause) = refusal {
                assert_contains(a.process().wait_log("this server is not shared"), cause);
            }
            drop((a, b));
            desktop.sandbox.started().into_iter().for_each(wait_gone);
        }
    });
}

/// The files' modes stop every other user sooner.
#[test]
#[ignore = "needs root, with the right to become another user"]
fn not_even_root_is_greeted_at_another_users_socket() {
    const NOBODY: u32 = 65534;
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can be two users");
    }
    let desktop = Desktop::new();
    let home = desktop.sandbox.dir();
    // The build directory may be closed to that user.
    let bin = desktop.project("bin");
    let copied = Command::new("cp").args([STANDPIPE, child_program()]).arg(&bin).status();
    assert!(copied.unwrap().success());
    std::os::unix::fs::chown(home, Some(NOBODY), Some(NOBODY)).unwrap();
    let mut share = Command::new(bin.join("standpipe"));
    share.args(["share", "--idle", "1ms", "--", "bin/scripted-child", "--dir", "."]);
    share.env_clear().envs([("HOME", home), ("XDG_RUNTIME_DIR", home)]);
    share.current_dir(home).uid(NOBODY).gid(NOBODY);
    let window = desktop.open(share);

    let mut first_byte = [0];
    let mut socket = UnixStream::connect(&desktop.files(".sock")[0]).unwrap();
    assert_eq!(socket.read(&mut first_byte).unwrap(), 0);
    let log = || std::fs::read_to_string(&desktop.files(".log")[0]).unwrap();
    wait_until("the refusal in the log", || log().contains("refused a connection from user 0"));
    window.assert_served();
}

#[test]
#[ignore = "needs util-linux"]
fn closing_the_terminal_that_started_the_daemon_harms_no_other() {
    let desktop = Desktop::new();
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    fcntl_setfd(&terminal, FdFlags::CLOEXEC).unwrap();
    grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
    let name = ptsname(&terminal, []).unwrap().into_string().unwrap();
    // The first terminal that a session's leader opens controls the session.
    let in_terminal = ["setsid", "--wait", "sh", "-c", r#"exec "$@" 2<>"$0""#, &name];
    let share = || desktop.share(&["--idle", "1ms"], &[]);
    let first = desktop.open(wrapped(&in_terminal, &share()));
    let second = desktop.open(share());
    let (child, daemon) = (first.child_pid(), desktop.daemon());
    let (_lost, kept) = (first.hold("a"), second.hold("b"));
    assert_eq!(["a", "b"].map(|gate| desktop.sandbox.wait_held(gate).pid), [child; 2]);

    drop(terminal);
    assert_eq!(first.read(), None);
    desktop.sandbox.wait_received("notifications/cancelled", 1);
    desktop.sandbox.open("b");
    assert_eq!((text(&kept.reply()), desktop.daemon()), ("b".into(), daemon));
    second.process().finish();
    [child, daemon].into_iter().for_each(wait_gone);
    assert!(desktop.files("").is_empty());
}
