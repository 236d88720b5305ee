//! Keeps the grants in a file that replicas may share. A change is on the disk before anybody is
//! told of it. Loops never touch the file: they queue work, and read which grants have ended.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::grants::{ENDED_LIFE, Grants};
use super::signed::{Grant, Id};
use crate::access::bytes::without_bom;
use crate::observe::Throttle;
use crate::sys::{self, unix_now};

const FORMAT: u32 = 1;
/// How often the file is looked at, for grants that another replica has ended.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOCK_WAIT: Duration = Duration::from_secs(3);
/// How many requests may wait for the file. A grant has only a part of its holder's places, since
/// its client can go on asking after it has been logged out.
const MAX_QUEUED_OF_GRANT: usize = 32;
const MAX_QUEUED_OF_HOLDER: usize = 256;

#[derive(Serialize, Deserialize)]
struct Stored<G> {
    format: u32,
    grants: G,
}

/// It is given no store if its grant or its holder has too many waiting.
type Task = Box<dyn FnOnce(Option<&Store>) + Send>;

pub(super) struct Store {
    path: PathBuf,
    /// Each with the ids of its grant and its holder.
    tasks: Sender<([Id; 2], Task)>,
    /// How many wait, by either id.
    queued: Mutex<HashMap<Id, usize>>,
    /// When each grant ended. They stay here even if the file is lost or cannot be written.
    ended: Mutex<HashMap<String, u64>>,
    version: AtomicU64,
    pub warnings: Mutex<Throttle>,
}

impl Store {
    pub(super) fn open(path: PathBuf) -> Result<Arc<Store>, String> {
        let (tasks, received) = crossbeam_channel::unbounded();
        let (queued, ended, version, warnings) = Default::default();
        let store = Arc::new(Store { path, tasks, queued, ended, version, warnings });
        let made = sys::make_private_directory(store.directory());
        // Writing it now shows at start-up whether a login could be kept.
        let written =
            made.and_then(|()| store.lock()).and_then(|_lock| store.write(&store.read()?));
        written.map_err(|error| store.describe(&error))?;
        let weak = Arc::downgrade(&store);
        std::thread::Builder::new()
            .name("grants".into())
            .spawn(move || work(&weak, &received))
            .map_err(|error| format!("--oauth: cannot start its thread: {error}"))?;
        Ok(store)
    }

    /// Changes when a grant ends. What was verified under another version must be verified again.
    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(super) fn has_ended(&self, id: &str) -> bool {
        self.ended.lock().contains_key(id)
    }

    /// Runs `task` on the store's thread.
    pub(super) fn enqueue(
        &self,
        grant: &Grant,
        task: impl FnOnce(Option<&Store>) + Send + 'static,
    ) {
        let mut queued = self.queued.lock();
        if queued.get(&grant.id) == Some(&MAX_QUEUED_OF_GRANT)
            || queued.get(&grant.holder) == Some(&MAX_QUEUED_OF_HOLDER)
        {
            return task(None);
        }
        let ids = [grant.id, grant.holder];
        ids.iter().for_each(|id| *queued.entry(*id).or_default() += 1);
        let _ = self.tasks.send((ids, Box::new(task)));
    }

    /// Reads the grants, and writes them back if `change` has changed them. It blocks.
    pub(super) fn update<T>(
        &self,
        change: impl FnOnce(&mut Grants, u64) -> T,
    ) -> Result<T, String> {
        let updated = self.lock().and_then(|_lock| {
            let (before, now) = (self.read()?, unix_now());
            let mut grants = before.clone();
            grants.forget_expired(now);
            let ended: Vec<_> = self.ended.lock().keys().cloned().collect();
            ended.iter().for_each(|id| grants.end(id, now));
            let result = change(&mut grants, now);
            self.note_ended(&grants, now);
            if grants != before {
                self.write(&grants)?;
            }
            Ok(result)
        });
        updated.map_err(|error| self.describe(&error))
    }

