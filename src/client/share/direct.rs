//! Runs the command for this one client, where no daemon can be had.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread::Builder;

use super::stdio::ClientStdio;
use crate::client::error::Error;
use crate::config::{Launch, ShareRequest};
use crate::supervise::confine::{self, Scratch};
use crate::supervise::find_program;
use crate::sys;
use crate::wire::link::OWN_ID;
use crate::wire::{Field, OwnedMessage};

fn cannot_run(command: &[OsString], error: io::Error) -> Error {
    Error::Unavailable(format!("cannot run {:?}: {error}", command[0]))
}

/// The command, in its sandbox if it has one.
fn server(
    command: &[OsString],
    request: &ShareRequest,
) -> Result<(Command, Option<Scratch>), Error> {
    if request.sandbox.is_none() {
        let mut server = Command::new(&command[0]);
        server.args(&command[1..]);
        return Ok((server, None));
    }
    let launch = Launch { cwd: None, ..request.launch() };
    let program = find_program(&launch).map_err(|why| Error::Unavailable(why.to_string()))?;
    confine::command(&program, &launch, &[]).map_err(|error| cannot_run(command, error))
}

/// Becomes the server. Nothing has been read from stdin, so it is as if the client had started it.
/// A server in a sandbox is waited for instead, so that its home is removed after it.
pub fn run(command: &[OsString], request: &ShareRequest) -> Result<(), Error> {
    match server(command, request)? {
        (mut server, None) => Err(cannot_run(command, server.exec())),
        (mut server, _scratch) => {
            wait(command, sys::spawn(&mut server).map_err(|error| cannot_run(command, error))?)
        }
    }
}

/// Starts the server for a client that has shaken hands already, and sends it `replay` first.
pub fn resume(
    command: &[OsString],
    request: &ShareRequest,
    replay: &[String],
    stdio: &ClientStdio,
) -> Result<(), Error> {
    let (mut server, _scratch) = server(command, request)?;
    server.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = sys::spawn(&mut server).map_err(|error| cannot_run(command, error))?;
    if let Some((stdin, stdout)) = child.stdin.take().zip(child.stdout.take()) {
        // Either side may close its end at any time, and that ends the other.
        let _ = relay(stdin, BufReader::new(stdout), replay, stdio);
    }
    wait(command, child)
}

fn wait(command: &[OsString], mut child: Child) -> Result<(), Error> {
    match child.wait() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::Refused(format!("{:?} ended with {status}", command[0]))),
        Err(error) => Err(cannot_run(command, error)),
    }
}

fn relay(
    mut stdin: ChildStdin,
    mut stdout: impl BufRead,
    replay: &[String],
    stdio: &ClientStdio,
) -> io::Result<()> {
    let mut client = File::from(stdio.both()[0].try_clone_to_owned()?);
    // The rest must wait for the reply to `initialize`.
    if let Some(initialize) = replay.first() {
        writeln!(stdin, "{initialize}")?;
        copy_until_own_reply(&mut stdout, stdio)?;
    }
    let rest: String = replay.iter().skip(1).map(|line| format!("{line}\n")).collect();
    Builder::new().spawn(move || {
        stdin.write_all(rest.as_bytes()).and_then(|()| io::copy(&mut client, &mut stdin))
    })?;
    loop {
        copy_until_own_reply(&mut stdout, stdio)?;
    }
}

/// Gives the client the server's lines, up to a reply to a request of ours, which is dropped.
fn copy_until_own_reply(server: &mut impl BufRead, stdio: &ClientStdio) -> io::Result<()> {
    let is_ours = |line: &[u8]| {
        memchr::memmem::find(line, OWN_ID.as_bytes()).is_some()
            && OwnedMessage::scan(line.trim_ascii().to_vec()).is_ok_and(|reply| {
                reply.message().get(Field::Id).is_some_and(|id| id.0.starts_with(OWN_ID.as_bytes()))
            })
    };
    let mut line = Vec::new();
    while server.read_until(b'\n', &mut line)? > 0 {
        if is_ours(&line) {
            return Ok(());
        }
        stdio.write(&line)?;
        line.clear();
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
