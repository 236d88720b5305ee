use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, test_kill_process, waitid};

use super::*;

/// Runs its arguments in a new session. macOS has no `setsid` program.
const SETSID: &str = "perl -MPOSIX -e 'setsid; exec @ARGV' --";

/// A script that starts a daemon, which gives its pid and ends at TERM. It runs no other program,
/// since a tag that is a variable cannot be read in the middle of an `exec`.
const PLAIN_DAEMON: &str = r#"perl -MPOSIX -e 'setsid; $| = 1; print "$$\n"; sleep 600' & wait"#;

/// `Processes` reaps and kills every child of its process, so each test gets a process of its
/// own: the test binary runs again, for that test alone.
fn alone(test: impl FnOnce()) {
    const MARK: &str = "STANDPIPE_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1");
    let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(report.contains(" 1 passed;"), "{report}");
}

/// The warden cannot be started, and everything else must work all the same.
fn processes() -> Processes {
    Processes::with_warden(|| Ok(Path::new("/nonexistent"))).unwrap()
}

fn shell(script: &str) -> Launch {
    let env = vec![("PATH".into(), std::env::var_os("PATH").unwrap())];
    Launch {
        program: "sh".into(),
        args: vec!["-c".into(), script.into()],
        env,
        ..Launch::default()
    }
}

fn output(pipes: Pipes) -> BufReader<File> {
    rustix::io::ioctl_fionbio(&pipes.stdout, false).unwrap();
    BufReader::new(pipes.stdout.into())
}

fn line(output: &mut impl BufRead) -> String {
    output.lines().next().unwrap().unwrap()
}

fn until<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::park_timeout(Duration::from_millis(2));
    }
}

fn next_exit(processes: &mut Processes) -> (u64, String) {
    let (id, exit) = until(|| processes.reap().pop());
    (id, exit.to_string())
}

/// A zombie counts where orphans are ours to reap. Elsewhere it waits for an `init` that may never.
fn exists(pid: &str) -> bool {
    let state = || Command::new("ps").args(["-o", "state=", "-p", pid]).output().unwrap().stdout;
    test_kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok()
        && (sys::adopt_orphans().unwrap() || !state().contains(&b'Z'))
}

