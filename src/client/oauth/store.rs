//! The files of one server's login. A reader takes no lock, and sees the old login or the new one.
//!
//! | File | Holds |
//! | --- | --- |
//! | `ID.json` | The login. |
//! | `ID.new` | Its replacement, until that is renamed. |
//! | `ID.lock` | Nothing. Whoever writes the login has it locked. |
//! | `ID.turn` | How the login in the browser is going. Its process has it locked. |
//! | `ID.waiting` | Nothing. All who wait for that login share a lock on it. |
//! | `ID.wanted` | What a relay that was refused would have logged in with. |

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::challenge::Challenge;
use super::resource::{Resource, is_within};
use super::token::{Client, Tokens};
use super::web::{Network, POST_TIMEOUT};
use crate::config::login::{self, LoginOptions};
use crate::config::url::Url;
use crate::sys;

const VERSION: u64 = 1;
/// What is written ahead of a request for tokens, so that a full disk shows before they are spent.
const RESERVED: usize = 32 << 10;
const LOCK_CHECK: Duration = Duration::from_millis(20);

/// No `Debug`: it holds secrets.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    /// Random, and kept by a refresh.
    pub grant: String,
    pub url: String,
    pub resource: String,
    pub issuer: String,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub client: Client,
    /// The scopes that were asked for.
    pub scopes: Vec<String>,
    pub tokens: Tokens,
    pub is_refreshed: bool,
    /// What the user gave, for the next login.
    pub options: LoginOptions,
    pub network: Network,
}

impl Login {
    /// Whether its token may go to `url`, where the server has redirected a request.
    pub fn covers(&self, url: &Url) -> bool {
        is_within(url, &self.resource) || is_within(url, &self.url)
    }
}

/// It lets `standpipe login` do what a relay needs, with no secret on its command line.
#[derive(Deserialize, Serialize)]
pub struct Wanted {
    pub url: String,
    pub challenge: Challenge,
    pub options: LoginOptions,
    pub network: Network,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u64,
    #[serde(flatten)]
    content: &'a T,
}

/// Differs between any two files that have held the login.
pub type Stamp = Option<(u64, Option<SystemTime>)>;

#[derive(Clone, Deserialize, Serialize)]
pub struct Store {
    file: PathBuf,
}

impl Store {
    pub fn new(directory: &Path, id: &str) -> Store {
        Store { file: login::file(directory, id) }
    }

    pub fn all(directory: &Path) -> Vec<Store> {
        let files = fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
        let logins = files.filter(|file| file.extension().is_some_and(|it| it == "json"));
        logins.map(|file| Store { file }).collect()
    }

    pub fn stamp(&self) -> Stamp {
        self.file.metadata().ok().map(|file| (file.ino(), file.modified().ok()))
    }

    pub fn load(&self) -> Result<Option<Login>, String> {
        read(&self.file, |login: &Login| &login.url)
    }

    pub fn grant(&self) -> Option<String> {
        Some(self.load().ok()??.grant)
    }

    pub fn wanted(&self) -> Option<Wanted> {
        read(&self.file.with_extension("wanted"), |wanted: &Wanted| &wanted.url).ok()?
    }

    /// A failure is ignored: `login` then goes by its flags alone.
    pub fn want(&self, wanted: &Wanted) {
        let (file, bytes) = (self.file.with_extension("wanted"), render(wanted));
        let draft = format!("wanted{}", u64::from_ne_bytes(crate::access::random()));
        if fs::read(&file).ok().as_ref() != Some(&bytes)
            && sys::make_private_directory(self.directory()).is_ok()
            && let Ok(draft) = sys::Temporary::write(self.file.with_extension(draft), &bytes)
        {
            let _ = fs::rename(draft.path(), file);
        }
    }

    pub fn forget_wanted(&self) {
        let _ = fs::remove_file(self.file.with_extension("wanted"));
    }

    /// Opens the file with this extension, and makes it if it is missing.
    pub(super) fn open(&self, extension: &str) -> Result<File, String> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let made = sys::make_private_directory(self.directory());
        made.and_then(|()| options.open(self.file.with_extension(extension))).map_err(self.failed())
    }

    fn directory(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    fn failed(&self) -> impl Fn(io::Error) -> String {
        |error| format!("cannot write in {}: {error}", self.directory().display())
    }

    /// Waits for the right to write. The system takes it from a holder that dies.
    pub fn lock(&self) -> Result<Writer<'_>, String> {
        let lock = self.open("lock")?;
        if !sys::lock_within(&lock, 2 * POST_TIMEOUT, LOCK_CHECK).map_err(self.failed())? {
            return Err("another process has the login locked, and is stuck".to_owned());
        }
        // The last holder may have died between writing new tokens and renaming their file.
        let new = self.file.with_extension("new");
        if matches!(read(&new, |login: &Login| &login.url), Ok(Some(_))) {
            fs::rename(new, &self.file).map_err(self.failed())?;
        }
        Ok(Writer { store: self, _lock: lock })
    }
}

/// Fails for a file that is about another URL than the one that its name is made from.
fn read<T: DeserializeOwned>(file: &Path, url: fn(&T) -> &str) -> Result<Option<T>, String> {
    let bytes = match fs::read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        read => read.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
    };
    let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    if value["version"].as_u64() > Some(VERSION) {
        return Err(format!("{} is from a newer standpipe", file.display()));
    }
    let is_own = |it: &T| {
        Resource::parse(url(it)).is_ok_and(|it| file.file_stem() == Some(it.id().as_ref()))
    };
    let content = serde_json::from_value(value).ok().filter(is_own);
    content.map(Some).ok_or_else(|| format!("{} is damaged: log in again", file.display()))
}

fn render<T: Serialize>(content: &T) -> Vec<u8> {
    serde_json::to_vec_pretty(&Versioned { version: VERSION, content }).unwrap_or_default()
}

pub struct Writer<'a> {
    store: &'a Store,
    _lock: File,
}

impl Writer<'_> {
    /// Fails if `save` probably would.
    pub fn reserve(&self) -> Result<(), String> {
        self.store.open("new")?.write_all_at(&[b' '; RESERVED], 0).map_err(self.store.failed())
    }

    pub fn save(&self, login: &Login) -> Result<(), String> {
        let (store, bytes) = (self.store, render(login));
        let new = store.open("new")?;
        let write = || {
            new.write_all_at(&bytes, 0)?;
            new.set_len(bytes.len() as u64)?;
            new.sync_all()?;
            fs::rename(store.file.with_extension("new"), &store.file)
        };
        write().map_err(store.failed())?;
        let _ = File::open(store.directory()).and_then(|directory| directory.sync_all());
        Ok(())
    }

    pub fn remove(&self) -> Result<(), String> {
        fs::remove_file(&self.store.file).map_err(self.store.failed())
    }
}

impl Drop for Writer<'_> {
    /// Frees the reserved space. Tokens that could not be renamed stay, for the next holder.
    fn drop(&mut self) {
        let new = self.store.file.with_extension("new");
        if read(&new, |login: &Login| &login.url).is_err() {
            let _ = fs::remove_file(new);
        }
    }
}
