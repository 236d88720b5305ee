//! The containers of `docker run` and `podman run`, against the stand-in `engine.pl`. It is always
//! named by its path or is first in PATH, so no real client runs.

use std::fs;
use std::process::Command;

use super::*;

/// Puts the stand-in in the sandbox, as `docker` and `podman`.
fn install(sandbox: &Sandbox) {
    let engine = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/limits/engine.pl");
    for name in ["docker", "podman"] {
        std::os::unix::fs::symlink(engine, sandbox.path(name)).unwrap();
    }
}

fn with_engine() -> Sandbox {
    let sandbox = Sandbox::new();
    install(&sandbox);
    sandbox
}

/// `PROGRAM OPTIONS image CHILD`, where the first word of `line` is a file in the sandbox.
fn words(sandbox: &Sandbox, line: &str, child: &[&str]) -> Vec<String> {
    let line = format!("{} image", sandbox.path(line));
    line.split(' ').map(String::from).chain(sandbox.child(child)).collect()
}

fn entry(sandbox: &Sandbox, line: &str, child: &[&str]) -> Value {
    let words = words(sandbox, line, child);
    json!({"command": words[0], "args": words[1..]})
}

fn serve_command(sandbox: &Sandbox, flags: &[&str], line: &str) -> Command {
    let mut command = sandbox.serve_command(flags);
    command.arg("--").args(words(sandbox, line, &[]));
    command
}

fn serve(sandbox: &Sandbox, line: &str) -> Gateway {
    sandbox.launch(serve_command(sandbox, &[], line)).ready()
}

/// The ids of an engine's containers.
fn containers(sandbox: &Sandbox, engine: &str) -> Vec<String> {
    let files = fs::read_dir(sandbox.path(&format!("engines/{engine}"))).into_iter().flatten();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.starts_with('.')).collect()
}

#[track_caller]
fn only_container(sandbox: &Sandbox, engine: &str) -> String {
    let [id] = containers(sandbox, engine).try_into().unwrap();
    id
}

#[track_caller]
fn wait_no_container(sandbox: &Sandbox, engine: &str) {
    wait_until("the container to go", || containers(sandbox, engine).is_empty());
}

/// The pid and the arguments of each call of the stand-in that has this word.
fn calls(sandbox: &Sandbox, word: &str) -> Vec<(u32, String)> {
    let calls = fs::read_to_string(sandbox.path("calls")).unwrap_or_default();
    let calls = calls.lines().filter(|line| line.split(' ').any(|it| it == word));
    calls
        .map(|line| line.split_once(' ').unwrap())
        .map(|(pid, args)| (pid.parse().unwrap(), args.into()))
        .collect()
}

fn kill_client(sandbox: &Sandbox) {
    signal(calls(sandbox, "run").last().unwrap().0, Signal::KILL);
}

/// Waits for the second child, which must be the second `run`: none was refused between them.
#[track_caller]
fn wait_restarted(gateway: &Gateway) {
    wait_until("the next child", || gateway.sandbox.started().len() == 2);
    assert_eq!(calls(&gateway.sandbox, "run").len(), 2, "{}", gateway.log());
}

/// Somebody else's container.
fn add_stranger(sandbox: &Sandbox, name: &str) -> String {
    let id = "5".repeat(64);
    sandbox.write(&format!("engines/default/{id}"), format!("name {name}\n"));
    id
}

#[test]
fn the_container_of_a_killed_child_is_removed_from_its_own_engine_before_the_restart() {
    let cases = [
        ("docker run -i --name box", "default"),
        ("podman container run -i --rm --name=box", "default"),
        ("docker -D --context near run -i --cidfile id", "near"),
        ("docker -Hfar -l warn container run -i --init --label a=b --name box", "far"),
    ];
    in_parallel(cases, |(line, engine)| {
        let sandbox = with_engine();
        let gateway = serve(&sandbox, line);
        let old = only_container(&sandbox, engine);
        kill_client(&sandbox);
        wait_restarted(&gateway);
        assert_ne!(only_container(&sandbox, engine), old);
        let removal = &calls(&sandbox, "rm")[0].1;
        assert_eq!(removal.contains("--volumes"), line.contains("--rm"), "{removal}");
        gateway.legacy().assert_served();
        assert!(gateway.stop().success());
        assert!(containers(&sandbox, engine).is_empty() && !exists(&sandbox, "id"));
        assert!(!gateway.log().contains("container"), "{}", gateway.log());
    });
}

