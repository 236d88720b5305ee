//! The front on standpipe's own stdin and stdout. These may be files, which cannot be polled, or a
//! terminal, whose flags are the shell's too. So a thread blocks on each.

mod outline;

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::Builder;

use crossbeam_channel::{Receiver, Sender};
use outline::Outline;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::{Ends, Errand, Letter, Loop, Shared};
use crate::access::Caller;
use crate::front;
use crate::mcp::{Fault, Transport};
use crate::route::{Client, Id, Identity, Out, Sink};
use crate::wire::{Field, Fields, OwnedMessage};

/// How many lines the reader may be ahead of the writer.
const WINDOW: usize = 256;
/// Past this many times `max-message` of unread output, the client is taken to have gone.
const MAX_BACKLOGS: usize = 8;

pub struct Stdio {
    /// The only strong reference that lasts: dropping it ends the writer.
    output: Arc<Output>,
    slot: usize,
    identity: Identity,
    session: (Id, Arc<str>),
}

struct Output {
    writer: Sender<Item>,
    backlog: Arc<AtomicUsize>,
}

enum Item {
    Line(Vec<u8>),
    /// One line of input has been dealt with.
    Credit,
}

impl Stdio {
    pub(super) const SINK: Sink = Sink(u64::MAX);
}

fn client<'a>(slot: usize, identity: &'a Identity, session: Option<&'a str>) -> Client<'a> {
    let (transport, session) = (Transport::Stdio, session.map(str::as_bytes));
    Client { slot, transport, identity, session, sink: Stdio::SINK, streams: true, mirror: None }
}

impl Loop {
    /// `preface` is what has been read from stdin already.
    pub fn serve_stdio(&mut self, preface: Vec<u8>) -> io::Result<()> {
        let plan = self.router.plan();
        let slot = plan.servers.first().filter(|_| !plan.config.merged).map_or(0, |lone| lone.slot);
        let (limit, me) = (plan.config.max_message, self.ends.me);
        let identity = Identity { caller: Caller::anonymous(), credentials: None };
        let session = self
            .router
            .open_session(&client(slot, &identity, None), self.ends.now, &mut self.ends)
            .map_err(|fault| io::Error::other(fault.message))?;

        let ((writer, items), (debits, credits)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(WINDOW));
        let backlog = Arc::new(AtomicUsize::new(0));
        let (shared, unwritten) = (self.ends.shared.clone(), backlog.clone());
        Builder::new().name("stdout".into()).spawn(move || {
            match write_lines(&items, &credits, &unwritten) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    log::info!("stopping: stdout has been closed")
                }
                Err(error) => shared
                    .main
                    .send(Errand::OutputFailed(format!("cannot write to stdout: {error}"))),
            }
            shared.main.send(Errand::OutputEnded);
        })?;
        let output = Arc::new(Output { writer, backlog });
        let (shared, refusals) = (self.ends.shared.clone(), Arc::downgrade(&output));
        Builder::new().name("stdin".into()).spawn(move || {
            if let Err(error) = read_lines(preface, limit, &debits, &refusals, &shared, me) {
                log::warn!("cannot read stdin: {error}");
            }
            shared.loops[me].send(Letter::Line(None));
        })?;
        self.ends.stdio = Some(Stdio { output, slot, identity, session });
        Ok(())
    }

    pub(super) fn line(&mut self, line: Option<Result<OwnedMessage, Fault>>) {
        let Some(stdio) = &self.ends.stdio else { return };
        let (slot, identity, now) = (stdio.slot, stdio.identity.clone(), self.ends.now);
        let (owner, session) = stdio.session.clone();
        let refusal = match line {
            None => {
                self.router.silenced(owner, now, &mut self.ends);
                return self.ends.errand(Errand::InputEnded);
            }
            Some(Err(fault)) => Some(fault.render(None)),
            Some(Ok(parcel)) => {
                let message = parcel.message();
                let refused = self.pass_on(&client(slot, &identity, Some(&session)), message).err();
                // JSON-RPC never answers a notification or an answer.
                let id = front::own_id(message);
                let is_mute = id.is_none()
                    && (message.span(Field::Id).is_none() != message.span(Field::Method).is_none());
                refused.filter(|_| !is_mute).map(|fault| fault.render(id))
            }
        };
        if let Some(stdio) = &self.ends.stdio {
            stdio.output.settle(refusal);
        }
    }
}

