//! The warden: a helper process that kills the children's groups if standpipe dies without stopping
//! them. Serving must never depend on it.
//!
//! Its stdin is a pipe that only standpipe holds open, so end of input means that standpipe is
//! gone. Its stdout is a file in memory with a table of the groups, which it reads only then. So a
//! spawn does not wake it, no update is lost or waited for, and a new warden has the whole table.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::pid::{Exit, kill_one, signal_group, wait_for_exit};
use crate::sys::{self, Process};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);

/// One entry in the table of groups. An entry of all zeroes is free.
#[derive(Clone, Copy, Default)]
struct Entry {
    leader: u32,
    /// In the unit of [`sys::ticks`]. A process with the leader's pid that started later is not
    /// ours.
    written_at: u64,
}

impl Entry {
    const SIZE: usize = 16;

    fn to_bytes(self) -> [u8; Entry::SIZE] {
        (u128::from(self.written_at) << 32 | u128::from(self.leader)).to_le_bytes()
    }

    fn from_bytes(bytes: [u8; Entry::SIZE]) -> Entry {
        let packed = u128::from_le_bytes(bytes);
        Entry { leader: packed as u32, written_at: (packed >> 32) as u64 }
    }

    /// Whether the group is still the one that was recorded. Once standpipe is gone, init reaps the
    /// leaders, and the kernel can reuse an empty group's number.
    fn is_ours(self, session: u32, all: &[Process]) -> bool {
        let reused = all.iter().any(|row| row.pid == self.leader && row.started > self.written_at);
        let in_our_session = |row: &Process| row.group == self.leader && row.session == session;
        self.leader != 0 && !reused && all.iter().any(in_our_session)
    }
}

/// The warden's own `main`.
pub fn warden() -> ExitCode {
    sys::ignore_job_signals();
    // With another name, it survives `killall -9 standpipe`.
    sys::rename_process(c"warden");
    if kill_groups_at_eof().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn kill_groups_at_eof() -> io::Result<()> {
    let mut table = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    table.rewind()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut bytes = Vec::new();
    table.read_to_end(&mut bytes)?;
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

enum WardenState {
    Running { pid: u32, _stdin: PipeWriter },
    Died,
    RetryAt(Instant),
    Off,
}

/// Gives the path of the warden's program. It is asked at each start, since the file may have gone.
pub(super) type FindProgram = fn() -> io::Result<&'static Path>;

/// standpipe's side of the warden: it writes the table, and keeps a warden process running.
pub(super) struct Warden {
    program: FindProgram,
    /// `None` if the file could not be created.
    table: Option<File>,
    state: WardenState,
    retry: Duration,
    entries: usize,
    free: Vec<usize>,
}

impl Warden {
    pub fn new(program: FindProgram) -> Warden {
        let mut warden = Warden {
            program,
            table: sys::memory_file(c"ledger").inspect_err(warn_no_warden).ok(),
            state: WardenState::Off,
            retry: FIRST_RETRY,
            entries: 0,
            free: Vec::new(),
        };
        // PID 1 needs no warden: when it dies, the kernel kills every process in its namespace.
        if std::process::id() != 1 {
            warden.start(Instant::now());
        }
        warden
    }

    /// Records a group, and returns its index in the table.
    pub fn add_group(&mut self, leader: u32) -> usize {
        let index = self.free.pop().unwrap_or(self.entries);
        self.entries = self.entries.max(index + 1);
        self.write(index, Entry { leader, written_at: sys::ticks() });
        index
    }

    /// Frees an entry. Call this before the group's leader is reaped, while its pid cannot be
    /// reused.
    pub fn remove_group(&mut self, index: usize) {
        self.write(index, Entry::default());
        self.free.push(index);
    }

    pub fn handle_exit(&mut self, ended: u32, exit: Exit) {
        if matches!(self.state, WardenState::Running { pid, .. } if pid == ended) {
            log::warn!("the warden ended with {exit}; another will be started");
            self.state = WardenState::Died;
        }
    }

    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        match self.state {
            WardenState::Died => self.retry_later(now),
            WardenState::RetryAt(due) if due <= now => self.start(now),
            _ => {}
        }
        if let WardenState::RetryAt(due) = self.state { Some(due) } else { None }
    }

    pub fn stop(&mut self) {
        if let WardenState::Running { pid, .. } = self.state {
            kill_one(pid);
            wait_for_exit(pid);
        }
        self.state = WardenState::Off;
    }

    fn start(&mut self, now: Instant) {
        let Some(table) = &self.table else { return };
        let spawn = || {
            let (reader, writer) = io::pipe()?;
            let mut command = Command::new((self.program)()?);
            command.arg0(sys::own_executable()?);
            // In a group of its own, it gets neither the terminal's signals nor a KILL sent to
            // standpipe's group.
            command.arg("warden").env_clear().current_dir("/").process_group(0);
            command.stdin(reader).stdout(table.try_clone()?).stderr(Stdio::null());
            Ok(WardenState::Running { pid: command.spawn()?.id(), _stdin: writer })
        };
        match spawn().inspect_err(warn_no_warden) {
            Ok(running) => self.state = running,
            Err(_) => self.retry_later(now),
        }
    }

    fn retry_later(&mut self, now: Instant) {
        self.state = WardenState::RetryAt(now + self.retry);
        self.retry = (self.retry * 2).min(MAX_RETRY);
    }

    fn write(&self, index: usize, entry: Entry) {
        if let Some(table) = &self.table
            && let Err(error) = table.write_all_at(&entry.to_bytes(), (index * Entry::SIZE) as u64)
        {
            warn_no_warden(&error);
        }
    }
}

fn warn_no_warden(error: &io::Error) {
    log::warn!("no warden, so children would outlive a SIGKILL of standpipe: {error}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_whose_number_was_reused_is_left_alone() {
        let entry = Entry::from_bytes(Entry { leader: 50, written_at: 1000 }.to_bytes());
        let row =
            |pid, group, session, started| Process { pid, parent: 1, group, session, started };
        let reused = vec![row(50, 50, 7, 1001), row(51, 50, 7, 1001)];
        for (what, all, ours) in [
            ("the leader lives", vec![row(50, 50, 7, 1000)], true),
            ("only a grandchild lives", vec![row(51, 50, 7, 2000)], true),
            ("nothing is left", vec![row(60, 60, 7, 900)], false),
            ("a later process has the pid", reused, false),
            ("a daemon's group has the number", vec![row(51, 50, 50, 2000)], false),
        ] {
            assert_eq!(entry.is_ours(7, &all), ours, "{what}");
        }
    }

    #[test]
    fn a_free_entry_names_no_group() {
        // Groups outside our namespace read as 0.
        let outsider = Process { pid: 9, parent: 0, group: 0, session: 0, started: 0 };
        assert!(!Entry::default().is_ours(0, &[outsider]));
    }
}
