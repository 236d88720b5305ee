//! Keeps the keys of `--jwks` fresh, on a thread of its own. Loops only read them, and ask for a
//! refresh without waiting for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::jwks::Key;
use super::key_source::{is_exposed, is_url, read};

const REFRESH: Duration = Duration::from_secs(300);
/// The least time between refreshes, however many tokens name keys that we lack.
const MIN_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Keyring {
    source: String,
    keys: Mutex<Arc<Vec<Key>>>,
    version: AtomicU64,
    wanted: Sender<()>,
}

impl Keyring {
    /// At start-up, a URL that cannot be fetched is retried in the background. At a reload, `old`
    /// is the keyring in use, and a new source that cannot be read is an error.
    pub(super) fn open(source: &str, old: Option<&Keyring>) -> Result<Arc<Keyring>, String> {
        let unchanged = old.filter(|old| old.source == source && is_url(source));
        let found = unchanged.map_or_else(|| read(source).map(Arc::new), |old| Ok(old.keys()));
        let keys = match found {
            Ok(keys) => keys,
            Err(error) if old.is_none() && is_url(source) => {
                log::warn!("{error}; JWTs get 503 until a retry succeeds");
                Arc::default()
            }
            Err(error) => return Err(error),
        };
        if is_exposed(source) {
            log::warn!("--jwks is plain http: whoever is on the way to it can forge any token");
        }

        let stale = keys.is_empty() || unchanged.is_some();
        let (wanted, requests) = crossbeam_channel::bounded(1);
        let (source, keys, version) = (source.into(), Mutex::new(keys), AtomicU64::new(0));
        let ring = Arc::new(Keyring { source, keys, version, wanted });
        if stale {
            ring.request_refresh();
        }
        let weak = Arc::downgrade(&ring);
        std::thread::Builder::new()
            .name("jwks".into())
            .spawn(move || keep_fresh(&weak, &requests))
            .map_err(|error| format!("--jwks: cannot start its thread: {error}"))?;
        Ok(ring)
    }

    /// Empty until the first fetch succeeds.
    pub(super) fn keys(&self) -> Arc<Vec<Key>> {
        self.keys.lock().clone()
    }

    /// Changes when the keys do. What was verified under another version must be verified again.
    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(super) fn request_refresh(&self) {
        // A full channel means that a refresh is already pending.
        let _ = self.wanted.try_send(());
    }

    fn refresh(&self) -> Result<(), String> {
        let keys = read(&self.source)?;
        if *self.keys() != keys {
            let count = keys.len();
            *self.keys.lock() = Arc::new(keys);
            self.version.fetch_add(1, Ordering::Release);
            log::info!("--jwks: the keys changed, and number {count}");
        }
        Ok(())
    }
}

/// Runs until the ring is dropped. A failure leaves the last good keys in use.
fn keep_fresh(ring: &Weak<Keyring>, requests: &Receiver<()>) {
    let mut wait = REFRESH;
    while requests.recv_timeout(wait) != Err(RecvTimeoutError::Disconnected) {
        let Some(outcome) = ring.upgrade().map(|ring| ring.refresh()) else { return };
        wait = match outcome {
            Ok(()) => REFRESH,
            Err(error) => {
                log::warn!("{error}");
                if wait == REFRESH { MIN_INTERVAL } else { (wait * 2).min(REFRESH / 2) }
            }
        };
        std::thread::sleep(MIN_INTERVAL);
    }
}
