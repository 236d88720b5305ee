//! Lets one process at a time send the user to the browser. The others wait, and share its outcome.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::callback::PATIENCE;
use super::store::Store;
use crate::client::error::log_line;
use crate::sys;

const CHECK: Duration = Duration::from_millis(100);

/// How long a login goes on that nobody waits for. A restarted server is back by then.
const LINGER: Duration = Duration::from_secs(15);

/// This process counts as waiting for the login until the file is closed.
pub fn join_waiters(store: &Store) -> Result<File, String> {
    let file = store.open("waiting")?;
    file.lock_shared().map(|()| file).map_err(|error| format!("cannot lock a file: {error}"))
}

/// Tells a login whether it is still wanted.
pub struct Waiters<'a> {
    store: &'a Store,
    last_seen: Cell<Instant>,
}

impl Waiters<'_> {
    pub fn of(store: &Store) -> Waiters<'_> {
        Waiters { store, last_seen: Cell::new(Instant::now()) }
    }

    pub fn are_there(&self) -> bool {
        let are_there =
            self.store.open("waiting").is_ok_and(|it| sys::try_lock(&it).is_ok_and(|free| !free));
        if are_there {
            self.last_seen.set(Instant::now());
        }
        are_there
    }

    pub fn have_left(&self) -> bool {
        !self.are_there() && self.last_seen.get().elapsed() > LINGER
    }
}

/// Its file holds `at URL` while the user is at that URL, and `failed TOKEN CAUSE` after a failure.
pub struct Turn(File);

impl Turn {
    /// `None` once `is_done` holds. Fails if the login that was waited for does. If its process
    /// dies instead, so has its callback, and one of those that wait begins again.
    pub fn take(
        store: &Store,
        show: impl Fn(&str) -> String,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Turn>, String> {
        let (turn, deadline) = (Turn(store.open("turn")?), Instant::now() + 2 * PATIENCE);
        let (before, mut has_told) = (turn.read(), false);
        loop {
            let is_ours =
                sys::try_lock(&turn.0).map_err(|error| format!("cannot lock a file: {error}"))?;
            let state = turn.read();
            let failure = state.strip_prefix("failed ").and_then(|rest| rest.split_once(' '));
            if is_done() {
                return Ok(None);
            } else if let Some((_, cause)) = failure.filter(|_| is_ours && state != before) {
                return Err(cause.to_owned());
            } else if is_ours {
                turn.write("");
                return Ok(Some(turn));
            } else if Instant::now() > deadline {
                return Err("another process is logging in, and is stuck".to_owned());
            } else if let Some(url) = state.strip_prefix("at ").filter(|_| !has_told) {
                let url = show(url);
                log_line(&format!("standpipe: waiting for the login that has begun at {url}"));
                has_told = true;
            }
            std::thread::sleep(CHECK);
        }
    }

    /// Whether another process has a user in the browser.
    pub fn is_taken(store: &Store) -> bool {
        store.open("turn").is_ok_and(|file| sys::try_lock(&file).is_ok_and(|is_free| !is_free))
    }

    pub fn show(&self, url: &str) {
        self.write(&format!("at {url}"));
    }

    pub fn end(self, outcome: &Result<(), String>) {
        let unique = u64::from_ne_bytes(crate::access::random());
        self.write(
            &outcome.as_ref().map_or_else(|it| format!("failed {unique} {it}"), |()| String::new()),
        );
    }

    fn read(&self) -> String {
        let mut bytes = vec![0; 16 << 10];
        let len = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..len]).into_owned()
    }

    fn write(&self, text: &str) {
        let _ = self.0.set_len(0).and_then(|()| self.0.write_all_at(text.as_bytes(), 0));
    }
}
