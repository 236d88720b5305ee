//! standpipe's own stdin and stdout. These may be files, which cannot be polled, or a terminal,
//! whose flags are the shell's too. So a thread blocks on each.

use std::io::{self, BufReader, Cursor, Read, Write};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::Builder;

use crossbeam_channel::{Receiver, Sender};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::messages::{LoopMsg, Shared, StdioMsg, SupervisorMsg};
use crate::config::Config;
use crate::front::stdio::{CallKey, LookAhead, errors_for, read_line, reply_ids};
use crate::route::{ChildId, Reply, ToClient};

/// What keeping a line costs, besides its bytes.
const LINE_COST: usize = 64;
/// Up to this much is not charged, so that a plain call never comes to the budget.
pub const UNCHARGED: usize = 64 * 1024;

/// The stdio client's shares of `max-buffered`. One message may pass each.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// Of the lines that have been read and not dealt with.
    pub look_ahead: usize,
    /// Of the requests in flight.
    pub started: usize,
    /// With this much output unread, no call starts.
    pub start_none: usize,
    /// With this much, no child is read, provided that it can have no other client.
    read_none: Option<usize>,
    /// With this much, an error takes the place of a reply, and other messages are dropped.
    keep_none: usize,
    /// The most that is charged. A client that is alone would otherwise take the room that its own
    /// calls and replies need.
    pub charged: usize,
}

impl Limits {
    pub fn new(config: &Config) -> Limits {
        let (all, is_alone) = (config.buffer_limit(), config.has_one_client());
        let longest = config.servers.iter().map(|server| server.max_message);
        let longest = longest.fold(config.max_message, usize::max);
        Limits {
            look_ahead: all / 8,
            started: all / 4,
            start_none: (all / 8).min(8 << 20),
            read_none: is_alone.then_some(all / 4),
            keep_none: all / 2 + if is_alone { 2 * longest } else { 0 },
            charged: if is_alone { all / 4 } else { usize::MAX },
        }
    }
}

/// The loop's way to the thread that writes stdout. It is closed unless standpipe serves stdio.
#[derive(Default)]
pub struct Stdout {
    /// Dropping this ends the thread, once it has written all that it was sent.
    writer: Option<Sender<Vec<u8>>>,
    /// How many bytes the thread has yet to write.
    unread: Arc<AtomicUsize>,
    limits: Limits,
    /// The calls whose replies have come since the session was last told.
    replied: Vec<CallKey>,
    held_back: Vec<ChildId>,
    is_dropping: bool,
}

