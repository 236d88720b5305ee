//! One container, as its remover must know it. It is found only by a random label that we add to
//! its `run`, and never by its name, so no container of anybody else's can be taken for it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::super::launch::{self, Pipes};
use crate::config::Launch;
use crate::config::container::Run;

const LABEL: &str = "standpipe.child";

/// The length of a container's id.
const ID_LENGTH: usize = 64;

/// No `Debug`: it holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Container {
    /// The child's launch, with only the arguments before the verb, and no directory.
    engine: Launch,
    extra_env: Vec<(String, String)>,
    /// Absolute, since the warden has a directory of its own.
    directory: OsString,
    label: String,
    /// The entry has `--rm`, which takes anonymous volumes too.
    takes_volumes: bool,
    /// The entry's `--cidfile`, unless that was there before. `run` refuses one that exists.
    id_file: Option<OsString>,
}

impl Container {
    /// The container that `run` will start, and the launch that gives it its label.
    pub fn new(run: &Run, launch: &Launch, extra_env: &[(String, String)]) -> (Container, Launch) {
        let label = format!("{LABEL}={:032x}", u128::from_ne_bytes(crate::access::random()));
        let mut labelled = launch.clone();
        labelled.args.insert(run.options_at, format!("--label={label}").into());
        let directory = launch.cwd.as_deref().unwrap_or(Path::new("."));
        let directory = std::path::absolute(directory).unwrap_or_else(|_| "/".into());
        let id_file = run.values(&["cidfile"]).pop().map(|file| directory.join(file));
        let args = run.globals.to_vec();
        let container = Container {
            engine: Launch { args, cwd: None, makes_cwd: false, spare_cwd: None, ..launch.clone() },
            extra_env: extra_env.to_vec(),
            directory: directory.into(),
            label,
            takes_volumes: run.is_on(&["rm"]),
            id_file: id_file.filter(|file| file.symlink_metadata().is_err()).map(OsString::from),
        };
        (container, labelled)
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    /// Starts the command that prints its id, if it exists.
    pub fn list(&self, tag: u64) -> io::Result<Pipes> {
        let filter = format!("--filter=label={}", self.label);
        self.start(&["ps", "--all", "--quiet", "--no-trunc", &filter], tag)
    }

    pub fn remove(&self, id: &str, tag: u64) -> io::Result<Pipes> {
        match self.takes_volumes {
            true => self.start(&["rm", "--force", "--volumes", id], tag),
            false => self.start(&["rm", "--force", id], tag),
        }
    }

    /// The command runs as the child did, so it reaches the same engine with the same rights.
    fn start(&self, args: &[&str], tag: u64) -> io::Result<Pipes> {
        let directory = Some(PathBuf::from(&self.directory)).filter(|path| path.is_dir());
        let mut launch = Launch { cwd: directory.or(Some("/".into())), ..self.engine.clone() };
        launch.args.extend(args.iter().map(OsString::from));
        // A container's child is never in a sandbox, so there is no home to keep.
        launch::start(&launch, &self.extra_env, tag).map(|(pipes, _)| pipes)
    }

    /// Removes the file that the engine's client made for the id, and may not have written yet.
    pub fn remove_id_file(&self) {
        let is_made = |file: &&OsStr| {
            fs::symlink_metadata(file).is_ok_and(|it| it.is_file() && it.len() <= ID_LENGTH as u64)
                && fs::read_to_string(file).is_ok_and(|text| text.is_empty() || is_id(&text))
        };
        let _ = self.id_file.as_deref().filter(is_made).map(fs::remove_file);
    }
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
