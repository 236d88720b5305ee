use super::watch::{from_source, save};
use super::*;

fn window(desktop: &Desktop, project: &str, key: &str) -> Client {
    let mut command = desktop.share(&["--name", "notes"], &["hush-argument"]);
    command.current_dir(desktop.project(project)).env("API_KEY", key);
    desktop.open(command)
}

#[test]
fn status_shows_projects_clients_memory_and_the_variable_that_keeps_children_apart() {
    let desktop = Desktop::new();
    let windows = [("a", "hush-1"), ("a", "hush-1"), ("a", "hush-2"), ("b", "hush-1")];
    let windows = windows.map(|(project, key)| window(&desktop, project, key));
    let pids = windows.each_ref().map(Client::child_pid);

    let status = &desktop.daemons()[0];
    let first = &status["servers"][0];
    assert_eq!([&first["name"], &first["scope"]], ["notes", "project"]);
    assert_eq!(first["project"], desktop.sandbox.path("a"));
    assert_eq!([0, 1, 2].map(|at| &status["servers"][at]["clients"]), [2, 1, 1]);
    assert_eq!(first["children"][0]["pid"], pids[0]);
    assert!(first["calls"].as_u64() >= Some(2) && first["memory_bytes"].as_u64() > Some(0));
    let saved = |key: &str| status["saved"][key].as_i64().unwrap();
    assert_eq!((saved("copies_avoided"), saved("share_processes")), (1, 4));
    assert_eq!(saved("bytes"), saved("copies_bytes") - saved("standpipe_bytes"));

    let table = stdout_of(desktop.run(&["status", "local"]));
    assert_contains(&table, "notes-2 is kept apart from notes-1 by the variable API_KEY");
    assert_eq!(table.matches("kept apart").count(), 1);
    assert_contains(&table, "Memory saved, as an estimate: ");
    assert!(!format!("{table}{status}").contains("hush"));
}

#[test]
fn status_names_the_flag_that_keeps_children_apart() {
    let desktop = Desktop::new();
    let flags = [&[][..], &["--watch", "src"], &["--ignore-env", "X"]];
    let open =
        |flags: &[&str]| desktop.open(desktop.share(&[&["--name", "notes"], flags].concat(), &[]));
    let _windows = flags.map(open);
    let table = stdout_of(desktop.run(&["status", "local"]));
    assert_contains(&table, "notes-2 is kept apart from notes-1 by their --watch\n");
    assert_contains(&table, "notes-3 is kept apart from notes-1 by their --ignore-env\n");
}

#[test]
fn a_status_that_finds_no_gateway_points_to_a_daemon_that_runs() {
    let desktop = Desktop::new();
    let socket = format!("unix:{}", desktop.sandbox.path("none.sock"));
    let said = || desktop.run(&["status", &socket]).stderr;
    assert!(!said().contains("status local"));
    let _window = window(&desktop, "a", "");
    assert_contains(said(), "standpipe status local");
}

#[test]
fn a_restart_that_fails_names_the_log_that_says_why() {
    let desktop = Desktop::new();
    let client = desktop.open(desktop.share(&["--name", "notes"], &["--fail-while", "broken"]));
    client.assert_served();
    desktop.sandbox.open("broken");
    let ran = desktop.run(&["restart", "notes"]);
    assert_eq!(ran.code, Some(69));
    let (_, log) = ran.stderr.trim_end().split_once("; its stderr is in ").unwrap();
    assert_contains(std::fs::read_to_string(log).unwrap(), "cannot start");
}

#[test]
fn restart_takes_a_name_or_a_slug_and_reload_restarts_all() {
    let desktop = Desktop::new();
    let windows = ["a", "b"].map(|project| window(&desktop, project, ""));
    let tail = Process::spawn(desktop.command(&["tail", "notes-2", "--json"]));
    tail.wait_log("following process");
    for (args, expected) in [
        (&["restart", "notes"][..], [true, true]),
        (&["restart", "notes-2"], [false, true]),
        (&["reload"], [true, true]),
    ] {
        let before = windows.each_ref().map(Client::child_pid);
        assert_contains(stdout_of(desktop.run(args)), &desktop.sandbox.path("b"));
        assert_eq!([0, 1].map(|at| windows[at].child_pid() != before[at]), expected);
    }
    assert_eq!(json_of(&tail.read_line().unwrap())["slug"], "notes-2");
}

fn share_source(desktop: &Desktop, flags: &[&str]) -> Client {
    let mut command = desktop.command(&[&["share"], flags, &["--"]].concat());
    command.args(from_source(&desktop.sandbox));
    desktop.open(command)
}

#[test]
fn a_watched_server_never_gives_the_tools_of_older_sources() {
    let desktop = Desktop::new();
    save(&desktop.sandbox, "one");
    let client = share_source(&desktop, &["--watch", "src"]);
    assert_eq!(client.tool_names(), ["one"]);
    save(&desktop.sandbox, "two");
    wait_tools_changed(&client);
    assert_eq!(client.tool_names(), ["two"]);
    // Nobody sees this edit.
    stdout_of(desktop.run(&["stop"]));
    save(&desktop.sandbox, "three");
    assert_eq!(share_source(&desktop, &["--watch", "src"]).tool_names(), ["three"]);
}

#[test]
fn a_restart_drops_the_stored_lists_of_a_server_that_has_no_child() {
    let desktop = Desktop::new();
    save(&desktop.sandbox, "one");
    assert_eq!(share_source(&desktop, &[]).tool_names(), ["one"]);
    stdout_of(desktop.run(&["stop"]));
    save(&desktop.sandbox, "two");
    let client = share_source(&desktop, &[]);
    assert_eq!(client.tool_names(), ["one"]);
    assert_contains(stdout_of(desktop.run(&["reload"])), "when it is next used");
    wait_tools_changed(&client);
    assert_eq!(client.tool_names(), ["two"]);
}

#[test]
fn reload_drops_the_stored_lists_of_servers_that_have_no_client() {
    let desktop = Desktop::new();
    for (tool, has_daemon) in [("one", false), ("two", false), ("three", true)] {
        stdout_of(desktop.run(&["stop"]));
        let _other = has_daemon.then(|| window(&desktop, "a", ""));
        save(&desktop.sandbox, tool);
        assert_eq!(desktop.run(&["reload"]).code, Some(0));
        assert_eq!(share_source(&desktop, &[]).tool_names(), [tool]);
    }
}
