//! The thread that moves lines from the loops' queues to the file. It gives up on a line only when
//! the process ends.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::file::{AuditFile, Batch};
use super::shared::{STALL, Shared};

/// How long lines gather for one write.
const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(250);
/// The most memory that an empty buffer keeps.
const SPARE: usize = 2 << 20;

pub struct Writer {
    file: AuditFile,
    shared: Arc<Shared>,
    batch: Batch,
    is_failing: bool,
}

impl Writer {
    pub fn new(file: AuditFile, shared: Arc<Shared>) -> Writer {
        Writer { file, shared, batch: Batch::default(), is_failing: false }
    }

    /// Runs until the log is closed. The error says what was lost then.
    pub fn run(mut self) -> Result<(), String> {
        loop {
            thread::park();
            if !self.shared.is_closed() {
                thread::sleep(GATHER);
            }
            let is_last = self.shared.is_closed();
            for loop_id in 0..self.shared.loops() {
                self.shared.take(loop_id, &mut self.batch.lines);
                self.reopen_if_asked();
                self.write_batch().map_err(|error| self.describe_loss(&error))?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn reopen_if_asked(&mut self) {
        if self.shared.must_reopen()
            && let Err(error) = self.file.reopen(&mut self.batch)
        {
            let path = self.file.path().display();
            log::error!("cannot reopen {path}: {error}; the old file stays in use (audit-log)");
        }
    }

    /// Fails only once the log is closed.
    fn write_batch(&mut self) -> io::Result<()> {
        if self.batch.lines.is_empty() {
            return Ok(());
        }
        while let Err(error) = self.write_rest() {
            self.shared.refuse_now();
            if !std::mem::replace(&mut self.is_failing, true) {
                let path = self.file.path().display();
                log::error!("cannot write {path}: {error}; new calls are refused (audit-log)");
            } else if self.shared.is_closed() {
                return Err(error);
            }
            thread::sleep(RETRY);
            // Whoever makes room may move the file away. If none can be opened, the old one is tried.
            let _ = self.file.reopen(&mut self.batch);
        }
        self.shared.refuse_from(None);
        if std::mem::take(&mut self.is_failing) {
            log::info!("{} is being written again (audit-log)", self.file.path().display());
        }
        self.batch.lines.clear();
        self.batch.lines.shrink_to(SPARE);
        self.batch.written = 0;
        Ok(())
    }

    /// Writes until the batch is done, or a write fails or stalls.
    fn write_rest(&mut self) -> io::Result<()> {
        let patience = if self.is_failing { RETRY } else { STALL };
        let mut deadline = Instant::now() + patience;
        while !self.batch.rest().is_empty() {
            if !self.is_failing {
                self.shared.refuse_from(Some(deadline));
            }
            let before = self.batch.written;
            match self.file.append(&mut self.batch, RETRY / 2) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ if self.batch.written != before => deadline = Instant::now() + patience,
                _ if Instant::now() >= deadline => return Err(self.file.stall()),
                _ => self.reopen_if_asked(),
            }
        }
        Ok(())
    }

    fn describe_loss(&self, error: &io::Error) -> String {
        let count = |lines: &[u8]| memchr::memchr_iter(b'\n', lines).count();
        let mut lost = count(self.batch.rest());
        for loop_id in 0..self.shared.loops() {
            let mut lines = Vec::new();
            self.shared.take(loop_id, &mut lines);
            lost += count(&lines);
        }
        format!(
            "lost {lost} lines that could not be written to {}: {error}",
            self.file.path().display()
        )
    }
}
