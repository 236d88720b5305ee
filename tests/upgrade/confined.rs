//! Children in a sandbox, across an upgrade and when the binary has been replaced.

use std::path::PathBuf;

use super::*;

/// Asserts that the child reads only the listed file, and gives the home that it has written in.
#[track_caller]
fn confined_home(client: &Client, sandbox: &Sandbox) -> PathBuf {
    let can = |what: &str, target: String| {
        parsed(&client.call("attempt", json!({"what": what, "target": target})))["ok"].is_string()
    };
    let reads = ["listed", "other"].map(|name| can("read", sandbox.path(name)));
    assert_eq!(reads, [true, false]);
    let home = client.about()["env"]["HOME"].as_str().unwrap().to_owned();
    assert!(can("write", format!("{home}/file")));
    home.into()
}

fn confining(sandbox: &Sandbox) -> [&'static str; 3] {
    ["listed", "other"].iter().for_each(|name| _ = sandbox.write(name, ""));
    ["--sandbox-read=listed", "--", child_program()]
}

#[test]
fn the_new_process_confines_its_child_and_the_old_one_removes_its_home() {
    let sandbox = Sandbox::new();
    let command = sandbox.serve_command(&[&CONTROL[..], &confining(&sandbox)].concat());
    let service = Service::launch(&sandbox, &command);
    let old = confined_home(&service.legacy(), &sandbox);
    service.upgrade();
    service.wait_first_gone();
    let new = confined_home(&service.legacy(), &sandbox);
    assert_eq!([old.exists(), new.exists()], [false, true]);
    service.verb(&["stop"]).finish();
    wait_until("the new home to go", || !new.exists());
}

#[test]
fn a_client_of_the_daemon_takes_its_sandbox_to_the_new_one() {
    let desktop = Desktop::new();
    let sandbox = &desktop.sandbox;
    let client = desktop.open(desktop.command(&[&["share"][..], &confining(sandbox)].concat()));
    let (old, daemon) = (confined_home(&client, sandbox), desktop.daemon());
    assert_eq!(desktop.run(&["upgrade"]).code, Some(0));
    wait_gone(daemon);
    let new = confined_home(&client, sandbox);
    assert_eq!([old.exists(), new.exists()], [false, true]);
}

#[test]
fn the_running_binary_confines_a_child_after_its_file_is_replaced() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let installed = directory.path().join("standpipe");
    std::fs::hard_link(STANDPIPE, &installed).unwrap();
    let sandbox = Sandbox::new();
    let command = sandbox.serve_command(&[&["--mode=session"][..], &confining(&sandbox)].concat());
    let gateway = sandbox.launch(run_as(installed.to_str().unwrap(), &command)).ready();
    let first = gateway.legacy();
    std::fs::remove_file(&installed).unwrap();
    symlink(script(&sandbox, ""), &installed).unwrap();
    // The first of them may have been started ahead.
    let later = [gateway.legacy(), gateway.legacy()];
    for client in later.iter().chain([&first]) {
        confined_home(client, &sandbox);
    }
    assert!(!has(&sandbox, "ran"));
    gateway.stop();
}
