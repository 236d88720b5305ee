//! The pipes of a loop's children, from the spawn to the last byte after the exit.

mod frames;
mod stderr;

use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::event::Event;

use super::io::{Buffers, LEAD, Output, Pipe, Read, watch};
use super::{Ends, Envelopes, Errand, Loop, Source};
use crate::config::Server;
use crate::route::{Departure, Id};
use crate::wire::{Lines, Splice};

/// A frame of this size is queued piece by piece, so that its bulk need not be copied.
const LARGE_FRAME: usize = 16 * 1024;
/// How long after closing a pipe a child has to exit, which says more of what went wrong.
const EXIT_WAIT: Duration = Duration::from_secs(1);
/// A child is given up when this much waits for it, and it has read nothing for `timeout`.
pub const MAX_UNREAD: usize = 64 << 20;

pub struct Child {
    server: Arc<Server>,
    pub pid: Option<u32>,
    pub stdin: Option<Pipe>,
    pub stdout: Option<Pipe>,
    stderr: Option<Pipe>,
    pub output: Output,
    /// Its stdin is full.
    blocked: bool,
    /// When it last took input, or had none to take.
    fed: Instant,
    /// Its stdout may have more.
    pub readable: bool,
    hung_up: bool,
    /// The unfinished lines of its stdout and stderr.
    input: Vec<u8>,
    lines: Lines,
    complaint: Vec<u8>,
    closed_at: Option<Instant>,
    stopping: bool,
}

impl Child {
    pub fn new(server: Arc<Server>, now: Instant) -> Child {
        Child {
            server,
            pid: None,
            stdin: None,
            stdout: None,
            stderr: None,
            output: Output::default(),
            blocked: false,
            fed: now,
            readable: false,
            hung_up: false,
            input: Vec::new(),
            lines: Lines::after(LEAD),
            complaint: Vec::new(),
            closed_at: None,
            stopping: false,
        }
    }

    /// Writes at once what the pipe will take. A child that has closed its stdin gets nothing.
    pub fn send(&mut self, slices: &[IoSlice], buffers: &mut Buffers) {
        let Some(stdin) = &mut self.stdin else { return };
        if self.output.send(slices, stdin, buffers).is_err() {
            self.close_stdin(buffers);
        }
        self.blocked = !self.output.is_empty();
    }

    /// Tells whether the child took anything.
    #[inline]
    pub fn flush(&mut self, buffers: &mut Buffers) -> bool {
        let Some(stdin) = self.stdin.as_mut().filter(|_| !self.blocked) else { return false };
        let took = self.output.flush(stdin, buffers);
        if took.is_err() {
            self.close_stdin(buffers);
        }
        self.blocked = !self.output.is_empty();
        took.unwrap_or(true)
    }

    fn close_stdin(&mut self, buffers: &mut Buffers) {
        self.stdin = None;
        self.output.clear(buffers);
    }

    /// One read of its stdout.
    #[inline]
    pub fn read(&mut self, buf: &mut Vec<u8>) {
        let read = self.stdout.as_mut().map_or(Read::End, |stdout| stdout.read(buf));
        self.readable =
            read == Read::More || (read == Read::Drained && std::mem::take(&mut self.hung_up));
        self.hung_up &= self.readable;
        if read == Read::End {
            self.stdout = None;
        }
    }
}

impl Ends {
    pub(super) fn pipe_event(&mut self, id: Id, source: Source, event: &Event) {
        let Some(child) = self.children.get_mut(&id) else { return };
        if source == Source::Stdout(id) {
            child.readable = true;
            child.hung_up |= event.is_read_closed();
        } else if event.is_error() {
            child.close_stdin(&mut self.buffers);
        } else {
            child.blocked = false;
        }
    }

