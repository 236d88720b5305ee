//! Lets one thread stop another that is blocked on a socket, a delegate or a pause.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select};
use parking_lot::Mutex;

/// A flag that is raised once. Clones share it.
#[derive(Clone)]
pub struct Abort {
    state: Arc<Mutex<State>>,
    signal: Receiver<Infallible>,
}

struct State {
    /// Dropped to fire, which wakes every receiver.
    armed: Option<Sender<Infallible>>,
    hooks: Vec<(u64, Box<dyn FnOnce() + Send>)>,
    next_hook: u64,
}

impl Abort {
    pub fn new() -> Abort {
        let (armed, signal) = bounded(0);
        let state = State { armed: Some(armed), hooks: Vec::new(), next_hook: 0 };
        Abort { state: Arc::new(Mutex::new(state)), signal }
    }

    pub fn fire(&self) {
        let mut state = self.state.lock();
        state.armed = None;
        // Under the lock, so that no hook runs after its `Hook` has been dropped.
        for (_, hook) in state.hooks.drain(..) {
            hook();
        }
    }

    pub fn is_fired(&self) -> bool {
        self.state.lock().armed.is_none()
    }

    /// Becomes ready, for `select!`, when this fires.
    pub fn signal(&self) -> &Receiver<Infallible> {
        &self.signal
    }

    /// Waits, and tells whether the whole time passed.
    pub fn pause(&self, time: Duration) -> bool {
        self.signal.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }

    /// Runs `hook` on firing, or now if that has happened, unless the result is dropped first.
    pub fn hook(&self, hook: impl FnOnce() + Send + 'static) -> Hook {
        let mut state = self.state.lock();
        let number = state.next_hook;
        state.next_hook += 1;
        match state.armed {
            Some(_) => state.hooks.push((number, Box::new(hook))),
            None => hook(),
        }
        Hook { abort: self.clone(), number }
    }

    /// Runs `work` with a flag that fires with this one, or when `limit` has passed.
    pub fn within<T>(&self, limit: Duration, work: impl FnOnce(&Abort) -> T) -> T {
        let (_working, done) = bounded::<Infallible>(0);
        let limited = Abort::new();
        let (outer, inner) = (self.clone(), limited.clone());
        let watchdog = std::thread::Builder::new().spawn(move || {
            select! {
                recv(done) -> _ => {}
                recv(outer.signal) -> _ => inner.fire(),
                default(limit) => inner.fire(),
            }
        });
        if watchdog.is_err() || self.is_fired() {
            limited.fire();
        }
        work(&limited)
    }
}

pub struct Hook {
    abort: Abort,
    number: u64,
}

impl Hook {
    /// Takes the hook off, and tells whether it had not run.
    pub fn disarm(&self) -> bool {
        let mut state = self.abort.state.lock();
        state.hooks.retain(|(number, _)| *number != self.number);
        state.armed.is_some()
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.disarm();
    }
}
