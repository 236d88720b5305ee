//! What is kept of a server that starts on demand, so that its handshake and lists can be answered
//! while it has no child. All loops share it. The main thread fills it from disk before any sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Answer, ListKind};
use crate::config::{Mode, Server, Sharing};
use crate::mcp::{Revision, ServerInfo};
use crate::route::has_tenants;
use crate::wire::Raw;

/// A part that is older than this is still served, and is renewed in the background.
const RENEW_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// What has not changed is written again only once it is this old.
const REWRITE_AFTER: Duration = Duration::from_secs(60 * 60);
/// The capability of a server that pushes events into a session of Claude Code.
const CHANNEL: [&str; 2] = ["experimental", "claude/channel"];

/// One of the things that are kept of a server.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Handshake,
    List(ListKind),
}

impl Part {
    pub fn all() -> impl Iterator<Item = Part> {
        [Part::Handshake].into_iter().chain(ListKind::ALL.map(Part::List))
    }

    pub fn name(self) -> &'static str {
        match self {
            Part::Handshake => "handshake",
            Part::List(kind) => kind.member(),
        }
    }
}

/// A change to what is on disk.
pub struct Save {
    pub server: Arc<Server>,
    pub part: Part,
    /// `None` removes it.
    pub content: Option<Vec<u8>>,
}

/// A part that now differs from what is on disk. `None` means that it must be removed.
pub enum Unsaved {
    Handshake(Option<Arc<ServerInfo>>),
    List(ListKind, Option<Arc<Answer>>),
}

/// Whether anything is kept of this server. A tenant's or a session's lists are its own.
fn is_kept(server: &Server) -> bool {
    let is_common = server.mode == Mode::Shared && !has_tenants(server) && !server.envelope;
    is_common && (server.lazy || server.idle.is_some())
}

/// A value that was `age` old at `since`. An `Instant` cannot always reach back before a boot.
struct Dated<T> {
    value: Arc<T>,
    since: Instant,
    age: Duration,
}

impl<T: PartialEq> Dated<T> {
    fn age(&self, now: Instant) -> Duration {
        self.age.saturating_add(now.saturating_duration_since(self.since))
    }

    /// Puts a value that a child has just given in `slot`. False if that needs no writing.
    fn renew(slot: &mut Option<Dated<T>>, value: &Arc<T>, now: Instant) -> bool {
        let is_due =
            slot.as_ref().is_none_or(|old| old.value != *value || old.age(now) >= REWRITE_AFTER);
        if is_due {
            *slot = Some(Dated { value: value.clone(), since: now, age: Duration::ZERO });
        }
        is_due
    }
}

/// What outlasts a change of roots: the handshake, and what clients have done.
#[derive(Default)]
struct Common {
    info: Mutex<Option<Dated<ServerInfo>>>,
    readers: Mutex<[Readers; 4]>,
    is_used: AtomicBool,
    /// A client of the daemon has done more than shake hands and list.
    has_state: AtomicBool,
    is_loaded: AtomicBool,
}

#[derive(Clone, Copy, Default)]
struct Readers {
    have_asked: bool,
    /// The digest of the list that clients hold.
    hold: Option<u64>,
    /// A call may have changed the list, so another child need not have it.
    is_altered: bool,
}

#[derive(Default)]
struct Lists {
    slots: Mutex<[Slot; 4]>,
    is_loaded: AtomicBool,
}

#[derive(Default)]
struct Slot {
    answer: Option<Dated<Answer>>,
    /// A child has said that the list has changed since.
    is_stale: bool,
}

/// How a new answer compares with what there was.
#[derive(Clone, Copy, Default)]
pub struct Difference {
    pub from_kept: bool,
    pub from_held: bool,
}

pub struct Kept {
    server: Arc<Server>,
    common: Arc<Common>,
    lists: Arc<Lists>,
}

impl Kept {
    pub fn new(server: &Arc<Server>) -> Kept {
        Kept { server: server.clone(), common: Arc::default(), lists: Arc::default() }
    }

