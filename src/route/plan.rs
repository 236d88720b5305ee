//! One generation of the configuration, with each server placed on its loops. Immutable, but for
//! the health that each pool publishes and the lists that each server last gave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use super::Map;
use super::lists::LastLists;
use super::naming;
use crate::access::Caller;
use crate::config::{Config, Mode, Server};

/// The variables that `env-from-header` gives one user's children.
pub type Tenant = Option<Arc<[(String, String)]>>;

/// Who is calling: the caller, and the values of the headers that `env-from-header` names.
#[derive(Clone)]
pub struct Identity {
    pub caller: Arc<Caller>,
    pub credentials: Option<Arc<[(String, String)]>>,
}

impl Identity {
    pub fn is(&self, other: &Identity) -> bool {
        (Arc::ptr_eq(&self.caller, &other.caller) || self.caller.key() == other.caller.key())
            && self.credentials == other.credentials
    }

    /// What a signature for this identity covers, after `context`.
    pub fn binding<'a>(&'a self, context: &[&'a [u8]]) -> Vec<&'a [u8]> {
        let credentials = self.credentials.iter().flat_map(|pairs| pairs.iter());
        let credentials =
            credentials.flat_map(|(header, value)| [header.as_bytes(), value.as_bytes()]);
        context.iter().copied().chain([self.caller.key().as_bytes()]).chain(credentials).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Health {
    /// The first start has not settled.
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

/// The part of a server's pool that lives on one loop. Aligned so that its health has a cache
/// line of its own.
#[repr(align(64))]
pub struct Shard {
    pub home: usize,
    pub size: usize,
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

/// A server as it is being served.
pub struct Served {
    /// New each time that the server's configuration changes.
    pub id: u32,
    /// The same for one slug in every generation. Slot 0 is the merged endpoint.
    pub slot: usize,
    pub spec: Arc<Server>,
    pub shards: Vec<Shard>,
    pub(super) last_lists: LastLists,
    turn: AtomicUsize,
}

impl Served {
    pub fn is_ready(&self) -> bool {
        self.shards.iter().any(Shard::is_ready)
    }

    pub fn has_child(&self) -> bool {
        self.shards.iter().any(|shard| shard.is_ready() && !shard.is(Health::Asleep))
    }

    pub fn shard(&self, home: usize) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.home == home)
    }

    /// The loop for a new session: each ready shard in turn.
    pub fn next_home(&self) -> usize {
        let turn = self.turn.fetch_add(1, Relaxed);
        let nth = |n: usize| &self.shards[(turn + n) % self.shards.len()];
        (0..self.shards.len()).map(nth).find(|shard| shard.is_ready()).unwrap_or(nth(0)).home
    }

    /// The loop whose children serve a session of loop `me`. The same every time.
    pub fn home_of_session(&self, me: usize) -> usize {
        self.shard(me).unwrap_or(&self.shards[me % self.shards.len()]).home
    }

    /// The loop for a call that has no session.
    pub fn home_of_call(&self, me: usize) -> usize {
        let near = self.shard(me).unwrap_or(&self.shards[me % self.shards.len()]);
        if near.is_ready() && !near.is(Health::Slow) {
            return near.home;
        }
        let vacant = self.shards.iter().find(|shard| shard.is(Health::Vacant));
        let ready = || std::iter::once(near).chain(&self.shards).find(|shard| shard.is_ready());
        vacant.or_else(ready).unwrap_or(near).home
    }

    pub fn admits(&self, caller: &Caller) -> bool {
        self.spec.allow_callers.as_ref().is_none_or(|allow| caller.is_among(allow))
    }

    /// The variables for this identity's children, or the header that it did not send.
    pub fn tenant(&self, identity: &Identity) -> Result<Tenant, &str> {
        if self.spec.env_from_header.is_empty() {
            return Ok(None);
        }
        let sent = identity.credentials.as_deref().unwrap_or_default();
        let variables = self.spec.env_from_header.iter().map(|(header, variable)| {
            let (_, value) = sent.iter().find(|(name, _)| name == header).ok_or(header.as_str())?;
            Ok((variable.clone(), value.clone()))
        });
        variables.collect::<Result<_, _>>().map(Some)
    }
}

pub struct Plan {
    pub generation: u64,
    pub config: Config,
    pub servers: Vec<Arc<Served>>,
    /// The slug of every slot that there has been.
    pub slugs: Vec<String>,
    /// The headers that any server's `env-from-header` names.
    pub credential_headers: Vec<String>,
    by_slot: Vec<Option<Arc<Served>>>,
    by_slug: Map<String, usize>,
    /// For each prefix, the servers that could own a merged name that starts with it.
    by_prefix: Map<Vec<u8>, Vec<usize>>,
    /// The servers whose merged names need not show their prefix.
    unprefixed: Vec<usize>,
    last_id: u32,
    next_home: usize,
}

impl Plan {
    /// Places `config`'s servers. Those that `before` has, unchanged, stay as they are.
    pub fn new(config: Config, before: Option<&Plan>) -> Plan {
        let mut plan = Plan {
            generation: before.map_or(1, |plan| plan.generation + 1),
            servers: Vec::new(),
            slugs: before.map_or_else(|| vec![String::new()], |plan| plan.slugs.clone()),
            credential_headers: Vec::new(),
            by_slot: Vec::new(),
            by_slug: before.map(|plan| plan.by_slug.clone()).unwrap_or_default(),
            by_prefix: Map::default(),
            unprefixed: Vec::new(),
            last_id: before.map_or(0, |plan| plan.last_id),
            next_home: before.map_or(0, |plan| plan.next_home),
            config,
        };
        for spec in plan.config.servers.clone() {
            let served = match before.and_then(|plan| plan.named(&spec.slug)) {
                Some(old) if old.spec == spec => old.clone(),
                old => plan.place(spec, old.map(|old| old.shards[0].home)),
            };
            plan.servers.push(served);
        }
        plan.index();
        plan
    }

    /// A changed server keeps its first loop, where its sessions are.
    fn place(&mut self, spec: Arc<Server>, home: Option<usize>) -> Arc<Served> {
        let loops = self.config.threads;
        // What `max-children` bounds is counted on one loop.
        let on_demand = spec.envelope || !spec.env_from_header.is_empty();
        let count = if on_demand || spec.mode == Mode::Session { 1 } else { spec.pool.min(loops) };
        let first = home.unwrap_or(self.next_home);
        self.next_home += if home.is_none() { count } else { 0 };
        let health = if on_demand || spec.lazy { Health::Asleep } else { Health::Starting };
        let shard = |n: usize| Shard {
            home: (first + n) % loops,
            size: (spec.pool + count - 1 - n) / count,
            health: AtomicU8::new(health as u8),
        };
        let shards = (0..count).map(shard).collect();
        let slot = *self.by_slug.entry(spec.slug.clone()).or_insert_with(|| {
            self.slugs.push(spec.slug.clone());
            self.slugs.len() - 1
        });
        self.last_id += 1;
        let (last_lists, turn) = Default::default();
        Arc::new(Served { id: self.last_id, slot, spec, shards, last_lists, turn })
    }

    fn index(&mut self) {
        self.by_slot = vec![None; self.slugs.len()];
        for (index, served) in self.servers.iter().enumerate() {
            self.by_slot[served.slot] = Some(served.clone());
            self.credential_headers
                .extend(served.spec.env_from_header.iter().map(|(header, _)| header.clone()));
            if naming::shows_prefix(&served.spec.prefix) {
                self.by_prefix
                    .entry(served.spec.prefix.clone().into_bytes())
                    .or_default()
                    .push(index);
            } else {
                self.unprefixed.push(index);
            }
        }
        for owners in self.by_prefix.values_mut() {
            owners.extend(&self.unprefixed);
            owners.sort_unstable();
        }
        self.credential_headers.sort();
        self.credential_headers.dedup();
    }

    pub fn at(&self, slot: usize) -> Option<&Arc<Served>> {
        self.by_slot.get(slot)?.as_ref()
    }

    pub fn named(&self, slug: &str) -> Option<&Arc<Served>> {
        self.at(*self.by_slug.get(slug)?)
    }

    pub fn with_id(&self, id: u32) -> Option<&Arc<Served>> {
        self.servers.iter().find(|served| served.id == id)
    }

    /// The servers that could own a merged name, in the order of the configuration.
    pub fn owners_of(&self, name: &[u8]) -> impl Iterator<Item = &Arc<Served>> {
        let prefixed = naming::prefix_of(name).and_then(|prefix| self.by_prefix.get(prefix));
        prefixed.unwrap_or(&self.unprefixed).iter().map(|&index| &self.servers[index])
    }

    /// Whether start-up has settled and every required server has a child. If not, the server
    /// that is missing.
    pub fn readiness(&self) -> Result<(), &Served> {
        let starting = |served: &Served| {
            self.generation == 1 && served.shards.iter().any(|s| s.is(Health::Starting))
        };
        let missing = |served: &&Arc<Served>| {
            starting(served) || (served.spec.required && !served.is_ready())
        };
        self.servers.iter().find(missing).map_or(Ok(()), |served| Err(served))
    }
}
