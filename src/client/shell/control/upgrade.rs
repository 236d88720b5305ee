//! `standpipe upgrade`. A running standpipe hands over by itself. A daemon from before it could is
//! replaced from here.

use std::path::Path;
use std::time::{Duration, Instant};

use super::link::{Link, daemons, links};
use super::missing::{FOR_SERVE, nobody};
use crate::client::args::ControlArgs;
use crate::client::error::{Error, log_line};
use crate::client::share::replace_daemon;
use crate::client::shell::output::print;
use crate::supervise::protocol::{Outcome, Reply, UNKNOWN_REQUEST, Verb};

/// How long an old daemon's calls are waited for, and how often it is asked about them.
const QUIET_WAIT: Duration = Duration::from_secs(60);
const QUIET_POLL: Duration = Duration::from_millis(20);

pub fn upgrade(target: ControlArgs) -> Result<(), Error> {
    let control = target.control.as_deref();
    let all = links(control)?;
    if all.is_empty() {
        log_line(&format!("standpipe: {}{FOR_SERVE}", nobody(control)));
    }
    let (mut errors, mut unable) = (Vec::new(), Vec::new());
    for mut link in all {
        match link.ask(Verb::Upgrade) {
            Ok(Some(Reply { pid, outcome: Outcome::Upgraded(new), .. })) => {
                print(format!("process {new} has taken over from process {pid}"))?
            }
            Ok(_) => errors.push(link.failure("it stopped before it had handed over")),
            Err(Error::Unavailable(cause)) if cause.contains(UNKNOWN_REQUEST) => unable.push(link),
            Err(error) => errors.push(error),
        }
    }
    match &unable[..] {
        [daemon] if control.is_none() => errors.extend(replace(daemon).err()),
        // Nothing says which of several daemons has which socket for clients.
        all => errors.extend(all.iter().map(too_old)),
    }
    let last = errors.pop();
    for error in errors {
        if let Error::Unavailable(cause) | Error::Config(cause) = error {
            log_line(&format!("standpipe: {cause}"));
        }
    }
    last.map_or(Ok(()), Err)
}

fn too_old(link: &Link) -> Error {
    link.failure("that release cannot hand over; stop it and start it again")
}

/// A daemon that stops lets each client go between calls, but refuses the new calls of one that has
/// another in flight. So it is stopped at a moment when it has none.
fn replace(old: &Link) -> Result<(), Error> {
    let clients = await_quiet(&old.path)?;
    if !replace_daemon(clients).map_err(|error| old.failure(error))? {
        return Err(too_old(old));
    }
    let _ = await_quiet(&old.path);
    match ask_daemon(&old.path, Verb::Stop)? {
        Some(Reply { pid, .. }) => print(format!("a new daemon has taken over from process {pid}")),
        None => Ok(()),
    }
}

/// Gives the number of the daemon's clients, once none of them has a call.
fn await_quiet(path: &Path) -> Result<u64, Error> {
    let deadline = Instant::now() + QUIET_WAIT;
    while let Some(Reply { pid, outcome: Outcome::Status(status), .. }) =
        ask_daemon(path, Verb::Status)?
    {
        let servers = || status["servers"].as_array().into_iter().flatten();
        let total = |key: &str| servers().filter_map(|server| server[key].as_u64()).sum::<u64>();
        if total("in_flight") + total("queued") == 0 {
            return Ok(total("clients"));
        } else if Instant::now() >= deadline {
            return Err(Error::Unavailable(format!(
                "process {pid} can be replaced only between calls, and has been busy for {}s",
                QUIET_WAIT.as_secs()
            )));
        }
        std::thread::sleep(QUIET_POLL);
    }
    Ok(0)
}

fn ask_daemon(path: &Path, verb: Verb) -> Result<Option<Reply>, Error> {
    daemons(|each| each == path).pop().map_or(Ok(None), |mut link| link.ask(verb))
}
