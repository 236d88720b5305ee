//! Whose each client, call and child really is. This is recorded as they are made, and owes nothing
//! to what a router concludes.

use std::collections::BTreeMap;

use super::invariant::Invariant;
use crate::config::Mode;
use crate::route::TenantEnv;

/// What a tool did that hides its owner among one caller's sessions, though not among callers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lapse {
    /// It replied while a question that it had just asked was open.
    GaveUp,
    /// It spoke of its call long after the cancel.
    SpokeLate,
}

/// The invariant that a message breaks by going where it does, and why.
pub type Crossing = (Invariant, &'static str);

struct Client {
    caller: &'static str,
    /// The value of its `env-from-header` header.
    key: Option<&'static str>,
}

struct Child {
    mode: Mode,
    tenant: TenantEnv,
    /// The first client that it served.
    first: Option<usize>,
}

#[derive(Default)]
pub struct Owners {
    clients: Vec<Client>,
    children: Vec<Child>,
    /// By the nonce of the tool's call.
    lapses: BTreeMap<usize, Lapse>,
}

impl Owners {
    pub fn add_client(&mut self, caller: &'static str, key: Option<&'static str>) {
        self.clients.push(Client { caller, key });
    }

    /// Gives the child's number.
    pub fn add_child(&mut self, mode: Mode, tenant: TenantEnv) -> usize {
        self.children.push(Child { mode, tenant, first: None });
        self.children.len() - 1
    }

    pub fn add_lapse(&mut self, nonce: usize, lapse: Lapse) {
        self.lapses.insert(nonce, lapse);
    }

    pub fn has_lapsed(&self, nonce: usize) -> bool {
        self.lapses.contains_key(&nonce)
    }

    pub fn caller(&self, client: usize) -> &'static str {
        self.clients[client].caller
    }

    pub fn first_caller_of(&self, child: usize) -> Option<&'static str> {
        self.children[child].first.map(|client| self.caller(client))
    }

    /// Whether the child is there for some clients only, and so must not outlast them.
    pub fn is_private(&self, child: usize) -> bool {
        let Child { mode, tenant, first } = &self.children[child];
        tenant.is_some() || *mode == Mode::Caller || *mode == Mode::Session && first.is_some()
    }

    /// Something has passed between a child and a client, in either direction.
    pub fn meet(&mut self, child: usize, client: usize) -> Result<(), Crossing> {
        let first = *self.children[child].first.get_or_insert(client);
        let (Child { mode, tenant, .. }, key) = (&self.children[child], self.clients[client].key);
        if *mode != Mode::Shared && self.caller(first) != self.caller(client) {
            Err((Invariant::CallerOnly, "another caller's child"))
        } else if *mode == Mode::Session && first != client {
            Err((Invariant::OwnerOnly, "another session's child"))
        } else if tenant.as_ref().is_some_and(|env| Some(&env[0].1[..]) != key) {
            Err((Invariant::OwnerOnly, "another credential's child"))
        } else {
            Ok(())
        }
    }

    /// Something that `owner`'s call `nonce` caused has reached `client`.
    pub fn reach(&self, nonce: usize, owner: usize, client: usize) -> Result<(), Crossing> {
        let lapse = self.lapses.get(&nonce);
        if self.caller(owner) != self.caller(client) {
            Err((Invariant::CallerOnly, lapse.map_or("another caller's message", |it| it.harm())))
        } else if owner != client && lapse.is_none() {
            Err((Invariant::OwnerOnly, "another client's message"))
        } else {
            Ok(())
        }
    }
}

impl Lapse {
    pub fn harm(self) -> &'static str {
        match self {
            Lapse::GaveUp => "a question from another caller's tool, which gave up",
            Lapse::SpokeLate => "a late message from another caller's tool",
        }
    }
}
