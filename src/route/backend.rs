//! A server as it is being served: its settings, the loops that run its children, and how busy
//! each is. All loops share it. Only what is learnt from its children ever changes.

use std::fmt::Arguments;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};

use super::client::{Credentials, Identity, TenantEnv};
use super::ids::{EndpointId, PoolKey, ServerId, Tenant, has_tenants};
use super::lists::{Kept, LastLists, List, ListKind, Part};
use crate::access::{Caller, CallerId};
use crate::config::{Mode, Server};
use crate::mcp::{Revision, tasks};
use crate::observe::{ListedTools, OncePerTopic};
use crate::wire::Raw;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Health {
    /// The first start has not yet succeeded, failed or taken too long to wait for.
    Starting,
    Down,
    /// No child runs, and one starts on demand.
    Asleep,
    /// A ready child has no call.
    Vacant,
    Busy,
    /// Full, or busy with calls slow enough that crossing to another loop is worth its cost.
    Slow,
}

/// The part of a server's pool that lives on one loop. It is aligned so that its health has a
/// cache line of its own.
#[repr(align(64))]
pub struct Shard {
    pub loop_id: usize,
    health: AtomicU8,
}

impl Shard {
    pub fn publish(&self, health: Health) {
        if !self.is(health) {
            self.health.store(health as u8, Relaxed);
        }
    }

    fn is(&self, health: Health) -> bool {
        self.health.load(Relaxed) == health as u8
    }

    fn is_ready(&self) -> bool {
        self.health.load(Relaxed) >= Health::Asleep as u8
    }
}

/// Why a server has been given a new id, and so new children.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Config,
    /// Its code may have changed. One that was running starts at once, even if it is lazy.
    Restart {
        was_running: bool,
    },
}

impl Origin {
    pub(super) fn starts_at_once(self, spec: &Server) -> bool {
        match self {
            Origin::Config => !spec.lazy,
            Origin::Restart { was_running } => was_running || !spec.lazy,
        }
    }
}

pub struct Backend {
    pub id: ServerId,
    pub endpoint: EndpointId,
    pub spec: Arc<Server>,
    pub shards: Arc<[Shard]>,
    pub origin: Origin,
    pub(super) last_lists: LastLists,
    pub(super) kept: Kept,
    pub listed_tools: Arc<ListedTools>,
    next_shard: AtomicUsize,
    has_legacy_tasks: Arc<AtomicBool>,
    warnings: OncePerTopic,
}

impl Backend {
    /// Spreads the server's children over `loops` loops, beginning with `first`.
    pub(super) fn new(
        id: ServerId,
        endpoint: EndpointId,
        spec: Arc<Server>,
        first: usize,
        loops: usize,
        origin: Origin,
    ) -> Backend {
        // Children that `max-children` bounds are all on one loop, which counts them.
        let on_demand = spec.envelope || has_tenants(&spec);
        let count = if on_demand || spec.mode == Mode::Session { 1 } else { spec.pool.min(loops) };
        let is_asleep = on_demand || !origin.starts_at_once(&spec);
        let health = if is_asleep { Health::Asleep } else { Health::Starting };
        let shard =
            |n: usize| Shard { loop_id: (first + n) % loops, health: AtomicU8::new(health as u8) };
        let shards = (0..count).map(shard).collect();
        let (last_lists, next_shard, has_legacy_tasks, warnings) = Default::default();
        Backend {
            kept: Kept::new(&spec),
            listed_tools: Arc::default(),
            id,
            endpoint,
            spec,
            shards,
            origin,
            last_lists,
            next_shard,
            has_legacy_tasks,
            warnings,
        }
    }

    /// The same server under new settings, if all its children can go on running. Those that a
    /// larger `pool` adds join the loops that it has, since its sessions are there.
    pub(super) fn revise(&self, spec: &Arc<Server>) -> Option<Backend> {
        let fits = spec.suits_children_of(&self.spec) && spec.pool >= self.spec.pool;
        fits.then(|| {
            let (last_lists, next_shard, warnings) = Default::default();
            let (spec, shards) = (spec.clone(), self.shards.clone());
            Backend {
                kept: self.kept.revise(&spec),
                listed_tools: self.listed_tools.clone(),
                id: self.id,
                endpoint: self.endpoint,
                spec,
                shards,
                origin: self.origin,
                last_lists,
                next_shard,
                has_legacy_tasks: self.has_legacy_tasks.clone(),
                warnings,
            }
        })
    }

    /// The revision of a shared server's last handshake, with a child or from disk. `None` once a
    /// start has failed.
    pub fn known_revision(&self) -> Option<Revision> {
        self.kept.revision()
    }

    /// What to look for on disk, and to [`restore`](Backend::restore). Each part is given once.
    pub fn take_unloaded(&self) -> Vec<Part> {
        self.kept.take_unloaded()
    }

    pub fn restore(&self, part: Part, content: Vec<u8>, age: Duration, now: Instant) {
        self.kept.restore(part, content, age, now);
        if self.kept.info().is_some_and(|info| tasks::are_offered(&info)) {
            self.note_legacy_tasks();
        }
    }

