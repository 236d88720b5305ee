//! Each loop's cache of the access tokens that it has verified.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;

use super::caller::{Caller, Digest};
use super::response::Denial;

/// How many tokens each half of a cache holds.
const CACHE_HALF: usize = 4096;

pub(super) struct Verified {
    pub caller: Arc<Caller>,
    pub expires: SystemTime,
    /// The endpoints that its audience names, as `/servers/NAME` or empty. `None` is all of them.
    pub endpoints: Option<Vec<String>>,
    pub has_scopes: bool,
}

/// When the newer half fills it becomes the older, so tokens in use stay and memory is bounded.
#[derive(Default)]
pub(super) struct Cache {
    version: u64,
    newer: HashMap<Digest, Verified>,
    older: HashMap<Digest, Verified>,
}

impl Cache {
    /// Returns the token's caller, if the token is valid for `endpoint`. What was verified under
    /// another `version` is verified again.
    pub(super) fn caller(
        &mut self,
        version: u64,
        digest: Digest,
        endpoint: &str,
        verify: impl FnOnce() -> Result<Verified, Denial>,
    ) -> Result<Arc<Caller>, Denial> {
        if version != self.version {
            *self = Cache { version, ..Cache::default() };
        }
        if let Some(verified) = self.newer.get(&digest) {
            return verified.caller(endpoint);
        }
        let verified = self.older.remove(&digest).map_or_else(verify, Ok)?;
        if self.newer.len() == CACHE_HALF {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.entry(digest).or_insert(verified).caller(endpoint)
    }
}

impl Verified {
    fn caller(&self, endpoint: &str) -> Result<Arc<Caller>, Denial> {
        if SystemTime::now() >= self.expires {
            Err(Denial::Invalid("the token has expired"))
        } else if self.endpoints.as_ref().is_some_and(|list| !list.iter().any(|e| e == endpoint)) {
            Err(Denial::Invalid("the token's audience is not this route's URL or --audience"))
        } else if !self.has_scopes {
            Err(Denial::Scope)
        } else {
            Ok(self.caller.clone())
        }
    }
}
