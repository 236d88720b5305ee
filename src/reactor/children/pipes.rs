//! Our ends of one child's pipes, from the request to spawn it until its last byte has been read.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::event::Event;

use super::input::Input;
use super::stderr::StderrLog;
use super::stdin::Stdin;
use crate::access::CallerId;
use crate::config::Server;
use crate::reactor::io::{Buffers, MAX_AFTER_EXIT, Pipe, Read};
use crate::reactor::source::Source;
use crate::reactor::turn::Turn;
use crate::route::{ChildId, Departure};
use crate::wire::Splice;

/// How long a child has to exit after closing a pipe. Its exit status says more of what went wrong.
const EXIT_WAIT: Duration = Duration::from_secs(1);

pub struct ChildPipes {
    server: Arc<Server>,
    spawned: bool,
    stopping: bool,
    stdin: Stdin,
    stdout: Option<Pipe>,
    /// Its stdout may have more.
    readable: bool,
    hung_up: bool,
    input: Input,
    callers: Callers,
    stderr: StderrLog,
    /// When it was seen to have closed its stdin or stdout.
    closed_at: Option<Instant>,
    /// How it ended and how much has been read since, until all that it wrote has been.
    exit: Option<(Departure, usize)>,
}

/// Whose calls it has been given.
#[derive(Clone, Copy, PartialEq)]
enum Callers {
    None,
    One(CallerId),
    Several,
}