    fn note_ended(&self, grants: &Grants, now: u64) {
        let mut ended = self.ended.lock();
        ended.retain(|_, at| now < at.saturating_add(ENDED_LIFE));
        let known = ended.len();
        ended.extend(grants.ended().map(|(id, at)| (id.clone(), at)));
        if ended.len() > known {
            self.version.fetch_add(1, Ordering::Release);
        }
    }

    fn describe(&self, error: &io::Error) -> String {
        format!("cannot keep grants in {}: {error} (--grants-file)", self.path.display())
    }

    fn directory(&self) -> &Path {
        self.path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
    }

    fn open_beside(&self, suffix: &str) -> io::Result<(File, PathBuf)> {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        let file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        Ok((file, path.into()))
    }

    /// A replica that is stopped while it has the lock must not hold up the others for ever.
    fn lock(&self) -> io::Result<File> {
        let (file, _) = self.open_beside(".lock")?;
        let is_locked = sys::lock_within(&file, LOCK_WAIT, Duration::from_millis(2))?;
        is_locked.then_some(file).ok_or_else(|| io::Error::other("another process keeps it locked"))
    }

    fn read(&self) -> io::Result<Grants> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            found => found?,
        };
        let bytes = without_bom(&bytes).trim_ascii();
        if bytes.is_empty() {
            return Ok(Grants::default());
        }
        // serde's own message could quote a file that was named by mistake.
        let damaged = |_| io::Error::other("it is damaged; removing it logs every client out");
        match serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(bytes)
            .map_err(damaged)?
            .format
        {
            FORMAT => Ok(serde_json::from_slice::<Stored<_>>(bytes).map_err(damaged)?.grants),
            other => Err(io::Error::other(format!("its format, {other}, is another release's"))),
        }
    }

    fn write(&self, grants: &Grants) -> io::Result<()> {
        let (mut file, temporary) = self.open_beside(".new")?;
        file.write_all(&serde_json::to_vec(&Stored { format: FORMAT, grants })?)?;
        file.sync_all()?;
        fs::rename(temporary, &self.path)?;
        File::open(self.directory())?.sync_all()
    }
}

/// Runs until the store is dropped.
fn work(store: &Weak<Store>, tasks: &Receiver<([Id; 2], Task)>) {
    let mut seen = None;
    loop {
        let next = tasks.recv_timeout(LOOK_EVERY);
        let Some(store) = store.upgrade() else { return };
        match next {
            Ok((ids, task)) => {
                task(Some(&store));
                let mut queued = store.queued.lock();
                for id in ids {
                    queued.entry(id).and_modify(|count| *count -= 1);
                }
                queued.retain(|_, count| *count > 0);
            }
            Err(RecvTimeoutError::Timeout) => {
                let found = fs::metadata(&store.path).ok();
                let stamp = found.map(|it| (it.ino(), it.len(), it.modified().ok()));
                if stamp != seen
                    && let Ok(grants) = store.read()
                {
                    store.note_ended(&grants, unix_now());
                    seen = stamp;
                }
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_takes_only_some_of_its_holders_places_and_a_holder_none_of_anothers() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path().join("grants")).unwrap();
        let (held, gate) = crossbeam_channel::bounded::<()>(0);
        let (ran, have_run) = crossbeam_channel::unbounded();
        let taken = |id, holder| {
            let grant =
                Grant { id: [id; 16], holder: [holder; 16], client: [0; 16], audience: "".into() };
            let is_taken = |_: &u8| {
                let (gate, ran, (refuse, refused)) =
                    (gate.clone(), ran.clone(), crossbeam_channel::bounded(1));
                store.enqueue(&grant, move |store| match store {
                    Some(_) => ran.send(gate.recv()).unwrap_or_default(),
                    None => refuse.send(()).unwrap(),
                });
                refused.is_empty()
            };
            (0..99).filter(is_taken).count()
        };
        let shares = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|id| taken(id, 100));
        assert_eq!(shares, [32, 32, 32, 32, 32, 32, 32, 32, 0]);
        assert_eq!(taken(10, 101), 32);
        drop(held);
        assert_eq!(have_run.iter().take(9 * 32).count(), 9 * 32);
        assert!(taken(1, 100) >= 32);
    }
}
