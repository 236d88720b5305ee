//! The lines that wait for stderr. The lock is held only to copy bytes, never across a write,
//! and a line that finds no room is dropped and counted.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

const CAPACITY: usize = 1 << 20;

#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
    filled: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct QueueState {
    lines: Vec<u8>,
    writing: bool,
    dropped: u64,
    /// Lines dropped since the last of `lines`.
    gap: u64,
}

impl Queue {
    pub fn push(&self, line: &str) {
        let mut state = self.state.lock();
        // After one line is dropped, all are dropped until the queue is next written. The notice
        // then appears exactly where the lines are missing.
        if state.gap > 0 || state.lines.len() + line.len() > CAPACITY {
            state.dropped += 1;
            state.gap += 1;
            return;
        }
        state.lines.extend_from_slice(line.as_bytes());
        drop(state);
        self.filled.notify_one();
    }

    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    pub fn wait_for_lines(&self) {
        self.filled.wait_while(&mut self.state.lock(), |state| state.lines.is_empty());
    }

    pub fn wait_until_written(&self, limit: Duration) {
        let busy = |state: &mut QueueState| state.writing || !state.lines.is_empty();
        self.written.wait_while_for(&mut self.state.lock(), busy, limit);
    }

    /// Writes the queued lines, and then `notice(count)` if lines were dropped after them. Only one
    /// thread at a time may call this.
    pub fn write_to(&self, fd: BorrowedFd, notice: impl Fn(u64) -> String) {
        let mut state = self.state.lock();
        let (lines, gap) = (std::mem::take(&mut state.lines), std::mem::take(&mut state.gap));
        state.writing = true;
        drop(state);

        let lost = memchr::memchr_iter(b'\n', write_all(fd, &lines)).count();
        if gap > 0 {
            write_all(fd, notice(gap).as_bytes());
        }

        let mut state = self.state.lock();
        state.dropped += lost as u64;
        state.writing = false;
        self.written.notify_all();
    }
}

/// Returns what could not be written.
fn write_all<'a>(fd: BorrowedFd, mut bytes: &'a [u8]) -> &'a [u8] {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Whoever shares our stderr may have made it non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None)),
            _ => break,
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::io::{pipe, read_to_string};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn lines_past_the_bound_are_counted_and_the_gap_is_marked() {
        let queue = Queue::default();
        let line = "x".repeat(999) + "\n";
        let kept = CAPACITY / line.len();
        (0..kept + 4).for_each(|_| queue.push(&line));
        queue.push("short\n");
        assert_eq!(queue.dropped(), 5);

        let (reader, writer) = pipe().unwrap();
        rustix::io::ioctl_fionbio(&writer, true).unwrap();
        let reading = std::thread::spawn(|| read_to_string(reader).unwrap());
        queue.write_to(writer.as_fd(), |count| format!("{count} dropped\n"));
        queue.push("after\n");
        queue.write_to(writer.as_fd(), |_| unreachable!());
        drop(writer);
        assert!(reading.join().unwrap() == line.repeat(kept) + "5 dropped\nafter\n");
    }

    #[test]
    fn lines_that_stderr_refuses_are_counted() {
        let queue = Queue::default();
        queue.push("one\n");
        queue.push("two\n");
        let (read_only, _writer) = pipe().unwrap();
        queue.write_to(read_only.as_fd(), |_| unreachable!());
        assert_eq!(queue.dropped(), 2);
    }
}
