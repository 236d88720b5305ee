//! Finds working trees, and the files that they track.

use std::path::Path;
use std::process::{Command, Stdio};

use super::user::User;
use crate::sys;

/// What marks the top of a working tree.
const MARKS: &[&str] = &[".git", ".hg", ".jj", ".svn", ".sl", ".bzr", ".pijul", ".fslckout"];

/// The top of the nearest working tree around `directory`, and its mark.
pub fn tree_around<'a>(directory: &'a Path, user: &'a User) -> Option<(&'a Path, &'static str)> {
    user.upwards(directory)
        .find_map(|top| MARKS.iter().find(|mark| top.join(mark).exists()).map(|mark| (top, *mark)))
}

/// Whether `file`, a path without links, is under version control. Only git is asked. In any other
/// tree, or if git cannot answer, every file counts.
pub fn is_tracked(file: &Path, user: &User) -> bool {
    let Some((top, mark)) = tree_around(file.parent().unwrap_or(file), user) else { return false };
    mark != ".git" || git_tracks(top, file) != Some(false)
}

fn git_tracks(top: &Path, file: &Path) -> Option<bool> {
    let mut git = Command::new("git");
    // A repository's own settings can name a program to run as its monitor.
    git.args(["-c", "core.fsmonitor=", "--git-dir=.git", "--work-tree=.", "--literal-pathspecs"]);
    git.args(["ls-files", "--"]).arg(file.strip_prefix(top).ok()?).current_dir(top);
    git.env_remove("GIT_INDEX_FILE");
    git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let output = sys::spawn(&mut git).ok()?.wait_with_output().ok()?;
    output.status.success().then_some(!output.stdout.is_empty())
}
