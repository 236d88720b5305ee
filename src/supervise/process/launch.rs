//! Finds a server's program and starts it, with errors that name what is wrong.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};
use rustix::io::{Errno, ioctl_fionbio};

use crate::config::{Launch, RELAY_VARIABLE};
use crate::supervise::confine::{self, Scratch};
use crate::sys;

/// What the C library searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Our ends of a child's pipes: non-blocking, and closed on exec.
pub struct Pipes {
    pub pid: u32,
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// The absolute path of the program, as a shell in the child's directory and with the child's
/// `PATH` would find it. If the standard library did this search, it would have to `fork`.
///
/// A caller's own directory is made when their child starts. Until then nothing in it is checked.
pub fn find_program(launch: &Launch) -> io::Result<PathBuf> {
    let directory = launch.cwd.as_deref().unwrap_or(Path::new("."));
    let is_unmade = launch.makes_cwd && !directory.is_dir();
    if launch.cwd.is_some() && !is_unmade {
        access(directory.join("."), Access::EXEC_OK).map_err(|errno| {
            let message = format!("cannot enter directory {directory:?} (cwd): {errno}");
            io::Error::new(errno.kind(), message)
        })?;
    }
    if is_relay(launch) {
        return Ok(sys::own_image()?.to_owned());
    }
    let candidate = |path: &Path| {
        let path = if path.is_absolute() { path.to_owned() } else { directory.join(path) };
        if !path.metadata()?.is_file() || access(&path, Access::EXEC_OK).is_err() {
            let message = format!("{path:?} is not an executable file");
            return Err(io::Error::new(ErrorKind::PermissionDenied, message));
        }
        std::path::absolute(path)
    };
    if launch.program.as_bytes().contains(&b'/') {
        let path = directory.join(&launch.program);
        if is_unmade && path.starts_with(directory) {
            return Ok(path);
        }
        return candidate(Path::new(&launch.program)).map_err(|error| cannot_run(launch, error));
    }
    let search = launch.env.iter().find(|(name, _)| name == "PATH");
    let search = search.map_or(OsStr::new(DEFAULT_PATH), |(_, value)| value);
    let mut not_executable = None;
    for entry in std::env::split_paths(search) {
        match candidate(&entry.join(&launch.program)) {
            Ok(path) => return Ok(path),
            Err(error) if error.raw_os_error().is_none() => {
                not_executable = not_executable.or(Some(error));
            }
            Err(_) => {}
        }
    }
    // A program that is started from the Dock, or by a service manager, lacks the shell's PATH.
    let not_found = || io::Error::new(ErrorKind::NotFound, "not found in PATH: give its full path");
    Err(cannot_run(launch, not_executable.unwrap_or_else(not_found)))
}

/// A relay must be the same build as the standpipe that wrote its settings. An entry that names
/// standpipe as its command gets the file that is installed, as any other would.
fn is_relay(launch: &Launch) -> bool {
    sys::own_executable().is_ok_and(|own| own == launch.program)
        && launch.env.iter().any(|(name, _)| name == RELAY_VARIABLE)
}

/// Finds, without starting it, what would keep a child from running.
pub fn check_launch(launch: &Launch) -> io::Result<()> {
    find_program(launch)?;
    confine::check_confinement(launch).map_err(|error| cannot_run(launch, error))
}

/// The `Scratch` is that of a sandbox, and must be kept until the child has been reaped.
pub(super) fn start(
    launch: &Launch,
    extra_env: &[(String, String)],
    tag: u64,
) -> io::Result<(Pipes, Option<Scratch>)> {
    if launch.spare_cwd.is_some() && !launch.cwd.as_ref().is_some_and(|cwd| cwd.is_dir()) {
        let cwd = launch.spare_cwd.clone();
        let elsewhere = Launch { cwd, makes_cwd: true, spare_cwd: None, ..launch.clone() };
        return start(&elsewhere, extra_env, tag);
    }
    if let Some(directory) = cwd_to_enter(launch).filter(|_| launch.makes_cwd) {
        sys::make_private_directory(directory).map_err(|error| {
            let message = format!("cannot make directory {directory:?} (cwd): {error}");
            io::Error::new(error.kind(), message)
        })?;
    }
    let program = find_program(launch)?;
    spawn(&program, launch, extra_env, tag).map_err(|error| {
        let advice = match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE) => "out of file descriptors (ulimit -n)",
            Some(Errno::AGAIN) => "out of processes (ulimit -u, or a cgroup's pids.max)",
            Some(Errno::NOENT) => "its interpreter is missing: see its #! line, and line endings",
            Some(Errno::NOEXEC) => "not a program for this machine, or a script with no #! line",
            _ => return cannot_run(launch, error),
        };
        cannot_run(launch, io::Error::new(error.kind(), format!("{advice}: {error}")))
    })
}

