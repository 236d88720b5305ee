//! The variables that differ between one person's terminals and windows, and so do not keep clients
//! apart. Any other does, so a credential can never cross. standpipe-share(7) lists them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Scope;
use crate::config::filter::matches_exactly;

/// They describe a terminal or a shell. A child gets those of its first client.
pub const COSMETIC: &[&str] = &[
    "_",
    "SHLVL",
    "PWD",
    "OLDPWD",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "COLORTERM",
    "COLORFGBG",
    "COLUMNS",
    "LINES",
    "VTE_VERSION",
    "LC_TERMINAL",
    "LC_TERMINAL_VERSION",
    "ITERM_PROFILE",
    "XPC_FLAGS",
    "XPC_SERVICE_NAME",
    "__CFBundleIdentifier",
];

/// They lead to one window, pane, login or process. A shared child gets none, or it would act on
/// its first client's window for every client.
pub const OF_WINDOW: &[&str] = &[
    "WINDOWID",
    "TERM_SESSION_ID",
    "ITERM_SESSION_ID",
    "SHELL_SESSION_ID",
    "WT_SESSION",
    "TMUX",
    "TMUX_PANE",
    "STY",
    "WINDOW",
    "ZELLIJ_PANE_ID",
    "ZELLIJ_SESSION_NAME",
    "KITTY_WINDOW_ID",
    "KITTY_PID",
    "KITTY_LISTEN_ON",
    "KITTY_PUBLIC_KEY",
    "WEZTERM_PANE",
    "ALACRITTY_WINDOW_ID",
    "ALACRITTY_SOCKET",
    "ALACRITTY_LOG",
    "KONSOLE_DBUS_*",
    "GNOME_TERMINAL_SCREEN",
    "GNOME_TERMINAL_SERVICE",
    "TILIX_ID",
    "TERMINATOR_UUID",
    "SSH_TTY",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "GPG_TTY",
    "P9K_TTY",
    "_P9K_TTY",
    "_P9K_SSH_TTY",
    "STARSHIP_SESSION_KEY",
    "ATUIN_SESSION",
    "ATUIN_HISTORY_ID",
    "FNM_MULTISHELL_PATH",
    "XDG_SESSION_ID",
    "XDG_ACTIVATION_TOKEN",
    "DESKTOP_STARTUP_ID",
    "GIO_LAUNCHED_DESKTOP_FILE_PID",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID",
    "MEMORY_PRESSURE_WATCH",
    "SECURITYSESSIONID",
    "LaunchInstanceID",
    "VSCODE_PID",
    "VSCODE_CWD",
    "VSCODE_NONCE",
    "VSCODE_IPC_HOOK",
    "VSCODE_IPC_HOOK_CLI",
    "VSCODE_GIT_IPC_HANDLE",
    "CURSOR_TRACE_ID",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS",
    "CLAUDE_CODE_CHILD_NOTES_DIR",
    "CLAUDE_CODE_SSE_PORT",
    "CODEX_THREAD_ID",
    "OPENCODE_PID",
    "STANDPIPE_TAG",
];

/// They name the project, of which a child in the user's scope is told nothing.
pub const OF_PROJECT: &[&str] = &["PWD", "OLDPWD", "CLAUDE_PROJECT_DIR", "WORKSPACE_FOLDER_PATHS"];

/// `PATH` without what one window has added to it. Codex adds a directory of its own tools, which
/// goes when it exits. fnm adds a link, for each shell, to the version of Node that is chosen there.
pub fn lasting_path(path: &OsStr) -> OsString {
    let is_codex =
        |part: &Path| part.file_name().is_some_and(|name| is_among(&["codex-arg0*"], name));
    let resolve = |part: PathBuf| match part.iter().any(|name| name == "fnm_multishells") {
        true => part.canonicalize().unwrap_or(part),
        false => part,
    };
    let parts = std::env::split_paths(path).filter(|part| !is_codex(part)).map(resolve);
    std::env::join_paths(parts).unwrap_or_else(|_| path.to_owned())
}

fn is_among(globs: &[impl AsRef<str>], name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| globs.iter().any(|glob| matches_exactly(glob.as_ref(), name)))
}

/// Whether clients that differ in this variable need different children.
pub fn is_compared(name: &OsStr, scope: Scope, ignored: &[String]) -> bool {
    let is_usual = is_among(COSMETIC, name) || is_among(OF_WINDOW, name);
    !is_usual && is_passed(name, scope) && !is_among(ignored, name)
}

/// Whether the child gets it.
pub fn is_passed(name: &OsStr, scope: Scope) -> bool {
    match scope {
        Scope::Session => true,
        Scope::Project => !is_among(OF_WINDOW, name),
        Scope::User => !is_among(OF_WINDOW, name) && !is_among(OF_PROJECT, name),
    }
}
