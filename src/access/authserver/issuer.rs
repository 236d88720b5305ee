//! The authorization server as it stands between two reloads: whose tokens are in the file, and so
//! which access tokens are good.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::documents::Documents;
use super::guesses::Guesses;
use super::signed::{EVERY_ROUTE, Id, Mint, TokenKind, id_of};
use super::store::Store;
use crate::access::caller::{Caller, Digest};
use crate::access::resource::Resource;
use crate::access::response::Denial;
use crate::access::secret_file;
use crate::access::signer::Signer;
use crate::access::tokens::{self, Tokens};
use crate::access::verified::Verified;
use crate::config::Access;
use crate::config::units::hex;
use crate::config::url::Url;

pub(in crate::access) struct Issuer {
    /// Its `issuer` is the public URL.
    pub(super) resource: Resource,
    pub(super) mint: Mint,
    pub(super) store: Arc<Store>,
    pub(super) documents: Arc<Documents>,
    pub(super) guesses: Arc<Mutex<Guesses>>,
    holders: HashMap<Digest, Id>,
    callers: HashMap<Id, Caller>,
}

/// Says what `--oauth` lacks. `public` is the public URL.
pub(in crate::access) fn check_settings(
    access: &Access,
    public: Option<&Url>,
) -> Result<(), String> {
    let cause = match public {
        _ if !access.oauth && access.grants_file.is_some() => "--grants-file needs --oauth",
        _ if !access.oauth => return Ok(()),
        _ if access.token_file.is_none() => {
            "--oauth needs --token-file, whose tokens people enter to log in"
        }
        None => "--oauth needs --public-url, the address at which clients and browsers reach it",
        Some(url) if url.scheme() != "https" && !url.is_loopback() => {
            "--oauth needs a --public-url that is https or loopback, since people enter tokens there"
        }
        _ if access.jwks.is_some() => {
            "--oauth cannot be used with --jwks: clients can be sent to only one place to log in"
        }
        _ => return Ok(()),
    };
    Err(cause.into())
}

/// Gateways that share a secret by default must not share grants, so the name has the URL's digest.
fn default_file(access: &Access, url: &str) -> Option<PathBuf> {
    let secret = access.session_secret_file.clone().or_else(secret_file::default_file)?;
    Some(secret.with_file_name(format!("grants-{}.json", hex(&id_of(url)[..4]))))
}

impl Issuer {
    pub fn open(
        access: &Access,
        resource: Resource,
        signer: Signer,
        tokens: &Tokens,
    ) -> Result<Issuer, String> {
        let file = access.grants_file.clone().or_else(|| default_file(access, &resource.issuer));
        let store =
            Store::open(file.ok_or("--oauth needs --grants-file: there is no home directory")?)?;
        // This learns which grants have ended, before any request is checked.
        store.update(|_, _| ())?;
        let (documents, guesses, holders, callers) = Default::default();
        let mint = Mint::new(signer, &resource.issuer);
        let empty = Issuer { resource, mint, store, documents, guesses, holders, callers };
        Ok(empty.with_tokens(tokens))
    }

    /// The same server, after a reload.
    pub fn with_tokens(&self, tokens: &Tokens) -> Issuer {
        let holder = |digest: &Digest| self.mint.holder(digest, tokens[digest].key());
        let holders: HashMap<_, _> = tokens.keys().map(|it| (*it, holder(it))).collect();
        Issuer {
            resource: self.resource.clone(),
            mint: self.mint.clone(),
            store: self.store.clone(),
            documents: self.documents.clone(),
            guesses: self.guesses.clone(),
            callers: holders.iter().map(|(digest, id)| (*id, tokens[digest].clone())).collect(),
            holders,
        }
    }

    /// Ends the grants of tokens that have left the file, so that putting one back revives nothing.
    /// It blocks.
    pub fn end_orphans(&self) -> Result<(), String> {
        let held: HashSet<_> = self.callers.keys().map(|holder| hex(holder)).collect();
        self.store.update(|grants, now| grants.end_unless_held(|it| held.contains(it), now))
    }

    pub fn url(&self) -> &str {
        &self.resource.issuer
    }

    /// Changes when a grant ends.
    pub fn version(&self) -> u64 {
        self.store.version()
    }

    pub fn has_ended(&self, grant: &str) -> bool {
        self.store.has_ended(grant)
    }

    pub(super) fn holder_of(&self, token: &str) -> Option<Id> {
        self.holders.get(&tokens::digest(token.as_bytes())).copied()
    }

    pub(super) fn caller(&self, holder: &Id) -> Option<&Caller> {
        self.callers.get(holder)
    }

    /// The audience that a `resource` parameter names, if it is one of our routes.
    pub(super) fn audience(&self, resource: &str) -> Option<String> {
        let endpoints = self.resource.endpoints(&[resource.into()]);
        endpoints
            .map_or(Some(EVERY_ROUTE.into()), |mut list| list.pop())
            .filter(|it| it.len() < 256)
    }

    pub fn verify(&self, access_token: &[u8]) -> Result<Verified, Denial> {
        let opened = self.mint.open_token(TokenKind::Access, access_token);
        let (grant, expires) = opened.ok_or(Denial::WRONG)?;
        let id = hex(&grant.id);
        let caller = self.caller(&grant.holder).filter(|_| !self.has_ended(&id));
        let expires = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(expires));
        let caller = caller.ok_or(Denial::Invalid("the token was revoked"))?;
        let expires = expires.ok_or(Denial::WRONG)?;
        Ok(Verified {
            caller: Arc::new(caller.by_grant(id, expires)),
            expires,
            endpoints: (grant.audience != EVERY_ROUTE).then(|| vec![grant.audience]),
            has_scopes: true,
        })
    }
}
