//! The one child of `probe` or `call`, as frames in and out. Dropping it leaves no process behind.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, never, select, unbounded};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::client::{Stop, note};
use crate::config::Launch;
use crate::supervise::{Exit, Processes};
use crate::wire::{OwnedMessage, salvage_id};

/// How often the child's exit is looked for. End of file is not enough: a grandchild may hold the pipe.
const POLL: Duration = Duration::from_millis(10);

pub enum Heard {
    Message(OwnedMessage),
    /// The reply with this id is not valid, for this cause.
    Invalid(u64, String),
    Silence,
    Exited(Exit),
}

pub struct Link {
    launch: Launch,
    processes: Processes,
    signals: Signals,
    child: Child,
}

struct Child {
    /// A thread writes these, so that a child that does not read cannot hold up a deadline.
    stdin: Option<Sender<Vec<u8>>>,
    /// `None` after end of file.
    stdout: Option<Receiver<Vec<u8>>>,
    /// Disconnects once all of stderr has been passed on.
    stderr: Receiver<()>,
    exit: Option<Exit>,
}

impl Link {
    pub fn start(launch: Launch) -> io::Result<Link> {
        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let mut processes = Processes::new()?;
        let child = Child::start(&mut processes, &launch)?;
        Ok(Link { launch, processes, signals, child })
    }

    /// Replaces a child that has exited.
    pub fn restart(&mut self) -> io::Result<()> {
        self.child = Child::start(&mut self.processes, &self.launch)?;
        Ok(())
    }

    pub fn send(&self, mut frame: Vec<u8>) {
        frame.push(b'\n');
        self.child.stdin.as_ref().map(|stdin| stdin.send(frame));
    }

    pub fn hear(&mut self, deadline: Instant) -> Result<Heard, Stop> {
        loop {
            if let Some(signal) = self.signals.pending().next() {
                return Err(Stop::Interrupted(signal));
            }
            // Reaping ends the whole group, so what the child wrote is followed by end of file.
            self.reap();
            if let Some(exit) = self.child.exit.filter(|_| self.child.stdout.is_none()) {
                return Ok(Heard::Exited(exit));
            }
            if Instant::now() >= deadline {
                return Ok(self.child.exit.map_or(Heard::Silence, Heard::Exited));
            }
            let stdout = self.child.stdout.clone().unwrap_or_else(never);
            let line = select! { recv(stdout) -> line => line, default(POLL) => continue };
            let Ok(line) = line else {
                self.child.stdout = None;
                continue;
            };
            match (OwnedMessage::scan(line.trim_ascii().to_vec()), &line) {
                (Ok(parcel), _) => return Ok(Heard::Message(parcel)),
                (Err(_), line) if line.trim_ascii().is_empty() => {}
                (Err(error), line) => match salvage_id(line) {
                    Some(id) => return Ok(Heard::Invalid(id, error.to_string())),
                    None => note(&format!(
                        "skipped a line that is not JSON-RPC: {:.200}",
                        String::from_utf8_lossy(line)
                    )),
                },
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

impl Drop for Link {
    fn drop(&mut self) {
        self.child.stdin = None;
        self.processes.stop(0, Instant::now());
        while !self.processes.is_empty() {
            if self.signals.pending().next().is_some() {
                self.processes.kill_all();
            }
            // Its stdout is still read, or it might block on the way out.
            let stdout = self.child.stdout.as_ref();
            if stdout.is_none_or(|stdout| stdout.try_recv().is_err()) {
                thread::sleep(POLL);
            }
            self.reap();
        }
        // A server's last words often say why it failed.
        let _ = self.child.stderr.recv_timeout(Duration::from_secs(1));
    }
}

impl Child {
    fn start(processes: &mut Processes, launch: &Launch) -> io::Result<Child> {
        let pipes = processes.spawn(0, launch, &[])?;
        let blocking = |fd: OwnedFd| rustix::io::ioctl_fionbio(&fd, false).map(|()| File::from(fd));
        let (mut input, output, mut errors) =
            (blocking(pipes.stdin)?, blocking(pipes.stdout)?, blocking(pipes.stderr)?);
        let ((stdin, frames), (lines, stdout), (passing, stderr)) =
            (unbounded::<Vec<u8>>(), bounded(16), bounded(0));
        thread::Builder::new()
            .spawn(move || frames.iter().try_for_each(|frame| input.write_all(&frame)))?;
        thread::Builder::new().spawn(move || {
            BufReader::new(output)
                .split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| lines.send(line))
        })?;
        thread::Builder::new().spawn(move || {
            let mut piece = [0; 8192];
            // Not `io::copy`, which would hold the lock on our stderr throughout.
            while let Ok(len @ 1..) = io::Read::read(&mut errors, &mut piece) {
                let _ = io::stderr().write_all(&piece[..len]);
            }
            drop(passing);
        })?;
        Ok(Child { stdin: Some(stdin), stdout: Some(stdout), stderr, exit: None })
    }
}
