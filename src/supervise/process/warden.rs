//! The warden: a process that kills the children's groups when standpipe has had no chance to.
//!
//! Its stdin is a pipe that only standpipe holds open, so end of input means that standpipe is
//! gone. Its stdout is the ledger, a file in memory that lists the groups. It reads the ledger
//! only then: a spawn does not wake it, no update is ever lost or waited for, and a warden that
//! replaces another needs no briefing. Serving never depends on it.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Exit, collect, kill_one, signal_group};
use crate::sys::{self, Process};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);

/// One line of the ledger. All zeroes is a free line.
#[derive(Clone, Copy, Default)]
struct Entry {
    leader: u32,
    /// When it was written. A process that has the leader's pid but started later is another's.
    noted: u64,
}

impl Entry {
    const SIZE: usize = 16;

    fn to_bytes(self) -> [u8; Entry::SIZE] {
        (u128::from(self.noted) << 32 | u128::from(self.leader)).to_le_bytes()
    }

    fn from_bytes(bytes: [u8; Entry::SIZE]) -> Entry {
        let packed = u128::from_le_bytes(bytes);
        Entry { leader: packed as u32, noted: (packed >> 32) as u64 }
    }

    /// Whether the group is still the one that was noted. With standpipe gone, init reaps the
    /// leaders, and an empty group's number is free again.
    fn is_ours(self, session: u32, all: &[Process]) -> bool {
        let reused = all.iter().any(|row| row.pid == self.leader && row.started > self.noted);
        let in_our_session = |row: &Process| row.group == self.leader && row.session == session;
        self.leader != 0 && !reused && all.iter().any(in_our_session)
    }
}

/// The warden's own `main`.
pub fn warden() -> ExitCode {
    sys::ignore_job_signals();
    // So that `killall -9 standpipe` leaves it to do its work.
    sys::rename_process(c"warden");
    match keep_watch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn keep_watch() -> io::Result<()> {
    let mut ledger = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    ledger.rewind()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut bytes = Vec::new();
    ledger.read_to_end(&mut bytes)?;
    let all = sys::processes()?;
    let own = all.iter().find(|row| row.pid == std::process::id());
    let session = own.ok_or(io::ErrorKind::NotFound)?.session;
    for entry in bytes.as_chunks().0.iter().copied().map(Entry::from_bytes) {
        if entry.is_ours(session, &all) {
            signal_group(entry.leader, Signal::KILL);
        }
    }
    Ok(())
}

enum State {
    Running { pid: u32, _lifeline: PipeWriter },
    Died,
    RetryAt(Instant),
    Off,
}

/// standpipe's side: keeps the ledger, and keeps a warden running.
pub(super) struct Warden {
    /// The program and the ledger, where both could be had.
    means: Option<(PathBuf, File)>,
    state: State,
    retry: Duration,
    entries: usize,
    free: Vec<usize>,
}

impl Warden {
    pub fn new(program: io::Result<PathBuf>) -> Warden {
        let means = program.and_then(|program| Ok((program, sys::memory_file(c"ledger")?)));
        let means = means.inspect_err(warn_of_absence).ok();
        let mut warden =
            Warden { means, state: State::Off, retry: FIRST_RETRY, entries: 0, free: Vec::new() };
        // When PID 1 dies, the kernel kills every process in its namespace.
        if std::process::id() != 1 {
            warden.start(Instant::now());
        }
        warden
    }

    /// Notes a group, and returns its place in the ledger.
    pub fn watch(&mut self, leader: u32) -> usize {
        let place = self.free.pop().unwrap_or(self.entries);
        self.entries = self.entries.max(place + 1);
        self.write(place, Entry { leader, noted: sys::ticks() });
        place
    }

    /// Must come before the leader is reaped.
    pub fn forget(&mut self, place: usize) {
        self.write(place, Entry::default());
        self.free.push(place);
    }

    pub fn notice_exit(&mut self, ended: u32, exit: Exit) {
        if matches!(self.state, State::Running { pid, .. } if pid == ended) {
            log::warn!("the warden ended with {exit}; another will be started");
            self.state = State::Died;
        }
    }

    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        match self.state {
            State::Died => self.retry_later(now),
            State::RetryAt(due) if due <= now => self.start(now),
            _ => {}
        }
        if let State::RetryAt(due) = self.state { Some(due) } else { None }
    }

    pub fn dismiss(&mut self) {
        if let State::Running { pid, .. } = self.state {
            kill_one(pid);
            collect(pid);
        }
        self.state = State::Off;
    }

    fn start(&mut self, now: Instant) {
        let Some((program, ledger)) = &self.means else { return };
        let spawn = || {
            let (reader, lifeline) = io::pipe()?;
            let mut command = Command::new(program);
            // In a group of its own, it gets neither the terminal's signals nor a KILL sent to
            // standpipe's group.
            command.arg("warden").env_clear().current_dir("/").process_group(0);
            command.stdin(reader).stdout(ledger.try_clone()?).stderr(Stdio::null());
            Ok(State::Running { pid: command.spawn()?.id(), _lifeline: lifeline })
        };
        match spawn().inspect_err(warn_of_absence) {
            Ok(running) => self.state = running,
            Err(_) => self.retry_later(now),
        }
    }

    fn retry_later(&mut self, now: Instant) {
        self.state = State::RetryAt(now + self.retry);
        self.retry = (self.retry * 2).min(LAST_RETRY);
    }

    fn write(&self, place: usize, entry: Entry) {
        if let Some((_, ledger)) = &self.means
            && let Err(error) = ledger.write_all_at(&entry.to_bytes(), (place * Entry::SIZE) as u64)
        {
            warn_of_absence(&error);
        }
    }
}

fn warn_of_absence(error: &io::Error) {
    log::warn!("no warden, so children would outlive a SIGKILL of standpipe: {error}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_whose_number_was_reused_is_left_alone() {
        let entry = Entry::from_bytes(Entry { leader: 50, noted: 1000 }.to_bytes());
        let row =
            |pid, group, session, started| Process { pid, parent: 1, group, session, started };
        for (what, all, ours) in [
            ("the leader lives", vec![row(50, 50, 7, 1000)], true),
            ("only a grandchild lives", vec![row(51, 50, 7, 2000)], true),
            ("nothing is left", vec![row(60, 60, 7, 900)], false),
            (
                "a later process has the pid",
                vec![row(50, 50, 7, 1001), row(51, 50, 7, 1001)],
                false,
            ),
            ("a daemon's group has the number", vec![row(51, 50, 50, 2000)], false),
        ] {
            assert_eq!(entry.is_ours(7, &all), ours, "{what}");
        }
    }

    #[test]
    fn a_free_line_names_no_group() {
        // Groups outside our namespace read as 0.
        let outsider = Process { pid: 9, parent: 0, group: 0, session: 0, started: 0 };
        assert!(!Entry::default().is_ours(0, &[outsider]));
    }
}