    /// The same under settings that leave its children running. What was learnt under one key is
    /// never found under another.
    pub fn revise(&self, server: &Arc<Server>) -> Kept {
        let is_same = |key: fn(&Sharing) -> [u8; 32]| {
            server.sharing.as_deref().map(key) == self.server.sharing.as_deref().map(key)
        };
        let common = is_same(Sharing::handshake_key).then(|| self.common.clone());
        let lists = is_same(Sharing::lists_key).then(|| self.lists.clone());
        let (common, lists) = (common.unwrap_or_default(), lists.unwrap_or_default());
        Kept { server: server.clone(), common, lists }
    }

    pub fn is_on(&self) -> bool {
        is_kept(&self.server)
    }

    pub fn slug(&self) -> &str {
        &self.server.slug
    }

    pub fn has_handshake_of(&self, other: &Kept) -> bool {
        Arc::ptr_eq(&self.common, &other.common)
    }

    pub fn has_lists_of(&self, other: &Kept) -> bool {
        Arc::ptr_eq(&self.lists, &other.lists)
    }

    /// The parts that the disk has not yet been searched for. Each is given once.
    pub fn take_unloaded(&self) -> Vec<Part> {
        let [info, lists] = [&self.common.is_loaded, &self.lists.is_loaded]
            .map(|is_loaded| self.is_on() && !is_loaded.swap(true, Relaxed));
        Part::all().filter(|&part| if part == Part::Handshake { info } else { lists }).collect()
    }

    /// Takes in what a [`Save`] held, unless a child has given that since.
    pub fn restore(&self, part: Part, content: Vec<u8>, age: Duration, since: Instant) {
        if let Part::List(kind) = part {
            let value = Arc::new(Answer::from_stored(content));
            self.lists.slots.lock()[kind as usize].answer.get_or_insert(Dated {
                value,
                since,
                age,
            });
        } else if let Ok(info) = ServerInfo::from_discover(Raw(&content)) {
            self.common.info.lock().get_or_insert(Dated { value: Arc::new(info), since, age });
        }
    }

    pub fn to_save(&self, change: Unsaved) -> Save {
        let (part, content) = match change {
            Unsaved::Handshake(info) => (Part::Handshake, info.map(|it| it.stored())),
            Unsaved::List(kind, answer) => {
                (Part::List(kind), answer.map(|it| it.stored().to_vec()))
            }
        };
        Save { server: self.server.clone(), part, content }
    }

    pub fn revision(&self) -> Option<Revision> {
        self.common.info.lock().as_ref().map(|info| info.value.revision)
    }

    pub fn info(&self) -> Option<Arc<ServerInfo>> {
        let info = self.common.info.lock();
        let info = &info.as_ref()?.value;
        (self.is_on() && !info.is_provisional()).then(|| info.clone())
    }

    #[must_use]
    pub fn set_info(&self, info: &Arc<ServerInfo>, now: Instant) -> Option<Unsaved> {
        if self.server.mode == Mode::Shared
            && !has_tenants(&self.server)
            && Dated::renew(&mut self.common.info.lock(), info, now)
        {
            // A channel speaks first and may never be called, so its handshake must start it.
            let must_start = self.server.sharing.is_some() && info.has(&CHANNEL);
            let may_keep = !must_start && !info.is_provisional();
            return Some(Unsaved::Handshake(may_keep.then(|| info.clone())));
        }
        None
    }

    /// No list is served without the handshake, so the next client tries the command and hears why
    /// it fails, in this process or a later one.
    #[must_use]
    pub fn start_failed(&self) -> Option<Unsaved> {
        self.common.info.lock().take().map(|_| Unsaved::Handshake(None))
    }

    /// Whether it is time to start a child to renew this part.
    pub fn is_old(&self, part: Part, now: Instant) -> bool {
        let age = match part {
            Part::Handshake => self.common.info.lock().as_ref().map(|info| info.age(now)),
            Part::List(kind) => {
                self.lists.slots.lock()[kind as usize].answer.as_ref().map(|it| it.age(now))
            }
        };
        self.is_on() && age >= Some(RENEW_AFTER)
    }

