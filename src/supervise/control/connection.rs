//! One connection to the control socket, from its request to its last line.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use super::protocol::{Outcome, Reply, Request, UNKNOWN_REQUEST, VERSION, Verb};
use crate::observe::{Memory, Report, Tail, local_status};
use crate::reactor::{Command, LoopMsg, Shared, SupervisorMsg, UpgradeFailure};
use crate::route::{Backend, Plan};

const MAX_REQUEST: u64 = 64 << 10;
/// How long the client has to ask, and the loops and the main thread to answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long `restart` waits to learn whether the new children start.
const START_WAIT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(10);
/// How soon a `tail` that has no lines to send notices that its reader has gone.
const HANGUP_POLL: Duration = Duration::from_secs(1);

pub struct Connection {
    socket: UnixStream,
    shared: Arc<Shared>,
}

fn stopping() -> Outcome {
    Outcome::Failed("it is stopping".into())
}

impl Connection {
    pub fn new(socket: UnixStream, shared: Arc<Shared>) -> io::Result<Connection> {
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Connection { socket, shared })
    }

    pub fn reply(&self, outcome: Outcome) -> io::Result<()> {
        let reply = Reply { protocol: VERSION, pid: std::process::id(), outcome };
        (&self.socket).write_all((serde_json::to_string(&reply)? + "\n").as_bytes())
    }

    pub fn serve(self) -> io::Result<()> {
        let mut line = Vec::new();
        BufReader::new((&self.socket).take(MAX_REQUEST)).read_until(b'\n', &mut line)?;
        let outcome = match serde_json::from_slice(&line) {
            Ok(Request { protocol: VERSION, verb }) => match verb {
                Verb::Status => self.status().map(Outcome::Status),
                Verb::Restart { name } => self.restart(Some(&name)),
                Verb::Reload => self.reload(),
                Verb::Upgrade => return self.upgrade(),
                Verb::Stop => return self.stop(),
                Verb::Tail { name, bodies } => return self.tail(name, bodies),
            },
            _ => Err(Outcome::Failed(format!(
                "standpipe {} {UNKNOWN_REQUEST}; it speaks control protocol {VERSION}",
                env!("CARGO_PKG_VERSION")
            ))),
        };
        self.reply(outcome.unwrap_or_else(|failure| failure))
    }

    /// The main thread drops a command that it is too late for.
    fn ask<T>(&self, command: impl FnOnce(Sender<T>) -> Command) -> Result<T, Outcome> {
        let (sender, answer) = crossbeam_channel::bounded(1);
        self.shared.supervisor.send(SupervisorMsg::Command(command(sender)));
        answer.recv().map_err(|_| stopping())
    }

    fn report(&self) -> Result<Report, Outcome> {
        let late = || Outcome::Failed("one of its loops does not answer".into());
        self.shared.report(PATIENCE).ok_or_else(late)
    }

    fn status(&self) -> Result<Value, Outcome> {
        let is_daemon = self.ask(Command::Plan)?.config.daemon;
        let mut report = self.report()?;
        report.memory = Arc::new(Memory::measure(&report.shares));
        Ok(local_status(&report, is_daemon))
    }

    /// Restarts the servers with this name or slug, or all, and says how each has fared.
    fn restart(&self, name: Option<&str>) -> Result<Outcome, Outcome> {
        let slugs = slugs_of(&*self.ask(Command::Plan)?, name)?;
        let restarted = self.ask(|answer| Command::Restart(slugs, answer))?;
        let deadline = Instant::now() + START_WAIT;
        while restarted.iter().any(|backend| backend.is_starting()) && Instant::now() < deadline {
            std::thread::sleep(START_POLL);
        }
        let (report, mut has_failed) = (self.report()?, false);
        let describe = |backend: &Arc<Backend>| {
            let error =
                report.servers.get(&backend.spec.slug).and_then(|it| it.last_error.as_ref());
            let how = match error {
                _ if backend.has_child() => "restarted".to_owned(),
                _ if backend.is_ready() => "starts anew when it is next used".to_owned(),
                Some(error) => {
                    has_failed = true;
                    format!("cannot start: {error}")
                }
                None => "is still starting".to_owned(),
            };
            let project = backend.spec.sharing.as_ref().and_then(|it| it.project.as_ref());
            let place = project.map(|path| format!(" in {}", path.display())).unwrap_or_default();
            format!("server {:?}{place}: {how}", backend.spec.name)
        };
        let lines: Vec<_> = restarted.iter().map(describe).collect();
        Ok(if has_failed { Outcome::NotStarted(lines.join("; ")) } else { Outcome::Done(lines) })
    }

    fn reload(&self) -> Result<Outcome, Outcome> {
        // The daemon has no file. What can have changed is its servers' code.
        if self.ask(Command::Plan)?.config.daemon {
            return self.restart(None);
        }
        let reloaded = self.ask(Command::Reload)?;
        Ok(reloaded.map_or_else(Outcome::BadConfig, |summary| Outcome::Done(vec![summary])))
    }

    fn upgrade(self) -> io::Result<()> {
        // A client that does not read must not hold up the main thread.
        self.socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        let shared = self.shared.clone();
        let answer = move |result| {
            let _ = self.reply(match result {
                Ok(pid) => Outcome::Upgraded(pid),
                Err(UpgradeFailure { cause, is_config: true }) => Outcome::BadConfig(cause),
                Err(UpgradeFailure { cause, .. }) => Outcome::Failed(cause),
            });
        };
        shared.supervisor.send(SupervisorMsg::Command(Command::Upgrade(Box::new(answer))));
        Ok(())
    }

    fn stop(self) -> io::Result<()> {
        // The reply goes first, because the process may be gone a moment after the command.
        let replied = self.reply(Outcome::Done(Vec::new()));
        self.shared.supervisor.send(SupervisorMsg::Command(Command::Stop));
        self.socket.set_read_timeout(None)?;
        replied.and(io::copy(&mut &self.socket, &mut io::sink()).map(drop))
    }

    fn tail(self, name: Option<String>, bodies: bool) -> io::Result<()> {
        // The daemon's servers come and go, so there any name may yet be right.
        let checked = self.ask(Command::Plan).and_then(|plan| match plan.config.daemon {
            true => Ok(()),
            false => slugs_of(&plan, name.as_deref()).map(drop),
        });
        if let Err(failure) = checked {
            return self.reply(failure);
        }
        let tail = Arc::new(Tail::new(name, bodies));
        self.shared.loops.iter().for_each(|each| each.send(LoopMsg::Tail(tail.clone())));
        // A loop that has answered has seen the reader, so no call after the reply is missed.
        let outcome = self.report().map_or_else(|failure| failure, |_| Outcome::Done(Vec::new()));
        let result = self.reply(outcome).and_then(|()| self.copy_lines(&tail));
        tail.close();
        result
    }

    fn copy_lines(&self, tail: &Tail) -> io::Result<()> {
        let mut out = BufWriter::new(&self.socket);
        // The reader sends nothing more, so input is its end.
        let mut input = [PollFd::new(&self.socket, PollFlags::IN)];
        while poll(&mut input, Some(&Timespec::default())).unwrap_or(0) == 0 {
            for line in tail.take(HANGUP_POLL) {
                out.write_all(&line).and_then(|()| out.write_all(b"\n"))?;
            }
            out.flush()?;
        }
        Ok(())
    }
}

/// The servers that have this name or slug, or all.
fn slugs_of(plan: &Plan, name: Option<&str>) -> Result<Vec<String>, Outcome> {
    let servers = || plan.config.servers.iter();
    let found = servers().filter(|it| name.is_none_or(|name| it.name == name || it.slug == name));
    let slugs: Vec<_> = found.map(|server| server.slug.clone()).collect();
    if slugs.is_empty() && name.is_some() {
        let names: BTreeSet<_> = servers().map(|server| server.name.clone()).collect();
        return Err(Outcome::UnknownServer(names.into_iter().collect()));
    }
    Ok(slugs)
}
