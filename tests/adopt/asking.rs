//! What the user is shown, and that nothing is written without consent.

use crate::pty::OnTerminal;
use crate::*;

pub fn at_the_question(user: &User) -> OnTerminal {
    let mut terminal = OnTerminal::start(user.command(&user.program, &["adopt"]));
    terminal.expect("? [y/N] ");
    terminal
}

#[test]
fn at_a_terminal_only_yes_changes_a_file() {
    for (keys, code) in [("y\n", 0), (" YES\n", 0), ("n\n", 1), ("\n", 1), ("\u{4}", 1)] {
        let user = User::new();
        user.write(CURSOR, PLAIN);
        let ran = at_the_question(&user).press(keys).finish();
        assert_contains(&ran.stderr, "Change 1 entry in 1 file?");
        assert_eq!((ran.code, user.is_adopted(CURSOR)), (Some(code), code == 0), "{keys:?}");
    }
}

#[test]
fn a_dry_run_and_a_run_with_no_terminal_show_the_plan_and_write_nothing() {
    let mut user = User::new();
    user.program = user.install(".npm/_npx/1/standpipe");
    user.write(CURSOR, PLAIN);
    for (flags, code) in [(&["--dry-run"][..], 0), (&["--dry-run", "--yes"], 0), (&[], 64)] {
        let ran = user.run(flags);
        let plan =
            "~/.cursor/mcp.json (cursor)\n  * git -> standpipe share --name git -- uvx ...\n";
        assert_contains(&ran.stdout, plan);
        assert_eq!(ran.code, Some(code));
        assert_eq!(ran.stderr.contains("give --yes"), code == 64);
        assert_eq!(user.read(CURSOR), PLAIN);
        assert!(!user.path(".local").exists());
    }
}

#[test]
fn no_secret_and_no_escape_reaches_the_terminal() {
    let user = User::new();
    let servers = json!({
        "a\u{1b}[2J": {"command": "x", "args": ["hunter"], "env": {"K": "hunter"}},
        "b": {"command": "x hunter"},
        "c": {"command": "/not/there hunter"},
        "d": {"command": "K=hunter x"},
        "e": {"command": "x ${hunter}"},
        "f": {"url": "https://a.test/hunter", "headers": {"K": "hunter"}},
    });
    user.write(CURSOR, json!({"mcpServers": servers}));
    for said in [user.adopt(&[]), user.undo(&[])] {
        assert_contains(&said, "Changed 3 entries");
        assert!(!said.contains("hunter") && !said.contains('\u{1b}'), "{said}");
    }
}
