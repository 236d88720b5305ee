//! The file behind the audit log. Another process may append to it too, or have died in the middle
//! of a line. Whatever has happened to it, each of our lines arrives whole and begins a line.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::PIPE_BUF;

use crate::sys;

const LOCK_PAUSE: Duration = Duration::from_millis(2);

pub struct AuditFile {
    path: PathBuf,
    file: File,
    /// As it was when it was opened.
    metadata: Metadata,
    /// A regular file's length after our last write.
    end: Option<u64>,
}

/// Whole lines, and how many of their bytes are in the file.
#[derive(Default)]
pub struct Batch {
    pub lines: Vec<u8>,
    pub written: usize,
}

impl Batch {
    pub fn rest(&self) -> &[u8] {
        &self.lines[self.written..]
    }

    /// A line that was begun cannot be finished, so it must be written again. One that lacks only
    /// its newline would then be there twice, so it counts as written.
    fn abandon_line(&mut self) {
        self.written = match self.rest() {
            [b'\n', ..] => self.written + 1,
            _ => memchr::memrchr(b'\n', &self.lines[..self.written]).map_or(0, |at| at + 1),
        };
    }
}

impl AuditFile {
    pub fn open(path: &Path) -> io::Result<AuditFile> {
        let kind = fs::metadata(path).map(|found| found.file_type()).ok();
        let mut options = File::options();
        // As a reader of a FIFO, we would never learn that its real reader has gone.
        options.read(kind.is_none_or(|kind| kind.is_file())).append(true).create(true).mode(0o600);
        let opened = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
        let file = opened.map_err(|error| match (error.raw_os_error(), kind) {
            (Some(libc::ENXIO), Some(kind)) if kind.is_fifo() => {
                io::Error::other("the FIFO has no reader")
            }
            (_, Some(kind)) if kind.is_socket() => io::Error::other("it is a socket"),
            _ => error,
        })?;
        Ok(AuditFile { path: path.to_owned(), metadata: file.metadata()?, file, end: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_stdout(&self) -> bool {
        fs::metadata("/dev/stdout").is_ok_and(|stdout| self.is(&stdout))
    }

    fn is(&self, other: &Metadata) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (other.dev(), other.ino())
    }

    /// Goes over to the file that the path now names, if that is another.
    pub fn reopen(&mut self, batch: &mut Batch) -> io::Result<()> {
        let new = AuditFile::open(&self.path)?;
        if !self.is(&new.metadata) {
            batch.abandon_line();
            *self = new;
        }
        Ok(())
    }

    /// Why [`AuditFile::append`] would write nothing, and give no error.
    pub fn stall(&self) -> io::Error {
        io::Error::other(match self.metadata.is_file() {
            true => "another process holds its lock",
            false => "its reader takes nothing",
        })
    }

    /// Writes some of the batch, or none. A pipe that is full is waited on for up to `wait`.
    pub fn append(&mut self, batch: &mut Batch, wait: Duration) -> io::Result<()> {
        if !self.metadata.is_file() {
            return self.append_to_pipe(batch, wait);
        }
        // Without the lock, another process's write in progress would look like a torn line. Where
        // the file system has no locks, the worst that follows is an empty line.
        if !sys::try_lock(&self.file).unwrap_or(true) {
            std::thread::sleep(LOCK_PAUSE);
            return Ok(());
        }
        let appended = self.append_to_file(batch);
        let _ = self.file.unlock();
        appended
    }

    fn append_to_file(&mut self, batch: &mut Batch) -> io::Result<()> {
        let now = self.file.metadata()?;
        if now.nlink() == 0 && !fs::metadata(&self.path).is_ok_and(|named| self.is(&named)) {
            return self.reopen(batch);
        }
        let (mut end, mut last) = (now.len(), [b'\n']);
        if self.end != Some(end) {
            batch.abandon_line();
            if end > 0 && self.file.read_at(&mut last, end - 1)? == 1 && last != [b'\n'] {
                self.file.write_all(b"\n")?;
                end += 1;
            }
            self.end = Some(end);
        }
        let count = self.file.write(batch.rest())?;
        (batch.written, self.end) = (batch.written + count, Some(end + count as u64));
        Ok(())
    }

    /// No other writer's bytes can come between those of a write of up to `PIPE_BUF`.
    fn append_to_pipe(&mut self, batch: &mut Batch, wait: Duration) -> io::Result<()> {
        let rest = batch.rest();
        let whole_lines = memchr::memrchr(b'\n', &rest[..rest.len().min(PIPE_BUF)]);
        let end = whole_lines.or_else(|| memchr::memchr(b'\n', rest));
        match self.file.write(end.map_or(rest, |end| &rest[..=end])) {
            Ok(count) => batch.written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
                poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&wait))?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
