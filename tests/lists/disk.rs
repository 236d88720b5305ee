//! The cache's files, and what happens when they or their directory are not as they should be.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::*;

fn warnings(gateway: &Gateway) -> usize {
    gateway.stop();
    gateway.process.finish().stderr.matches("(list-cache)").count()
}

#[test]
fn files_are_private_and_show_no_argument_or_list() {
    let sandbox = filled("--tool secret-word");
    let mode = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&cache(&sandbox)), 0o700);
    assert_eq!(entries(&sandbox).len(), 4);
    for file in files(&sandbox) {
        assert_eq!(mode(&file), 0o600);
        let content = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(!["secret-word", "scripted", "inputSchema"].iter().any(|it| content.contains(it)));
    }
}

#[test]
fn what_has_not_changed_is_written_again_only_for_its_age() {
    let sandbox = filled("");
    let contents = || entries(&sandbox).into_iter().map(|file| fs::read(file).unwrap());
    for (minutes, rewritten) in [(30, 0), (90, 4)] {
        date_entries(&sandbox, SystemTime::now() - Duration::from_secs(minutes * 60));
        let (before, gateway): (Vec<_>, _) = (contents().collect(), serve(&sandbox));
        own(&gateway).legacy().child_pid();
        gateway.stop();
        assert_eq!(contents().filter(|now| !before.contains(now)).count(), rewritten);
    }
}

#[test]
fn damaged_files_cost_one_start_and_one_warning() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |file| file.clear(),
        |file| file.truncate(file.len() - 1),
        |file| file[31] ^= 1,
        |file| *file = b"{\"tools\":[]}".to_vec(),
        |file| file[16] = file[16].wrapping_add(1),
    ];
    let sandbox = filled("--bare --tool x");
    for (damage, pick) in damages.into_iter().flat_map(|it| [entries, files].map(|pick| (it, pick)))
    {
        let before = sandbox.started().len();
        for file in pick(&sandbox) {
            let mut content = fs::read(&file).unwrap();
            // An entry of an earlier key stays as it was damaged.
            if content.len() >= 32 {
                damage(&mut content);
            }
            fs::write(file, content).unwrap();
        }
        let gateway = serve(&sandbox);
        assert_eq!(own(&gateway).legacy().tool_names(), ["x"]);
        assert!(warnings(&gateway) <= 1);
        assert_eq!(list_once(&sandbox), ["x"]);
        assert_eq!(sandbox.started().len(), before + 1);
    }
}

#[test]
fn a_directory_that_cannot_be_made_costs_one_warning() {
    let sandbox = installed("--bare --tool x");
    let gateway = serve_with(&sandbox, &["--list-cache", &sandbox.path("args/cache")]);
    assert_eq!(own(&gateway).legacy().tool_names(), ["x"]);
    assert_eq!(warnings(&gateway), 1);
}

#[test]
fn a_disk_that_takes_no_more_costs_one_warning_and_leaves_no_file() {
    let sandbox = filled("--bare --tool x");
    entries(&sandbox).into_iter().for_each(|entry| fs::remove_file(entry).unwrap());
    let mut command = std::process::Command::new("sh");
    command.env_clear().env("HOME", sandbox.dir()).env("PATH", "/usr/bin:/bin");
    // Only the soft limit, which the child's shell lifts for the sake of its journal.
    command.args(["-c", r#"trap '' XFSZ; ulimit -S -f 0; exec "$@""#, "sh", STANDPIPE]);
    command.args(["serve", "--stdio", "--lazy", "--", "sh", "-c"]);
    command.args([r#"ulimit -S -f unlimited; exec "$@""#, "sh"]).args(sandbox.child(&[]));
    let client = Client::stdio(Process::spawn(command), "2025-11-25", json!({}));
    assert!(!client.tool_names().is_empty());
    assert_eq!(client.process().finish().stderr.matches("(list-cache)").count(), 1);
    assert_eq!(files(&sandbox).len(), 1);
}

#[test]
fn a_client_that_leaves_at_once_leaves_its_lists_for_one_in_another_terminal() {
    let sandbox = Sandbox::new();
    for run in ["1", "2"] {
        let flags = ["--stdio", "--lazy", "--list-cache", "here"];
        let mut command = sandbox.serve_child_command(&flags, &["--bare", "--tool", "x"]);
        command.envs([("INVOCATION_ID", run), ("TMUX_PANE", run)]);
        let client = Client::stdio(Process::spawn(command), "2025-11-25", json!({}));
        assert_eq!(client.tool_names(), ["x"]);
        client.process().finish();
    }
    assert_eq!(sandbox.started().len(), 1);
    assert!(sandbox.dir().join("here/lists.key").exists());
}
