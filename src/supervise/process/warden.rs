//! The warden: a helper process that kills the children's groups and strays, and removes their
//! containers, if standpipe dies without doing so. Serving must never depend on it.
//!
//! Its stdin is a pipe that only standpipe holds open, so end of input means that standpipe is
//! gone. Its stdout is a file with no path that holds the first of the children's tags and a table
//! of their groups, which it reads only then. So a spawn does not wake it, no update is lost or
//! waited for, and a new warden has the whole table. Its stderr is another such file, which lists
//! the containers.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rustix::process::Signal;

use super::containers::remove_recorded;
use super::pid::{Exit, kill_one, signal_group, wait_for_exit};
use super::tags::Tags;
use crate::sys::{self, Process};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);

/// The size of the tag that comes before the table.
const HEADER: usize = size_of::<u64>();

/// A stray may fork while it is being killed, so the warden looks again, up to this many times.
const MAX_SWEEPS: usize = 100;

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
}

/// The recorded groups that are still the same groups. Once standpipe is gone, init reaps the
/// leaders, and the kernel can reuse an empty group's number.
fn our_groups(entries: impl Iterator<Item = Entry>, session: u32, all: &[Process]) -> Vec<u32> {
    let started: HashMap<_, _> = all.iter().map(|row| (row.pid, row.started)).collect();
    let in_session: HashSet<_> =
        all.iter().filter(|row| row.session == session).map(|row| row.group).collect();
    let is_ours = |&Entry { leader, written_at }: &Entry| {
        let reused = started.get(&leader).is_some_and(|&started| started > written_at);
        leader != 0 && !reused && in_session.contains(&leader)
    };
    entries.filter(is_ours).map(|entry| entry.leader).collect()
}

/// The warden's own `main`.
pub fn warden() -> ExitCode {
    sys::ignore_job_signals();
    // With another name, where the system allows one, it survives `killall -9 standpipe`.
    sys::rename_process(c"warden");
    let outcome = io::copy(&mut io::stdin(), &mut io::sink()).and_then(|_| {
        let killed = kill_children();
        remove_recorded(io::stderr().as_fd().try_clone_to_owned()?.into()).and(killed)
    });
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn kill_children() -> io::Result<()> {
    let mut table = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    table.rewind()?;
    let mut bytes = Vec::new();
    table.read_to_end(&mut bytes)?;
    let (&tag, entries) = bytes.split_first_chunk::<HEADER>().ok_or(io::ErrorKind::InvalidData)?;
    let all = sys::processes()?;
    let own = all.iter().find(|row| row.pid == std::process::id());
    let session = own.ok_or(io::ErrorKind::NotFound)?.session;
    let entries = entries.as_chunks().0.iter().copied().map(Entry::from_bytes);
    for group in our_groups(entries, session, &all) {
        signal_group(group, Signal::KILL);
    }
    kill_strays(Tags::from_number(u64::from_le_bytes(tag)))
}

fn kill_strays(tags: Tags) -> io::Result<()> {
    let mut killed = HashSet::default();
    for _ in 0..MAX_SWEEPS {
        let before = killed.len();
        for (pid, tag) in sys::tagged(&|tag| tags.contains(tag))? {
            sys::signal_tagged(pid, tag, Signal::KILL);
            killed.insert(pid);
        }
        if killed.len() == before {
            break;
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
    /// The table of groups and the list of containers. `None` if they could not be created.
    files: Option<[File; 2]>,
    state: WardenState,
    retry: Duration,
    entries: usize,
    free: Vec<usize>,
}

impl Warden {
    pub fn new(program: FindProgram, tags: Tags) -> Warden {
        let files = sys::memory_file(c"ledger").and_then(|table| {
            table.write_all_at(&tags.first().to_le_bytes(), 0)?;
            Ok([table, sys::memory_file(c"containers")?])
        });
        let mut warden = Warden {
            program,
            files: files.inspect_err(warn_no_warden).ok(),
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

    /// The file in which it expects the list of containers.
    pub fn containers(&self) -> Option<File> {
        self.files.as_ref()?[1].try_clone().inspect_err(warn_no_warden).ok()
    }

    pub fn pid(&self) -> Option<u32> {
        if let WardenState::Running { pid, .. } = self.state { Some(pid) } else { None }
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
        if self.pid() == Some(ended) {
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
        if let Some(pid) = self.pid() {
            kill_one(pid);
            wait_for_exit(pid);
        }
        self.state = WardenState::Off;
    }

    fn start(&mut self, now: Instant) {
        let Some([table, containers]) = &self.files else { return };
        let spawn = || {
            let (reader, writer) = io::pipe()?;
            let mut command = Command::new((self.program)()?);
            command.arg0(sys::own_executable()?);
            // In a group of its own, it gets neither the terminal's signals nor a KILL sent to
            // standpipe's group.
            command.arg("warden").env_clear().current_dir("/").process_group(0);
            command.stdin(reader).stdout(table.try_clone()?).stderr(containers.try_clone()?);
            // A standpipe that started this one, as its child or to take its place, would otherwise
            // kill the warden before it had done its work.
            let pid = sys::spawn_tagged(&mut command, sys::WARDEN_TAG)?.id();
            Ok(WardenState::Running { pid, _stdin: writer })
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
        let offset = (HEADER + index * Entry::SIZE) as u64;
        if let Some([table, _]) = &self.files
            && let Err(error) = table.write_all_at(&entry.to_bytes(), offset)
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
            assert_eq!(our_groups([entry].into_iter(), 7, &all) == [50], ours, "{what}");
        }
    }

    #[test]
    fn a_free_entry_names_no_group() {
        // Groups outside our namespace read as 0.
        let outsider = Process { pid: 9, parent: 0, group: 0, session: 0, started: 0 };
        assert!(our_groups([Entry::default()].into_iter(), 0, &[outsider]).is_empty());
    }
}
