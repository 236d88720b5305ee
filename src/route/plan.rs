//! One generation of the configuration, with each server placed on its loops. It never changes:
//! a reload makes the next one.

use std::sync::Arc;

use super::backend::Backend;
use super::ids::{EndpointId, Map, ServerId};
use super::naming;
use crate::config::{Config, Server};

pub struct Plan {
    pub generation: u64,
    pub config: Config,
    pub backends: Vec<Arc<Backend>>,
    /// The headers that any server's `env-from-header` names.
    pub credential_headers: Vec<String>,
    /// The slug of every endpoint that there has been, removed ones too.
    slugs: Vec<String>,
    by_endpoint: Vec<Option<Arc<Backend>>>,
    by_slug: Map<String, EndpointId>,
    /// For each prefix, the servers that could own a merged name that starts with it.
    by_prefix: Map<Vec<u8>, Vec<usize>>,
    /// The servers whose merged names need not show their prefix.
    unprefixed: Vec<usize>,
    last_id: u32,
    next_loop: usize,
}

impl Plan {
    /// Places `config`'s servers. Those that `before` has, unchanged, stay as they are.
    pub fn new(config: Config, before: Option<&Plan>) -> Plan {
        let mut plan = Plan {
            generation: before.map_or(1, |plan| plan.generation + 1),
            backends: Vec::new(),
            credential_headers: Vec::new(),
            slugs: before.map_or_else(|| vec![String::new()], |plan| plan.slugs.clone()),
            by_endpoint: Vec::new(),
            by_slug: before.map(|plan| plan.by_slug.clone()).unwrap_or_default(),
            by_prefix: Map::default(),
            unprefixed: Vec::new(),
            last_id: before.map_or(0, |plan| plan.last_id),
            next_loop: before.map_or(0, |plan| plan.next_loop),
            config,
        };
        for spec in plan.config.servers.clone() {
            let backend = match before.and_then(|plan| plan.named(&spec.slug)) {
                Some(old) if old.spec == spec => old.clone(),
                old => match old.and_then(|old| old.revise(&spec)) {
                    Some(revised) => Arc::new(revised),
                    None => plan.place(spec, old.map(|old| old.shards[0].loop_id)),
                },
            };
            plan.backends.push(backend);
        }
        plan.index();
        plan
    }

    /// A changed server keeps its first loop, `old_loop`, because its sessions are there.
    fn place(&mut self, spec: Arc<Server>, old_loop: Option<usize>) -> Arc<Backend> {
        let endpoint = *self.by_slug.entry(spec.slug.clone()).or_insert_with(|| {
            self.slugs.push(spec.slug.clone());
            EndpointId(self.slugs.len() - 1)
        });
        self.last_id += 1;
        let (id, first) = (ServerId(self.last_id), old_loop.unwrap_or(self.next_loop));
        let backend = Backend::new(id, endpoint, spec, first, self.config.threads);
        self.next_loop += if old_loop.is_none() { backend.shards.len() } else { 0 };
        Arc::new(backend)
    }

    fn index(&mut self) {
        self.by_endpoint = vec![None; self.slugs.len()];
        for (index, backend) in self.backends.iter().enumerate() {
            let spec = &backend.spec;
            self.by_endpoint[backend.endpoint.0] = Some(backend.clone());
            self.credential_headers
                .extend(spec.env_from_header.iter().map(|(header, _)| header.clone()));
            if naming::shows_prefix(&spec.prefix) {
                self.by_prefix.entry(spec.prefix.clone().into_bytes()).or_default().push(index);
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

    /// `None` for the merged endpoint, and for a server that a reload has removed.
    pub fn backend(&self, endpoint: EndpointId) -> Option<&Arc<Backend>> {
        self.by_endpoint.get(endpoint.0)?.as_ref()
    }

    pub fn named(&self, slug: &str) -> Option<&Arc<Backend>> {
        self.backend(*self.by_slug.get(slug)?)
    }

    pub fn with_id(&self, id: ServerId) -> Option<&Arc<Backend>> {
        self.backends.iter().find(|backend| backend.id == id)
    }

    /// The server of `serve -- CMD`, whose routes are at the root.
    pub fn lone(&self) -> Option<&Arc<Backend>> {
        self.backends.first().filter(|_| !self.config.merged)
    }

    /// Empty for the merged endpoint.
    pub fn slug(&self, endpoint: EndpointId) -> &str {
        &self.slugs[endpoint.0]
    }

    #[cfg(test)]
    pub fn knows(&self, endpoint: EndpointId) -> bool {
        endpoint.0 < self.slugs.len()
    }

    /// The server's `max-message`, or the gateway's for the merged endpoint.
    pub fn max_message(&self, endpoint: EndpointId) -> usize {
        self.backend(endpoint).map_or(self.config.max_message, |backend| backend.spec.max_message)
    }

    /// The servers that could own a merged name, in the order of the configuration.
    pub fn owners_of(&self, name: &[u8]) -> impl Iterator<Item = &Arc<Backend>> {
        let prefixed = naming::prefix_of(name).and_then(|prefix| self.by_prefix.get(prefix));
        prefixed.unwrap_or(&self.unprefixed).iter().map(|&index| &self.backends[index])
    }

    /// Whether start-up has settled and every required server has a child.
    pub fn is_ready(&self) -> bool {
        self.backends.iter().all(|backend| {
            let starting = self.generation == 1 && backend.is_starting();
            !starting && (!backend.spec.required || backend.is_ready())
        })
    }
}
