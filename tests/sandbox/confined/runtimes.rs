//! What is found of a command's program and runtime. Each runtime here is a script that becomes
//! the scripted child, which is then asked what it can read.

use std::os::unix::fs::symlink;

use super::*;

/// A machine with a Node under `nvm/v1` and a Python under `pyenv/3`.
fn machine() -> Sandbox {
    let place = Sandbox::new();
    let text = format!("#!/bin/sh\nexec {}\n", child_program());
    for (prefix, name, library) in
        [("nvm/v1", "node", "node_modules"), ("pyenv/3", "python3", "python3.1")]
    {
        program(&place, &format!("{prefix}/bin/{name}"), &text);
        write_all(&place, &[&format!("{prefix}/lib/{library}/a"), &format!("{prefix}/etc/a")]);
    }
    write_all(&place, &["private/a.js", "private/package.json"]);
    place
}

fn start(place: &Sandbox, flags: &[&str], command: &[&str]) -> Client {
    let own = ["--stdio", "--sandbox-read", child_program()];
    let mut serve = place.serve_command(&[&own, flags, &["--"], command].concat());
    serve.env("PATH", format!("{}:/usr/bin:/bin", place.path("nvm/v1/bin")));
    Client::stdio(Process::spawn(serve), LEGACY, json!({}))
}

#[test]
fn a_script_brings_its_project_and_its_interpreter() {
    let place = machine();
    let needed = [
        "code/app/dist/main.js",
        "code/app/package.json",
        "code/app/data/a",
        "code/node_modules/b/a",
        "nvm/v1/lib/node_modules/a",
    ];
    write_all(&place, &needed);
    write_all(&place, &["code/other/a", "package.json"]);
    let client = start(&place, &[], &["node", needed[0], "code/other/a"]);
    assert_can(&client, "read", &place, &needed, &["code/other/a", "nvm/v1/etc/a", "private/a.js"]);
}

#[test]
fn a_script_with_no_project_brings_only_the_modules_beside_it() {
    let place = machine();
    let needed = ["srv/main.py", "srv/util.py", "srv/package/__init__.py"];
    write_all(&place, &needed);
    write_all(&place, &["srv/notes.txt", "srv/data/a", "pyproject.toml"]);
    let client = start(&place, &[], &["pyenv/3/bin/python3", "srv/main.py"]);
    assert_can(&client, "read", &place, &needed, &["srv/notes.txt", "srv/data/a"]);
}

#[test]
fn a_virtual_environment_brings_its_python_and_not_the_project_around_it() {
    let place = machine();
    let python = place.path("app/.venv/bin/python");
    let server = program(&place, "app/.venv/bin/server", &format!("#!{python}\n"));
    symlink(place.path("pyenv/3/bin/python3"), python).unwrap();
    place.write("app/.venv/pyvenv.cfg", format!("home = {}\n", place.path("pyenv/3/bin")));
    let list = "app/.venv/lib/python3.1/site-packages/editable.pth";
    place.write(list, place.path("source"));
    write_all(&place, &["app/pyproject.toml", "app/a", "source/a"]);
    let needed = [list, "pyenv/3/lib/python3.1/a", "source/a"];
    assert_can(&start(&place, &[], &[&server]), "read", &place, &needed, &["app/a"]);
    // In a project that the child can write, the list is no longer believed.
    let client = start(&place, &["--sandbox-write", "app"], &[&server]);
    assert_can(&client, "read", &place, &needed[..2], &["source/a"]);
    // Nor is it when a script that the child can write leads there.
    let own = program(&place, "own/main", &format!("#!{}\n", place.path("app/.venv/bin/python")));
    let client = start(&place, &["--sandbox-write", "own"], &[&own]);
    assert_can(&client, "read", &place, &needed[..2], &["source/a"]);
}

#[test]
fn what_a_child_has_left_in_its_directory_opens_nothing_at_its_next_start() {
    let place = machine();
    write_all(&place, &["app/package.json", "tools/bin/a", "tools/lib/a"]);
    let main = program(
        &place,
        "app/main",
        &format!("#!/usr/bin/env -S node {}\n", place.path("tools/bin/a")),
    );
    for (link, target) in [("app/node_modules", "private"), ("app/extra.js", "private/a.js")] {
        symlink(place.path(target), place.path(link)).unwrap();
    }
    let client = start(&place, &["--sandbox-write", "app"], &[&main, "app/extra.js"]);
    assert_can(&client, "read", &place, &["nvm/v1/lib/node_modules/a"], &["private/a.js"]);

    let wrapper =
        program(&place, "tools/bin/wrapper", &format!("#!/bin/sh\nexec {}\n", child_program()));
    program(&place, "app/main", &format!("#!{wrapper}\n"));
    assert_can(&start(&place, &["--sandbox"], &[&main]), "read", &place, &["tools/lib/a"], &[]);
    let flags = ["--sandbox-write", "app", "--sandbox-read", &wrapper];
    assert_can(&start(&place, &flags, &[&main]), "read", &place, &[], &["tools/lib/a"]);
}
