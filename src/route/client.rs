//! Who is calling, and what a pool needs to know about them.

use std::sync::Arc;

use super::ids::{CallId, Owner, PoolKey};
use crate::access::{Caller, CallerId};
use crate::mcp::{Capabilities, Level, Revision, handshake};
use crate::wire::Raw;

/// The headers that `env-from-header` names, with the values that one request gave them.
pub type Credentials = Option<Arc<[(String, String)]>>;

/// The variables that `env-from-header` adds to one tenant's children.
pub type TenantEnv = Option<Arc<[(String, String)]>>;

#[derive(Clone)]
pub struct Identity {
    pub caller: Arc<Caller>,
    pub credentials: Credentials,
}

impl Identity {
    pub fn is(&self, other: &Identity) -> bool {
        (Arc::ptr_eq(&self.caller, &other.caller) || self.caller.key() == other.caller.key())
            && self.credentials == other.credentials
    }

    /// What a signature for this identity covers: `context`, the caller and the credentials.
    pub fn binding<'a>(&'a self, context: &[&'a [u8]]) -> Vec<&'a [u8]> {
        let credentials = self.credentials.iter().flat_map(|pairs| pairs.iter());
        let credentials =
            credentials.flat_map(|(header, value)| [header.as_bytes(), value.as_bytes()]);
        context.iter().copied().chain([self.caller.key().as_bytes()]).chain(credentials).collect()
    }
}

/// What a legacy client said in `initialize`.
pub struct Profile {
    pub revision: Revision,
    pub capabilities: Capabilities,
    /// The params as they came, to initialize a child in session mode.
    pub params: Vec<u8>,
    /// The same as members of `_meta`, for each request to a modern child.
    pub meta: Vec<u8>,
}

impl Profile {
    pub fn new(revision: Revision, params: Raw) -> Arc<Profile> {
        let capabilities =
            params.get("capabilities").map_or(Capabilities::NONE, Capabilities::from_json);
        let meta = handshake::modern_meta(params);
        Arc::new(Profile { revision, capabilities, params: params.0.to_vec(), meta })
    }

    /// The profile of a client whose `initialize` we do not have.
    pub fn plain(revision: Revision, capabilities: Capabilities) -> Arc<Profile> {
        Profile::new(revision, Raw(&handshake::initialize_params(revision, capabilities)))
    }
}

/// What a pool knows of the client behind a call.
#[derive(Clone)]
pub struct ClientContext {
    pub owner: Owner,
    pub caller: CallerId,
    pub revision: Revision,
    /// The questions that it can answer now.
    pub capabilities: Capabilities,
    pub level: Option<Level>,
    /// Its session has an open stream.
    pub streaming: bool,
    /// `None` for a modern client.
    pub profile: Option<Arc<Profile>>,
    /// Set only for a tenant's pool, whose children are started with its name and credentials.
    pub tenant: Option<Identity>,
}

impl ClientContext {
    /// standpipe as the client of its own request, which can answer no question.
    pub fn gateway(call: CallId) -> ClientContext {
        ClientContext {
            owner: Owner::Call(call),
            caller: CallerId::NOBODY,
            revision: Revision::NEWEST_LEGACY,
            capabilities: Capabilities::NONE,
            level: None,
            streaming: false,
            profile: None,
            tenant: None,
        }
    }

    /// Adds what the pool needs, if it is a tenant's and this message is the one that opens it.
    pub fn address_to(&mut self, pool: PoolKey, identity: &Identity) {
        if !pool.is_for_everybody() {
            (self.caller, self.tenant) = (identity.caller.id(), Some(identity.clone()));
        }
    }

    pub fn is_modern(&self) -> bool {
        self.revision.is_modern()
    }
}