    /// Makes a list of the items that a child gave. Their flaws are logged, and tools are noted for
    /// the metrics.
    pub(super) fn make_list<'a>(
        &self,
        kind: ListKind,
        items: impl Iterator<Item = Raw<'a>>,
    ) -> List {
        let list = List::new(kind, &self.spec, items, &|topic, cause| self.warn_once(topic, cause));
        if kind == ListKind::Tools {
            let tools = list.entries().map(|entry| (&entry.name, entry.is_read_only));
            self.listed_tools.extend(tools);
        }
        list
    }

    /// Says what was dropped, repaired or refused, the first time that `topic` comes up.
    #[cold]
    pub fn warn_once(&self, topic: impl Hash, cause: Arguments) {
        self.warnings.warn(topic, format_args!("server {:?}: {cause}", self.spec.name));
    }

    /// Whether a child has offered legacy tasks, so that some tool may run only as one.
    pub fn has_legacy_tasks(&self) -> bool {
        self.has_legacy_tasks.load(Relaxed)
    }

    pub fn note_legacy_tasks(&self) {
        self.has_legacy_tasks.store(true, Relaxed);
    }

    /// How many children each of its pools on this loop keeps, unless it is in session mode.
    pub fn pool_size(&self, loop_id: usize) -> usize {
        let nth = self.shards.iter().position(|shard| shard.loop_id == loop_id);
        nth.map_or(0, |nth| (self.spec.pool - nth).div_ceil(self.shards.len()))
    }

    pub fn is_starting(&self) -> bool {
        self.shards.iter().any(|shard| shard.is(Health::Starting))
    }

    pub fn is_ready(&self) -> bool {
        self.shards.iter().any(Shard::is_ready)
    }

    /// Whether it neither has a child nor is trying to start one.
    pub(super) fn is_asleep(&self) -> bool {
        self.shards.iter().all(|shard| shard.is(Health::Asleep))
    }

    pub fn has_child(&self) -> bool {
        self.shards.iter().any(|shard| shard.is_ready() && !shard.is(Health::Asleep))
    }

    pub fn shard(&self, loop_id: usize) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.loop_id == loop_id)
    }

    fn nearest_shard(&self, loop_id: usize) -> &Shard {
        self.shard(loop_id).unwrap_or(&self.shards[loop_id % self.shards.len()])
    }

    /// The loop for a new session: each ready shard in turn.
    pub fn loop_for_new_session(&self) -> usize {
        let turn = self.next_shard.fetch_add(1, Relaxed);
        let nth = |n: usize| &self.shards[(turn + n) % self.shards.len()];
        (0..self.shards.len()).map(nth).find(|shard| shard.is_ready()).unwrap_or(nth(0)).loop_id
    }

    /// The loop whose children serve a session that lives on loop `from`. It never changes.
    pub fn loop_for_session(&self, from: usize) -> usize {
        self.nearest_shard(from).loop_id
    }

    /// The loop for a call that has no session and came to loop `from`.
    pub fn loop_for_call(&self, from: usize) -> usize {
        let near = self.nearest_shard(from);
        if near.is_ready() && !near.is(Health::Slow) {
            return near.loop_id;
        }
        let vacant = self.shards.iter().find(|shard| shard.is(Health::Vacant));
        let ready = || std::iter::once(near).chain(&*self.shards).find(|shard| shard.is_ready());
        vacant.or_else(ready).unwrap_or(near).loop_id
    }

    /// Whether `allow-callers` lets the caller in.
    pub fn admits(&self, caller: &Caller) -> bool {
        caller.is_admitted_by(&self.spec)
    }

    /// A header that `env-from-header` needs and the client did not send.
    pub fn missing_header(&self, sent: &Credentials) -> Option<&str> {
        let mut needed = self.spec.env_from_header.iter().map(|(header, _)| header.as_str());
        needed.find(|header| value_of(header, sent).is_none())
    }

    /// The pool that serves this client.
    pub fn pool_key(&self, identity: &Identity) -> PoolKey {
        let tenant = match has_tenants(&self.spec) {
            true => Tenant::Own(self.digest(identity)),
            false => Tenant::Everybody,
        };
        PoolKey { server: self.id, tenant }
    }

    fn digest(&self, Identity { caller, credentials: sent }: &Identity) -> [u8; 16] {
        let caller = if self.spec.mode == Mode::Caller { caller.id() } else { CallerId::NOBODY };
        if self.spec.env_from_header.is_empty() {
            return caller.to_bytes();
        }
        let mut digest = Context::new(&SHA256);
        digest.update(&caller.to_bytes());
        for (header, _) in &self.spec.env_from_header {
            let value = value_of(header, sent).unwrap_or_default();
            digest.update(&value.len().to_be_bytes());
            digest.update(value.as_bytes());
        }
        let digest = digest.finish();
        std::array::from_fn(|at| digest.as_ref()[at])
    }

    pub fn tenant_env(&self, sent: &Credentials) -> TenantEnv {
        let variables = self.spec.env_from_header.iter().filter_map(|(header, variable)| {
            Some((variable.clone(), value_of(header, sent)?.to_owned()))
        });
        (!self.spec.env_from_header.is_empty()).then(|| variables.collect())
    }
}

/// A value that holds a command counts as missing: a wrapper script may put it among the arguments
/// of `standpipe connect`, which would run it.
fn value_of<'a>(header: &str, sent: &'a Credentials) -> Option<&'a str> {
    let (_, value) = sent.as_deref()?.iter().find(|(name, _)| name == header)?;
    (!value.contains("${cmd:")).then_some(value.as_str())
}
