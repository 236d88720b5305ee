//! Finds the user's daemon, or starts it. Whoever gets the lock on its log makes its socket and
//! passes both to it, so many that start at once make one daemon, and none waits for it to listen.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::{geteuid, umask};

use crate::config::{check_socket_path, directories};
use crate::supervise::AWAITED_VARIABLE;
use crate::sys;
use crate::wire::link::{FIRST_GREETING, GREETING, GREETING_VARIABLE};

/// How long a daemon that starts, or is stuck, is waited for. Clients allow as little as 10 s for
/// their handshake.
const WAIT: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(1);
/// How often this process starts a daemon that then does not answer.
const MAX_STARTS: u32 = 3;
/// All that a daemon needs. The variables of its children come from their clients.
const DAEMON_VARIABLES: [&str; 3] = ["HOME", "XDG_CACHE_HOME", "TMPDIR"];

/// A version of standpipe, and its greeting.
type Version = (&'static str, &'static [u8]);
const OWN: Version = (env!("CARGO_PKG_VERSION"), GREETING);
/// The one whose daemon cannot hand over.
const FIRST: Version = ("0.1.0", FIRST_GREETING);

/// A connection on which the daemon has greeted us, or the causes that there is none.
pub fn daemon() -> Result<UnixStream, String> {
    let (name, deadline, mut causes) = (socket_name(OWN), Instant::now() + WAIT, Vec::new());
    for directory in directories::for_sockets() {
        let socket = directory.join(&name);
        let reached = check_socket_path(&socket).map_err(io::Error::other);
        match reached.and_then(|()| prepare(&directory)).and_then(|()| reach(&socket, deadline)) {
            Ok(link) => return Ok(link),
            Err(error) => causes.push(format!("{}: {error}", directory.display())),
        }
        if Instant::now() >= deadline {
            break;
        }
    }
    match causes.is_empty() {
        true => Err("there is no directory for a socket (XDG_RUNTIME_DIR, HOME)".to_owned()),
        false => Err(format!("{} (XDG_RUNTIME_DIR)", causes.join("; "))),
    }
}

/// Starts a daemon in the place of one that cannot hand over, which has so many `clients` and keeps
/// them until it stops. False if there is none whose children inherit what this process's would.
pub fn replace_daemon(clients: u64) -> io::Result<bool> {
    let mut sockets = directories::for_sockets().into_iter().map(|it| it.join(socket_name(FIRST)));
    let Some(socket) = sockets.find(|it| mio::net::UnixStream::connect(it).is_ok()) else {
        return Ok(false);
    };
    // Its lock goes with the file, and it removes no file that has taken the place of its own.
    fs::remove_file(socket.with_extension("log"))?;
    let is_up = || is_greeted(&UnixStream::connect(&socket)?, FIRST.1, Instant::now() + WAIT);
    Ok(start(&socket, (FIRST.1, clients))? && is_up()?)
}

/// A child inherits from its daemon all that its request does not say. So processes that differ in
/// those things have daemons of their own, as do other versions and other hosts with the same home.
fn socket_name((version, greeting): Version) -> String {
    let mask = umask(Mode::empty());
    umask(mask);
    let mut hasher = DefaultHasher::new();
    (version, greeting, rustix::system::uname().nodename()).hash(&mut hasher);
    (mask, sys::confinement(), directories::cache()).hash(&mut hasher);
    format!("{:010x}.sock", hasher.finish() >> 24)
}

/// Sees that the directory exists, and that no other user can enter it.
fn prepare(directory: &Path) -> io::Result<()> {
    let is_ours = |file: &fs::Metadata| file.is_dir() && file.uid() == geteuid().as_raw();
    let foreign = || io::Error::other("it is a link, or belongs to another user");
    // Under sudo, a directory of root's in a user's home would lock that user out.
    let nearest = directory.ancestors().find_map(|path| path.metadata().ok());
    if nearest.is_some_and(|nearest| nearest.is_dir() && !is_ours(&nearest) && nearest.uid() != 0) {
        return Err(foreign());
    }
    sys::make_private_directory(directory)?;
    let file = Some(directory.symlink_metadata()?).filter(is_ours).ok_or_else(foreign)?;
    match file.mode() & 0o077 {
        0 => Ok(()),
        _ => fs::set_permissions(directory, fs::Permissions::from_mode(0o700)),
    }
}

