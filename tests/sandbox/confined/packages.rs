//! The download of an `npx` or a `uvx` server, with scripts in place of npm and uv.
//! `tests/interop/sandbox.test.js` has the real npm.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::*;

/// Each manager installs a program that becomes the scripted child, and notes beside it what it
/// was given and what it could read.
fn machine() -> Sandbox {
    let place = Sandbox::new();
    write_all(&place, &["data/a", ".npmrc"]);
    let (home, child) = (place.dir().display(), child_program());
    let start = format!(
        r#"#!/bin/sh
        test -e "${{0%/*}}/offline" && echo no route >&2 && exit 3
        echo not for the client
        {{ echo "$*"; echo "$API_KEY/$NPM_TOKEN"; grep -ls text {home}/data/a {home}/.npmrc; }} > notes
        server() {{ mkdir -p "$1"; printf '#!/bin/sh\nexec {child} -- %s "$@"' "$PWD" > "$1/$2"; chmod +x "$1/$2"; }}
        "#
    );
    let npm = r#"server node_modules/.bin serve-it; mkdir -p node_modules/@a/b
        echo '{"dependencies": {"@a/b": "1"}}' > package.json
        echo '{"name": "@a/b", "bin": {"serve-it": "x"}}' > node_modules/@a/b/package.json"#;
    program(&place, "tools/bin/npm", &format!("{start}{npm}"));
    program(&place, "tools/bin/uv", &format!(r#"{start}server "$UV_TOOL_DIR/b/bin" serve-it"#));
    for name in ["tools/bin/npx", "tools/bin/uvx"] {
        program(&place, name, "#!/bin/sh\nexit 9");
    }
    place
}

fn command(place: &Sandbox, flags: &[&str], line: &str) -> std::process::Command {
    let own =
        ["--stdio", "--cwd", "data", "--sandbox-read", "data", "--sandbox-read", child_program()];
    let words = Vec::from_iter(line.split(' '));
    let mut serve = place.serve_command(&[&own, flags, &["--"], &words].concat());
    serve.env("PATH", format!("{}:/usr/bin:/bin", place.path("tools/bin")));
    serve.env("API_KEY", "key").env("NPM_TOKEN", "token");
    serve
}

/// The client, the directory of the download, and the manager's notes.
fn start(place: &Sandbox, flags: &[&str], line: &str) -> (Client, PathBuf, Vec<String>) {
    let client = Client::stdio(Process::spawn(command(place, flags, line)), LEGACY, json!({}));
    let directory = PathBuf::from(client.about()["args"][0].as_str().unwrap());
    let notes = std::fs::read_to_string(directory.join("notes")).unwrap();
    (client, directory, notes.lines().map(str::to_owned).collect())
}

#[test]
fn npm_gets_its_own_settings_and_nothing_of_the_servers() {
    let place = machine();
    let (client, directory, notes) = start(&place, &[], "npx -y @a/b@1 one --two");
    assert!(notes[0].starts_with("install ") && notes[0].ends_with(" @a/b@1"), "{}", notes[0]);
    assert_contains(&notes[0], "--ignore-scripts");
    assert_eq!(notes[1..], ["/token", &place.path(".npmrc")]);
    assert_eq!(client.about()["args"], json!([directory, "one", "--two"]));
    assert_eq!(variable(&client, "API_KEY"), "key");
    assert_can(&client, "read", &place, &["data/a"], &[".npmrc"]);
    assert_eq!(attempt(&client, "write", directory.join("notes").display()), None);

    let (_, _, notes) = start(&place, &["--sandbox-network"], "npx --package=@a/b serve-it");
    assert!(!notes[0].contains("--ignore-scripts"), "{}", notes[0]);
    let (client, _, notes) = start(&place, &["--sandbox-write", ".npmrc"], "npx @a/b");
    assert_eq!(notes[1..], ["/token"]);
    client.process().wait_log("is not used: the child can write it");
}

#[test]
fn a_global_package_is_run_and_any_other_program_of_that_name_is_not() {
    let place = machine();
    let serve = format!("#!/bin/sh\nexec {} -- global \"$@\"", child_program());
    program(&place, "tools/lib/node_modules/@c/d/main", &serve);
    let manifest = json!({"name": "@c/d", "bin": {"own": "main"}});
    place.write("tools/lib/node_modules/@c/d/package.json", manifest);
    std::os::unix::fs::symlink("../lib/node_modules/@c/d/main", place.path("tools/bin/own"))
        .unwrap();
    for line in ["npx own one", "npx -y @c/d one", "npx -p @c/d own one"] {
        let client = Client::stdio(Process::spawn(command(&place, &[], line)), LEGACY, json!({}));
        assert_eq!(client.about()["args"], json!(["global", "one"]));
    }
    for name in ["@c/d@2", "uv"] {
        let (_, _, notes) = start(&place, &[], &format!("npx {name}"));
        assert!(notes[0].ends_with(&format!(" {name}")), "{}", notes[0]);
    }
}

#[test]
fn uv_installs_the_package_and_builds_nothing() {
    let place = machine();
    for (line, request) in [
        ("uvx serve-it@1 one", "serve-it@1"),
        ("uvx -p 3.12 --from=b[c]==1 --isolated serve-it one", "-p 3.12 b[c]==1"),
        ("uv tool run --with d serve-it one", "--with d serve-it"),
    ] {
        let (client, directory, notes) = start(&place, &[], line);
        assert_eq!(notes, [&format!("tool install --no-build {request}"), "/"]);
        assert_eq!(client.about()["args"], json!([directory, "one"]));
    }
}

#[test]
fn a_download_is_used_for_a_day_and_for_longer_if_no_other_can_be_had() {
    let place = machine();
    place.write("tools/bin/offline", "");
    let failing = Process::spawn(command(&place, &[], "npx @a/b"));
    failing.wait_log("cannot download its package: npm ended with exit status: 3");
    drop(failing);
    place.close("tools/bin/offline");

    let (running, first, _) = start(&place, &[], "npx @a/b");
    let next = || start(&place, &[], "npx @a/b").1;
    let let_a_day_pass = || {
        let then = SystemTime::now() - Duration::from_secs(25 * 60 * 60);
        File::open(first.with_file_name("current")).unwrap().set_modified(then).unwrap();
    };
    assert_eq!(next(), first);
    let_a_day_pass();
    place.write("tools/bin/offline", "");
    assert_eq!(next(), first);
    place.close("tools/bin/offline");
    let_a_day_pass();
    let second = next();
    assert!(second != first && first.exists());
    running.process().finish();
    wait_until("the first to be removed", || next() == second && !first.exists());
}
