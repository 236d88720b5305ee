//! Runs the one child of `probe` or `call`, and exchanges frames with it. Dropping the transport
//! must leave no process behind.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, never, select, unbounded};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::frames::Frames;
use super::output::plain;
use crate::client::error::Error;
use crate::config::Launch;
use crate::supervise::{Exit, Processes};
use crate::sys;
use crate::wire::OwnedMessage;

/// How often to check whether the child has exited. A grandchild may keep its pipe open.
const POLL: Duration = Duration::from_millis(10);
/// The largest `max-message`. A longer line comes in pieces, none of which is valid.
const MAX_LINE: u64 = (1 << 30) + 2;
/// A child with this much input unread gets no answers to its questions.
const MAX_UNREAD: usize = 16 << 20;

pub enum ChildEvent {
    Message(OwnedMessage),
    /// The id of a reply that is not valid, and what is wrong with it.
    Invalid(u64, String),
    TimedOut,
    Exited(Exit),
}

pub struct StdioTransport {
    launch: Launch,
    processes: Processes,
    signals: Signals,
    child: Child,
    frames: Frames,
}

struct Child {
    /// A thread writes these, so that a child that does not read cannot hold up a deadline.
    stdin: Option<Sender<Vec<u8>>>,
    /// How many bytes that thread has yet to write.
    unread: Arc<AtomicUsize>,
    /// The pipe, while that thread has it open.
    input: Weak<File>,
    /// `None` after end of file.
    stdout: Option<Receiver<Vec<u8>>>,
    /// Disconnects once all of stderr has been passed on.
    stderr: Receiver<()>,
    exit: Option<Exit>,
}

impl StdioTransport {
    pub fn start(launch: Launch) -> io::Result<StdioTransport> {
        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let mut processes = Processes::new()?;
        let child = Child::start(&mut processes, &launch)?;
        Ok(StdioTransport { launch, processes, signals, child, frames: Frames::default() })
    }

    /// Replaces a child that has exited.
    pub fn restart(&mut self) -> io::Result<()> {
        while self.processes.must_wait(&self.launch) {
            thread::sleep(POLL);
            self.reap();
        }
        self.child = Child::start(&mut self.processes, &self.launch)?;
        Ok(())
    }

    pub fn send(&self, mut frame: Vec<u8>) {
        frame.push(b'\n');
        self.child.unread.fetch_add(frame.len(), Relaxed);
        self.child.stdin.as_ref().map(|stdin| stdin.send(frame));
    }

    pub fn send_answer(&self, frame: Vec<u8>) {
        if self.child.unread.load(Relaxed) < MAX_UNREAD {
            self.send(frame);
        }
    }

    /// Whether the child has taken from its pipe all that it was sent.
    pub fn has_read_all(&self) -> bool {
        let is_empty = |pipe: Arc<File>| sys::unread_in_pipe(pipe.as_fd()) == 0;
        self.child
            .input
            .upgrade()
            .is_none_or(|pipe| self.child.unread.load(Relaxed) == 0 && is_empty(pipe))
    }

    pub fn check_signals(&mut self) -> Result<(), Error> {
        self.signals.pending().next().map_or(Ok(()), |signal| Err(Error::Interrupted(signal)))
    }

    pub fn recv(&mut self, deadline: Instant) -> Result<ChildEvent, Error> {
        loop {
            self.check_signals()?;
            if let Some(frame) = self.frames.pop() {
                return Ok(ChildEvent::Message(frame));
            }
            // Reaping kills the whole group, so end of file follows the child's last output.
            self.reap();
            if let Some(exit) = self.child.exit.filter(|_| self.child.stdout.is_none()) {
                return Ok(ChildEvent::Exited(exit));
            }
            if Instant::now() >= deadline {
                return Ok(self.child.exit.map_or(ChildEvent::TimedOut, ChildEvent::Exited));
            }
            let stdout = self.child.stdout.clone().unwrap_or_else(never);
            let line = select! { recv(stdout) -> line => line, default(POLL) => continue };
            let Ok(line) = line else {
                self.child.stdout = None;
                continue;
            };
            if let Err((id, error)) = self.frames.read_line(&line) {
                return Ok(ChildEvent::Invalid(id, error.to_string()));
            }
        }
    }

    fn reap(&mut self) {
        if let Some((_, exit)) = self.processes.reap().pop() {
            self.child.exit = Some(exit);
        }
        self.processes.tick(Instant::now());
    }
}

impl Drop for StdioTransport {
    fn drop(&mut self) {
        self.child.stdin = None;
        self.processes.stop(0, Instant::now());
        while !self.processes.is_empty() {
            if self.signals.pending().next().is_some() {
                self.processes.kill_all();
                self.processes.abandon_containers();
            }
            // Its stdout is still read, or it might block on a write while exiting.
            let stdout = self.child.stdout.as_ref();
            if stdout.is_none_or(|stdout| stdout.try_recv().is_err()) {
                thread::sleep(POLL);
            }
            self.reap();
        }
        // Wait for the rest of stderr, which often says why the server failed.
        let _ = self.child.stderr.recv_timeout(Duration::from_secs(1));
    }
}

impl Child {
    fn start(processes: &mut Processes, launch: &Launch) -> io::Result<Child> {
        let pipes = processes.spawn(0, launch, &[])?;
        let blocking = |fd: OwnedFd| rustix::io::ioctl_fionbio(&fd, false).map(|()| File::from(fd));
        let (input, output, errors) =
            (blocking(pipes.stdin)?, blocking(pipes.stdout)?, blocking(pipes.stderr)?);
        let ((stdin, frames), (lines, stdout), (passing, stderr)) =
            (unbounded::<Vec<u8>>(), bounded(1), bounded(0));
        let unread = Arc::<AtomicUsize>::default();
        let (unwritten, pipe) = (unread.clone(), Arc::new(input));
        let input = Arc::downgrade(&pipe);
        thread::Builder::new().spawn(move || {
            for frame in frames.iter().take_while(|frame| (&*pipe).write_all(frame).is_ok()) {
                unwritten.fetch_sub(frame.len(), Relaxed);
            }
        })?;
        thread::Builder::new().spawn(move || {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while let Ok(1..) = output.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)
                && lines.send(std::mem::take(&mut line)).is_ok()
            {}
        })?;
        thread::Builder::new().spawn(move || {
            pass_on(errors);
            drop(passing);
        })?;
        Ok(Child { stdin: Some(stdin), unread, input, stdout: Some(stdout), stderr, exit: None })
    }
}

/// Copies a child's stderr to ours, as plain text if that is a terminal.
fn pass_on(mut errors: File) {
    let (mut piece, mut held, is_terminal) = ([0; 8192], 0, io::stderr().is_terminal());
    // Not `io::copy`, which would hold the lock on our stderr throughout.
    while let Ok(len @ 1..) = errors.read(&mut piece[held..]) {
        if !is_terminal {
            let _ = io::stderr().write_all(&piece[..len]);
            continue;
        }
        // The last bytes may begin a character that the next read completes.
        let end = held + len;
        held = piece[..end].utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let text = plain(&String::from_utf8_lossy(&piece[..end - held]));
        let _ = io::stderr().write_all(text.as_bytes());
        piece.copy_within(end - held..end, 0);
    }
}
