//! What is listed, what is the child's own, and what stays shut under a listed path.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::*;

fn config(place: &Sandbox, name: &str, mut entry: Value, mut top: Value) -> String {
    entry["command"] = json!(child_program());
    top["servers"] = json!({"a": entry});
    place.write(name, top)
}

#[test]
fn a_child_reads_and_writes_what_is_listed() {
    let place = Sandbox::new();
    write_all(&place, &["docs/deep/a", "work/a", "one", "other"]);
    symlink(place.path("other"), place.path("work/link")).unwrap();
    let sandbox = json!({"read": ["docs", "~/one"], "write": ["work"], "network": false});
    let file = config(&place, "c.json", json!({"sandbox": sandbox}), json!({}));
    let gateway = place.serve(&["--config", &file]);
    let client = gateway.at("/servers/a").legacy();
    assert_can(&client, "read", &place, &["docs/deep/a", "work/a", "one"], &["other", "work/link"]);
    let refused = ["docs/deep/a", "docs/new", "one", "new", "work/link"];
    assert_can(&client, "write", &place, &["work/a", "work/new"], &refused);
    assert_can(&client, "list", &place, &["docs", "work"], &["."]);
    assert!(attempt(&client, "shell", "mkdir work/d && ln work/a work/d/a").is_some());
    assert_eq!(attempt(&client, "shell", "ln other work/other"), None);
}

#[test]
fn each_child_has_a_home_and_a_temporary_directory_that_go_when_it_does() {
    let place = Sandbox::new();
    let gateway = serve(&place, &["--sandbox", "--mode", "session"]);
    let clients = [gateway.legacy(), gateway.legacy()];
    let files = clients.each_ref().map(|client| {
        ["HOME", "TMPDIR"].map(|name| {
            let file = format!("{}/file", variable(client, name));
            attempt(client, "write", &file).unwrap();
            file
        })
    });
    assert!(files[0].iter().all(|file| attempt(&clients[1], "read", file).is_none()));
    let exists = |file: &String| Path::new(file).ancestors().nth(2).unwrap().exists();
    clients[0].delete();
    wait_until("the first home to go", || !files[0].iter().any(exists));
    assert!(files[1].iter().all(exists));
    gateway.stop();
    assert!(!files[1].iter().any(exists));
}

#[test]
fn a_home_that_a_killed_standpipe_left_is_removed_by_the_next() {
    let place = Sandbox::new();
    place.write("tmp/other", "");
    let start = || {
        let mut command = place.serve_command(&["--sandbox", "--", child_program()]);
        command.env("TMPDIR", place.path("tmp"));
        let gateway = place.launch(command).ready();
        let home = variable(&gateway.legacy(), "HOME");
        let directory = Path::new(&home).parent().unwrap().to_owned();
        let long_ago = SystemTime::now() - Duration::from_secs(3600);
        std::fs::File::open(&directory).unwrap().set_modified(long_ago).unwrap();
        (gateway, directory)
    };
    let [(_running, used), (killed, left)] = [start(), start()];
    killed.process.signal(Signal::KILL);
    killed.process.wait();
    start().0.stop();
    assert_eq!([used.exists(), left.exists()], [true, false]);
}

#[test]
fn standpipes_own_files_stay_shut_under_a_listed_path() {
    let place = with_tokens();
    place.write("etc/secret", "0123456789abcdef0123");
    place.write("etc/variables", "A=b");
    write_all(&place, &["tokens.bak", "notes", "etc/notes", "work/a"]);
    place.write(".local/state/standpipe/logins/a.json", "{}");
    std::fs::hard_link(place.path("tokens"), place.path("twin")).unwrap();
    let entry = json!({"sandbox": {"write": ["."]}, "envFile": "etc/variables"});
    let file = config(&place, "c.json", entry, json!({}));
    symlink(&file, place.path("link.json")).unwrap();
    let flags = "--config link.json --token-file tokens --session-secret-file etc/secret \
                 --control etc/control --audit-log etc/audit";
    let gateway = place.serve(&Vec::from_iter(flags.split(' ')));
    gateway.wait_log("cannot add or remove files in");
    let client = gateway.bearer(ANN).at("/servers/a").legacy();
    let secrets = "tokens tokens.bak twin c.json link.json etc/secret etc/variables etc/audit \
                   .local/state/standpipe/logins/a.json";
    let secrets = Vec::from_iter(secrets.split(' '));
    for what in ["read", "write"] {
        assert_can(&client, what, &place, &["notes", "etc/notes", "work/a"], &secrets);
    }
    assert_can(&client, "remove", &place, &["work/a"], &["tokens", "link.json", "etc/control"]);
    assert_eq!(attempt(&client, "shell", "mv etc work/etc"), None);
    // An editor saves by renaming.
    std::fs::rename(place.write("new", format!("ann {ANN}\n")), place.path("tokens")).unwrap();
    assert_can(&client, "read", &place, &[], &["tokens"]);
}

