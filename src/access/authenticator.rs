//! Finds the caller whose token a request presents.

use std::sync::Arc;

use foldhash::HashMap;

use super::caller::{Caller, Digest};
use super::policy::Snapshot;
use super::request::RequestInfo;
use super::response::Denial;
use super::{jwt, path, tokens, verified};
use crate::wire::http::Header;

/// The callers that one loop has met under one snapshot of the policy. It keeps its own copy of
/// each, so that loops never contend for a reference count.
#[derive(Default)]
pub(super) struct Authenticator {
    holders: HashMap<Digest, Arc<Caller>>,
    verified: verified::Cache,
}

impl Authenticator {
    /// Returns the caller, and the name of the header that held its token.
    pub fn identify(
        &mut self,
        policy: &Snapshot,
        request: &RequestInfo,
        token_prefix: &str,
        path: &str,
    ) -> Result<(Arc<Caller>, Option<&'static str>), Denial> {
        if !token_prefix.is_empty() {
            let holder = self.holder(policy, &path::token(token_prefix));
            return Ok((holder.map_err(|_| Denial::WRONG)?, None));
        }
        // Either header may be meant for a child, so if one fails the other is still tried.
        let mut denial = Denial::Missing;
        if let Some(token) = request.head.get(request.buf, Header::Authorization).and_then(bearer) {
            let found = self
                .holder(policy, token)
                .or_else(|digest| self.verify(policy, token, digest, path));
            match found {
                Ok(caller) => return Ok((caller, Some("authorization"))),
                Err(cause) => denial = cause,
            }
        }
        let Some(token) = request.head.get(request.buf, Header::ApiKey) else { return Err(denial) };
        match (self.holder(policy, token).ok(), denial) {
            (Some(caller), _) => Ok((caller, Some("x-api-key"))),
            (None, Denial::Missing) => Err(Denial::WRONG),
            (None, _) => Err(denial),
        }
    }

    /// The caller of an access token, from `--jwks` or `--oauth`.
    fn verify(
        &mut self,
        policy: &Snapshot,
        token: &[u8],
        digest: Digest,
        path: &str,
    ) -> Result<Arc<Caller>, Denial> {
        let (cache, endpoint) = (&mut self.verified, path::split_server(path).0);
        if let Some(provider) = &policy.provider {
            let version = provider.keyring.version();
            return cache.caller(version, digest, endpoint, || jwt::verify(provider, token));
        }
        let issuer = policy.issuer.get().ok_or(Denial::WRONG)?;
        cache.caller(issuer.version(), digest, endpoint, || issuer.verify(token))
    }

    /// The caller that owns this fixed token. If there is none, the error is the token's digest.
    fn holder(&mut self, policy: &Snapshot, token: &[u8]) -> Result<Arc<Caller>, Digest> {
        let digest = tokens::digest(token);
        if let Some(caller) = self.holders.get(&digest) {
            return Ok(caller.clone());
        }
        let known = policy.tokens.get(&digest).ok_or(digest)?;
        Ok(self.holders.entry(digest).or_insert(Arc::new(known.clone())).clone())
    }
}

pub(super) fn bearer(value: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = value.split_at_checked("Bearer ".len())?;
    (scheme == b"Bearer " || scheme.eq_ignore_ascii_case(b"Bearer ")).then(|| token.trim_ascii())
}
