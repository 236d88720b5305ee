//! `max-child-memory`, with a descendant of the child's that takes 48 MiB when it is told to.

use std::process::Command;

use super::*;

const LIMIT: [&str; 2] = ["--max-child-memory", "32MiB"];

/// A line of shell that starts the descendant. The one that removes the file `grow-NAME` grows,
/// runs `then`, and writes its pid to `grown-NAME`.
fn hog(sandbox: &Sandbox, name: &str, then: &str) -> String {
    let [grow, grown] = ["grow", "grown"].map(|file| sandbox.path(&format!("{file}-{name}")));
    format!(
        r#"(perl -MPOSIX -e 'select(undef, undef, undef, 0.02) until unlink "{grow}"; {then};
            open F, ">{grown}"; print F "$$\n"; close F; sleep 600' </dev/null >/dev/null &)"#
    )
}

const TAKE: &str = r#"$x = "x"; $x x= 48 << 20"#;

/// The scripted child, with such a descendant.
fn command(sandbox: &Sandbox, name: &str, then: &str) -> Vec<String> {
    let script = format!(r#"{}; exec "$@""#, hog(sandbox, name, then));
    [["sh", "-c", &script, "sh"].map(String::from).to_vec(), sandbox.child(&[])].concat()
}

fn entry(sandbox: &Sandbox, name: &str, then: &str, limit: &str) -> Value {
    let command = command(sandbox, name, then);
    json!({"command": command[0], "args": command[1..], "max-child-memory": limit})
}

fn serve(sandbox: &Sandbox, flags: &[&str], then: &str) -> Gateway {
    let mut serve = sandbox.serve_command(&[&LIMIT, flags].concat());
    serve.arg("--").args(command(sandbox, "a", then));
    sandbox.launch(serve).ready()
}

#[track_caller]
fn grow(sandbox: &Sandbox, name: &str) -> u32 {
    sandbox.open(&format!("grow-{name}"));
    let grown = sandbox.path(&format!("grown-{name}"));
    wait_for("it to grow", || {
        std::fs::read_to_string(&grown).ok()?.strip_suffix('\n')?.parse().ok()
    })
}

#[track_caller]
fn metric(gateway: &Endpoint, series: &str) -> u64 {
    let (page, prefix) = (gateway.get("/metrics").text(), format!("standpipe_{series} "));
    page.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
}

/// Has the child outgrow its limit during a call, and gives the error's message.
#[track_caller]
fn outgrow(sandbox: &Sandbox, client: &Client) -> String {
    let (child, call) = (client.child_pid(), client.hold("never"));
    sandbox.wait_held("never");
    sandbox.open("grow-a");
    let reply = call.reply();
    assert_eq!(reason(&reply), "out_of_memory");
    let message = reply["error"]["message"].as_str().unwrap();
    assert_contains(message, &format!("the child (pid {child}) was ended for holding "));
    assert_contains(message, "MiB, and may hold 32MiB (max-child-memory)");
    assert!(!is_alive(child));
    message.to_owned()
}

#[test]
fn a_child_past_its_limit_is_replaced_and_its_call_is_told_why_in_every_mode() {
    in_parallel(["shared", "caller", "session"], |mode| {
        let sandbox = with_tokens();
        // In session mode, this leaves no room for a spare that might be the one to grow.
        let flags = ["--mode", mode, "--max-children", "1", "--token-file", "tokens"];
        let gateway = serve(&sandbox, &flags, TAKE);
        let ann = gateway.bearer(ANN);
        let message = outgrow(&sandbox, &ann.legacy());
        gateway.wait_log(&message);
        let page = ann.get("/metrics").text();
        let counted: Vec<_> = page.lines().filter(|it| it.contains("out_of_memory")).collect();
        assert!(matches!(counted[..], [line] if line.ends_with("} 1")), "{counted:?}");
        ann.legacy().assert_served();
    });
}

#[test]
fn a_daemon_that_has_left_the_group_and_lost_its_parent_counts_and_is_ended() {
    let sandbox = Sandbox::new();
    let then =
        format!(r#"setsid; open P, ">{}"; print P $$; close P; {TAKE}"#, sandbox.path("pid"));
    let gateway = serve(&sandbox, &[], &then);
    outgrow(&sandbox, &gateway.legacy());
    wait_gone(std::fs::read_to_string(sandbox.path("pid")).unwrap().parse().unwrap());
}

#[test]
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    ignore = "it calls Linux's mmap by number"
)]
fn memory_that_is_mapped_as_shared_counts() {
    let mmap = if cfg!(target_arch = "x86_64") { 9 } else { 222 };
    // MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE
    let then = format!("syscall({mmap}, 0, 48 << 20, 3, 0x8021, -1, 0)");
    let sandbox = Sandbox::new();
    outgrow(&sandbox, &serve(&sandbox, &[], &then).legacy());
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "macOS has its own way to count pages after a fork")]
fn pages_that_forks_share_count_once_in_the_limit_and_the_metrics() {
    let sandbox = Sandbox::new();
    let forks = format!("{TAKE}; fork or sleep 600 for 1..4");
    let servers = json!({
        "a": entry(&sandbox, "a", &forks, "100MiB"),
        "b": entry(&sandbox, "b", TAKE, "32MiB"),
    });
    let gateway = sandbox.serve(&["--config", &configure(&sandbox, servers)]);
    let client = gateway.at("/servers/a").legacy();
    let child = client.child_pid();
    grow(&sandbox, "a");
    // Once b has been found out, a has been read too.
    sandbox.open("grow-b");
    gateway.wait_log("server \"b\": the child (pid ");
    for name in ["children_memory_bytes", "largest_child_memory_bytes"] {
        // A page does not wait long for the first measurement, and has 0 until that is done.
        let read = || metric(&gateway, &format!(r#"{name}{{server="a"}}"#));
        let bytes = wait_for("a measurement", || Some(read()).filter(|&bytes| bytes > 0));
        assert!((48 << 20..64 << 20).contains(&bytes), "{name} {bytes}");
    }
    assert_eq!(client.child_pid(), child);
}

#[test]
fn a_reload_sets_raises_and_lowers_the_limit_of_a_running_child() {
    let sandbox = Sandbox::new();
    let with_limit = |limit| {
        let b = entry(&sandbox, "b", TAKE, "32MiB");
        configure(&sandbox, json!({"a": entry(&sandbox, "a", TAKE, limit), "b": b}))
    };
    let gateway = sandbox.serve(&["--config", &with_limit("off")]);
    let client = gateway.at("/servers/a").legacy();
    let child = client.child_pid();
    let reload = |limit| {
        with_limit(limit);
        assert_contains(gateway.reload(), "1 changed, 0 removed, 1 untouched; 0 restarted");
    };
    reload("32MiB");
    reload("1GiB");
    grow(&sandbox, "a");
    sandbox.open("grow-b");
    gateway.wait_log("server \"b\": the child (pid ");
    assert_eq!(client.child_pid(), child);
    reload("40MiB");
    assert_contains(gateway.wait_log(&format!("(pid {child}) was ended")), "may hold 40MiB");
}

#[test]
fn an_envelopes_request_gets_502_and_the_reason() {
    let sandbox = Sandbox::new();
    let script = format!("read -r line; {}; sleep 600", hog(&sandbox, "a", TAKE));
    sandbox.open("grow-a");
    let gateway = sandbox.serve(&[&LIMIT[..], &["--envelope", "--", "sh", "-c", &script]].concat());
    let mut response = gateway.get("/anything");
    assert_eq!(response.status, 502);
    let body = response.text();
    assert_contains(&body, "out_of_memory");
    assert_contains(&body, "may hold 32MiB (max-child-memory)");
    assert!(!exists(&sandbox, "grow-a"));
}

#[test]
fn a_child_that_outgrows_it_before_its_handshake_has_failed_to_start() {
    let sandbox = Sandbox::new();
    let script = format!("{TAKE}; sleep 600");
    let gateway = sandbox
        .launch(sandbox.serve_command(&[&LIMIT[..], &["--", "perl", "-e", &script]].concat()));
    assert_contains(gateway.wait_log("cannot start: "), "may hold 32MiB (max-child-memory)");
    assert!(!gateway.log().contains("server/discover"), "{}", gateway.log());
}

fn share(desktop: &Desktop, flags: &[&str]) -> Command {
    let mut share = desktop.command(&["share"]);
    share.args(flags).arg("--").args(command(&desktop.sandbox, "a", TAKE));
    share
}

#[test]
fn share_has_the_limit_and_shares_only_with_those_who_gave_the_same() {
    let desktop = Desktop::new();
    let [first, second] = [(); 2].map(|()| desktop.open(share(&desktop, &LIMIT)));
    assert_eq!(first.child_pid(), second.child_pid());
    outgrow(&desktop.sandbox, &first);
    let [limited, free] = [&LIMIT[..], &[]].map(|flags| desktop.open(share(&desktop, flags)));
    assert_ne!(limited.child_pid(), free.child_pid());
}

#[test]
fn serve_keeps_the_limit_of_an_entry_that_runs_share() {
    let sandbox = Sandbox::new();
    for (args, own, expected) in [
        ("share --max-child-memory 64MiB -- cat", "off", json!("64MiB")),
        ("share --name a --max-child-memory=64MiB -- cat", "1GiB", json!("64MiB")),
        ("share --max-child-memory 64MiB -- cat", "32MiB", json!("32MiB")),
        ("share -- cat --max-child-memory 64MiB", "off", json!(null)),
    ] {
        let words: Vec<_> = args.split(' ').collect();
        let a = json!({"command": "standpipe", "args": words, "max-child-memory": own});
        let ran =
            sandbox.run(&["check", "--json", "--config", &configure(&sandbox, json!({"a": a}))]);
        let resolved: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(resolved["servers"][0]["max-child-memory"], expected, "{args}");
    }
}

#[test]
fn share_does_not_run_the_server_unlimited_where_there_can_be_no_daemon() {
    let desktop = Desktop::new();
    let (mut share, file) = (share(&desktop, &LIMIT), desktop.sandbox.write("file", ""));
    share.envs(["XDG_RUNTIME_DIR", "HOME", "TMPDIR"].map(|name| (name, &file)));
    let ran = Process::spawn(share).finish();
    assert_contains(&ran.stderr, "--max-child-memory needs the daemon: ");
    assert!(ran.code != Some(0) && desktop.sandbox.started().is_empty());
}

#[test]
#[cfg_attr(any(not(target_os = "linux"), feature = "posix"), ignore = "tags are variables here")]
fn the_server_does_not_start_where_its_daemons_could_not_be_found() {
    let sandbox = Sandbox::new();
    let mut limited = Command::new("prlimit");
    limited.args(["--locks=100:100", STANDPIPE]).current_dir(sandbox.dir());
    limited.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", sandbox.dir());
    limited.args(sandbox.serve_child_command(&LIMIT, &[]).get_args());
    let line = sandbox.launch(limited).wait_log("cannot start: ");
    assert_contains(&line, "max-child-memory cannot be enforced here: ");
    assert_contains(&line, "ulimit -Hx");
    assert!(sandbox.started().is_empty());
}

#[test]
fn a_limit_on_a_container_or_with_no_unit_is_refused() {
    let sandbox = Sandbox::new();
    for (limit, command, advice) in [
        ("1GiB", &["/no/docker", "run", "-i", "image"][..], "give the container --memory"),
        ("1GiB", &["/no/podman", "exec", "-i", "box", "server"], "give the container --memory"),
        ("1GiB", &["sh", "-c", "/no/docker run -i image"], "give the container --memory"),
        ("1GiB", &["sh", "-c", "cd /;\"/no/docker\" run image"], "give the container --memory"),
        ("512", &["cat"], "must be from 1MiB"),
    ] {
        for verb in ["check", "share"] {
            let ran = sandbox.run(&[&[verb, LIMIT[0], limit, "--"], command].concat());
            assert_ne!(ran.code, Some(0));
            assert_contains(&ran.stderr, "max-child-memory");
            assert_contains(&ran.stderr, advice);
        }
    }
}

#[test]
fn a_directory_that_is_named_docker_is_no_engine() {
    let sandbox = Sandbox::new();
    let project = sandbox.dir().join("docker");
    std::fs::create_dir(&project).unwrap();
    let command = ["cat", "--directory", project.to_str().unwrap(), "run", "server.py"];
    let ran = sandbox.run(&[&["check"], &LIMIT[..], &["--"], &command].concat());
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}