#[test]
fn a_device_that_stands_for_standpipes_log_and_home_is_no_secret() {
    let place = Sandbox::new();
    let mut command =
        place.serve_command(&["--sandbox", "--audit-log", "/dev/null", "--", child_program()]);
    command.env("HOME", "/dev/null");
    let gateway = place.launch(command).ready();
    attempt(&gateway.legacy(), "write", "/dev/null").unwrap();
}

#[test]
fn a_path_that_cannot_be_opened_to_the_child_stops_it_with_the_cause() {
    let place = with_tokens();
    write_all(&place, &["work/a", "private/a"]);
    let tls = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    place.write("key", tls.signing_key.serialize_pem());
    place.write("cert", tls.cert.pem());
    symlink(place.path("private"), place.path("work/link")).unwrap();
    for (flags, cause) in [
        ("--sandbox-read absent", "No such file or directory (os error 2) (sandbox-read)"),
        ("--sandbox-write tokens --token-file tokens", "standpipe's own"),
        ("--sandbox-read key --tls-key key --tls-cert cert", "standpipe's own"),
        ("--sandbox-write work --sandbox-read work/link", "could change a link in it"),
    ] {
        let words = ["serve", "--stdio"].into_iter().chain(flags.split(' ')).chain(["--", "sh"]);
        let ran = place.run(&Vec::from_iter(words));
        assert_eq!(ran.code, Some(69), "{flags}");
        assert_contains(ran.stderr, cause);
    }
    let file = config(&place, "c.json", json!({"sandbox-read": "absent"}), json!({}));
    assert_contains(place.run(&["check", "--config", &file]).stderr, "(sandbox-read)");
    let gateway = place.launch(place.serve_command(&["--config", &file]));
    gateway.wait_log("(sandbox-read)");
}

#[test]
fn each_caller_writes_only_their_own_directory() {
    let place = with_tokens();
    let flags = ["--token-file", "tokens", "--mode", "caller", "--sandbox-write", "data/${caller}"];
    let gateway = serve(&place, &flags);
    let [ann, bob] = [ANN, BOB].map(|token| gateway.bearer(token).legacy());
    assert_can(&ann, "write", &place, &["data/ann/a"], &["data/a"]);
    assert_can(&bob, "write", &place, &["data/bob/a"], &["data/ann/a"]);
}

#[test]
fn a_reload_that_adds_a_sandbox_replaces_the_child_and_hides_the_files_still_in_use() {
    let place = Sandbox::new();
    write_all(&place, &["other", "logs/a"]);
    let file = config(&place, "c.json", json!({}), json!({"standpipe": {"audit-log": "logs/old"}}));
    let gateway = place.serve(&["--config", &file]);
    let client = gateway.at("/servers/a").modern();
    assert_can(&client, "read", &place, &["other", "logs/old"], &[]);
    let own = json!({"sandbox": {"read": ["logs"]}, "audit-log": "logs/new"});
    config(&place, "c.json", json!({}), json!({"standpipe": own}));
    gateway.reload();
    wait_until("a confined child", || variable(&client, "TMPDIR").contains("standpipe-sandbox"));
    assert_can(&client, "read", &place, &["logs/a"], &["other", "logs/old"]);
}

#[test]
fn vs_codes_sandbox_is_enforced() {
    let place = Sandbox::new();
    write_all(&place, &["app/a", "app/keys/a", "app/out/a", "app/out/fixed/a", "other"]);
    let own = json!({"allowWrite": ["${workspaceFolder}/out"], "denyWrite": ["out/fixed"]});
    let entry = json!({"sandboxEnabled": true, "sandbox": {"filesystem": own}});
    let shared = json!({"denyRead": ["${userHome}/app/keys"], "allowWrite": ["/"]});
    let file =
        config(&place, "app/.vscode/mcp.json", entry, json!({"sandbox": {"filesystem": shared}}));
    let gateway = place.serve(&["--config", &file, "--sandbox-network"]);
    let client = gateway.at("/servers/a").legacy();
    assert_can(&client, "read", &place, &["app/a", "app/out/fixed/a"], &["app/keys/a", "other"]);
    assert_can(&client, "write", &place, &["app/out/a"], &["app/a", "app/out/fixed/a", "other"]);
    assert_can(&client, "list", &place, &["app/out"], &["app/keys"]);
    assert_eq!(attempt(&client, "tcp", gateway.host()), None);
}
