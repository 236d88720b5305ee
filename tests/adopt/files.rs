//! A file on the disk: its links, its permissions, its backup, and all that can stop a write.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use crate::asking::at_the_question;
use crate::*;

const GEMINI: &str = ".gemini/settings.json";

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn list(directory: &Path) -> Vec<PathBuf> {
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn links_and_permissions_stay_and_a_reader_sees_the_old_text_whole() {
    let user = User::new();
    let real = user.write("dotfiles/mcp.json", PLAIN);
    set_mode(&real, 0o640);
    for link in [CURSOR, GEMINI] {
        symlink("../dotfiles/mcp.json", user.place(link)).unwrap();
    }
    let reader = fs::File::open(&real).unwrap();
    assert_contains(user.adopt(&[]), "Changed 1 entry in 1 file");
    assert!(user.is_adopted("dotfiles/mcp.json") && user.path(CURSOR).is_symlink());
    assert_eq!(mode(&real), 0o640);
    assert_eq!(list(&user.path("dotfiles")), [real]);
    assert_eq!(std::io::read_to_string(reader).unwrap(), PLAIN);
}

#[test]
fn extended_attributes_stay() {
    let user = User::new();
    let path = user.write(CURSOR, PLAIN);
    let set = rustix::fs::setxattr(&path, "user.note", b"mine", rustix::fs::XattrFlags::empty());
    user.adopt(&[]);
    // Not every file system has them.
    let kept = rustix::fs::getxattr(&path, "user.note", &mut [0; 8][..]);
    assert_eq!(kept.ok(), set.ok().map(|()| 4));
}

#[test]
fn each_change_keeps_a_backup_that_only_the_user_can_read() {
    let user = User::new();
    let path = user.write(CURSOR, PLAIN);
    user.adopt(&[]);
    user.adopt(&[]);
    let [run] = &list(&user.path(".local/state/standpipe/backups"))[..] else { panic!() };
    let backup = run.join(path.strip_prefix("/").unwrap());
    assert_eq!(fs::read_to_string(&backup).unwrap(), PLAIN);
    assert_eq!((mode(&backup), mode(run)), (0o600, 0o700));
}

#[test]
fn a_file_that_changes_while_the_user_thinks_is_given_up() {
    let changes: [fn(&User); 3] = [
        |user| drop(user.write(CURSOR, PLAIN.replace("uvx", "uvy"))),
        |user| set_mode(&user.path(CURSOR), 0o400),
        |user| fs::rename(user.write("new", "{}"), user.path(CURSOR)).unwrap(),
    ];
    for change in changes {
        let user = User::new();
        let path = user.write(CURSOR, PLAIN);
        user.write(GEMINI, PLAIN);
        let mut terminal = at_the_question(&user);
        change(&user);
        let theirs = user.read(CURSOR);
        let ran = terminal.press("y\n").finish();
        assert_contains(ran.stderr, "mcp.json (cursor): it has changed since it was read");
        assert_eq!((ran.code, user.read(CURSOR)), (Some(74), theirs));
        assert_eq!(list(&user.path(".cursor")), [path]);
        assert!(user.is_adopted(GEMINI));
    }
}

#[test]
fn a_file_that_cannot_be_changed_is_named_and_the_others_are_changed() {
    type Spoil = fn(&Path);
    let mut cases: Vec<(Spoil, &str)> = vec![
        (|path| set_mode(path, 0o444), "it is read-only"),
        (|path| set_mode(path.parent().unwrap(), 0o555), ".cursor, is read-only"),
        (|path| fs::hard_link(path, path.with_extension("2")).unwrap(), "it has 2 hard links"),
        (|path| fs::write(path, "{\n,}").unwrap(), "mcp.json:2:1: syntax error"),
        (|path| fs::write(path, b"\xff\xfe{\0}\0").unwrap(), "is not UTF-8"),
        (
            |path| fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap(),
            "not a regular",
        ),
        (
            |path| fs::remove_file(path).and_then(|()| symlink("gone", path)).unwrap(),
            "is a link to gone, which does not exist",
        ),
    ];
    if rustix::process::geteuid().is_root() {
        cases.push((|path| chown(path, Some(4321), None).unwrap(), "another user (uid 4321)"));
    }
    for (spoil, why) in cases {
        let user = User::new();
        let path = user.write(CURSOR, PLAIN);
        user.write(GEMINI, PLAIN);
        spoil(&path);
        let before = fs::read(&path).ok();
        let ran = user.run(&["--yes"]);
        set_mode(&user.path(".cursor"), 0o755);
        assert_contains(ran.stderr, why);
        assert_eq!((ran.code, fs::read(&path).ok()), (Some(78), before), "{why}");
        assert!(user.is_adopted(GEMINI));
    }
}

#[test]
fn a_write_that_fails_part_way_loses_nothing() {
    let entries = (0..100).map(|n| (n.to_string(), json!({"command": "x"})));
    let file = json!({"mcpServers": entries.collect::<Value>()}).to_string();
    // A limit on the size of files stands for a full disk. The larger has room for the backup.
    for (blocks, why) in [(1, "cannot keep a backup"), (8, "(cursor): File too large")] {
        let user = User::new();
        let path = user.write(CURSOR, &file);
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" adopt --yes");
        let command = user.command("sh", &["-c", &script, user.program.to_str().unwrap()]);
        let ran = Process::spawn(command).finish();
        assert_contains(ran.stderr, why);
        assert_eq!((ran.code, &user.read(CURSOR)), (Some(74), &file));
        assert_eq!(list(&user.path(".cursor")), [path]);
    }
}
