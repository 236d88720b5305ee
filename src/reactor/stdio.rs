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

use super::messages::{LoopMsg, Shared, SupervisorMsg};
use crate::front::stdio::{Line, read_line};
use crate::route::{Reply, ToClient};

/// How many lines the reader may be ahead of the writer.
const WINDOW: usize = 256;
/// Past this many times `max-message` of unread output, the client is taken to have gone.
const MAX_BACKLOGS: usize = 8;

/// From the two threads to loop 0.
pub enum StdioMsg {
    Line(Line),
    /// Stdin has ended.
    End,
}

/// The loop's way to the thread that writes stdout. It is closed unless standpipe serves stdio.
#[derive(Default)]
pub struct Stdout {
    /// Dropping this ends the thread, once it has written all that it was sent.
    writer: Option<Sender<Item>>,
    /// How many bytes the thread has yet to write.
    backlog: Arc<AtomicUsize>,
    max_message: usize,
}

enum Item {
    Line(Vec<u8>),
    /// One line of input has been dealt with, so the reader may read another.
    Credit,
}

impl Stdout {
    /// Starts both threads. Loop 0 gets each line of stdin, beginning with `preface`, which has
    /// been read from it already. `limit` is `max-message`.
    pub fn start(preface: Vec<u8>, limit: usize, shared: &Arc<Shared>) -> io::Result<Stdout> {
        let (writer, items) = crossbeam_channel::unbounded();
        let (debits, credits) = crossbeam_channel::bounded(WINDOW);
        let stdout = Stdout { writer: Some(writer), backlog: Arc::default(), max_message: limit };
        let (threads, backlog) = (shared.clone(), stdout.backlog.clone());
        Builder::new().name("stdout".into()).spawn(move || {
            match drain(&items, &credits, &backlog) {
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
        let threads = shared.clone();
        Builder::new().name("stdin".into()).spawn(move || {
            let stdin = Cursor::new(preface).chain(Blocking(rustix::stdio::stdin()));
            let mut stdin = BufReader::with_capacity(64 * 1024, stdin);
            let warn = |error: &io::Error| log::warn!("cannot read stdin: {error}");
            while let Ok(Some(line)) = read_line(&mut stdin, limit).inspect_err(warn)
                && debits.send(()).is_ok()
            {
                threads.loops[0].send(LoopMsg::Stdio(StdioMsg::Line(line)));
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

    /// Writes what the router has for the client.
    pub fn write(&mut self, message: ToClient, shared: &Shared) {
        match message {
            _ if !self.is_open() => {}
            ToClient::Event(_)
                if self.backlog.load(Relaxed) > MAX_BACKLOGS * self.max_message.max(1 << 20) =>
            {
                log::warn!("stopping: nothing reads stdout (max-message)");
                self.close();
                shared.supervisor.send(SupervisorMsg::OutputEnded);
            }
            ToClient::Reply(Reply { body, .. }) | ToClient::Event(body) => {
                let mut line = Vec::with_capacity(body.len() + 1);
                body.write_to(&mut line);
                self.write_line(line);
            }
            ToClient::End(_) => self.close(),
        }
    }

    /// One line of input has been dealt with, and refused if there is a `refusal`.
    pub fn line_done(&self, refusal: Option<Vec<u8>>) {
        refusal.into_iter().for_each(|refusal| self.write_line(refusal));
        self.writer.iter().for_each(|writer| drop(writer.send(Item::Credit)));
    }

    fn write_line(&self, mut line: Vec<u8>) {
        let Some(writer) = &self.writer else { return };
        line.push(b'\n');
        self.backlog.fetch_add(line.len(), Relaxed);
        let _ = writer.send(Item::Line(line));
    }
}

fn drain(items: &Receiver<Item>, credits: &Receiver<()>, backlog: &AtomicUsize) -> io::Result<()> {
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
