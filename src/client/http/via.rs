//! HTTP through an envelope delegate: one process for each exchange, and none left after it.

use std::io::{self, Cursor, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::cancel::{CancelGuard, CancelToken};
use super::response::{Response, SendError};
use crate::config::RELAY_VARIABLE;
use crate::sys;
use crate::wire::envelope::{self, Request, head_len};

/// Returns once the response's head arrives. `cancel` also stops the reading of its body.
pub fn send(
    program: &Path,
    request: &Request,
    body: &[u8],
    cancel: &CancelToken,
) -> Result<Response, SendError> {
    let mut input = request.render().map_err(|error| SendError::unsent(error.to_string()))?;
    input.extend_from_slice(body);
    let mut delegate = Delegate::start(program, input, cancel).map_err(|error| {
        SendError::unsent(format!("cannot start {}: {error} (via)", program.display()))
    })?;
    let broken = |cause: &dyn std::fmt::Display| SendError::maybe_sent(format!("{cause} (via)"));

    let mut output = Vec::new();
    let mut piece = [0; 8192];
    loop {
        let seen = output.len();
        match delegate.read(&mut piece).map_err(|error| broken(&error))? {
            0 => return Err(broken(&"the delegate ended before its head did")),
            len => output.extend_from_slice(&piece[..len]),
        }
        if head_len(&output, seen).map_err(|error| broken(&error))?.is_none() {
            continue;
        }
        while let Some((head, len)) =
            envelope::Response::parse(&output).map_err(|error| broken(&error))?
        {
            output.drain(..len);
            // `curl -i` prints interim heads too.
            if head.status >= 200 {
                return Ok(Response { head, body: Box::new(Cursor::new(output).chain(delegate)) });
            }
        }
    }
}

/// Reads the delegate's stdout. At end of file it gives an error unless the delegate exits 0.
struct Delegate {
    child: Child,
    stdout: ChildStdout,
    guard: CancelGuard,
}

impl Delegate {
    fn start(program: &Path, input: Vec<u8>, cancel: &CancelToken) -> io::Result<Delegate> {
        if cancel.is_cancelled() {
            return Err(io::Error::other("the request was cancelled"));
        }
        // It gets its own process group, so that killing a script also kills the `curl` it runs.
        let mut command = Command::new(program);
        command.env_remove(RELAY_VARIABLE).process_group(0);
        let mut child = sys::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let group = Pid::from_child(&child);
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");
        let delegate = Delegate { child, stdout, guard: cancel.on_cancel(move || kill(group)) };
        // Written on a thread, since a delegate may respond before it has read everything.
        std::thread::Builder::new().spawn(move || stdin.write_all(&input))?;
        Ok(delegate)
    }
}

impl Read for Delegate {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = self.stdout.read(buf)?;
        if len > 0 || buf.is_empty() {
            return Ok(len);
        }
        // Wait without reaping, so that its id cannot be reused before `drop` kills the group.
        let leader = WaitId::Pid(Pid::from_child(&self.child));
        let exit = waitid(leader, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
        match exit.and_then(|exit| exit.exit_status()) {
            Some(0) => Ok(0),
            Some(code) => Err(io::Error::other(format!("the delegate exited with status {code}"))),
            None => Err(io::Error::other("the delegate was killed")),
        }
    }
}

impl Drop for Delegate {
    fn drop(&mut self) {
        self.guard.disarm();
        kill(Pid::from_child(&self.child));
        let _ = self.child.wait();
    }
}

fn kill(group: Pid) {
    let _ = kill_process_group(group, Signal::KILL);
}
