//! Which standpipe the entries are given.

use std::os::unix::fs::symlink;

use crate::*;

const COPY: &str = ".local/share/standpipe/bin/standpipe";

fn given(user: &User) -> PathBuf {
    user.entry(CURSOR, "git")["command"].as_str().unwrap().into()
}

#[track_caller]
fn assert_runs(user: &User, program: &Path) {
    let ran = Process::spawn(user.command(program, &["--version"])).finish();
    assert_contains(ran.stdout, env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_program_that_will_not_last_is_copied() {
    for (name, tag) in [
        (".npm/_npx/1f/node_modules/standpipe-linux-x64/bin/standpipe", None),
        (".cache/uv/archive-v0/1f/bin/standpipe", None),
        ("app/node_modules/standpipe/bin/standpipe", None),
        ("src/target/release/standpipe", Some("src/target/CACHEDIR.TAG")),
        ("brew/Cellar/standpipe/1/bin/standpipe", None),
        ("../elsewhere-in-tmp/standpipe", None),
        ("bin/standpipe-renamed", None),
    ] {
        let mut user = User::new();
        user.program = user.install(name).canonicalize().unwrap();
        user.variables.push(("TMPDIR", user.sandbox.path("")));
        tag.inspect(|tag| drop(user.write(tag, "")));
        user.write(CURSOR, PLAIN);
        assert_contains(user.adopt(&["--dry-run"]), &format!("it will be copied to ~/{COPY}."));
        if name.starts_with(".npm") {
            user.adopt(&[]);
            assert_contains(user.adopt(&[]), "Nothing to change.");
            fs::remove_file(&user.program).unwrap();
            assert_eq!(given(&user), user.path(COPY));
            assert_runs(&user, &given(&user));
        }
    }
}

#[test]
fn a_link_that_outlasts_an_upgrade_is_preferred() {
    for (real, link) in [
        ("brew/Cellar/standpipe/1/bin/standpipe", "brew/bin/standpipe"),
        (".nvm/v22/lib/node_modules/standpipe/bin/standpipe", ".nvm/v22/bin/standpipe"),
        (".local/share/uv/tools/standpipe/bin/standpipe", ".local/bin/standpipe"),
    ] {
        for is_on_path in [false, true] {
            let mut user = User::new();
            let (real, link) = (user.install(real), user.place(link));
            user.write(".local/share/uv/tools/standpipe/CACHEDIR.TAG", "");
            symlink(&real, &link).unwrap();
            user.program = link.clone();
            if is_on_path {
                user.variables.push(("PATH", link.parent().unwrap().display().to_string()));
                user.program = "standpipe".into();
            }
            user.write(CURSOR, PLAIN);
            user.adopt(&[]);
            assert_eq!(given(&user), link);
        }
    }
}

#[test]
fn a_link_into_a_cache_does_not_last_either() {
    let mut user = User::new();
    user.program = user.place("links/standpipe");
    symlink(user.install(".cache/standpipe"), &user.program).unwrap();
    user.write(CURSOR, PLAIN);
    assert_contains(user.adopt(&["--dry-run"]), &format!("The entries will run ~/{COPY}."));
}

#[test]
fn a_later_adopt_renews_the_copy_wherever_it_runs_from() {
    let user = User::new();
    let file = lone(json!({"command": user.path(COPY), "args": ["share", "--", "x"]}));
    user.write(CURSOR, &file);
    user.write(COPY, "an older one");
    assert!(Command::new("chmod").arg("+x").arg(user.path(COPY)).status().unwrap().success());
    assert_contains(user.adopt(&[]), "Copied standpipe to");
    assert_runs(&user, &user.path(COPY));
    assert_eq!(user.read(CURSOR), file.to_string());
}

#[test]
fn a_path_is_repaired_only_once_it_has_gone() {
    let mut user = User::new();
    let desktop = ".config/Claude/claude_desktop_config.json";
    let files = [
        (CURSOR, PLAIN.to_owned()),
        ("app/.mcp.json", lone(json!({"command": "uvx x"})).to_string()),
        ("app/opencode.json", json!({"mcp": {"a": {"command": ["x"]}}}).to_string()),
        (desktop, lone(json!({"url": "https://a.test"})).to_string()),
    ];
    files.iter().for_each(|(name, text)| drop(user.write(name, text)));
    user.adopt(&[]);
    let adopted = files.clone().map(|(name, _)| user.read(name));
    user.program = user.install("new/standpipe");
    assert_contains(user.adopt(&[]), "Nothing to change.");

    fs::remove_file(user.path("bin/standpipe")).unwrap();
    assert_contains(user.adopt(&[]), "in place of ~/bin/standpipe");
    for ((name, _), text) in files.iter().zip(adopted) {
        assert_eq!(user.read(name), text.replace("bin/standpipe", "new/standpipe"));
    }
    user.undo(&[]);
    files.iter().for_each(|(name, text)| assert_eq!(user.read(name), *text));
}

#[test]
fn no_file_changes_if_the_copy_cannot_be_made() {
    let mut user = User::new();
    user.program = user.install(".cache/standpipe");
    user.write(".local/share", "a file");
    user.write(CURSOR, PLAIN);
    let ran = user.run(&["--yes"]);
    assert_contains(ran.stderr, "(XDG_DATA_HOME); nothing changed");
    assert_eq!((ran.code, user.read(CURSOR)), (Some(74), PLAIN.to_owned()));
}
