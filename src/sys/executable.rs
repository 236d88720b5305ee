//! This program's own file, which an upgrade may remove or replace while it runs.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::system::{RUNNING_IMAGE, find_executable};

static INSTALLED: OnceLock<PathBuf> = OnceLock::new();

/// Where this program was when this was first asked. It is the path to show and to compare.
pub fn own_executable() -> io::Result<&'static Path> {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = PATH.get() {
        return Ok(path);
    }
    let path = find_executable()?;
    Ok(PATH.get_or_init(|| path))
}

/// The path by which this program was run, with its symbolic links, which an upgrade may point
/// elsewhere. It must first be asked for at start-up.
pub fn installed_path() -> io::Result<&'static Path> {
    let own = own_executable()?;
    Ok(INSTALLED.get_or_init(|| {
        let invoked = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let search = std::env::var_os("PATH").filter(|_| invoked.components().count() == 1);
        let candidates = std::env::split_paths(search.as_deref().unwrap_or_default());
        let mut candidates = candidates.flat_map(|it| std::path::absolute(it.join(&invoked)));
        let is_own = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == own);
        candidates.find(is_own).unwrap_or_else(|| own.to_owned())
    }))
}

/// For a process whose `argv[0]` is the [`installed_path`] of the standpipe that started it. That
/// path may lead to a newer program by now.
pub fn inherit_installed_path() {
    if let Some(path) = std::env::args_os().next().map(PathBuf::from).filter(|it| it.is_absolute())
    {
        let _ = INSTALLED.set(path);
    }
}

/// The path that starts this same program now. It is [`own_executable`] while that file is still
/// ours, because the system names a process for its path.
pub fn own_image() -> io::Result<&'static Path> {
    let installed = own_executable()?;
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_only_copy =
        |image: &&Path| identity(image).is_some_and(|running| identity(installed) != Some(running));
    Ok(RUNNING_IMAGE.map(Path::new).filter(is_only_copy).unwrap_or(installed))
}
