//! The control socket. A thread accepts, and each connection has a thread of its own, which asks
//! the loops and the main thread by message. So no reader can keep either waiting.

mod connection;
pub mod protocol;

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::thread::Builder;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::config::Listen;
use crate::reactor::{Listener, Shared};
use crate::sys;
use connection::Connection;
use protocol::{Outcome, may_control};

const MAX_CONNECTIONS: usize = 64;
const RETRY: Duration = Duration::from_millis(100);

/// The socket's file is removed when this is dropped.
pub struct Control(Listener);

impl Control {
    /// A dead socket at `path` is replaced, and anything else is an error.
    pub fn bind(path: &Path) -> Result<Control, String> {
        let bound = Listener::bind(&Listen::Unix(path.to_owned())).and_then(|listener| {
            // Whoever connects before this is refused by the check of each peer.
            fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| Control(listener))
        });
        bound.map_err(|error| format!("cannot listen on {}: {error} (control)", path.display()))
    }

    pub fn serve(&self, shared: Arc<Shared>) -> io::Result<()> {
        let listener = self.0.as_fd().try_clone_to_owned()?;
        Builder::new().name("control".into()).spawn(move || accept(&listener, &shared)).map(drop)
    }
}

fn accept(listener: &OwnedFd, shared: &Arc<Shared>) {
    // Each connection's thread holds a clone.
    let places = Arc::new(());
    loop {
        let _ = poll(&mut [PollFd::new(listener, PollFlags::IN)], None);
        match sys::accept(listener, RETRY) {
            Ok((socket, _)) => drop(admit(socket.into(), shared, places.clone())),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(_) => std::thread::sleep(RETRY),
        }
    }
}

fn admit(socket: UnixStream, shared: &Arc<Shared>, place: Arc<()>) -> io::Result<()> {
    let user = sys::peer_user(socket.as_fd())?;
    let connection = Connection::new(socket, shared.clone())?;
    let refusal = if !may_control(user, rustix::process::geteuid().as_raw()) {
        "it belongs to another user".to_owned()
    } else if Arc::strong_count(&place) > MAX_CONNECTIONS + 1 {
        format!("it has {MAX_CONNECTIONS} control connections already")
    } else {
        let serve = move || drop((connection.serve(), place));
        return Builder::new().name("control".into()).spawn(serve).map(drop);
    };
    connection.reply(Outcome::Failed(refusal))
}
