//! The arguments of `share`, whose doc comments are the help and the manual, and the request that
//! they make together with this process's environment and directory.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};

use crate::client::error::Error;
use crate::config::units::{duration, memory};
use crate::config::{Sandbox, Scope, ShareRequest, container, secrets, variables, watch_glob};

#[derive(Args)]
pub struct ShareArgs {
    /// Which clients share a child: those of one project, all of the user's, or none
    #[arg(long, value_name = "SCOPE", default_value = "project", value_parser = scope())]
    scope: Scope,

    /// The server's name in status, restart and tail. Default: the program's file name
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,

    /// How long the child runs on after its last client has left
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    idle: Duration,

    /// Restart the child when, with its descendants, it holds more memory than this
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    max_child_memory: Option<usize>,

    /// Restart the child when a file that matches this changes. Repeatable
    #[arg(long, value_name = "GLOB")]
    watch: Vec<String>,

    /// Share a child even with clients that differ in the variables that match this. The child
    /// gets its first client's values. Repeatable
    #[arg(long, value_name = "GLOB")]
    ignore_env: Vec<String>,

    /// Confine the child, on Linux. See standpipe-sandbox(7)
    #[arg(long)]
    sandbox: bool,

    /// Confine the child, and let it read this file or directory. Repeatable
    #[arg(long, value_name = "PATH")]
    sandbox_read: Vec<PathBuf>,

    /// Confine the child, and let it read and write this file or directory. Repeatable
    #[arg(long, value_name = "PATH")]
    sandbox_write: Vec<PathBuf>,

    /// Confine the child, and let it use the network
    #[arg(long)]
    sandbox_network: bool,

    /// The server's command
    #[arg(last = true, required = true, value_name = "CMD")]
    pub(super) command: Vec<OsString>,
}

fn scope() -> impl TypedValueParser<Value = Scope> {
    let named = |name: String| Scope::ALL.into_iter().find(|scope| scope.as_str() == name);
    PossibleValuesParser::new(Scope::ALL.map(Scope::as_str))
        .map(move |name| named(name).unwrap_or_default())
}

impl ShareArgs {
    pub(super) fn request(&self) -> Result<ShareRequest, Error> {
        if self.max_child_memory.is_some() {
            container::check_memory_limit(&self.command[0], &self.command[1..])
                .map_err(Error::Usage)?;
        }
        let own = std::env::current_dir().ok();
        let mut program = PathBuf::from(&self.command[0]);
        let file_name = program.file_name().unwrap_or(program.as_os_str());
        let name = self.name.clone().unwrap_or_else(|| file_name.to_string_lossy().into_owned());
        let (scope, directory) = match (self.scope, &own) {
            (Scope::User, _) => {
                // The child will not be in the directory that the path is relative to.
                if let Some(own) = own.as_ref().filter(|_| program.components().count() > 1) {
                    program = own.join(program);
                }
                let home = std::env::home_dir().filter(|home| home.is_absolute() && home.is_dir());
                (Scope::User, Some(home.unwrap_or_else(|| "/".into())))
            }
            // Nothing tells one deleted project from another.
            (_, None) => (Scope::Session, None),
            (scope, own) => (scope, own.clone()),
        };
        let directory_id = directory.as_deref().and_then(|path| path.metadata().ok());
        let base = own.as_deref().unwrap_or(Path::new("/"));
        let watch = self.watch.iter().map(|glob| watch_glob(glob, base).map(OsString::from));
        let watch = watch.collect::<Result<_, _>>();
        let mut env: Vec<_> = std::env::vars_os().collect();
        env.sort();
        for (_, path) in env.iter_mut().filter(|(name, _)| name == "PATH") {
            *path = variables::lasting_path(path);
        }
        Ok(ShareRequest {
            scope,
            name,
            idle: self.idle,
            watch: watch.map_err(|cause| Error::Usage(format!("--watch: {cause}")))?,
            ignore_env: self.ignore_env.clone(),
            max_child_memory: self.max_child_memory,
            program: program.into(),
            args: self.command[1..].to_vec(),
            env,
            directory: directory.map(OsString::from),
            directory_id: directory_id.map_or((0, 0), |file| (file.dev(), file.ino())),
            sandbox: self.sandbox(base)?,
        })
    }

    fn sandbox(&self, base: &Path) -> Result<Option<Sandbox>, Error> {
        // No shell has expanded `~` in a client's file.
        let resolve = |flag: &str, paths: &[PathBuf]| -> Result<Vec<PathBuf>, Error> {
            let no_home = || Error::Usage(format!("{flag}: ~ cannot be expanded: HOME is not set"));
            let whole = |path: &PathBuf| match path.strip_prefix("~") {
                Ok(rest) => Ok(std::env::home_dir().ok_or_else(no_home)?.join(rest)),
                Err(_) => Ok(base.join(path).components().collect()),
            };
            paths.iter().map(whole).collect()
        };
        let read = resolve("--sandbox-read", &self.sandbox_read)?;
        let write = resolve("--sandbox-write", &self.sandbox_write)?;
        let asked = Sandbox { read, write, network: self.sandbox_network, ..Sandbox::default() };
        Ok((self.sandbox || asked != Sandbox::default())
            .then(|| Sandbox { secrets: secrets::own_directories(), ..asked }))
    }
}