impl Output {
    /// Ends the work on one line of input.
    fn settle(&self, refusal: Option<Vec<u8>>) {
        refusal.into_iter().for_each(|refusal| self.write(refusal));
        let _ = self.writer.send(Item::Credit);
    }

    fn write(&self, mut line: Vec<u8>) {
        line.push(b'\n');
        self.backlog.fetch_add(line.len(), Relaxed);
        let _ = self.writer.send(Item::Line(line));
    }
}

impl Ends {
    pub(super) fn write_stdout(&mut self, out: Out) {
        let Some(Stdio { output, .. }) = &self.stdio else { return };
        match out {
            Out::Event(_) if output.backlog.load(Relaxed) > MAX_BACKLOGS * self.max_backlog => {
                log::warn!("stopping: nothing reads stdout (max-message)");
                self.stdio = None;
                self.errand(Errand::OutputEnded);
            }
            Out::Reply { body, .. } | Out::Event(body) => {
                let mut line = Vec::with_capacity(body.len() + 1);
                body.write_to(&mut line);
                output.write(line);
            }
            Out::End(_) => self.stdio = None,
        }
    }
}

fn read_lines(
    preface: Vec<u8>,
    limit: usize,
    debits: &Sender<()>,
    output: &Weak<Output>,
    shared: &Shared,
    home: usize,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(
        64 * 1024,
        Cursor::new(preface).chain(Blocking(rustix::stdio::stdin())),
    );
    while let Some(line) = read_line(&mut input, limit)? {
        if debits.send(()).is_err() {
            break;
        }
        let mut line = match line {
            Line::Whole(line) => line,
            Line::TooLong(outline) => {
                let message = outline.as_ref().map(OwnedMessage::message);
                let id = message.and_then(|message| message.get(Field::Id)).map(|id| id.0);
                let error = front::too_large(limit).render(id);
                // An answer's error goes in its place, to whoever asked.
                if id.is_none() || message.and_then(front::own_id).is_some() {
                    output.upgrade().inspect(|output| output.settle(Some(error)));
                    continue;
                }
                error
            }
        };
        let line =
            front::scan(&mut line, &mut Fields::default()).map(|found| found.to_owned_message());
        shared.loops[home].send(Letter::Line(Some(line)));
    }
    Ok(())
}

enum Line {
    Whole(Vec<u8>),
    /// With its outline, if that is a message.
    TooLong(Option<OwnedMessage>),
}

/// The next line that is not blank.
fn read_line(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Line>> {
    // With room for CRLF.
    let room = limit.saturating_add(2);
    let mut read = |piece: &mut Vec<u8>| {
        piece.clear();
        input.by_ref().take(room as u64).read_until(b'\n', piece)
    };
    let goes_on = |piece: &[u8]| piece.len() == room && !piece.ends_with(b"\n");
    let mut line = Vec::new();
    while read(&mut line)? > 0 {
        if goes_on(&line) || line.trim_ascii_end().len() > limit {
            let mut outline = Outline::default();
            outline.feed(&line);
            while goes_on(&line) {
                read(&mut line)?;
                outline.feed(&line);
            }
            return Ok(Some(Line::TooLong(outline.message())));
        } else if !line.trim_ascii().is_empty() {
            return Ok(Some(Line::Whole(line)));
        }
    }
    Ok(None)
}

fn write_lines(
    items: &Receiver<Item>,
    credits: &Receiver<()>,
    backlog: &AtomicUsize,
) -> io::Result<()> {
    for item in items {
        match item {
            Item::Line(line) => {
                Blocking(rustix::stdio::stdout()).write_all(&line)?;
                backlog.fetch_sub(line.len(), Relaxed);
            }
            Item::Credit => drop(credits.try_recv()),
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
