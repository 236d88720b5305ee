//! The control socket. A thread accepts, and each connection has a thread of its own, which asks
//! the loops and the main thread by message. So no reader can keep either waiting.

mod connection;
pub mod protocol;

use std::fs::{self, Permissions};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::listeners::Inherited;
use super::upgrade::{Origin, Role};
use crate::config::Listen;
use crate::reactor::{Listener, Shared};
use crate::sys;
use connection::Connection;
use protocol::{Outcome, may_control};

const MAX_CONNECTIONS: usize = 64;
const RETRY: Duration = Duration::from_millis(100);

/// The socket's file is removed when this is dropped, unless it is another process's.
pub struct Control {
    origin: Origin,
    listener: Listener,
    /// The thread that accepts, which ends when the pipe is closed.
    thread: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Control {
    /// Takes the socket that the old process had at `path`, or makes it. A dead socket there is
    /// replaced, and anything else is an error.
    pub fn open(path: &Path, inherited: &mut Inherited) -> Result<Control, String> {
        let address = Listen::Unix(path.to_owned());
        let origin = Origin::of(&address);
        let bind = || {
            let listener = Listener::bind(&address)?;
            // Whoever connects before this is refused by the check of each peer.
            fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        let kept = inherited.take_offered(|it| matches!(it, Role::Control(its) if *its == origin));
        match kept.map_or_else(bind, Listener::inherit) {
            Ok(listener) => Ok(Control { origin, listener, thread: None }),
            Err(error) => Err(format!("cannot listen on {}: {error} (control)", path.display())),
        }
    }

    pub fn serve(&mut self, shared: Arc<Shared>) -> io::Result<()> {
        self.listener.own_file(true);
        let (listener, (stopped, stop)) =
            (self.listener.as_fd().try_clone_to_owned()?, io::pipe()?);
        let thread = Builder::new().name("control".into());
        self.thread = Some((stop, thread.spawn(move || accept(&listener, &stopped, &shared))?));
        Ok(())
    }

    pub fn offer(&self) -> (Role, BorrowedFd<'_>) {
        (Role::Control(self.origin.clone()), self.listener.as_fd())
    }

    /// Leaves the socket to a successor. Connections that are open stay with this process.
    pub fn release(self) {
        self.listener.own_file(false);
        if let Some((stop, thread)) = self.thread {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn accept(listener: &OwnedFd, stopped: &PipeReader, shared: &Arc<Shared>) {
    // Each connection's thread holds a clone.
    let places = Arc::new(());
    loop {
        let mut ready = [PollFd::new(stopped, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
        let _ = poll(&mut ready, None);
        if !ready[0].revents().is_empty() {
            return;
        }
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
