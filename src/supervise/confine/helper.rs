//! `standpipe confine`: becomes the user, enters the sandbox, and then becomes the command.

use std::fs::File;
use std::os::unix::fs::{fchown, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::stdio;

use super::grants::{Grants, with_kept_paths_resolved};
use super::job::{Job, Target};
use super::runtime::Runtime;
use super::{packages, system};
use crate::config::Sandbox;
use crate::sys::{self, FileAccess, User};

/// Returns only if the command was not run, with the cause.
pub fn confine() -> String {
    let Some((mut job, mut target)) = Job::received() else {
        return "confine is only for standpipe to run: see --sandbox".to_owned();
    };
    let _package = match prepare(&mut job, &mut target) {
        Ok(package) => package,
        Err(why) => return why,
    };
    let Target { program, args, env } = target;
    let error = Command::new(&program).args(args).env_clear().envs(env).exec();
    let advice = match (error.kind(), &job.user, &job.sandbox) {
        (std::io::ErrorKind::NotFound, ..) => ": see its #! line, and line endings".to_owned(),
        (_, Some(user), _) => format!(": {user:?} may have no access to it (user)"),
        (_, None, _) => ": its interpreter may have to be listed (sandbox-read)".to_owned(),
    };
    format!("cannot run {program:?}: {error}{advice}")
}

/// Returns the lock that keeps the command's package, if it has one.
fn prepare(job: &mut Job, target: &mut Target) -> Result<Option<File>, String> {
    if let Some(name) = job.user.clone() {
        become_user(&name, job, target)?;
    }
    if let Some(cwd) = &job.own_cwd {
        make_directory(cwd, "cwd")?;
        std::env::set_current_dir(cwd)
            .map_err(|why| format!("cannot enter directory {cwd:?} (cwd): {why}"))?;
    }
    match (&job.sandbox, &job.scratch) {
        (None, _) => Ok(None),
        (Some(sandbox), Some(scratch)) => enter_sandbox(sandbox, scratch, job, target),
        (Some(_), None) => Err("the sandbox has no directory".to_owned()),
    }
}

pub fn find_user(name: &str) -> Result<User, String> {
    User::find(name).map_err(|why| format!("cannot run it as {name:?}: {why} (user)"))
}

fn become_user(name: &str, job: &mut Job, target: &mut Target) -> Result<(), String> {
    let user = find_user(name)?;
    // The user may be unable to read a link that leads to a secret under a listed path.
    job.sandbox = job.sandbox.as_ref().map(with_kept_paths_resolved).transpose()?;
    // Only a pipe's owner can open it again, as /dev/stderr.
    for pipe in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        let _ = fchown(pipe, Some(user.uid), None);
    }
    let given = job.scratch.iter().try_for_each(|it| lchown(it, Some(user.uid), Some(user.gid)));
    given
        .and_then(|()| user.assume())
        .map_err(|why| format!("cannot run it as {name:?}: {why} (user)"))?;
    if let Some(name) = &user.name {
        target.set_default("USER", name);
        target.set_default("LOGNAME", name);
    }
    if job.sandbox.is_none() {
        target.set_default("HOME", &user.home);
    }
    job.cache = Some(user.home.join(".cache/standpipe"));
    if let Some(sandbox) = &mut job.sandbox {
        sandbox.secrets.extend(job.cache.clone());
    }
    job.home = Some(user.home);
    Ok(())
}

fn make_directory(path: &Path, setting: &str) -> Result<(), String> {
    sys::make_private_directory(path)
        .map_err(|why| format!("cannot make directory {path:?} ({setting}): {why}"))
}

fn enter_sandbox(
    sandbox: &Sandbox,
    scratch: &Path,
    job: &Job,
    target: &mut Target,
) -> Result<Option<File>, String> {
    sandbox.made.iter().try_for_each(|path| make_directory(path, "sandbox"))?;
    let mut grants = Grants::listed(sandbox)?;
    for (name, variable) in [("home", "HOME"), ("tmp", "TMPDIR")] {
        let directory = scratch.join(name);
        make_directory(&directory, "TMPDIR")?;
        grants.add_own(&directory, FileAccess::Write);
        target.set_default(variable, directory);
    }
    let mut lock = None;
    if job.is_download {
        grants.add_own(scratch, FileAccess::Write);
    } else if let Some(package) = packages::provide(job, scratch, &grants, target)? {
        grants.add_own(&package.directory, FileAccess::Read);
        lock = package.lock;
    }
    system::grant(&mut grants);
    Runtime::grant(&mut grants, job.home.as_deref(), target);
    sys::enter_sandbox(&grants.into_rules(), sandbox.network)
        .map_err(|why| format!("cannot confine it: {why} (sandbox)"))?;
    // The command keeps it, for as long as it runs.
    lock.iter().for_each(|lock| _ = fcntl_setfd(lock, FdFlags::empty()));
    Ok(lock)
}
