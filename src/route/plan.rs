//! One generation of the configuration, with each server placed on its loops. It never changes:
//! a reload makes the next one.

use std::sync::Arc;

use super::backend::{Backend, Origin};
use super::ids::{EndpointId, Map, ServerId};
use super::naming;
use crate::config::{Config, Server};
use crate::mcp::Method;

/// How many servers that earlier reloads removed are remembered.
const MAX_REMOVED: usize = 1024;

pub struct Plan {
    pub generation: u64,
    pub config: Config,
    pub backends: Vec<Arc<Backend>>,
    /// The headers that any server's `env-from-header` names.
    pub credential_headers: Vec<String>,
    /// `backends`, sorted by endpoint.
    by_endpoint: Vec<(EndpointId, Arc<Backend>)>,
    by_slug: Map<String, EndpointId>,
    by_id: Map<ServerId, EndpointId>,
    /// The servers that reloads have removed, latest first. Their calls may still be running, and
    /// one that comes back goes on with its counts.
    removed: Vec<(EndpointId, Arc<str>)>,
    /// For each stem, the servers that could own a merged name that starts with it.
    by_stem: Map<Vec<u8>, Vec<usize>>,
    /// The servers that have no prefix.
    unprefixed: Vec<usize>,
    last_id: u32,
    next_loop: usize,
}

impl Plan {
    /// Places `config`'s servers. Those whose children can go on running stay where they are.
    pub fn new(config: Config, before: Option<&Plan>) -> Plan {
        Plan::build(config, before, &[])
    }

    /// The next plan, in which the servers with these slugs have new children and keep their
    /// sessions. Their old children finish the calls that they have.
    pub fn restarting(&self, slugs: &[String]) -> Plan {
        Plan::build(self.config.clone(), Some(self), slugs)
    }

    fn build(config: Config, before: Option<&Plan>, restarted: &[String]) -> Plan {
        let (backends, credential_headers, by_endpoint, by_slug, by_id) = Default::default();
        let (removed, by_stem, unprefixed) = Default::default();
        let mut plan = Plan {
            generation: before.map_or(1, |plan| plan.generation + 1),
            backends,
            credential_headers,
            by_endpoint,
            by_slug,
            by_id,
            removed,
            by_stem,
            unprefixed,
            last_id: before.map_or(0, |plan| plan.last_id),
            next_loop: before.map_or(0, |plan| plan.next_loop),
            config,
        };
        let returning = before.iter().flat_map(|plan| &plan.removed);
        let returning: Map<_, _> = returning.map(|(endpoint, slug)| (&**slug, *endpoint)).collect();
        for spec in plan.config.servers.clone() {
            let backend = match before.and_then(|plan| plan.named(&spec.slug)) {
                Some(old) if restarted.contains(&spec.slug) => {
                    plan.replace(old, spec, Origin::Restart { was_running: !old.is_asleep() })
                }
                Some(old) if old.spec == spec => old.clone(),
                Some(old) => old
                    .revise(&spec)
                    .map_or_else(|| plan.replace(old, spec, Origin::Config), Arc::new),
                None => plan.place(spec.clone(), returning.get(&*spec.slug).copied()),
            };
            plan.backends.push(backend);
        }
        plan.index();
        before.into_iter().for_each(|before| plan.remember_removed(before));
        plan
    }

    fn place(&mut self, spec: Arc<Server>, endpoint: Option<EndpointId>) -> Arc<Backend> {
        self.last_id += 1;
        let endpoint = endpoint.unwrap_or(EndpointId(self.last_id as usize));
        let (id, loops) = (ServerId(self.last_id), self.config.threads);
        let backend = Backend::new(id, endpoint, spec, self.next_loop, loops, Origin::Config);
        self.next_loop += backend.shards.len();
        Arc::new(backend)
    }

    /// A replaced server keeps its first loop, because its sessions are there.
    fn replace(&mut self, old: &Backend, spec: Arc<Server>, origin: Origin) -> Arc<Backend> {
        self.last_id += 1;
        let (id, first) = (ServerId(self.last_id), old.shards[0].loop_id);
        let mut new = Backend::new(id, old.endpoint, spec, first, self.config.threads, origin);
        // Its clients keep the list that they have.
        new.listed_tools = old.listed_tools.clone();
        Arc::new(new)
    }

