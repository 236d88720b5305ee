//! Finding the control sockets, and speaking to one.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::client::error::Error;
use crate::config::{check_socket_path, directories};
use crate::supervise::protocol::{Outcome, Reply, Request, VERSION, Verb, may_control};
use crate::sys;
use crate::wire::Raw;

const TIMEOUT: Duration = Duration::from_secs(15);
/// For the verbs that wait for children to start.
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Link {
    pub path: PathBuf,
    socket: BufReader<UnixStream>,
}

/// A link to the socket that was named, or else one to each of this user's daemons.
pub fn links(control: Option<&Path>) -> Result<Vec<Link>, Error> {
    let Some(path) = control else { return Ok(daemons(|_| true)) };
    check_socket_path(path).map_err(|why| Error::Usage(format!("{why} (--control)")))?;
    let unreachable =
        |cause| Error::Unavailable(format!("cannot reach {}: {cause} (--control)", path.display()));
    match Link::connect(path) {
        Ok((link, owner)) if may_control(own_user(), owner) => Ok(vec![link]),
        Ok(_) => Err(unreachable("it belongs to another user".to_owned())),
        Err(error) => Err(unreachable(error.to_string())),
    }
}

/// Dead sockets and other users' are passed over.
pub fn daemons(is_wanted: impl Fn(&Path) -> bool) -> Vec<Link> {
    // Two of the directories may be one.
    let all = directories::for_sockets()
        .into_iter()
        .flat_map(|path| path.canonicalize().map(|real| (real, path)));
    let all: std::collections::BTreeMap<_, _> = all.rev().collect();
    let files = all.values().flat_map(std::fs::read_dir).flatten().flatten();
    let mut paths: Vec<_> = files.map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "control") && is_wanted(path));
    paths.sort();
    let live = paths.iter().flat_map(|path| Link::connect(path));
    live.filter_map(|(link, owner)| (owner == own_user()).then_some(link)).collect()
}

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

impl Link {
    /// Also gives the user who listens.
    fn connect(path: &Path) -> io::Result<(Link, u32)> {
        let socket = UnixStream::connect(path)?;
        let owner = sys::peer_user(socket.as_fd())?;
        Ok((Link { path: path.to_owned(), socket: BufReader::new(socket) }, owner))
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::Unavailable(format!("{}: {cause}", self.path.display()))
    }

    /// A daemon's log lies beside its socket, as do those of any other daemons.
    fn log(&self) -> String {
        let is = |path: &Path, kind: &str| path.extension().is_some_and(|it| it == kind);
        let directory = self.path.parent().filter(|_| is(&self.path, "control"));
        let files = directory.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        let logs = files.map(|file| file.path()).filter(|path| is(path, "log"));
        let logs = logs.map(|path| path.display().to_string());
        logs.reduce(|a, b| format!("{a} or {b}")).unwrap_or_else(|| "the log".to_owned())
    }

    /// Whether the other end neither writes nor closes for this long.
    pub fn is_silent_for(&self, seconds: i64) -> bool {
        let mut input = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
        poll(&mut input, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })) == Ok(0)
    }

    /// `None` if the process went away without a reply.
    pub fn ask(&mut self, verb: Verb) -> Result<Option<Reply>, Error> {
        let starts = matches!(verb, Verb::Restart { .. } | Verb::Reload);
        let timeout = if starts { START_TIMEOUT } else { TIMEOUT };
        // `upgrade-timeout` bounds that one.
        let limit = (!matches!(verb, Verb::Upgrade)).then_some(timeout);
        let request = serde_json::json!(Request { protocol: VERSION, verb });
        // A refusal may have come, and the socket closed, before we write. The read tells.
        let _ = self.socket.get_ref().set_read_timeout(limit);
        let _ = self.socket.get_ref().write_all(format!("{request}\n").as_bytes());
        let late = format!("no reply in {}", humantime::format_duration(timeout));
        let line = self.read_line().map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => self.failure(late),
            _ => self.failure(error),
        })?;
        let _ = self.socket.get_ref().set_read_timeout(None);
        let Some(line) = line else { return Ok(None) };
        let number = |key| Raw(&line).get(key).and_then(Raw::as_u64);
        match (serde_json::from_slice(&line), number("protocol"), number("pid")) {
            (Ok(reply @ Reply { protocol: VERSION, .. }), ..) => match reply.outcome {
                Outcome::Failed(cause) => Err(self.failure(cause)),
                Outcome::NotStarted(how) => {
                    Err(Error::Unavailable(format!("{how}; its stderr is in {}", self.log())))
                }
                Outcome::BadConfig(cause) => Err(Error::Config(cause)),
                _ => Ok(Some(reply)),
            },
            (_, Some(theirs), Some(pid)) => Err(self.failure(format_args!(
                "process {pid} speaks control protocol {theirs}, and this standpipe {VERSION}: \
                 use the standpipe that started it, or end it with kill {pid}"
            ))),
            _ => Err(self.failure("that is not standpipe's control socket")),
        }
    }

    /// `None` once the other end has closed.
    pub fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        match self.socket.read_until(b'\n', &mut line) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error),
            _ => Ok((line.pop() == Some(b'\n')).then_some(line)),
        }
    }
}
