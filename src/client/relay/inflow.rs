//! Bounds the bytes of the remote's messages that the relay holds, from their first byte until they
//! have been written to stdout. A reader that finds no room waits, and the remote with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select};

use crate::client::http::CancelToken;

/// This much of each message is not counted, so that a small one never waits.
const UNCOUNTED: usize = 32 * 1024;
/// How often a reader that waits looks for room.
const RETRY: Duration = Duration::from_millis(50);

pub struct Inflow {
    free: AtomicUsize,
    /// One reader at a time may go past the limit. Otherwise all could wait with half a message.
    overdraft: (Sender<()>, Receiver<()>),
}

/// The room for one message, which is freed when this is dropped.
pub struct Room {
    of: Arc<Inflow>,
    bytes: usize,
    has_overdraft: bool,
}

impl Inflow {
    pub fn new(limit: usize) -> Arc<Inflow> {
        Arc::new(Inflow { free: AtomicUsize::new(limit), overdraft: bounded(1) })
    }

    pub fn room(self: &Arc<Inflow>) -> Room {
        Room { of: self.clone(), bytes: 0, has_overdraft: false }
    }
}

impl Room {
    /// Waits until the message may be `len` bytes long. Returns false if cancelled first.
    pub fn grow_to(&mut self, len: usize, cancel: &CancelToken) -> bool {
        let more = len.saturating_sub(UNCOUNTED + self.bytes);
        while more > 0 && !self.has_overdraft {
            if self.of.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(more)).is_ok() {
                self.bytes += more;
                break;
            }
            select! {
                send(self.of.overdraft.0, ()) -> _ => self.has_overdraft = true,
                recv(cancel.signal()) -> _ => return false,
                default(RETRY) => {}
            }
        }
        true
    }

    /// Takes the room of a message that is whole, and leaves none for the next.
    pub fn take(&mut self) -> Room {
        let none = self.of.room();
        std::mem::replace(self, none)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.of.free.fetch_add(self.bytes, Relaxed);
        if self.has_overdraft {
            let _ = self.of.overdraft.1.try_recv();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_message_may_pass_the_limit_and_only_large_ones_wait_for_it() {
        let (inflow, live, cancelled) = (Inflow::new(100), CancelToken::new(), CancelToken::new());
        cancelled.cancel();
        let [mut first, mut second, mut third] = [(); 3].map(|()| inflow.room());
        assert!(first.grow_to(UNCOUNTED + 100, &live) && second.grow_to(1 << 30, &live));
        assert!(third.grow_to(UNCOUNTED, &cancelled));
        assert!(!third.grow_to(UNCOUNTED + 1, &cancelled));
        drop(first);
        assert!(third.grow_to(UNCOUNTED + 100, &cancelled));
        drop(second);
        assert!(third.grow_to(1 << 30, &live));
    }
}
