//! The binary is removed or replaced while it runs, and standpipe still starts its own helpers.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
#[cfg_attr(any(not(target_os = "linux"), feature = "posix"), ignore = "needs /proc/self/exe")]
fn the_relay_and_the_warden_restart_after_the_binary_is_removed_or_replaced() {
    let remote = Gateway::start(&[], &[]);
    in_parallel([None, Some("#!/bin/sh\nexit 1\n")], |replacement| {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let installed = directory.path().canonicalize().unwrap().join("standpipe");
        std::fs::hard_link(STANDPIPE, &installed).unwrap();
        let installed = installed.to_str().unwrap();
        let sandbox = Sandbox::new();
        sandbox.write("c.json", json!({"mcpServers": {"far": {"url": remote.url("/mcp")}}}));
        // The shell runs the link in place of the binary, which is its `$0`.
        let script = format!(r#"exec '{installed}' "$@""#);
        let command = sandbox.serve_command(&["--config", "c.json"]);
        let gateway = sandbox.launch(wrapped(&["sh", "-c", &script], &command)).ready();
        let helper = |verb: &str, old: u32| {
            let line = |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok();
            let runs = |&pid: &u32| line(pid) == Some(format!("{installed}\0{verb}\0"));
            let pids = || children_of(gateway.process.pid()).into_iter().map(|(pid, _)| pid);
            wait_for(verb, || pids().filter(|&pid| pid != old).find(runs))
        };
        let first = ["relay", "warden"].map(|verb| (verb, helper(verb, 0)));

        std::fs::remove_file(installed).unwrap();
        if let Some(text) = replacement {
            std::fs::write(installed, text).unwrap();
            std::fs::set_permissions(installed, PermissionsExt::from_mode(0o755)).unwrap();
        }
        assert_contains(gateway.reload(), "0 changed, 0 removed, 1 untouched");
        for (verb, pid) in first {
            signal(pid, Signal::KILL);
            helper(verb, pid);
        }
        wait_served(&gateway.at("/servers/far").legacy());
        warden_of(&gateway);
    });
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn a_relay_starts_where_there_is_no_proc() {
    let remote = Gateway::start(&[], &[]);
    let sandbox = Sandbox::new();
    sandbox.write("c.json", json!({"mcpServers": {"far": {"url": remote.url("/mcp")}}}));
    let command = sandbox.serve_command(&["--config", "c.json"]);
    let gateway = sandbox.launch(without_proc(&command)).ready();
    gateway.at("/servers/far").legacy().assert_served();
    assert!(gateway.stop().success());
}