impl Stdout {
    /// Starts both threads. Loop 0 gets each line of stdin, beginning with `preface`, which has
    /// been read from it already.
    pub fn start(preface: Vec<u8>, config: &Config, shared: &Arc<Shared>) -> io::Result<Stdout> {
        let ((writer, lines), limits) = (crossbeam_channel::unbounded(), Limits::new(config));
        let stdout = Stdout { writer: Some(writer), limits, ..Stdout::default() };
        let (threads, unread) = (shared.clone(), stdout.unread.clone());
        Builder::new().name("stdout".into()).spawn(move || {
            match write_lines(&lines, &unread, limits, &threads) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    log::info!("stopping: stdout has been closed")
                }
                Err(error) => {
                    let cause = format!("cannot write to stdout: {error}");
                    threads.supervisor.send(SupervisorMsg::OutputFailed(cause));
                }
            }
            threads.supervisor.send(SupervisorMsg::OutputEnded);
        })?;
        let (threads, max_message) = (shared.clone(), config.max_message);
        Builder::new().name("stdin".into()).spawn(move || {
            if let Err(error) = read_lines(preface, max_message, limits, &threads) {
                log::warn!("cannot read stdin: {error}");
            }
            threads.loops[0].send(LoopMsg::Stdio(StdioMsg::End));
        })?;
        Ok(stdout)
    }

    pub fn is_open(&self) -> bool {
        self.writer.is_some()
    }

    pub fn close(&mut self) {
        self.writer = None;
    }

    pub fn unread(&self) -> usize {
        self.unread.load(Relaxed)
    }

    /// Whether the client has read enough that another of its calls may start.
    pub fn has_room(&self) -> bool {
        self.is_open() && self.unread() < self.limits.start_none
    }

    fn is_full(&self) -> bool {
        self.is_open() && self.limits.read_none.is_some_and(|most| self.unread() >= most)
    }

    /// Whether the child's stdout must be left unread, until [`Stdout::release_children`] gives it.
    pub fn holds_back(&mut self, child: ChildId) -> bool {
        let is_full = self.is_full();
        if is_full && !self.held_back.contains(&child) {
            self.held_back.push(child);
        }
        is_full
    }

    pub fn held_back(&self) -> &[ChildId] {
        &self.held_back
    }

    /// The children that were held back, if they may now be read.
    pub fn release_children(&mut self) -> Vec<ChildId> {
        if self.is_full() { Vec::new() } else { std::mem::take(&mut self.held_back) }
    }

    pub fn take_replied(&mut self) -> impl Iterator<Item = CallKey> {
        self.replied.drain(..)
    }

    /// Writes what the router has for the client.
    pub fn write(&mut self, message: ToClient, shared: &Shared) {
        let (body, is_reply) = match message {
            _ if !self.is_open() => return,
            ToClient::Reply(Reply { body, .. }) => (body, true),
            ToClient::Event(body) => (body, false),
            ToClient::End(_) => return self.close(),
        };
        let is_dropped = self.must_drop();
        if is_dropped && !is_reply {
            return;
        }
        let mut line = Vec::with_capacity(body.len() + 1);
        body.write_to(&mut line);
        if is_reply {
            self.replied.extend(reply_ids(&line).map(CallKey::of));
        }
        if is_dropped {
            line = errors_for(line, &shared.budget.fault());
        }
        line.push(b'\n');
        self.unread.fetch_add(line.len() + LINE_COST, Relaxed);
        self.writer.as_ref().map(|writer| writer.send(line));
    }

    /// Says so in the log once, until the client has caught up.
    fn must_drop(&mut self) -> bool {
        let must_drop = self.unread() >= self.limits.keep_none;
        if must_drop && !self.is_dropping {
            log::warn!("stdout is not being read, so messages for it are dropped (max-buffered)");
        }
        self.is_dropping = must_drop || (self.is_dropping && !self.has_room());
        must_drop
    }
}

fn read_lines(
    preface: Vec<u8>,
    max_message: usize,
    limits: Limits,
    shared: &Shared,
) -> io::Result<()> {
    let stdin = Cursor::new(preface).chain(Blocking(rustix::stdio::stdin()));
    let mut stdin = BufReader::with_capacity(64 * 1024, stdin);
    let look_ahead = LookAhead::new(limits.look_ahead);
    while let Some(line) = read_line(&mut stdin, max_message)? {
        let permit =
            look_ahead.add(line.as_ref().map_or_else(Vec::len, |it| it.message().bytes.len()));
        shared.loops[0].send(LoopMsg::Stdio(StdioMsg::Line(line, permit)));
        look_ahead.wait_for_room();
    }
    Ok(())
}

fn write_lines(
    lines: &Receiver<Vec<u8>>,
    unread: &AtomicUsize,
    limits: Limits,
    shared: &Shared,
) -> io::Result<()> {
    for line in lines {
        Blocking(rustix::stdio::stdout()).write_all(&line)?;
        let cost = line.len() + LINE_COST;
        drop(line);
        let before = unread.fetch_sub(cost, Relaxed);
        let mut marks = limits.read_none.into_iter().chain([limits.start_none, UNCHARGED]);
        if marks.any(|mark| before >= mark && before - cost < mark) {
            shared.loops[0].send(LoopMsg::Stdio(StdioMsg::Written));
        }
    }
    Ok(())
}

/// Waits even where our parent has left the descriptor non-blocking, as Node does.
struct Blocking(BorrowedFd<'static>);

impl Blocking {
    fn retry(
        &self,
        until: PollFlags,
        mut call: impl FnMut() -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            match call() {
                Err(Errno::AGAIN) => {
                    let _ = rustix::event::poll(&mut [PollFd::new(&self.0, until)], None);
                }
                result => return Ok(result?),
            }
        }
    }
}

impl Read for Blocking {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.retry(PollFlags::IN, || rustix::io::read(self.0, &mut *buf))
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(PollFlags::OUT, || rustix::io::write(self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