    #[inline]
    pub(super) fn write_frame(&mut self, id: Id, frame: &Splice) {
        let Some(child) = self.children.get_mut(&id).filter(|child| child.stdin.is_some()) else {
            return;
        };
        if child.output.is_empty() {
            child.fed = self.now;
            self.unflushed.push(id);
        }
        if frame.len() < LARGE_FRAME {
            child.output.compose(frame.len() + 1, &mut self.buffers, |out| {
                frame.write_to(out);
                out.push(b'\n');
            });
        } else {
            frame
                .pieces()
                .chain([&b"\n"[..]])
                .for_each(|piece| child.output.queue(piece, &mut self.buffers));
        }
        if child.output.len() > MAX_UNREAD {
            let deadline = child.fed + child.server.timeout;
            self.sweep_by(deadline);
        }
    }

    #[inline]
    pub(super) fn flush_child(&mut self, id: Id) {
        let Some(child) = self.children.get_mut(&id) else { return };
        if child.flush(&mut self.buffers) {
            child.fed = self.now;
        }
        if child.stdin.is_none() {
            self.note_closed(id);
        }
    }

    fn note_closed(&mut self, id: Id) {
        if let Some(child) = self.children.get_mut(&id).filter(|child| !child.stopping) {
            let deadline = *child.closed_at.get_or_insert(self.now) + EXIT_WAIT;
            self.sweep_by(deadline);
        }
    }

    pub(super) fn stop_child(&mut self, id: Id) {
        let Some(child) = self.children.get_mut(&id) else { return };
        child.flush(&mut self.buffers);
        child.close_stdin(&mut self.buffers);
        child.stopping = true;
        self.errand(Errand::Stop(id));
    }

    pub(super) fn forget_child(&mut self, id: Id) {
        self.read_last_stderr(id);
        if let Some(mut child) = self.children.remove(&id) {
            child.close_stdin(&mut self.buffers);
            self.buffers.give(&mut child.input);
        }
    }
}

impl Loop {
    pub(super) fn spawned(&mut self, id: Id, pid: u32, pipes: [OwnedFd; 3]) {
        let Some(child) = self.ends.children.get_mut(&id) else { return };
        let [stdin, stdout, stderr] = pipes.map(Pipe::new);
        let registry = &self.ends.registry;
        let watched = watch(registry, &stdin, Source::Stdin(id).token(), Interest::WRITABLE)
            .and_then(|()| watch(registry, &stdout, Source::Stdout(id).token(), Interest::READABLE))
            .and_then(|()| {
                watch(registry, &stderr, Source::Stderr(id).token(), Interest::READABLE)
            });
        (child.pid, child.stdout, child.stderr) = (Some(pid), Some(stdout), Some(stderr));
        child.stdin = Some(stdin).filter(|_| !child.stopping);
        if let Err(error) = watched {
            log::error!(
                "server {:?}: cannot watch the pipes of child {pid}: {error}",
                child.server.name
            );
            self.ends.errand(Errand::Kill(id));
        }
        if !Envelopes::owns(id) {
            self.router.spawned(id, pid, self.ends.now, &mut self.ends);
        }
    }

    pub(super) fn departed(&mut self, id: Id, how: Departure) {
        self.read_last_frames(id);
        self.ends.forget_child(id);
        self.router.departed(id, how, self.ends.now, &mut self.ends);
    }

    /// Gives up the children that live on but cannot be spoken to.
    pub(super) fn sweep_children(&mut self) {
        let live = self
            .ends
            .children
            .iter()
            .filter(|&(&id, child)| !child.stopping && !Envelopes::owns(id));
        let suspects = live.filter_map(|(&id, child)| {
            let deaf = (child.output.len() > MAX_UNREAD).then(|| child.fed + child.server.timeout);
            Some((id, child.closed_at.map(|at| at + EXIT_WAIT).or(deaf)?))
        });
        for (id, deadline) in suspects.collect::<Vec<_>>() {
            if self.ends.is_due(deadline) {
                self.router.departed(id, Departure::Closed, self.ends.now, &mut self.ends);
            }
        }
    }
}
