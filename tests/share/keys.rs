//! Which clients get the same child, and what that child is told.

use std::process::Command;

use crate::support::*;

type Change = fn(&Desktop, &mut Command);

/// Whether a client that is started with this change gets the child of one that is not.
fn shares(flags: &[&str], change: Change) -> bool {
    let desktop = Desktop::new();
    let first = desktop.window(flags, &[]);
    let mut command = desktop.share(flags, &[]);
    change(&desktop, &mut command);
    first.child_pid() == desktop.open(command).child_pid()
}

#[test]
fn each_scope_shares_between_the_clients_that_it_says() {
    let cases: [(&str, Change, [bool; 3]); 7] = [
        ("nothing", |_, _| {}, [true, true, false]),
        ("an argument", |_, command| _ = command.arg("more"), [false, false, false]),
        ("a variable", |_, command| _ = command.env("API_KEY", "k"), [false, false, false]),
        ("an empty one", |_, command| _ = command.env("API_KEY", ""), [false, false, false]),
        ("the terminal", |_, command| _ = command.env("TERM", "foot"), [true, true, false]),
        ("the window", |_, command| _ = command.env("TMUX_PANE", "%2"), [true, true, false]),
        (
            "the directory",
            |desktop, command| _ = command.current_dir(desktop.project("b")).env("PWD", "/b"),
            [false, true, false],
        ),
    ];
    in_parallel(cases, |(what, change, expected)| {
        let found = ["project", "user", "session"].map(|it| shares(&["--scope", it], change));
        assert_eq!(found, expected, "{what} differs");
    });
}

#[test]
fn what_a_window_adds_to_path_keeps_clients_apart_only_if_it_leads_elsewhere() {
    let desktop = Desktop::new();
    let shells = desktop.project("fnm_multishells");
    let window = |shell: &str, node: &str| {
        std::os::unix::fs::symlink(desktop.project(node), shells.join(shell)).unwrap();
        let mut command = desktop.share(&[], &[]);
        command.env("PATH", format!("/tmp/codex-arg0{shell}:{}/{shell}::/bin", shells.display()));
        desktop.open(command)
    };
    let (a, b, other) = (window("1", "v22"), window("2", "v22"), window("3", "v24"));
    assert_eq!(a.child_pid(), b.child_pid());
    assert_eq!(other.about()["env"]["PATH"], format!("{}::/bin", desktop.sandbox.path("v24")));
}

#[test]
fn an_ignored_variable_is_the_first_clients_and_reaches_only_those_who_ignore_it_too() {
    let desktop = Desktop::new();
    let window = |flags: &[&str], run: Option<&str>| {
        let mut command = desktop.share(flags, &[]);
        command.envs(run.map(|run| ("RUN_ID", run)));
        desktop.open(command)
    };
    let ignoring = ["--ignore-env", "RUN_*"];
    let (first, second) = (window(&ignoring, Some("1")), window(&ignoring, Some("2")));
    assert_eq!(first.child_pid(), second.child_pid());
    assert_eq!(second.about()["env"]["RUN_ID"], "1");
    assert_eq!(window(&[], None).about()["env"].get("RUN_ID"), None);
}

#[test]
fn a_child_gets_its_clients_environment_and_directory_but_no_window() {
    let desktop = Desktop::new();
    let project = desktop.project("a");
    let about = |scope| {
        let mut command = desktop.share(&["--scope", scope], &["an argument"]);
        command.current_dir(&project).env("PWD", &project);
        command.envs([("API_KEY", "k\n"), ("TERM", "foot"), ("TMUX_PANE", "%2")]);
        let about = desktop.open(command).about();
        let env = given_variables(&about);
        json!([
            about["args"],
            about["cwd"],
            env["API_KEY"],
            env["TERM"],
            env.get("TMUX_PANE"),
            env.get("PWD")
        ])
    };
    let (args, home) = (json!(["an argument"]), desktop.sandbox.dir());
    assert_eq!(about("project"), json!([args, project, "k\n", "foot", null, project]));
    assert_eq!(about("session"), json!([args, project, "k\n", "foot", "%2", project]));
    assert_eq!(about("user"), json!([args, home, "k\n", "foot", null, null]));
}

#[test]
fn a_child_is_told_its_clients_revision_and_capabilities_however_they_are_spelt() {
    let desktop = Desktop::new();
    let window = |revision, capabilities| {
        Client::stdio(Process::spawn(desktop.share(&[], &[])), revision, capabilities)
    };
    let declared = json!({"sampling": {}, "experimental": {"b": 1, "a": 2}});
    let first = window("2025-06-18", declared.clone());
    let respelt = window("2025-06-18", json!({"experimental": {"a": 2, "b": 1}, "sampling": {}}));
    let others = [window(LEGACY, declared), window("2025-06-18", json!({"sampling": {}}))];
    assert_eq!(first.about()["hello"], first.initialize_params());
    assert_eq!(respelt.child_pid(), first.child_pid());
    for other in &others {
        assert_eq!(other.about()["hello"], other.initialize_params());
    }
    assert_eq!(desktop.sandbox.started().len(), 3);
}

#[test]
fn a_server_of_both_eras_is_opened_in_its_clients() {
    let desktop = Desktop::new();
    for revision in [LEGACY, MODERN] {
        let process = Process::spawn(desktop.share(&[], &["--revision", "both"]));
        assert_eq!(Client::stdio(process, revision, json!({})).about()["revision"], revision);
    }
}

#[test]
fn a_client_that_probes_and_then_initializes_is_served_as_a_legacy_one() {
    let desktop = Desktop::new();
    let process = Process::spawn(desktop.share(&[], &["--revision", "both"]));
    let mut client = Client::open_stdio(process, MODERN, json!({}));
    client.result("server/discover", json!({}));
    client.revision = LEGACY.into();
    assert_eq!(client.shake_hands().about()["revision"], LEGACY);
}

#[test]
fn a_project_that_was_made_again_does_not_get_the_child_of_the_deleted_one() {
    let desktop = Desktop::new();
    let window = || {
        let mut command = desktop.share(&[], &[]);
        command.current_dir(desktop.project("a"));
        desktop.open(command)
    };
    let first = window();
    let old = first.child_pid();
    std::fs::remove_dir(desktop.project("a")).unwrap();
    assert_ne!(window().child_pid(), old);
}

#[test]
fn a_client_with_another_umask_has_a_daemon_of_its_own() {
    let desktop = Desktop::new();
    let windows = ["022", "077"].map(|mask| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("umask {mask}; exec \"$@\""), "sh", STANDPIPE, "share", "--"]);
        command.args(desktop.sandbox.child(&[])).current_dir(desktop.sandbox.dir()).env_clear();
        command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, desktop.sandbox.dir())));
        desktop.open(command)
    });
    assert_ne!(windows[0].child_pid(), windows[1].child_pid());
    assert_eq!(desktop.daemons().len(), 2);
}