#[test]
fn a_child_gets_its_own_group_directory_and_variables_and_no_others() {
    alone(|| {
        let mut processes = processes();
        let mut launch = shell(r#"echo "$PWD $A $B ${STANDPIPE_TEST_ALONE-unset}"; exit 3"#);
        launch.cwd = Some("/".into());
        launch.env.extend([("A".into(), "a".into()), ("B".into(), "b".into())]);
        let pipes = processes.spawn(7, &launch, &[("B".into(), "extra".into())]).unwrap();
        let pid = Pid::from_raw(pipes.pid as i32);
        assert_eq!(rustix::process::getpgid(pid).ok(), pid);
        for end in [&pipes.stdin, &pipes.stdout, &pipes.stderr] {
            assert!(rustix::fs::fcntl_getfl(end).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
            assert_eq!(rustix::io::fcntl_getfd(end), Ok(rustix::io::FdFlags::CLOEXEC));
        }
        assert_eq!(line(&mut output(pipes)), "/ a extra unset");
        assert_eq!(next_exit(&mut processes), (7, "exit status 3".into()));
        processes.tick(Instant::now());
        assert!(processes.is_empty());
    });
}

#[test]
fn a_callers_directory_is_made_for_them_alone() {
    alone(|| {
        let root = tempfile::tempdir().unwrap();
        let mut launch = shell("echo $PWD");
        let cwd = root.path().canonicalize().unwrap().join("homes/ann");
        launch.cwd = Some(cwd.clone());
        let mut processes = processes();
        assert!(processes.spawn(1, &launch, &[]).is_err());
        launch.makes_cwd = true;
        for id in [1, 2] {
            let said = line(&mut output(processes.spawn(id, &launch, &[]).unwrap()));
            assert_eq!(Path::new(&said), cwd);
            for made in cwd.ancestors().take(2) {
                assert_eq!(made.metadata().unwrap().permissions().mode() & 0o7777, 0o700);
            }
        }
        launch.cwd = Some("/dev/null/ann".into());
        let error = processes.spawn(3, &launch, &[]).err().unwrap().to_string();
        assert!(error.starts_with(r#"cannot make directory "/dev/null/ann" (cwd)"#), "{error}");
    });
}

#[test]
fn stopping_goes_from_waiting_to_term_to_kill() {
    alone(|| {
        let mut processes = processes();
        processes.warden.stop();
        let script = "trap 'echo term' TERM; echo up; while :; do sleep 1 & wait; done";
        let mut output = output(processes.spawn(1, &shell(script), &[]).unwrap());
        assert_eq!(line(&mut output), "up");
        let start = Instant::now();
        processes.stop(1, start);
        processes.stop(1, start + GRACE / 2);
        assert_eq!(processes.tick(start + GRACE / 2), Some(start + GRACE));
        assert_eq!(processes.tick(start + GRACE), Some(start + GRACE * 2));
        assert!(!processes.has_leftovers(), "its own group is not signalled twice");
        assert_eq!(line(&mut output), "term");
        processes.tick(start + GRACE * 2);
        assert_eq!(next_exit(&mut processes), (1, "signal 9".into()));
    });
}

#[test]
fn a_grandchild_does_not_outlive_the_child_or_hold_its_pipe() {
    alone(|| {
        let mut processes = processes();
        let mut output = output(processes.spawn(1, &shell("sleep 600 & echo $!"), &[]).unwrap());
        let grandchild = line(&mut output);
        assert_eq!(next_exit(&mut processes), (1, "exit status 0".into()));
        until(|| (processes.reap().is_empty() && !exists(&grandchild)).then_some(()));
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
    });
}

/// Starts a child with a daemon that reports TERM and outlives it. Gives the daemon's pid.
fn with_daemon(processes: &mut Processes, id: u64) -> (String, BufReader<File>) {
    let daemon = r#"trap "echo term" TERM; echo $$; while :; do sleep 1 & wait; done"#;
    let script =
        format!("trap : TERM; ({SETSID} sh -c '{daemon}' &); while :; do sleep 1 & wait; done");
    let mut output = output(processes.spawn(id, &shell(&script), &[]).unwrap());
    (line(&mut output), output)
}

#[test]
fn a_daemon_gets_term_and_kill_when_its_child_does() {
    alone(|| {
        let mut processes = processes();
        let (daemon, mut output) = with_daemon(&mut processes, 1);
        let start = Instant::now();
        processes.stop(1, start);
        processes.tick(start + GRACE);
        assert_eq!(line(&mut output), "term");
        processes.tick(start + GRACE * 100);
        assert_eq!(next_exit(&mut processes), (1, "signal 9".into()));
        until(|| (processes.reap().is_empty() && !exists(&daemon)).then_some(()));
    });
}

#[test]
fn the_daemon_of_a_dead_child_is_waited_for_unless_everything_is_killed() {
    alone(|| {
        let mut processes = processes();
        let (daemon, mut output) = with_daemon(&mut processes, 1);
        processes.kill(1);
        next_exit(&mut processes);
        let start = Instant::now();
        processes.tick(start);
        assert_eq!(line(&mut output), "term");
        assert!(!processes.is_empty());
        processes.kill_all();
        processes.tick(start + GRACE / 2);
        assert!(processes.is_empty());
        until(|| (processes.reap().is_empty() && !exists(&daemon)).then_some(()));
    });
}

#[test]
fn a_daemon_that_ends_at_term_is_not_waited_for_until_kill() {
    alone(|| {
        let mut processes = processes();
        let daemon = line(&mut output(processes.spawn(1, &shell(PLAIN_DAEMON), &[]).unwrap()));
        processes.kill(1);
        next_exit(&mut processes);
        let start = Instant::now();
        processes.tick(start);
        assert!(!processes.is_empty());
        until(|| (processes.reap().is_empty() && !exists(&daemon)).then_some(()));
        processes.tick(start + GRACE * 3 / 4);
        assert!(processes.is_empty());
    });
}

#[test]
fn a_paused_child_is_not_taken_for_dead_and_hides_no_exit() {
    alone(|| {
        let mut processes = processes();
        let mut run_until = |id, script, state| {
            let pid = processes.spawn(id, &shell(script), &[]).unwrap().pid;
            let pid = Pid::from_raw(pid as i32).unwrap();
            waitid(WaitId::Pid(pid), state | WaitIdOptions::NOWAIT).unwrap();
            pid
        };
        // Linux reports the oldest child first, and macOS the youngest.
        let paused = run_until(1, "kill -STOP $$; exit 4", WaitIdOptions::STOPPED);
        run_until(2, "exit 3", WaitIdOptions::EXITED);
        run_until(3, "kill -STOP $$", WaitIdOptions::STOPPED);
        assert_eq!(processes.reap(), [(2, Exit { code: Some(3), signal: None })]);
        kill_process(paused, Signal::CONT).unwrap();
        assert_eq!(next_exit(&mut processes), (1, "exit status 4".into()));
    });
}

#[test]
fn more_exits_than_one_call_reaps_are_all_reaped() {
    alone(|| {
        let mut processes = processes();
        processes.warden.stop();
        let launch = Launch { program: "true".into(), ..shell("") };
        for id in 0..=REAPS_PER_CALL as u64 {
            let pid = processes.spawn(id, &launch, &[]).unwrap().pid;
            let child = WaitId::Pid(Pid::from_raw(pid as i32).unwrap());
            waitid(child, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        }
        assert_eq!(processes.reap().len(), REAPS_PER_CALL);
        let now = Instant::now();
        assert!(processes.has_more_to_reap() && processes.tick(now) == Some(now));
        assert_eq!(processes.reap().len(), 1);
        assert!(!processes.has_more_to_reap());
    });
}

#[test]
fn the_end_takes_a_daemon_but_spares_a_child_that_came_with_the_process() {
    alone(|| {
        let mut inherited = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let mut processes = processes();
        let daemon = line(&mut output(processes.spawn(1, &shell(PLAIN_DAEMON), &[]).unwrap()));
        drop(processes);
        if !sys::adopt_orphans().unwrap() {
            // Only a parent can wait for the very end of a process.
            until(|| (!exists(&daemon)).then_some(()));
        }
        assert!(!exists(&daemon));
        assert!(inherited.wait().unwrap().success());
    });
}

#[test]
fn a_script_that_cannot_start_is_explained() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let script = directory.path().join("server");
        let launch = Launch { program: script.clone().into(), ..Launch::default() };
        let mut processes = processes();
        // The C library of macOS gives such a file to the shell.
        let bare = (std::env::consts::OS != "macos").then_some(("echo hi\n", "no #! line"));
        for (text, expected) in [("#!/bin/sh\r\n", "line endings")].into_iter().chain(bare) {
            std::fs::write(&script, text).unwrap();
            rustix::fs::chmod(&script, rustix::fs::Mode::RWXU).unwrap();
            let error = processes.spawn(1, &launch, &[]).err().unwrap().to_string();
            assert!(error.contains("server\"") && error.contains(expected), "{error}");
            assert!(processes.is_empty());
        }
    });
}
