//! What the threads say to each other. No send ever waits.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};
use mio::{Poll, Token, Waker};

use super::http::{Conn, Survey};
use crate::config::Server;
use crate::mcp::Fault;
use crate::route::{Departure, Id, Mail, Plan, Tenant};
use crate::wire::OwnedMessage;

/// To a loop.
pub enum Letter {
    Mail(Mail),
    /// A new connection, or one whose request belongs here.
    Connection(Box<Conn>),
    Survey(Box<Survey>),
    /// A line of stdin, or its end.
    Line(Option<Result<OwnedMessage, Fault>>),
    /// With our ends of its stdin, stdout and stderr.
    Spawned {
        child: Id,
        pid: u32,
        pipes: [OwnedFd; 3],
    },
    /// The last word on a child: it has been reaped, or never started.
    Departed(Id, Departure),
    Reload(Arc<Plan>),
    /// Answered by [`Errand::Quiet`].
    Drain,
    /// Answered by [`Errand::Stopped`].
    Stop,
    Exit,
}

/// To the main thread.
pub enum Errand {
    /// The child belongs to the loop that is its id's remainder by the number of loops.
    Spawn(Id, Arc<Server>, Tenant),
    Started(Id),
    /// Its stdin has been closed.
    Stop(Id),
    Kill(Id),
    /// The loop's clients have had all that they were waiting for.
    Quiet,
    /// The loop has stopped its children, and will start no more.
    Stopped,
    InputEnded,
    /// Nothing more will be written to stdout.
    OutputEnded,
    /// Replies were lost, for this cause. `OutputEnded` follows.
    OutputFailed(String),
}

/// The sending end of a thread's channel, with the means to wake it.
#[repr(align(64))]
pub struct Mailbox<T> {
    sender: Sender<T>,
    waker: Waker,
    rung: AtomicBool,
}

impl<T> Mailbox<T> {
    /// The token that a ring wakes the poll with.
    pub const TOKEN: Token = Token(usize::MAX);

    pub fn new(poll: &Poll) -> io::Result<(Mailbox<T>, Receiver<T>)> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let waker = Waker::new(poll.registry(), Self::TOKEN)?;
        Ok((Mailbox { sender, waker, rung: AtomicBool::new(false) }, receiver))
    }

    pub fn send(&self, item: T) {
        self.drop_in(item);
        self.ring();
    }

    /// Sends without waking. A ring must follow.
    pub(super) fn drop_in(&self, item: T) {
        let _ = self.sender.send(item);
    }

    pub(super) fn ring(&self) {
        if !self.rung.swap(true, SeqCst) {
            let _ = self.waker.wake();
        }
    }

    /// Whether it has rung since this was last asked. Ask first, and then empty the channel.
    #[inline]
    pub fn has_rung(&self) -> bool {
        self.rung.load(SeqCst) && self.rung.swap(false, SeqCst)
    }
}
