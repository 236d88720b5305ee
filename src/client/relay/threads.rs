//! Starts the relay's threads. A failure to start one is a `Fault`, never a panic.

use std::thread::{Builder, Scope};

use crate::mcp::{Fault, Reason};

/// Starts a thread that sends what came on stdin. The relay waits for these before it exits.
pub fn spawn_worker<'s>(scope: &'s Scope<'s, '_>, work: impl FnOnce() + Send + 's) -> Spawned {
    Builder::new().spawn_scoped(scope, work).map(drop).map_err(overloaded)
}

/// Starts a thread that reads a stream. The relay does not wait for these.
pub fn spawn_reader(read: impl FnOnce() + Send + 'static) -> Spawned {
    Builder::new().spawn(read).map(drop).map_err(overloaded)
}

type Spawned = Result<(), Fault>;

fn overloaded(error: std::io::Error) -> Fault {
    Fault::new(Reason::Overloaded, format!("cannot start a thread: {error}"))
}
