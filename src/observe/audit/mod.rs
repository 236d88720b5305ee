//! The audit log, whose format is in standpipe-audit(5). A loop formats each line into a queue
//! of its own, and a thread appends the queues to the file. A loop never waits for the file: while
//! that cannot be written, [`AuditLog::check`] refuses new calls.

mod file;
mod line;
mod queue;
mod shared;
mod text;
mod writer;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{Builder, Thread};
use std::time::Instant;

use crossbeam_channel::Receiver;
use file::AuditFile;
pub use line::{Entry, Event};
use shared::{STALL, Shared};
pub use text::MAX_BODY;
use writer::Writer;

use crate::mcp::{Fault, Reason};

pub const UNWRITABLE: &str = "the audit log cannot be written, so nothing is served (audit-log)";

/// A handle that adds lines to one loop's queue.
#[derive(Clone)]
pub struct AuditLog {
    shared: Arc<Shared>,
    writer: Thread,
    /// How the writer ended.
    ended: Receiver<Result<(), String>>,
    loop_id: usize,
}

impl AuditLog {
    /// Opens the file and starts its writer. `takes_stdout` says that stdout carries the protocol.
    pub fn open(path: &Path, loops: usize, takes_stdout: bool) -> Result<AuditLog, String> {
        let start = || {
            let file = AuditFile::open(path)?;
            if takes_stdout && file.is_stdout() {
                return Err(io::Error::other("stdout is in use by --stdio"));
            }
            // Past `ulimit -f`, a write must fail and not end the process.
            signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
            let shared = Arc::new(Shared::new(loops, getrandom::u64().map_err(io::Error::other)?));
            let (end, ended) = crossbeam_channel::bounded(1);
            let writer = Writer::new(file, shared.clone());
            let thread = Builder::new().name("audit".into()).spawn(move || end.send(writer.run()));
            Ok(AuditLog { shared, writer: thread?.thread().clone(), ended, loop_id: 0 })
        };
        start().map_err(|error| format!("cannot open {}: {error} (audit-log)", path.display()))
    }

    pub fn for_loop(&self, loop_id: usize) -> AuditLog {
        AuditLog { loop_id, ..self.clone() }
    }

    /// `now` is the time of the loop's turn.
    pub fn write(&self, entry: &Entry, now: Instant) {
        if self.shared.push(self.loop_id, entry, now) {
            self.writer.unpark();
        }
    }

    /// Refuses what must not begin while its line could not be written.
    #[inline]
    pub fn check(&self, now: Instant) -> Result<(), Fault> {
        if self.shared.is_writable(now) {
            return Ok(());
        }
        Err(Fault::new(Reason::Unavailable, UNWRITABLE).status(503))
    }

    /// Every line that is added after this goes to the file that the path now names.
    pub fn reopen(&self) {
        self.shared.ask_to_reopen();
        self.writer.unpark();
    }

    /// Waits, for a bounded time, until every line has been written.
    pub fn close(&self) -> Result<(), String> {
        self.shared.close();
        self.writer.unpark();
        let stuck = |_| Err("the audit log's last lines were not written in time".to_owned());
        let ended = self.ended.recv_timeout(2 * STALL).unwrap_or_else(stuck);
        ended.map_err(|cause| format!("{cause} (audit-log)"))
    }
}