impl ChildPipes {
    pub(super) fn new(server: Arc<Server>, now: Instant) -> ChildPipes {
        ChildPipes {
            server,
            spawned: false,
            stopping: false,
            stdin: Stdin::new(None, now),
            stdout: None,
            readable: false,
            hung_up: false,
            input: Input::default(),
            callers: Callers::None,
            stderr: StderrLog::default(),
            closed_at: None,
            exit: None,
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub(super) fn set_server(&mut self, server: Arc<Server>) {
        self.server = server;
    }

    pub fn is_spawned(&self) -> bool {
        self.spawned
    }

    pub fn has_unsent(&self) -> bool {
        self.stdin.has_unsent()
    }

    pub(super) fn has_unread_stdin(&self) -> bool {
        self.stdin.has_unread()
    }

    pub(super) fn is_behind(&self) -> bool {
        self.stdin.is_behind()
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    pub fn stdout_ended(&self) -> bool {
        self.stdout.is_none()
    }

    pub fn has_unread_stdout(&self) -> bool {
        self.stdout.as_ref().is_some_and(|pipe| !pipe.is_empty())
    }

    /// Takes the pipes of a child that has started, and watches them.
    pub fn attach(&mut self, id: ChildId, pipes: [OwnedFd; 3], turn: &Turn) -> io::Result<()> {
        let [stdin, stdout, stderr] = pipes.map(Pipe::new);
        let watched = turn
            .watch(&stdin, Source::Stdin(id), Interest::WRITABLE)
            .and_then(|()| turn.watch(&stdout, Source::Stdout(id), Interest::READABLE))
            .and_then(|()| turn.watch(&stderr, Source::Stderr(id), Interest::READABLE));
        (self.spawned, self.stdout) = (true, Some(stdout));
        self.stderr = StderrLog::new(stderr, self.server.sharing.is_some());
        self.stdin = Stdin::new(Some(stdin).filter(|_| !self.stopping), turn.now);
        watched
    }

    pub fn on_event(&mut self, source: Source, event: &Event, buffers: &mut Buffers) {
        if let Source::Stdout(_) = source {
            self.readable = true;
            self.hung_up |= event.is_read_closed();
        } else if event.is_error() || event.is_write_closed() {
            // For a pipe with no reader, epoll reports the first and kqueue the second.
            self.close_stdin(buffers);
        } else {
            self.stdin.note_room();
        }
    }

    /// The child has exited, and what it wrote last must be read whether or not an event comes.
    pub fn note_exit(&mut self) {
        self.readable = true;
    }

    /// Keeps how it ended until its output has been read.
    pub fn keep_exit(&mut self, how: Departure) {
        self.exit = Some((how, 0));
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    pub fn take_exit(&mut self) -> Option<Departure> {
        self.exit.take().map(|(how, _)| how)
    }

    /// Whom its unfinished line counts against. Whose reply a line is shows only at its end, so
    /// the children that callers share have one account between them.
    pub fn account(&self) -> CallerId {
        if let Callers::One(caller) = self.callers {
            caller.for_replies()
        } else {
            CallerId::NOBODY
        }
    }

    /// Returns whether [`ChildPipes::flush_frames`] must now follow.
    pub(super) fn queue_frame(&mut self, frame: &Splice, from: CallerId, turn: &mut Turn) -> bool {
        self.callers = match self.callers {
            callers if from == CallerId::NOBODY || callers == Callers::One(from) => callers,
            Callers::None => Callers::One(from),
            _ => Callers::Several,
        };
        self.stdin.queue_frame(frame, from, turn)
    }

    /// Writes queued frames, and notes whether the child is still reading them.
    pub(super) fn flush_frames(&mut self, turn: &mut Turn) {
        self.stdin.flush_frames(turn);
        if !self.stdin.is_open() {
            self.note_closed(turn);
        } else if let Some(since) = self.stdin.deaf_since() {
            turn.sweep_by(since + self.server.timeout);
        }
    }

    pub(super) fn stdin(&mut self) -> &mut Stdin {
        &mut self.stdin
    }

    /// Writes at once what the pipe will take. A child that has closed its stdin gets nothing.
    pub fn send(&mut self, slices: &[IoSlice], buffers: &mut Buffers) {
        self.stdin.send(slices, buffers);
    }

    /// Returns whether the child took anything.
    pub fn flush(&mut self, buffers: &mut Buffers) -> bool {
        self.stdin.flush(buffers)
    }

    pub fn close_stdin(&mut self, buffers: &mut Buffers) {
        self.stdin.close(buffers);
    }

    pub fn close_stdout(&mut self) {
        self.stdout = None;
    }

    /// Writes what it can of the last frames, and closes stdin.
    pub fn stop(&mut self, buffers: &mut Buffers) {
        self.flush(buffers);
        self.close_stdin(buffers);
        self.stopping = true;
    }

    /// Reads its stdout once.
    pub fn read(&mut self, buf: &mut Vec<u8>) {
        let read = self.stdout.as_mut().map_or(Read::End, |stdout| stdout.read(buf));
        // After a hang-up the end of file is still to be read, and no new event will say so.
        self.readable =
            read == Read::More || (read == Read::Drained && std::mem::take(&mut self.hung_up));
        self.hung_up &= self.readable;
        if read == Read::End {
            self.close_stdout();
        }
    }

    /// Reads its stdout once, for its lines.
    pub fn read_into(&mut self, input: &mut Input, turn: &mut Turn) {
        let count = input.fill(&mut turn.buffers, |buf| self.read(buf));
        turn.spend(count);
        if let Some((_, since_exit)) = &mut self.exit {
            *since_exit += count;
            if *since_exit > MAX_AFTER_EXIT {
                self.close_stdout();
            }
        }
    }

    pub fn input(&mut self) -> &mut Input {
        &mut self.input
    }

    /// Puts back the input that was taken out to be read on from.
    pub fn keep_input(&mut self, input: Input, turn: &mut Turn) {
        if let Some(since) = input.skipping_since() {
            turn.sweep_by(since + self.server.timeout);
        }
        self.input = input;
    }

    /// Returns whether there may be more.
    pub fn read_stderr(&mut self, turn: &mut Turn) -> bool {
        self.stderr.read(&self.server.name, turn)
    }

    pub fn take_stderr(&mut self) -> Vec<u8> {
        self.stderr.take()
    }

    /// It has closed a pipe, and is given up unless it exits soon.
    pub fn note_closed(&mut self, turn: &mut Turn) {
        if !self.stopping {
            turn.sweep_by(*self.closed_at.get_or_insert(turn.now) + EXIT_WAIT);
        }
    }

    /// Why to give up a child that lives on but cannot be spoken to, once it has had its time.
    pub(super) fn check_deadlines(&mut self, turn: &mut Turn) -> Option<Departure> {
        let mut is_due =
            |since: Option<Instant>, wait| since.is_some_and(|at| turn.is_due(at + wait));
        let timeout = self.server.timeout;
        if self.stopping || self.has_exited() {
            None
        } else if is_due(self.closed_at, EXIT_WAIT) || is_due(self.stdin.deaf_since(), timeout) {
            Some(Departure::Closed)
        } else if is_due(self.input.skipping_since(), timeout) {
            self.close_stdout();
            Some(Departure::EndlessLine)
        } else {
            None
        }
    }

    /// Logs what is left of its stderr, and gives back its buffers. Returns the end of its stderr,
    /// if that is for its clients.
    pub fn release(&mut self, buffers: &mut Buffers) -> String {
        self.close_stdin(buffers);
        self.input.clear(buffers);
        std::mem::take(&mut self.stderr).finish(&self.server.name, buffers)
    }
}
