//! Which of the daemon's servers each client gets, and when a server is no longer needed. It does
//! no I/O and reads no clock. A change to the servers comes out as a new config.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::config::{Config, Scope, Server, Sharing};
use crate::reactor::{ClientId, Wanted};
use crate::route::{ChildId, Plan};

pub struct Registry {
    /// By slug, one for each server in the plan.
    servers: HashMap<String, Usage>,
    clients: HashMap<ClientId, Places>,
    spare_directory: PathBuf,
    last_number: u64,
}

struct Usage {
    directory_id: (u64, u64),
    clients: usize,
    children: Vec<ChildId>,
    /// Until when its children are kept for the clients that have left.
    kept_until: Option<Instant>,
}

/// The servers at which a client may have calls. The last is its own.
#[derive(Default)]
struct Places {
    slugs: Vec<String>,
    idle: Duration,
}

pub struct Placed {
    pub client: ClientId,
    pub slug: String,
    /// Set if the server is new, or has new roots.
    pub config: Option<Config>,
}

impl Registry {
    pub fn new(spare_directory: PathBuf) -> Registry {
        let (servers, clients) = Default::default();
        Registry { servers, clients, spare_directory, last_number: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    pub fn place(&mut self, client: ClientId, wanted: Wanted, plan: &Plan) -> Placed {
        let own = self.clients.get(&client).and_then(|places| plan.named(places.slugs.last()?));
        let idle =
            if scope_of(&wanted.server) == Scope::Session { Duration::ZERO } else { wanted.idle };
        let (slug, config) = match self.choose(&wanted, own.map(|own| &*own.spec), plan) {
            Choice::Join(server) => (server.slug.clone(), None),
            Choice::GiveRoots(server) => {
                (server.slug.clone(), Some(with_roots(server, wanted.server.roots(), plan)))
            }
            Choice::Add => self.add(wanted, plan),
        };
        let places = self.clients.entry(client).or_default();
        if let Some(at) = places.slugs.iter().position(|held| *held == slug) {
            places.slugs.remove(at);
        } else if let Some(usage) = self.servers.get_mut(&slug) {
            usage.clients += 1;
        }
        places.slugs.push(slug.clone());
        places.idle = idle;
        Placed { client, slug, config }
    }

    fn choose<'a>(&self, wanted: &Wanted, own: Option<&'a Server>, plan: &'a Plan) -> Choice<'a> {
        let Some(sharing) = wanted.server.sharing.as_deref() else { return Choice::Add };
        let usage = |server: &Server| self.servers.get(&server.slug);
        let is_alike = |server: &&Server| {
            server.sharing.as_deref().is_some_and(|its| its.differs_only_in_roots(sharing))
                && server.watch == wanted.server.watch
                && server.max_child_memory == wanted.server.max_child_memory
                && server.launch.cwd == wanted.server.launch.cwd
                && usage(server).is_some_and(|usage| usage.directory_id == wanted.directory_id)
        };
        let own = own.filter(is_alike);
        if sharing.scope == Scope::Session {
            return own.map_or(Choice::Add, Choice::GiveRoots);
        }
        let alike = plan.config.servers.iter().map(|server| &**server).filter(is_alike);
        let found = match sharing.roots.is_none()
            && sharing.has_roots()
            && !sharing.revision.is_modern()
        {
            // The client gets only its handshake from there, which cannot depend on roots.
            true => alike.max_by_key(|server| usage(server).map(|usage| usage.children.len())),
            false => alike.into_iter().find(|server| server.roots() == sharing.roots.as_deref()),
        };
        // A child that has been given no roots can be given these. Other legacy clients there
        // are waiting to give theirs, but modern ones are using it.
        let is_free = |own: &&Server| {
            own.roots().is_none()
                && (!sharing.revision.is_modern() || usage(own).is_some_and(|it| it.clients == 1))
        };
        found
            .map(Choice::Join)
            .or(own.filter(is_free).map(Choice::GiveRoots))
            .unwrap_or(Choice::Add)
    }

    fn add(&mut self, wanted: Wanted, plan: &Plan) -> (String, Option<Config>) {
        let Wanted { mut server, directory_id, .. } = wanted;
        self.last_number += 1;
        server.slug = format!("{}-{}", server.slug, self.last_number);
        server.launch.spare_cwd = Some(self.spare_directory.clone());
        let (slug, mut config) = (server.slug.clone(), plan.config.clone());
        let usage = Usage { directory_id, clients: 0, children: Vec::new(), kept_until: None };
        self.servers.insert(slug.clone(), usage);
        config.servers.push(Arc::new(server));
        (slug, Some(config))
    }

    pub fn release_former(&mut self, client: ClientId, now: Instant) {
        let Some(places) = self.clients.get_mut(&client) else { return };
        let former = places.slugs.drain(..places.slugs.len().saturating_sub(1)).collect();
        let former = Places { slugs: former, idle: places.idle };
        self.release(former, now);
    }

    pub fn release_all(&mut self, client: ClientId, now: Instant) {
        self.clients.remove(&client).into_iter().for_each(|places| self.release(places, now));
    }

    fn release(&mut self, Places { slugs, idle }: Places, now: Instant) {
        for slug in slugs {
            if let Some(usage) = self.servers.get_mut(&slug) {
                usage.clients -= 1;
                usage.kept_until = usage.kept_until.max(Some(now + idle));
            }
        }
    }

    pub fn child_started(&mut self, child: ChildId, slug: &str) {
        self.servers.get_mut(slug).into_iter().for_each(|usage| usage.children.push(child));
    }

    pub fn child_stopped(&mut self, child: ChildId) {
        self.servers.values_mut().for_each(|usage| usage.children.retain(|&each| each != child));
    }

    /// Drops the servers that have no client, and no child worth keeping for the next one.
    pub fn expire(&mut self, plan: &Plan, now: Instant) -> Option<Config> {
        let before = self.servers.len();
        self.servers.retain(|_, usage| {
            usage.clients > 0 || (!usage.children.is_empty() && usage.kept_until > Some(now))
        });
        (self.servers.len() < before).then(|| {
            let mut config = plan.config.clone();
            config.servers.retain(|server| self.servers.contains_key(&server.slug));
            config
        })
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.servers
            .values()
            .filter(|usage| usage.clients == 0)
            .filter_map(|it| it.kept_until)
            .min()
    }
}

enum Choice<'a> {
    Join(&'a Server),
    /// The client stays with its server, whose children are told its roots.
    GiveRoots(&'a Server),
    Add,
}

fn scope_of(server: &Server) -> Scope {
    server.sharing.as_ref().map_or(Scope::Session, |sharing| sharing.scope)
}

fn with_roots(server: &Server, roots: Option<&str>, plan: &Plan) -> Config {
    let roots = roots.map(str::to_owned);
    let sharing = server.sharing.as_deref().map(|old| Arc::new(Sharing { roots, ..old.clone() }));
    let (revised, mut config) =
        (Arc::new(Server { sharing, ..server.clone() }), plan.config.clone());
    let same = config.servers.iter_mut().filter(|each| each.slug == server.slug);
    same.for_each(|each| *each = revised.clone());
    config
}