#[test]
fn the_warden_removes_containers_with_each_entrys_variables_and_shows_no_secret() {
    let sandbox = with_engine();
    let near = entry(&sandbox, "docker run -i -e KEY=s3cret --cidfile id", &[]);
    let mut far = entry(&sandbox, "docker run -i -e KEY", &[]);
    far["command"] = json!("docker");
    far["env"] = json!({"PATH": sandbox.dir(), "DOCKER_HOST": "far", "KEY": "s3cret"});
    far["pool"] = json!(3);
    let stranger = add_stranger(&sandbox, "other");
    let config = configure(&sandbox, json!({"near": near, "far": far}));
    let gateway = sandbox.serve(&["--config", &config]);
    wait_until("every child", || sandbox.started().len() == 4);
    assert_eq!(containers(&sandbox, "far").len(), 3);
    gateway.process.signal(Signal::KILL);
    wait_no_container(&sandbox, "far");
    wait_until("the id's file to go", || !exists(&sandbox, "id"));
    assert_eq!(only_container(&sandbox, "default"), stranger);
    let removals = [calls(&sandbox, "ps"), calls(&sandbox, "rm")].concat();
    assert_eq!(removals.len(), 8);
    assert!(removals.iter().all(|(_, args)| !args.contains("s3cret")), "{removals:?}");
}

#[test]
fn a_container_or_a_file_that_was_there_first_is_left_alone() {
    in_parallel(["--name box", "--cidfile id"], |option| {
        let sandbox = with_engine();
        let stranger = add_stranger(&sandbox, "box");
        sandbox.write("id", &stranger);
        let gateway = sandbox.launch(serve_command(&sandbox, &[], &format!("docker run {option}")));
        gateway.wait_log("cannot start: the child ended");
        gateway.stop();
        assert!(!calls(&sandbox, "ps").is_empty() && calls(&sandbox, "rm").is_empty());
        assert_eq!(only_container(&sandbox, "default"), stranger);
        assert!(exists(&sandbox, "id"));
    });
}

#[test]
fn an_engine_that_is_down_or_lists_too_much_is_given_up_with_the_label_in_the_log() {
    let cases = [("down", "cannot connect to the daemon"), ("unfiltered", "lists several")];
    in_parallel(cases, |(fault, cause)| {
        let sandbox = with_engine();
        add_stranger(&sandbox, "other");
        let gateway = serve(&sandbox, "docker run -i");
        sandbox.open(fault);
        assert!(gateway.stop().success());
        let (_, run) = &calls(&sandbox, "run")[0];
        let label = run.split(' ').find_map(|word| word.strip_prefix("--label=")).unwrap();
        assert_contains(
            gateway.wait_log(&format!("remove the container with label {label}")),
            cause,
        );
        assert_eq!(containers(&sandbox, "default").len(), 2);
    });
}

#[test]
fn a_removal_that_fails_is_tried_again() {
    let sandbox = with_engine();
    let gateway = serve(&sandbox, "docker run -i --rm --name box");
    sandbox.open("busy");
    kill_client(&sandbox);
    wait_restarted(&gateway);
    assert_eq!(calls(&sandbox, "rm").len(), 2);
}

#[test]
fn a_container_that_is_created_after_its_client_was_killed_is_removed() {
    let sandbox = with_engine();
    sandbox.open("slow");
    let gateway = sandbox.launch(serve_command(&sandbox, &[], "docker run -i --name box"));
    wait_until("the request", || exists(&sandbox, "asked"));
    kill_client(&sandbox);
    gateway.ready().legacy().assert_served();
    assert_eq!(calls(&sandbox, "rm")[0].1, format!("rm --force {}", "e".repeat(64)));
    assert_eq!(calls(&sandbox, "run").len(), 2);
}