    /// A client has made a call, so the daemon knows its roots.
    pub fn note_call(&self) {
        self.common.is_used.store(true, Relaxed);
    }

    /// A client of the daemon has made a call that may leave state in a child.
    pub fn note_state(&self) {
        self.common.has_state.store(true, Relaxed);
    }

    pub fn note_asked(&self, kind: ListKind) {
        self.note_call();
        self.common.readers.lock()[kind as usize].have_asked = true;
    }

    /// Whether a child may be asked for this list when no client waits for it. Some servers end at
    /// a method that they do not know, so one that is not declared needs a client's example.
    pub fn may_fetch(&self, kind: ListKind) -> bool {
        let Some(info) = self.info() else { return false };
        let is_promised = kind != ListKind::Resources && info.has(&[kind.capability()]);
        let has_asked = self.common.readers.lock()[kind as usize].have_asked;
        let knows_roots = self.server.sharing.is_none() || self.common.is_used.load(Relaxed);
        knows_roots && (is_promised || has_asked || self.has_answer(kind))
    }

    pub fn has_answer(&self, kind: ListKind) -> bool {
        self.lists.slots.lock()[kind as usize].answer.is_some()
    }

    /// The reply that a child would give to the request `id`, and that child's handshake.
    pub fn reply(
        &self,
        kind: ListKind,
        id: &[u8],
        now: Instant,
    ) -> Option<(Vec<u8>, Arc<ServerInfo>)> {
        let info = self.info()?;
        let (answer, age) = {
            let slot = &self.lists.slots.lock()[kind as usize];
            let answer = slot.answer.as_ref().filter(|_| !slot.is_stale)?;
            (answer.value.clone(), answer.age(now))
        };
        if !answer.is_of(info.revision) {
            return None;
        }
        self.note_asked(kind);
        let digest = answer.digest(kind, &self.server);
        self.common.readers.lock()[kind as usize].hold = Some(digest);
        Some((answer.reply(id, age), info))
    }

    /// A child has announced a change, which its clients hear of from the child.
    pub fn changed(&self, kind: ListKind) {
        self.lists.slots.lock()[kind as usize].is_stale = true;
        self.common.readers.lock()[kind as usize].hold = None;
        self.may_have_changed(kind);
    }

    /// The list is fetched again from a child that has given it before.
    pub fn may_have_changed(&self, kind: ListKind) {
        self.common.readers.lock()[kind as usize].is_altered = self.common.has_state.load(Relaxed);
    }

    /// Takes in what a child has just answered, or `None` if that cannot be kept.
    #[must_use]
    pub fn set_list(
        &self,
        kind: ListKind,
        answer: Option<Answer>,
        now: Instant,
    ) -> (Difference, Option<Unsaved>) {
        let answer = answer.filter(|answer| !answer.is_provisional());
        let digest = |answer: &Answer| answer.digest(kind, &self.server);
        let (new, answer) = (answer.as_ref().map(digest), answer.map(Arc::new));
        let (old, is_due) = {
            let slot = &mut self.lists.slots.lock()[kind as usize];
            let old = slot.answer.as_ref().map(|old| old.value.clone());
            slot.is_stale = false;
            match &answer {
                Some(answer) => (old, Dated::renew(&mut slot.answer, answer, now)),
                None => (old, slot.answer.take().is_some()),
            }
        };
        let from_kept = old.is_some_and(|old| Some(digest(&old)) != new);
        // An altered list is no other window's. The old one goes too, since the change may as well
        // have come with time, so the next window asks a child.
        let is_altered = self.common.readers.lock()[kind as usize].is_altered;
        let unsaved = match is_altered {
            true => from_kept.then_some(Unsaved::List(kind, None)),
            false => is_due.then_some(Unsaved::List(kind, answer)),
        };
        let readers = &mut self.common.readers.lock()[kind as usize];
        let held = std::mem::replace(&mut readers.hold, new.filter(|_| readers.have_asked));
        (Difference { from_kept, from_held: held.is_some() && held != new }, unsaved)
    }
}
