//! Chooses the path of standpipe that entries are given. It must outlive caches and upgrades, so
//! a program that has no such path is copied to one.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::disk::Replacement;
use super::user::User;
use crate::config::file::is_standpipe;
use crate::sys;

/// The names of directories whose content is thrown away.
const CACHES: &[&str] = &[".cache", "Caches", "_npx", "dlx", "Downloads", "fnm_multishells"];

/// The names of directories that hold one directory for each version. A link into one lasts.
const VERSIONED: &[&str] = &["Cellar", "Caskroom", "store", ".pnpm", "installs", "snap"];

const TEMPORARY: &[&str] = &["/tmp", "/var/tmp", "/var/folders", "/dev/shm", "/run/user"];
const CACHE_VARIABLES: &[&str] = &["TMPDIR", "XDG_CACHE_HOME", "UV_CACHE_DIR", "npm_config_cache"];

pub struct Program {
    /// The command that is written into entries.
    pub path: String,
    /// Where the copy is kept, whether or not there is one.
    pub copy: PathBuf,
}

impl Program {
    /// `invoked` is the word that the user ran.
    pub fn choose(invoked: &Path, user: &User) -> Result<Program, String> {
        let data = user.directory("XDG_DATA_HOME").filter(|data| lasts(data, user));
        let data = data.unwrap_or_else(|| user.home.join(".local/share"));
        let copy = data.join("standpipe/bin/standpipe");

        let own = &user.environment.executable;
        let direct = (invoked.components().count() > 1).then(|| std::path::absolute(invoked).ok());
        let on_path = std::env::split_paths(user.variable("PATH").unwrap_or_default());
        let on_path = on_path.map(|directory| directory.join("standpipe"));
        let mut paths = direct.flatten().into_iter().chain(on_path).chain([own.clone()]);
        let is_usable = |path: &PathBuf| {
            path.is_absolute()
                && path.canonicalize().is_ok_and(|real| real == *own)
                && spelling(path).is_some_and(is_standpipe)
                && lasts(path, user)
        };
        let path = paths.find(is_usable).unwrap_or_else(|| copy.clone());
        let unusable = || format!("a client would misread the path {path:?}: set XDG_DATA_HOME");
        Ok(Program { path: spelling(&path).ok_or_else(unusable)?.to_owned(), copy })
    }

    /// Whether the copy is missing, or is not this very program.
    pub fn is_copy_stale(&self) -> bool {
        let own = sys::own_image().and_then(fs::read);
        let is_same = fs::read(&self.copy).is_ok_and(|copy| own.is_ok_and(|own| own == copy));
        !(is_same && is_executable(&self.copy))
    }

    /// Clients that run the old copy keep it.
    pub fn renew_copy(&self) -> io::Result<()> {
        sys::make_private_directory(self.copy.parent().unwrap_or(&self.copy))?;
        let new = Replacement::beside(&self.copy, &fs::read(sys::own_image()?)?)?;
        new.file().set_permissions(Permissions::from_mode(0o755))?;
        new.rename_to(&self.copy)
    }
}

/// Whether the standpipe that an entry names has gone, or will go. A name that the client looks up
/// or expands is the user's own choice.
pub fn needs_repair(path: &str, user: &User) -> bool {
    let path = Path::new(path);
    path.is_absolute() && spelling(path).is_some() && !(is_executable(path) && lasts(path, user))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// `None` if a file cannot hold the path, or a client would expand a part of it.
fn spelling(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || "${".contains(c)))
}

fn lasts(path: &Path, user: &User) -> bool {
    // A path that climbs out of the working directory lasts no longer than that does.
    let is_versioned = names(path, user).any(|name| name == ".." || VERSIONED.contains(&name));
    let real = path.canonicalize();
    !is_versioned && !is_cached(path, user) && !real.is_ok_and(|real| is_cached(&real, user))
}

fn is_cached(path: &Path, user: &User) -> bool {
    let chosen = CACHE_VARIABLES.iter().filter_map(|name| user.directory(name));
    let roots = TEMPORARY.iter().map(PathBuf::from).chain(chosen);
    let roots = roots.flat_map(|root| [root.canonicalize().ok(), Some(root)]).flatten();
    // Nothing of the user's lasts longer than the home directory, wherever that lies.
    let holds = |root: PathBuf| {
        path.starts_with(&root) && !(path.starts_with(&user.home) && user.home.starts_with(&root))
    };
    let has = |wanted: &[&str]| names(path, user).any(|name| wanted.contains(&name));
    // Cargo and uv tag what they can make again. uv tags the tools that it installs too.
    let is_made =
        |it: &Path| ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|tag| it.join(tag).exists());
    roots.into_iter().any(holds)
        || has(CACHES)
        || has(&["node_modules"]) && !has(&["lib", "global"])
        || user.upwards(path).any(is_made) && !has(&["tools", "venvs"])
}

/// The parts of `path`, less those of the home directory.
fn names<'a>(path: &'a Path, user: &User) -> impl Iterator<Item = &'a str> {
    path.strip_prefix(&user.home).unwrap_or(path).iter().filter_map(|name| name.to_str())
}
