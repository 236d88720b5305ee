//! Runs a line of shell that prints a secret: a `${cmd:...}`, or a headers helper. It gets neither
//! our stdin nor our stdout, and no error shows anything that it printed.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};
use rustix::termios::{OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};

use super::inheritance::{Variables, is_private};
use super::units::show_size;
use crate::sys;

const MAX_OUTPUT: usize = 64 * 1024;

/// Carries the line, which anyone could read if it were an argument.
const LINE_VARIABLE: &str = "STANDPIPE_SCRIPT";

/// Runs the line with its stderr in `$1`, and prints its exit status on our own stderr. `wait`
/// could not be relied on for that, since the supervisor reaps every child of the process.
const WRAPPER: &str = r#"exec 3>&2 2>"$1"
set -- "$STANDPIPE_SCRIPT"; unset STANDPIPE_SCRIPT
(exec 3>&-; eval "shift; $1"); echo $? >&3"#;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScriptError {
    #[error("could not be run: {0}")]
    NotRun(String),
    #[error("exited with status 127, as for a program that is not found")]
    NotFound,
    #[error("has a no-break space, which a shell does not take for a space")]
    NoBreakSpace,
    #[error("exited with status {0}: run it in a shell to see why")]
    Failed(u8),
    #[error("was killed")]
    Killed,
    #[error("did not finish in {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("printed more than {}", show_size(MAX_OUTPUT))]
    TooLong,
    #[error("printed something that is not UTF-8 text")]
    NotText,
}

impl From<io::Error> for ScriptError {
    fn from(error: io::Error) -> ScriptError {
        ScriptError::NotRun(error.to_string())
    }
}

pub struct Script<'a> {
    pub line: &'a str,
    pub directory: &'a Path,
    /// Its environment, of which it does not get standpipe's private variables.
    pub variables: &'a Variables,
    pub limit: Duration,
    /// The supervisor is running, and nothing else may reap.
    pub is_supervised: bool,
}

impl Script<'_> {
    /// What it printed. An agent that it leaves running, as gpg does, is left alone.
    pub fn run(&self) -> Result<String, ScriptError> {
        let terminal = own_terminal();
        let modes = terminal.as_ref().and_then(|terminal| tcgetattr(terminal).ok());
        let mut child = self.start(terminal.is_some())?;
        let output = read_output(&mut child, self.limit);
        if let Err(ScriptError::TimedOut(_) | ScriptError::TooLong) = output {
            kill_tree(&child, terminal.is_none());
            // A prompt for a password has turned the echo off.
            if let Some((terminal, modes)) = terminal.zip(modes) {
                let _ = tcsetattr(terminal, OptionalActions::Flush, &modes);
            }
        }
        if !self.is_supervised {
            let _ = child.wait();
        }
        if output == Err(ScriptError::NotFound) && self.line.contains('\u{a0}') {
            return Err(ScriptError::NoBreakSpace);
        }
        let text = String::from_utf8(output?).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or(ScriptError::NotText)?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    fn start(&self, has_terminal: bool) -> Result<Child, ScriptError> {
        if !self.directory.is_dir() {
            return Err(ScriptError::NotRun(format!("there is no directory {:?}", self.directory)));
        }
        // Some programs print the secret on stderr, so that goes to a person and never to a log.
        let is_watched = has_terminal && io::stderr().is_terminal();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WRAPPER, "sh", if is_watched { "/dev/tty" } else { "/dev/null" }]);
        command.env_clear().envs(self.variables.iter().filter(|(name, _)| !is_private(name)));
        // A string of several lines has the line ends of its file.
        command.env(LINE_VARIABLE, self.line.replace("\r\n", "\n")).current_dir(self.directory);
        if !has_terminal {
            // If it reads the terminal all the same, its whole group is stopped.
            command.process_group(0);
        }
        Ok(sys::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))?)
    }
}

/// The terminal, if this process is in its foreground. Only a process of our group can read it.
fn own_terminal() -> Option<File> {
    File::open("/dev/tty").ok().filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// Reads until the wrapper exits. Its stdout may never end, since an agent can inherit it.
fn read_output(child: &mut Child, limit: Duration) -> Result<Vec<u8>, ScriptError> {
    let deadline = Instant::now() + limit;
    let mut output = Pipe::new(child.stdout.take().expect("stdout is piped").into())?;
    let mut status = Pipe::new(child.stderr.take().expect("stderr is piped").into())?;
    while status.is_open {
        let left = deadline.checked_duration_since(Instant::now());
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        let left = left.ok_or(ScriptError::TimedOut(limit))?;
        let open = [&status, &output].into_iter().filter(|pipe| pipe.is_open);
        let mut open: Vec<_> = open.map(|pipe| PollFd::new(&pipe.file, PollFlags::IN)).collect();
        if let Err(errno) = poll(&mut open, Some(&left))
            && errno != Errno::INTR
        {
            return Err(io::Error::from(errno).into());
        }
        // In this order, all that was printed before the exit is read.
        status.read()?;
        output.read()?;
    }
    match String::from_utf8_lossy(&status.bytes).lines().last().map(str::parse) {
        Some(Ok(0)) => Ok(output.bytes),
        Some(Ok(127)) => Err(ScriptError::NotFound),
        Some(Ok(code)) => Err(ScriptError::Failed(code)),
        _ => Err(ScriptError::Killed),
    }
}

struct Pipe {
    file: File,
    bytes: Vec<u8>,
    is_open: bool,
}

impl Pipe {
    fn new(fd: OwnedFd) -> io::Result<Pipe> {
        ioctl_fionbio(&fd, true)?;
        Ok(Pipe { file: fd.into(), bytes: Vec::new(), is_open: true })
    }

    /// Reads what is there now.
    fn read(&mut self) -> Result<(), ScriptError> {
        let room = MAX_OUTPUT + 1 - self.bytes.len();
        match (&self.file).take(room as u64).read_to_end(&mut self.bytes) {
            _ if self.bytes.len() > MAX_OUTPUT => return Err(ScriptError::TooLong),
            Ok(_) => self.is_open = false,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Kills the wrapper and its descendants. They are looked for, since they may be in our own group.
fn kill_tree(wrapper: &Child, has_group: bool) {
    let mut others = sys::processes().unwrap_or_default();
    // Once the supervisor has reaped it, its pid may be another process's.
    if others.iter().any(|it| it.pid == wrapper.id() && it.parent != std::process::id()) {
        return;
    }
    if has_group {
        let _ = kill_process_group(Pid::from_child(wrapper), Signal::KILL);
    }
    let mut doomed = vec![wrapper.id()];
    while let Some(pid) = doomed.pop() {
        doomed.extend(others.extract_if(.., |it| it.parent == pid).map(|it| it.pid));
        let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::KILL));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_outlasts_its_limit_is_given_up() {
        let (variables, limit) = (&std::env::vars_os().collect(), Duration::from_millis(50));
        let (line, directory) = ("echo early; sleep 600", Path::new("."));
        let script = Script { line, directory, variables, limit, is_supervised: false };
        assert_eq!(script.run().unwrap_err().to_string(), "did not finish in 50ms");
    }
}
