//! A channel to a thread that sleeps in `poll`. No send ever waits.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};
use mio::{Poll, Waker};

use super::source::Source;

/// The sending end of a thread's channel, with the means to wake it.
#[repr(align(64))]
pub struct Mailbox<T> {
    sender: Sender<T>,
    waker: Waker,
    woken: AtomicBool,
}

impl<T> Mailbox<T> {
    pub fn new(poll: &Poll) -> io::Result<(Mailbox<T>, Receiver<T>)> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let waker = Waker::new(poll.registry(), Source::Messages.token())?;
        Ok((Mailbox { sender, waker, woken: AtomicBool::new(false) }, receiver))
    }

    pub fn send(&self, item: T) {
        self.send_quietly(item);
        self.wake();
    }

    /// Sends without waking the thread. A `wake` must follow.
    pub(super) fn send_quietly(&self, item: T) {
        let _ = self.sender.send(item);
    }

    pub fn wake(&self) {
        if !self.woken.swap(true, SeqCst) {
            let _ = self.waker.wake();
        }
    }

    /// Whether it has been woken since this was last asked. Ask first, and then empty the channel.
    pub fn was_woken(&self) -> bool {
        self.woken.load(SeqCst) && self.woken.swap(false, SeqCst)
    }
}
