//! Starts a child in a sandbox, or as another user.
//!
//! The child begins as `standpipe confine`, which confines itself and then becomes the command. So
//! the spawn is still no fork, and whatever may wait, such as a download, holds up no other child.
//! If any step fails, the command must not run.

mod grants;
mod helper;
mod job;
mod packages;
mod paths;
mod remove;
mod runtime;
mod scratch;
mod system;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;

pub use helper::confine;
use helper::find_user;
use job::Job;
pub use scratch::{Scratch, finish_removals};

use crate::config::container::Run;
use crate::config::{Launch, directories};
use crate::sys;

/// The command that runs `program` with the arguments, the variables and the confinement of
/// `launch`. The `Scratch` must be kept until that has ended.
pub fn command(
    program: &Path,
    launch: &Launch,
    extra_env: &[(String, String)],
) -> io::Result<(Command, Option<Scratch>)> {
    check_system(launch)?;
    let scratch = launch.sandbox.as_ref().map(|_| Scratch::new()).transpose()?;
    let extra_env = extra_env.iter().map(|(name, value)| (name.into(), value.into()));
    let env: Vec<(OsString, OsString)> = launch.env.iter().cloned().chain(extra_env).collect();
    let job = Job {
        sandbox: launch.sandbox.clone(),
        user: launch.user.clone(),
        scratch: scratch.as_ref().map(|scratch| scratch.path().to_owned()),
        own_cwd: launch.cwd.clone().filter(|_| launch.makes_cwd && launch.user.is_some()),
        home: std::env::home_dir(),
        cache: directories::cache(),
        is_download: false,
    };
    Ok((job.command(program, &launch.args, &env)?, scratch))
}

fn check_system(launch: &Launch) -> io::Result<()> {
    if let Some(user) = launch.user.as_ref().filter(|_| !rustix::process::geteuid().is_root()) {
        let message = format!("only root can run a child as {user:?} (user)");
        return Err(io::Error::new(ErrorKind::PermissionDenied, message));
    }
    if launch.sandbox.is_some() && Run::parse(&launch.program, &launch.args).is_some() {
        let message = "a container runs outside any sandbox: use its engine's options (sandbox)";
        return Err(io::Error::other(message));
    }
    match launch.sandbox.as_ref().map(|_| sys::check_sandbox()) {
        Some(Err(why)) => Err(io::Error::other(format!("cannot confine it: {why} (sandbox)"))),
        _ => Ok(()),
    }
}

/// Finds, without starting anything, what would keep the child of `launch` from being confined.
pub fn check_confinement(launch: &Launch) -> io::Result<()> {
    check_system(launch)?;
    launch.user.as_deref().map(find_user).transpose().map_err(io::Error::other)?;
    launch.sandbox.as_ref().map(grants::check).transpose().map_err(io::Error::other)?;
    Ok(())
}
