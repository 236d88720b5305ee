//! Where standpipe keeps a user's files, by the XDG base directory specification. Each path ends
//! in `standpipe`, and may not exist yet.

use std::path::PathBuf;

/// The absolute path in a variable. The specification says to ignore a relative one.
fn chosen(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn in_home(path: &str) -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(path))
}

pub fn state() -> Option<PathBuf> {
    Some(chosen("XDG_STATE_HOME").or_else(|| in_home(".local/state"))?.join("standpipe"))
}

/// The state directory of a process that was not given XDG_STATE_HOME.
pub fn default_state() -> Option<PathBuf> {
    in_home(".local/state/standpipe")
}

pub fn cache() -> Option<PathBuf> {
    Some(chosen("XDG_CACHE_HOME").or_else(|| in_home(".cache"))?.join("standpipe"))
}

/// Where a daemon's sockets may lie, best first. Many clients withhold the XDG variables from
/// their servers, so a daemon may be in any of these.
pub fn for_sockets() -> Vec<PathBuf> {
    let runtime = chosen("XDG_RUNTIME_DIR").map(|base| base.join("standpipe"));
    let all = [runtime, state(), default_state()].into_iter().flatten();
    let mut all: Vec<_> = all.map(|own| own.join("run")).collect();
    all.dedup();
    all
}