fn reach(socket: &Path, deadline: Instant) -> io::Result<UnixStream> {
    let mut starts = 0;
    while Instant::now() < deadline {
        // It does not block, even at a daemon that has stopped accepting.
        let connected = mio::net::UnixStream::connect(socket).map(UnixStream::from);
        match connected {
            Ok(link) if is_greeted(&link, GREETING, deadline)? => return Ok(link),
            // That daemon was stopping.
            Ok(_) => {}
            Err(_) if starts == MAX_STARTS => {
                return Err(io::Error::other("the daemon does not start"));
            }
            Err(_) if start(socket, (GREETING, 0))? => {
                starts += 1;
                continue;
            }
            Err(_) => {}
        }
        std::thread::sleep(RETRY);
    }
    Err(no_answer())
}

fn no_answer() -> io::Error {
    io::Error::other(format!("the daemon did not answer in {}s", WAIT.as_secs()))
}

/// False if the connection was closed first.
fn is_greeted(mut link: &UnixStream, expected: &[u8], deadline: Instant) -> io::Result<bool> {
    link.set_nonblocking(false)?;
    let wait = deadline.saturating_duration_since(Instant::now()).max(RETRY);
    let mut greeting = vec![0; expected.len()];
    match link.set_read_timeout(Some(wait)).and_then(|()| link.read_exact(&mut greeting)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(no_answer()),
        Err(_) => Ok(false),
        Ok(()) if greeting != expected => Err(io::Error::other("the daemon is of another version")),
        Ok(()) => match sys::peer_user(link.as_fd()) {
            Ok(user) if user == geteuid().as_raw() => Ok(link.set_read_timeout(None).is_ok()),
            Ok(_) => Err(io::Error::other("the socket belongs to another user")),
            Err(_) => Ok(false),
        },
    }
}

/// The greeting that a new daemon's clients expect, and how many it must stay for.
type Clients = (&'static [u8], u64);

/// False if another process has the lock: a daemon, or a `share` that is starting one.
fn start(socket: &Path, clients: Clients) -> io::Result<bool> {
    let log = socket.with_extension("log");
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let lock = options.open(&log)?;
    if !sys::try_lock(&lock)? {
        return Ok(false);
    }
    // A daemon that stops removes the file, and then a lock on it excludes nobody.
    if log.symlink_metadata().ok().map(|file| file.ino()) != Some(lock.metadata()?.ino()) {
        return Ok(false);
    }
    let started = start_locked(socket, clients, lock.try_clone()?, options.open(&log)?);
    if started.is_err() {
        [socket, &log].into_iter().for_each(|path| drop(fs::remove_file(path)));
    }
    started.map(|()| true)
}

fn start_locked(
    socket: &Path,
    (greeting, awaited): Clients,
    lock: File,
    log: File,
) -> io::Result<()> {
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, fs::Permissions::from_mode(0o600))?;
    let variables =
        std::env::vars_os().filter(|(name, _)| DAEMON_VARIABLES.iter().any(|it| name == it));
    let mut command = Command::new(sys::own_image()?);
    command.arg0(sys::installed_path()?).arg("daemon").current_dir("/").process_group(0);
    command.env_clear().envs(variables).stdin(OwnedFd::from(listener)).stdout(lock).stderr(log);
    command.env(GREETING_VARIABLE, OsStr::from_bytes(greeting));
    command.env(AWAITED_VARIABLE, awaited.to_string());
    // That process exits as soon as it has forked.
    sys::spawn_released(&mut command)?.wait().map(drop)
}
