//! `user`. Those that Linux ignores need root; `.ci/checks/sandbox` runs them.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;
use crate::{attempt, in_terminal, program, serve, variable};

const NOBODY: u32 = 65534;

fn set_mode(path: &str, mode: u32) {
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
}

/// A copy of `original` that any user can run.
fn public_copy(place: &Sandbox, original: &str, name: &str) -> String {
    set_mode(&place.path(""), 0o755);
    let path = program(place, name, "");
    assert!(Command::new("cp").args([original, &path]).status().unwrap().success());
    path
}

fn shell(script: &str) -> String {
    let ran = Command::new("sh").args(["-c", script]).output().unwrap();
    String::from_utf8(ran.stdout).unwrap().trim().to_owned()
}

/// Runs `serve --stdio FLAG -- /bin/sh` as a user who is not root, and who owns `place`.
fn run_unprivileged(place: &Sandbox, flag: &str) -> Ran {
    let mut command = Command::new(public_copy(place, STANDPIPE, "standpipe"));
    command.args(["serve", "--stdio", flag, "--", "/bin/sh"]);
    command.current_dir(place.dir()).env_clear().env("HOME", place.dir());
    if rustix::process::geteuid().is_root() {
        let mut chown = Command::new("chown");
        assert!(
            chown.args(["-R", &NOBODY.to_string()]).arg(place.dir()).status().unwrap().success()
        );
        command.uid(NOBODY).gid(NOBODY);
    }
    Process::spawn(command).finish()
}

#[test]
fn only_root_can_choose_a_childs_user() {
    let ran = run_unprivileged(&Sandbox::new(), "--user=daemon");
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, "only root can run a child as \"daemon\" (user)");
}

#[test]
#[ignore = "needs root"]
fn a_child_has_its_users_ids_groups_and_home() {
    let place = with_tokens();
    set_mode(&place.path("tokens"), 0o600);
    let child = public_copy(&place, child_program(), "child");
    let client = |flags: &[&str]| {
        let command = place.serve_command(&[&["--stdio"], flags, &["--", &child]].concat());
        Client::stdio(Process::spawn(command), LEGACY, json!({}))
    };
    assert!(attempt(&serve(&place, &[]).legacy(), "read", place.path("tokens")).is_some());
    let daemon = client(&["--user", "daemon"]);
    assert_eq!(attempt(&daemon, "shell", "id").unwrap(), shell("id daemon"));
    assert_eq!(variable(&daemon, "HOME"), shell("echo ~daemon"));
    assert_eq!([variable(&daemon, "USER"), variable(&daemon, "LOGNAME")], ["daemon"; 2]);
    assert_eq!(attempt(&daemon, "read", place.path("tokens")), None);
    attempt(&daemon, "write", "/dev/stderr").unwrap();
    assert_eq!(attempt(&daemon, "signal", daemon.process().pid()), None);

    let numbered = client(&["--user", "54321:54322", "--env", "HOME=/given"]);
    assert_eq!(attempt(&numbered, "shell", "id -u; id -G").unwrap(), "54321\n54322");
    assert_eq!(variable(&numbered, "HOME"), "/given");
    for (user, cause) in [("no-such", "no such user"), ("54321", "UID:GID"), ("0:no-such", "group")]
    {
        let ran = place.run(&["serve", "--stdio", "--user", user, "--", &child]);
        assert_eq!(ran.code, Some(69));
        assert_contains(ran.stderr, cause);
    }
}

#[test]
#[ignore = "needs root, and Linux"]
fn a_callers_directory_and_a_sandboxs_home_belong_to_the_user() {
    let place = with_tokens();
    let child = public_copy(&place, child_program(), "child");
    place.write("data/other", "");
    set_mode(&place.path("data"), 0o777);
    let flags = "--token-file tokens --mode caller --user 54321:54322 --cwd data/${caller} \
                 --sandbox-write data/${caller} --";
    let gateway = place.serve(&Vec::from_iter(flags.split(' ').chain([&*child])));
    let client = gateway.bearer(ANN).legacy();
    for file in ["file".to_owned(), format!("{}/file", variable(&client, "HOME"))] {
        attempt(&client, "write", &file).unwrap();
        assert_eq!(place.dir().join("data/ann").join(file).metadata().unwrap().uid(), 54321);
    }
    assert_eq!(attempt(&client, "write", place.path("data/new")), None);

    place.write("private/other", "");
    set_mode(&place.path("private"), 0o700);
    let mut command = place.serve_command(&["--user=daemon", "--sandbox", "--", &child]);
    command.env("TMPDIR", place.path("private"));
    place.launch(command).wait_log("(TMPDIR): Permission denied");
}

#[test]
#[ignore = "needs root, and util-linux"]
fn a_child_has_neither_roots_terminal_nor_a_descriptor_that_standpipe_inherited() {
    let place = Sandbox::new();
    let child = public_copy(&place, child_program(), "child");
    for (flag, has) in [("--user=false", true), ("--user=daemon", false)] {
        let (client, _terminal) = in_terminal(&place, &[flag], &child);
        let opened = [": </dev/tty", ": <&7"].map(|it| attempt(&client, "shell", it).is_some());
        assert_eq!(opened, [has; 2], "{flag}");
    }
}

#[test]
#[ignore = "needs root, and Linux"]
fn a_secret_stays_shut_when_only_root_can_read_the_link_to_it() {
    let place = Sandbox::new();
    let child = public_copy(&place, child_program(), "child");
    let files = ["data/tokens", "data/other", "etc/other"];
    files.iter().for_each(|name| set_mode(&place.write(name, format!("ann {ANN}\n")), 0o644));
    symlink(place.path(files[0]), place.path("etc/tokens")).unwrap();
    set_mode(&place.path("data"), 0o755);
    set_mode(&place.path("etc"), 0o700);
    let flags = ["--token-file=etc/tokens", "--user=daemon", "--sandbox-read=data", "--", &child];
    let gateway = place.serve(&flags);
    let client = gateway.bearer(ANN).legacy();
    assert_eq!(files.map(|it| attempt(&client, "read", it).is_some()), [false, true, false]);
}

#[test]
#[cfg(all(target_os = "linux", not(feature = "posix")))]
fn no_child_starts_while_a_mode_that_one_could_have_set_hides_the_link_to_a_secret() {
    let place = Sandbox::new();
    place.write("data/standpipe/logins/a.json", "{}");
    place.write(".local/other", "");
    symlink(place.path("data"), place.path(".local/state")).unwrap();
    set_mode(&place.path(".local"), 0o600);
    let ran = run_unprivileged(&place, "--sandbox-read=data");
    set_mode(&place.path(".local"), 0o700);
    assert_eq!(ran.code, Some(69));
    assert_contains(ran.stderr, ".local\" hides where it leads (sandbox)");
}