/// A caller's own directory must belong to the child's user, so such a child makes and enters it.
fn cwd_to_enter(launch: &Launch) -> Option<&Path> {
    launch.cwd.as_deref().filter(|_| !launch.makes_cwd || launch.user.is_none())
}

fn plain_command(program: &Path, launch: &Launch, extra_env: &[(String, String)]) -> Command {
    let mut command = Command::new(program);
    if is_relay(launch) {
        command.arg0(&launch.program);
    }
    command.args(&launch.args);
    command.env_clear().envs(launch.env.iter().map(|(name, value)| (name, value)));
    command.envs(extra_env.iter().map(|(name, value)| (name, value)));
    command
}

fn spawn(
    program: &Path,
    launch: &Launch,
    extra_env: &[(String, String)],
    tag: u64,
) -> io::Result<(Pipes, Option<Scratch>)> {
    let (child_stdin, stdin) = io::pipe()?;
    let (stdout, child_stdout) = io::pipe()?;
    let (stderr, child_stderr) = io::pipe()?;
    let ours: [OwnedFd; 3] = [stdin.into(), stdout.into(), stderr.into()];
    for end in &ours {
        ioctl_fionbio(end, true)?;
    }
    let (mut command, scratch) = match launch.is_confined() {
        true => confine::command(program, launch, extra_env)?,
        false => (plain_command(program, launch, extra_env), None),
    };
    command.process_group(0).stdin(child_stdin).stdout(child_stdout).stderr(child_stderr);
    if let Some(directory) = cwd_to_enter(launch) {
        command.current_dir(directory);
    }
    // Nothing may fail after this, or the child would run with nobody to stop it.
    let pid = sys::spawn_tagged(&mut command, tag)?.id();
    let [stdin, stdout, stderr] = ours;
    Ok((Pipes { pid, stdin, stdout, stderr }, scratch))
}

fn cannot_run(launch: &Launch, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot run {:?}: {cause}", launch.program))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// A directory with `bin/tool`, which is executable, and `data/tool`, which is not.
    fn project() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (directory, mode) in [("bin", 0o755), ("data", 0o644)] {
            let tool = root.path().join(directory).join("tool");
            fs::create_dir(tool.parent().unwrap()).unwrap();
            fs::write(&tool, "").unwrap();
            fs::set_permissions(tool, fs::Permissions::from_mode(mode)).unwrap();
        }
        root
    }

    fn find(program: &str, path: &str, cwd: &Path) -> Result<PathBuf, String> {
        let env = vec![("PATH".into(), path.into())];
        let launch =
            Launch { program: program.into(), env, cwd: Some(cwd.into()), ..Launch::default() };
        find_program(&launch).map_err(|error| error.to_string())
    }

    #[test]
    fn a_program_is_found_by_the_childs_own_path_and_directory() {
        let root = project();
        let tool = Ok(root.path().join("bin/tool"));
        assert_eq!(find("tool", "missing:data:bin", root.path()), tool);
        assert_eq!(find("./bin/tool", "", root.path()), tool);
    }

    #[test]
    fn a_directory_that_is_still_to_be_made_fails_no_check() {
        let root = project();
        let is_found = |program: &str| {
            let env = vec![("PATH".into(), root.path().join("bin").into())];
            let cwd = Some(root.path().join("${caller}"));
            let program = program.into();
            find_program(&Launch { program, env, cwd, makes_cwd: true, ..Launch::default() })
                .is_ok()
        };
        let programs = ["tool", "./their-own", "absent", "/no/such/program"];
        assert_eq!(programs.map(is_found), [true, true, false, false]);
        assert!(!root.path().join("${caller}").exists());
    }

    #[test]
    fn an_error_names_the_program_or_the_directory() {
        let root = project();
        let root = root.path();
        let error = find("sh", "bin", root).unwrap_err();
        assert_eq!(error, r#"cannot run "sh": not found in PATH: give its full path"#);
        for (program, cwd, expected) in [
            ("tool", root, r#"data/tool" is not an executable file"#),
            ("./bin", root, r#"bin" is not an executable file"#),
            ("./absent", root, r#"cannot run "./absent": No such file"#),
            ("tool", &root.join("gone"), r#"gone" (cwd): No such file"#),
            ("tool", &root.join("bin/tool"), r#"tool" (cwd): Not a directory"#),
        ] {
            let error = find(program, "data", cwd).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
