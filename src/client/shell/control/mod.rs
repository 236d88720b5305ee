//! The verbs that go to a control socket: `restart`, `reload`, `upgrade`, `stop`, `tail` and
//! `status local`. Unless a socket is named they go to every daemon, and one that fails does not spare
//! the rest.

mod link;
mod missing;
mod tail;
mod upgrade;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};

use super::output::print;
use crate::client::args::{ControlArgs, RestartArgs};
use crate::client::error::{Error, log_line, printable};
use crate::config::directories;
use crate::supervise::forget_lists;
use crate::supervise::protocol::{Outcome, Reply, Verb};
use link::{Link, daemons, links};
use missing::{FOR_SERVE, NO_DAEMON, nobody, unknown_server};
pub use tail::tail;
pub use upgrade::upgrade;

/// A process has closed its sockets a moment before it has ended, and keeps its pid until its
/// parent asks after it. This is how long `stop` waits for that.
const EXIT_WAIT: Duration = Duration::from_millis(250);

/// The replies, and the last failure. Earlier failures are written to stderr.
fn ask_all(links: Vec<Link>, verb: &Verb) -> (Vec<(Link, Reply)>, Result<(), Error>) {
    let (mut replies, mut result) = (Vec::new(), Ok(()));
    for mut link in links {
        match link.ask(verb.clone()) {
            Ok(reply) => replies.extend(reply.map(|reply| (link, reply))),
            Err(error) => {
                if let Err(Error::Unavailable(earlier)) = std::mem::replace(&mut result, Err(error))
                {
                    log_line(&format!("standpipe: {earlier}"));
                }
            }
        }
    }
    (replies, result)
}

pub fn has_daemon() -> bool {
    !daemons(|_| true).is_empty()
}

/// Gives `show` the status, in JSON, of each process that answers.
pub fn with_status(
    control: Option<&Path>,
    show: impl FnOnce(&[String]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (replies, result) = ask_all(links(control)?, &Verb::Status);
    let reports = replies.into_iter().filter_map(|(_, reply)| match reply.outcome {
        Outcome::Status(report) => Some(report.to_string()),
        _ => None,
    });
    let reports: Vec<_> = reports.collect();
    show(&reports).and(result)?;
    match control {
        _ if !reports.is_empty() => {}
        Some(_) => return Err(Error::Unavailable(nobody(control))),
        None => log_line(&format!("standpipe: {NO_DAEMON}")),
    }
    Ok(())
}

pub fn restart(RestartArgs { name, target }: RestartArgs) -> Result<(), Error> {
    act(&target, &Verb::Restart { name: name.clone() }, &name)
}

pub fn reload(target: ControlArgs) -> Result<(), Error> {
    if target.control.is_none() {
        // A daemon knows only the servers that have clients, and any may have been upgraded.
        if let Some(cache) = directories::cache() {
            let lists = format!("the lists in {}", cache.display());
            match forget_lists(&cache) {
                Ok(()) => print(printable(&format!("dropped {lists}")))?,
                Err(why) => log_line(&format!("standpipe: cannot drop {lists}: {why}")),
            }
        }
        if !has_daemon() {
            log_line(&format!("standpipe: {NO_DAEMON}{FOR_SERVE}"));
            return Ok(());
        }
    }
    act(&target, &Verb::Reload, "")
}

fn act(target: &ControlArgs, verb: &Verb, name: &str) -> Result<(), Error> {
    let control = target.control.as_deref();
    let (replies, result) = ask_all(links(control)?, verb);
    if replies.is_empty() {
        let advice = if control.is_none() { FOR_SERVE } else { "" };
        return result.and(Err(Error::Unavailable(nobody(control) + advice)));
    }
    let (mut is_done, mut names) = (false, BTreeSet::new());
    for (_, reply) in replies {
        match reply.outcome {
            Outcome::Done(lines) => {
                is_done = true;
                lines.iter().try_for_each(|line| print(printable(line)))?;
            }
            Outcome::UnknownServer(known) => names.extend(known),
            _ => {}
        }
    }
    result.and(if is_done { Ok(()) } else { Err(unknown_server(name, names)) })
}

pub fn stop(target: ControlArgs) -> Result<(), Error> {
    let control = target.control.as_deref();
    let (replies, result) = ask_all(links(control)?, &Verb::Stop);
    if replies.is_empty() && result.is_ok() {
        log_line(&format!("standpipe: {}", nobody(control)));
    }
    for (mut link, Reply { pid, .. }) in replies {
        if link.is_silent_for(1) {
            log_line(&format!("standpipe: waiting for the calls and children of process {pid}"));
        }
        link.read_line().map_err(|error| link.failure(error))?;
        let deadline = Instant::now() + EXIT_WAIT;
        let exists = || Pid::from_raw(pid as i32).is_some_and(|it| test_kill_process(it).is_ok());
        while exists() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        print(format!("stopped process {pid}"))?;
    }
    result
}
