//! Lets one thread stop another that is blocked on a socket, a delegate or a sleep.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;

/// A flag that is set once, by `cancel`. Clones share it.
#[derive(Clone)]
pub struct CancelToken {
    state: Arc<Mutex<TokenState>>,
    signal: Receiver<Infallible>,
}

struct TokenState {
    /// Cancelling drops this, which wakes every receiver.
    armed: Option<Sender<Infallible>>,
    callbacks: Vec<(u64, Box<dyn FnOnce() + Send>)>,
    next_id: u64,
}

impl CancelToken {
    pub fn new() -> CancelToken {
        let (armed, signal) = bounded(0);
        let state = TokenState { armed: Some(armed), callbacks: Vec::new(), next_id: 0 };
        CancelToken { state: Arc::new(Mutex::new(state)), signal }
    }

    pub fn cancel(&self) {
        let mut state = self.state.lock();
        state.armed = None;
        // Under the lock, so that no callback runs after its guard has been dropped.
        for (_, callback) in state.callbacks.drain(..) {
            callback();
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.state.lock().armed.is_none()
    }

    /// Becomes ready, for `select!`, on cancellation.
    pub fn signal(&self) -> &Receiver<Infallible> {
        &self.signal
    }

    /// Sleeps for `time`. Returns false if cancelled first.
    pub fn sleep(&self, time: Duration) -> bool {
        self.signal.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }

    /// Runs `callback` on cancellation, or now if that has happened. Dropping the guard removes it.
    pub fn on_cancel(&self, callback: impl FnOnce() + Send + 'static) -> CancelGuard {
        let mut state = self.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        match state.armed {
            Some(_) => state.callbacks.push((id, Box::new(callback))),
            None => callback(),
        }
        CancelGuard { token: self.clone(), id }
    }

    /// Cancels `other` when this is cancelled, for as long as the guard lives.
    pub fn propagate_to(&self, other: &CancelToken) -> CancelGuard {
        let other = other.clone();
        self.on_cancel(move || other.cancel())
    }

    /// Cancels this when `limit` has passed, unless the timer is dropped first.
    pub fn cancel_after(&self, limit: Duration) -> Timer {
        let (running, stopped) = bounded(0);
        let token = self.clone();
        let watchdog = std::thread::Builder::new().spawn(move || {
            if stopped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                token.cancel();
            }
        });
        if watchdog.is_err() {
            self.cancel();
        }
        Timer { _running: running }
    }

    /// Runs `work` with a token that is cancelled with this one, or when `limit` has passed.
    pub fn with_timeout<T>(&self, limit: Duration, work: impl FnOnce(&CancelToken) -> T) -> T {
        let limited = CancelToken::new();
        let (_guard, _timer) = (self.propagate_to(&limited), limited.cancel_after(limit));
        work(&limited)
    }
}

pub struct Timer {
    _running: Sender<Infallible>,
}

pub struct CancelGuard {
    token: CancelToken,
    id: u64,
}

impl CancelGuard {
    /// Removes the callback. Returns true if it had not run.
    pub fn disarm(&self) -> bool {
        let mut state = self.token.state.lock();
        state.callbacks.retain(|(id, _)| *id != self.id);
        state.armed.is_some()
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        self.disarm();
    }
}