    fn remember_removed(&mut self, before: &Plan) {
        let latest =
            before.backends.iter().map(|old| (old.endpoint, old.spec.slug.as_str().into()));
        let all = latest.chain(before.removed.iter().take(MAX_REMOVED).cloned());
        self.removed = all.filter(|&(endpoint, _)| self.backend(endpoint).is_none()).collect();
    }

    fn index(&mut self) {
        for (index, backend) in self.backends.iter().enumerate() {
            let spec = &backend.spec;
            self.by_endpoint.push((backend.endpoint, backend.clone()));
            self.by_slug.insert(spec.slug.clone(), backend.endpoint);
            self.by_id.insert(backend.id, backend.endpoint);
            self.credential_headers
                .extend(spec.env_from_header.iter().map(|(header, _)| header.clone()));
            if spec.prefix.is_empty() {
                self.unprefixed.push(index);
                continue;
            }
            for stem in naming::stems(&spec.prefix) {
                self.by_stem.entry(stem).or_default().push(index);
            }
        }
        for owners in self.by_stem.values_mut() {
            owners.extend(&self.unprefixed);
            owners.sort_unstable();
        }
        self.by_endpoint.sort_unstable_by_key(|&(endpoint, _)| endpoint);
        self.credential_headers.sort();
        self.credential_headers.dedup();
    }

    /// `None` for the merged endpoint, and for a server that a reload has removed.
    pub fn backend(&self, endpoint: EndpointId) -> Option<&Arc<Backend>> {
        let at = self.by_endpoint.binary_search_by_key(&endpoint, |&(each, _)| each).ok()?;
        Some(&self.by_endpoint[at].1)
    }

    pub fn named(&self, slug: &str) -> Option<&Arc<Backend>> {
        self.backend(*self.by_slug.get(slug)?)
    }

    pub fn with_id(&self, id: ServerId) -> Option<&Arc<Backend>> {
        self.backend(*self.by_id.get(&id)?)
    }

    /// The server of `serve -- CMD`, whose routes are at the root.
    pub fn lone(&self) -> Option<&Arc<Backend>> {
        self.backends.first().filter(|_| !self.config.merged)
    }

    /// Empty for the merged endpoint, and for a server that was removed long ago.
    pub fn slug(&self, endpoint: EndpointId) -> &str {
        match self.backend(endpoint) {
            Some(backend) => &backend.spec.slug,
            None if endpoint.is_merged() => "",
            None => self.removed.iter().find(|each| each.0 == endpoint).map_or("", |each| &each.1),
        }
    }

    /// The endpoints whose counts are worth keeping: those that are served, or were lately.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointId> {
        let served = self.backends.iter().map(|backend| backend.endpoint);
        served.chain(self.removed.iter().map(|each| each.0)).chain([EndpointId::MERGED])
    }

    #[cfg(test)]
    pub fn knows(&self, endpoint: EndpointId) -> bool {
        self.endpoints().any(|known| known == endpoint)
    }

    /// The server's `max-message`, or the gateway's for the merged endpoint.
    pub fn max_message(&self, endpoint: EndpointId) -> usize {
        self.backend(endpoint).map_or(self.config.max_message, |backend| backend.spec.max_message)
    }

    /// The servers that could own a merged name, in the order of the configuration.
    pub fn owners_of(&self, name: &[u8]) -> impl Iterator<Item = &Arc<Backend>> {
        let prefixed = self.by_stem.get(naming::stem(name));
        prefixed.unwrap_or(&self.unprefixed).iter().map(|&index| &self.backends[index])
    }

    /// The slug under which a request is logged. One that the merged endpoint has not sent on is
    /// under the server whose prefix its tool or prompt has.
    pub fn slug_for(&self, endpoint: EndpointId, method: Method, name: &[u8]) -> &str {
        let is_named = matches!(method, Method::ToolsCall | Method::PromptsGet);
        if !endpoint.is_merged() || !is_named || naming::prefix_of(name).is_none() {
            return self.slug(endpoint);
        }
        let mut owners = self.owners_of(name).filter(|owner| !owner.spec.prefix.is_empty());
        owners.next().filter(|_| owners.next().is_none()).map_or("", |owner| &owner.spec.slug)
    }

    /// Whether start-up has settled and every required server has a child.
    pub fn is_ready(&self) -> bool {
        self.backends.iter().all(|backend| {
            let starting = self.generation == 1 && backend.is_starting();
            !starting && (!backend.spec.required || backend.is_ready())
        })
    }
}
