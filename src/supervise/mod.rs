//! The main thread: it starts the loops, spawns and reaps for them, and answers signals.

pub mod confine;
mod control;
mod daemon;
mod handover;
mod list_cache;
mod listeners;
mod logins;
mod memory_limits;
mod process;
mod reloads;
mod shutdown;
mod sockets;
mod spawner;
mod start;
mod start_queue;
mod supervisor;
mod upgrade;
mod watch;

use std::thread::JoinHandle;

pub use control::protocol;
pub use daemon::AWAITED_VARIABLE;
use daemon::Daemon;
pub use list_cache::forget_lists;
pub use listeners::Inherited;
pub use process::{Exit, Processes, check_launch, find_program, warden};
use reloads::Reader;
pub use reloads::Reread;
pub use start::Failure;
use supervisor::Supervisor;

use crate::config::Config;

/// Serves until a signal or the end of stdin. `preface` is what has been read from stdin already.
pub fn serve(
    config: Config,
    inherited: Inherited,
    reload: Reader,
    preface: Vec<u8>,
) -> Result<(), Failure> {
    let (supervisor, threads) = start(config, inherited, preface)?;
    supervisor.serve(None, threads, reload).map_err(Failure::Unavailable)
}

/// Is the daemon that `share` or an upgrade has started, until it has no client and no child.
pub fn daemon() -> Result<(), Failure> {
    let mut inherited = Inherited::take().map_err(Failure::Unavailable)?;
    let (daemon, config) = Daemon::detach(&mut inherited)
        .map_err(|error| Failure::Unavailable(format!("only share starts the daemon: {error}")))?;
    let (supervisor, threads) = start(config, inherited, Vec::new())?;
    let reload = || Err("the daemon has no config file".to_owned());
    supervisor.serve(Some(daemon), threads, &reload).map_err(Failure::Unavailable)
}

/// A failure is also told to the process that this one was to replace.
fn start(
    config: Config,
    inherited: Inherited,
    preface: Vec<u8>,
) -> Result<(Supervisor, Vec<JoinHandle<()>>), Failure> {
    let predecessor = inherited.predecessor();
    start::start(config, inherited, preface).inspect_err(|failure| {
        let (Failure::Config(cause) | Failure::Unavailable(cause)) = failure;
        predecessor.inspect(|it| it.fail(cause));
    })
}
