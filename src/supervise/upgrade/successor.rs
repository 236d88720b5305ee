//! The old process's side of an upgrade: it starts the new one, and waits until that is ready, has
//! failed or has taken too long. A thread does the talking, so that a new one that hangs holds up
//! nothing.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};

use super::format::{self, Offer, Release, Verdict};
use crate::config::{Config, UPGRADE_VARIABLE};
use crate::reactor::{Shared, UpgradeFailure};
use crate::supervise::process::{Exit, Processes};
use crate::sys;

/// The status with which standpipe exits if its config is wrong.
const BAD_CONFIG: i32 = 78;
/// How long a successor that has said that it is ready has to read the release.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
/// How long the thread has to pass on the last words of one that has exited. It needs all of this
/// only if some other process still has the successor's end of the channel.
const VERDICT_WAIT: Duration = Duration::from_secs(2);

/// Fails where this process's exit would end its successor, or its client.
pub fn check_possible(config: &Config) -> Result<(), &'static str> {
    let own = std::process::id();
    let is_unit = std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == own.to_string());
    if config.stdio {
        Err("its client would take its exit for the server's end (--stdio); restart the client")
    } else if own == 1 {
        Err("it is PID 1, whose exit ends every process in its container; replace the container")
    } else if is_unit && std::env::var_os("NOTIFY_SOCKET").is_none() {
        Err("systemd would take its exit for the service's end; give the unit Type=notify")
    } else {
        Ok(())
    }
}

pub struct Successor {
    pid: u32,
    boot: u64,
    program: &'static Path,
    channel: Arc<UnixStream>,
    verdicts: Receiver<Verdict>,
    /// What it has said of its failure. It is given time to stop its children.
    cause: Option<String>,
    timeout: Duration,
    deadline: Instant,
}

pub enum Progress {
    /// It must be asked again by then.
    Starting(Instant),
    Ready,
    Failed(UpgradeFailure),
}

impl Successor {
    /// Runs the installed program with this process's arguments, directory and environment.
    pub fn start(
        (offer, descriptors): (Offer, Vec<OwnedFd>),
        timeout: Duration,
        processes: &mut Processes,
        shared: Arc<Shared>,
    ) -> Result<Successor, String> {
        let program = sys::installed_path().map_err(|error| error.to_string())?;
        let cannot = |error: io::Error| format!("cannot run {}: {error}", program.display());
        let (channel, theirs) = UnixStream::pair().map_err(cannot)?;
        let (channel, boot) = (Arc::new(channel), offer.boot);
        let (sender, verdicts) = crossbeam_channel::bounded(1);
        let talk = {
            let channel = channel.clone();
            move || {
                // One that fails early reads nothing, and may still have said why.
                let _ = send_offer(&channel, &offer, descriptors);
                format::receive(&channel).into_iter().for_each(|it| drop(sender.send(it)));
                drop(sender);
                shared.supervisor.wake();
            }
        };
        std::thread::Builder::new().name("upgrade".into()).spawn(talk).map_err(cannot)?;
        let mut command = Command::new(program);
        command.args(std::env::args_os().skip(1)).env(UPGRADE_VARIABLE, "1");
        let pid =
            processes.spawn_successor(command.stdin(OwnedFd::from(theirs))).map_err(cannot)?;
        log::info!("upgrading: started {} as process {pid}", program.display());
        let deadline = Instant::now() + timeout;
        Ok(Successor { pid, boot, program, channel, verdicts, cause: None, timeout, deadline })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn boot(&self) -> u64 {
        self.boot
    }

    /// `exit` is how the successor ended, if it has.
    pub fn check(&mut self, exit: Option<Exit>, now: Instant) -> Progress {
        let verdict = self.verdicts.try_recv();
        let may_say_more = exit.is_none() || matches!(verdict, Err(TryRecvError::Empty));
        match verdict {
            Ok(Verdict::Ready) if exit.is_none() => return Progress::Ready,
            Ok(Verdict::Failed(cause)) => self.cause = Some(cause),
            _ => {}
        }
        if exit.is_some() {
            self.deadline = self.deadline.min(now + VERDICT_WAIT);
        }
        if may_say_more && now < self.deadline {
            return Progress::Starting(self.deadline);
        }
        let (program, limit) = (self.program.display(), humantime::format_duration(self.timeout));
        let cause = self.cause.take().unwrap_or_else(|| match exit {
            Some(exit) => format!("{program} ended with {exit} before it was ready; see the log"),
            None => format!("{program} was not ready in {limit} (upgrade-timeout)"),
        });
        let is_config = exit.is_some_and(|exit| exit.code == Some(BAD_CONFIG));
        Progress::Failed(UpgradeFailure { cause, is_config })
    }

    /// After an error the successor has not begun to accept.
    pub fn release(&self, release: &Release) -> io::Result<()> {
        self.channel.set_write_timeout(Some(RELEASE_WAIT))?;
        format::send(&self.channel, release)
    }
}

impl Drop for Successor {
    /// Ends the thread, even if some other process has come by the other end.
    fn drop(&mut self) {
        let _ = self.channel.shutdown(Shutdown::Both);
    }
}

fn send_offer(mut channel: &UnixStream, offer: &Offer, all: Vec<OwnedFd>) -> io::Result<()> {
    all.iter().try_for_each(|fd| format::send_descriptor(channel, b"+", fd))?;
    channel.write_all(b"\n")?;
    format::send(channel, offer)
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::Sender;

    use super::*;

    const EXIT: Option<Exit> = Some(Exit { code: Some(BAD_CONFIG), signal: None });

    fn started_at(now: Instant) -> (Successor, Sender<Verdict>) {
        let (sender, verdicts) = crossbeam_channel::bounded(1);
        let (channel, timeout) = (Arc::new(UnixStream::pair().unwrap().0), 30 * VERDICT_WAIT);
        let (program, cause, deadline) = (Path::new("new"), None, now + timeout);
        let (pid, boot) = (2, 2);
        (Successor { pid, boot, program, channel, verdicts, cause, timeout, deadline }, sender)
    }

    /// When to ask again, or else why it failed.
    fn check(successor: &mut Successor, now: Instant) -> Result<Instant, String> {
        match successor.check(EXIT, now) {
            Progress::Starting(until) => Ok(until),
            Progress::Failed(failure) => Err(failure.cause),
            Progress::Ready => panic!("it has exited"),
        }
    }

    #[test]
    fn a_cause_that_comes_after_the_exit_is_the_one_given() {
        let now = Instant::now();
        let (mut successor, thread) = started_at(now);
        assert_eq!(check(&mut successor, now), Ok(now + VERDICT_WAIT));
        thread.send(Verdict::Failed("bad config".into())).unwrap();
        assert_eq!(check(&mut successor, now + VERDICT_WAIT / 2), Err("bad config".into()));
    }

    #[test]
    fn a_silent_exit_is_the_cause_once_the_channel_has_closed_or_the_wait_is_over() {
        let now = Instant::now();
        let silent = Err("new ended with exit status 78 before it was ready; see the log".into());
        let (mut closed, _) = started_at(now);
        assert_eq!(check(&mut closed, now), silent);
        let (mut open, _thread) = started_at(now);
        assert_eq!(check(&mut open, now), Ok(now + VERDICT_WAIT));
        assert_eq!(check(&mut open, now + VERDICT_WAIT / 2), Ok(now + VERDICT_WAIT));
        assert_eq!(check(&mut open, now + VERDICT_WAIT), silent);
    }
}