#[test]
fn a_stop_during_an_upgrade_leaves_the_new_process_its_warden() {
    let sandbox = with_engine();
    let gateway = serve(&sandbox, "docker run -i");
    sandbox.open("slow");
    gateway.process.signal(Signal::USR2);
    wait_until("the new child's request", || exists(&sandbox, "asked"));
    assert!(gateway.stop().success());
    wait_until("both removals", || calls(&sandbox, "rm").len() == 2);
    wait_no_container(&sandbox, "default");
}

#[test]
fn a_stuck_removal_holds_up_no_other_start_and_is_left_to_the_warden_at_a_second_signal() {
    let sandbox = with_engine();
    let gateway = serve(&sandbox, "docker run -i");
    sandbox.open("stuck");
    kill_client(&sandbox);
    wait_restarted(&gateway);
    gateway.legacy().assert_served();
    gateway.process.signal(Signal::TERM);
    wait_until("both removals", || calls(&sandbox, "rm").len() == 2);
    gateway.stop();
    gateway.wait_log("the warden will remove the containers that are left: 2");
    assert_eq!(containers(&sandbox, "default").len(), 2);
    sandbox.close("stuck");
    wait_no_container(&sandbox, "default");
}

#[test]
fn after_a_reload_the_new_child_waits_for_the_name_while_the_old_one_finishes_its_call() {
    let sandbox = with_engine();
    let named = |name| {
        let entry = entry(&sandbox, "docker run -i --name box", &["--name", name]);
        configure(&sandbox, json!({"a": entry}))
    };
    let gateway = sandbox.serve(&["--config", &named("old"), "--log-level", "debug"]);
    let client = gateway.at("/servers/a").legacy();
    let call = client.hold("gate");
    sandbox.wait_held("gate");
    named("new");
    assert_contains(gateway.reload(), "1 restarted");
    gateway.wait_log("waiting for an old container to go");
    sandbox.open("gate");
    assert_eq!(text(&call.reply()), "gate");
    wait_restarted(&gateway);
    assert_eq!(gateway.at("/servers/a").legacy().about()["name"], "new");
}

#[test]
fn an_envelopes_containers_are_removed() {
    let sandbox = with_engine();
    let script = r"cat >/dev/null; printf 'HTTP/1.1 200 OK\r\n\r\nhi'";
    let docker = sandbox.path("docker");
    let gateway =
        sandbox.serve(&["--envelope", "--", &docker, "run", "-i", "image", "sh", "-c", script]);
    (0..3).for_each(|_| assert_eq!(gateway.get("/").text(), "hi"));
    wait_until("three removals", || calls(&sandbox, "rm").len() == 3);
    gateway.stop();
    assert!(containers(&sandbox, "default").is_empty());
}

#[test]
fn call_removes_its_container_and_that_of_a_child_that_exits_at_the_probe() {
    let sandbox = with_engine();
    let mut call = sandbox.command(&["call", "echo", "text=hi", "--"]);
    call.args(words(&sandbox, "docker run -i --name box", &["--probe", "exit"]));
    let ran = Process::spawn(call).finish();
    assert_eq!((ran.code, ran.stdout.trim()), (Some(0), "hi"), "{}", ran.stderr);
    assert_eq!(calls(&sandbox, "rm").len(), 2);
    assert!(containers(&sandbox, "default").is_empty());
}

#[test]
fn the_container_behind_share_is_removed_when_the_daemon_is_killed() {
    let desktop = Desktop::new();
    install(&desktop.sandbox);
    let mut share = desktop.command(&["share", "--"]);
    share.args(words(&desktop.sandbox, "docker run -i", &[])).env("DOCKER_HOST", "far");
    let client = desktop.open(share);
    client.assert_served();
    only_container(&desktop.sandbox, "far");
    signal(desktop.daemon(), Signal::KILL);
    wait_no_container(&desktop.sandbox, "far");
}
