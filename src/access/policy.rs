//! Turns the configuration into a snapshot of the access rules, and replaces it whole at a reload.
//! Only the main thread builds one, since that reads files. Loops only read the current one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use foldhash::HashSet;
use parking_lot::Mutex;
use rustls::ServerConfig;

use super::authserver::{self, Issuer};
use super::caller::Caller;
use super::names::Names;
use super::provider::Provider;
use super::rate::Limiter;
use super::resource::Resource;
use super::signer::Signer;
use super::sites::{Authority, Sites, parse_url, path_of, with_allowed_host};
use super::tls;
use super::tokens::{self, Tokens};
use crate::config::url::Url;
use crate::config::{Access, Config, Listen};

pub struct AccessPolicy {
    /// The listeners at start-up. A reload does not change the sockets, whatever the file says.
    listeners: Vec<Listen>,
    snapshot: Mutex<Arc<Snapshot>>,
    /// The snapshot's generation, which a loop can read for every request without taking the lock.
    generation: AtomicU64,
}

/// The rules in force between two reloads.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub generation: u64,
    pub sites: Sites,
    /// The public URL's path.
    pub prefix: String,
    /// True even when the token file has become empty.
    pub authenticates: bool,
    pub no_auth: bool,
    pub tokens: Tokens,
    pub token_in_path: bool,
    /// With `--jwks` or `--oauth`.
    pub resource: Option<Resource>,
    pub provider: Option<Arc<Provider>>,
    /// With `--oauth`. It is set before any loop sees the snapshot.
    pub issuer: OnceLock<Arc<Issuer>>,
    pub limiter: Option<Arc<Limiter>>,
    tls: Option<Arc<ServerConfig>>,
}

impl AccessPolicy {
    pub fn new(config: &Config) -> Result<Arc<AccessPolicy>, String> {
        let snapshot = Snapshot::new(&config.access, &config.listen, None)?;
        Names::new(config, &snapshot.tokens).check()?;
        Ok(Arc::new(AccessPolicy {
            listeners: config.listen.clone(),
            generation: AtomicU64::new(snapshot.generation),
            snapshot: Mutex::new(Arc::new(snapshot)),
        }))
    }

    /// Starts the authorization server, if there is to be one. Unlike `new`, this writes files.
    pub fn start_oauth(&self, access: &Access, signer: &Signer) -> Result<(), String> {
        let snapshot = self.current();
        if let Some(resource) = snapshot.resource.clone().filter(|_| self.serves_oauth(access)) {
            let issuer = Issuer::open(access, resource, signer.clone(), &snapshot.tokens)?;
            snapshot.issuer.get_or_init(|| Arc::new(issuer));
        }
        Ok(())
    }

    /// Ends the grants of tokens that left the file before this process began. It cannot be undone,
    /// so it waits until the process is sure to serve.
    pub fn end_orphaned_grants(&self) -> Result<(), String> {
        self.current().issuer.get().map_or(Ok(()), |issuer| issuer.end_orphans())
    }

    /// With no listener there is no lasting secret, so every grant in the file would look orphaned.
    fn serves_oauth(&self, access: &Access) -> bool {
        access.oauth && !self.listeners.is_empty()
    }

    /// Reads tokens, keys and certificates again. After an error nothing has changed.
    pub fn reload(&self, config: &Config) -> Result<(), String> {
        let old = self.current();
        if old.tls.is_some() != config.access.tls.is_some() {
            return Err("--tls-cert: turning TLS on or off needs a restart".into());
        }
        let own_url =
            config.access.public_url.as_deref().filter(|_| self.serves_oauth(&config.access));
        if old.issuer.get().map(|issuer| issuer.url()) != own_url {
            return Err(
                "--oauth: turning it on or off, or changing its --public-url, needs a restart"
                    .into(),
            );
        }
        let snapshot = Snapshot::new(&config.access, &self.listeners, Some(&old))?;
        Names::new(config, &snapshot.tokens).check()?;
        self.replace(&old, snapshot);
        Ok(())
    }

    /// Reads only the tokens again, after a reload that has failed. `config` is the one in force.
    /// Says what has changed, if anything.
    pub fn reload_tokens(&self, config: &Config) -> Option<&'static str> {
        let (old, mut tokens) = (self.current(), tokens::load(&config.access).ok()?);
        let count = tokens.len();
        // What is meant to restrict a new caller may be in the config that could not be read.
        let known: HashSet<_> = old.tokens.values().map(Caller::id).collect();
        tokens.retain(|_, caller| known.contains(&caller.id()));
        let change = match tokens.len() < count {
            true => "only the token file was applied, less its new callers, who may need new rules",
            false if tokens == old.tokens => return None,
            false => "only the token file was applied",
        };
        let (generation, issuer) = (old.generation + 1, OnceLock::new());
        self.replace(&old, Snapshot { generation, tokens, issuer, ..Snapshot::clone(&old) });
        Some(change)
    }

    /// Whether no caller and no group can have this name, as a list of callers would spell it.
    pub fn is_unknown(&self, entry: &str, config: &Config) -> bool {
        Names::new(config, &self.current().tokens).is_unknown(entry)
    }

    fn replace(&self, old: &Snapshot, snapshot: Snapshot) {
        if let Some(issuer) = old.issuer.get() {
            let issuer =
                snapshot.issuer.get_or_init(|| issuer.with_tokens(&snapshot.tokens).into());
            // A removed token's grants are refused in any case, for as long as it stays removed.
            issuer.end_orphans().unwrap_or_else(|error| log::warn!("{error}"));
        }
        let generation = snapshot.generation;
        *self.snapshot.lock() = Arc::new(snapshot);
        self.generation.store(generation, Ordering::Release);
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.snapshot.lock().tls.clone()
    }

    pub(super) fn current(&self) -> Arc<Snapshot> {
        self.snapshot.lock().clone()
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }
}

impl Snapshot {
    fn new(access: &Access, listen: &[Listen], old: Option<&Snapshot>) -> Result<Snapshot, String> {
        let public = access.public_url.as_deref().map(|text| {
            parse_url(text).ok_or("--public-url: write https://HOST[:PORT][/PREFIX], in ASCII")
        });
        let public = public.transpose()?;
        let sites = Sites::new(access, public.as_ref())?;

        authserver::check_settings(access, public.as_ref())?;
        let has_tokens = access.token.is_some() || access.token_file.is_some();
        let authenticates = has_tokens || access.jwks.is_some();
        if access.token_in_path && !has_tokens {
            return Err("--token-in-path needs --token-file or STANDPIPE_TOKEN".into());
        }
        match exposure(access, listen, public.as_ref()) {
            Some(cause) if !authenticates && !access.no_auth => {
                return Err(format!(
                    "{cause} makes the servers reachable from outside with no authentication; \
                     give --token-file, STANDPIPE_TOKEN or --jwks, or else --no-auth"
                ));
            }
            Some(cause) if !authenticates => {
                log::warn!("anyone who can reach {cause} can call the servers (--no-auth)");
            }
            _ => {}
        }
        if !authenticates && sites.any_origin {
            log::warn!("any web page can call the servers (--allow-origin '*' with no token)");
        }

        let tokens = tokens::load(access)?;
        if let Some(file) = access.token_file.as_ref().filter(|_| tokens.is_empty()) {
            let message = format!("--token-file {}: there is no token in it", file.display());
            // At a reload this revokes the last token, which must not be left in force.
            if old.is_none() && access.jwks.is_none() {
                return Err(message);
            }
            log::warn!("{message}");
        }

        // A reload that does not change the rate keeps each caller's count.
        let limiter = access.rate.map(|rate| {
            let unchanged =
                old.and_then(|old| old.limiter.clone()).filter(|l| l.per_second == rate);
            unchanged.unwrap_or_else(|| Arc::new(Limiter::new(rate, Instant::now())))
        });
        Ok(Snapshot {
            generation: old.map_or(0, |old| old.generation + 1),
            sites,
            prefix: public.map_or(String::new(), |url| path_of(&url).into()),
            authenticates,
            no_auth: access.no_auth,
            tokens,
            token_in_path: access.token_in_path,
            tls: access.tls.as_ref().map(|(cert, key)| tls::load(cert, key)).transpose()?,
            provider: Provider::new(access, old.and_then(|old| old.provider.as_deref()))?
                .map(Arc::new),
            resource: Resource::new(access),
            issuer: OnceLock::new(),
            limiter,
        })
    }
}

/// The first setting that lets other machines in.
fn exposure(access: &Access, listeners: &[Listen], public: Option<&Url>) -> Option<String> {
    if listeners.is_empty() {
        return None;
    }
    let by_listener =
        listeners.iter().filter(|it| !it.is_local()).map(|it| format!("--listen {it}"));
    let by_url = (public.filter(|url| !Authority::of(url).is_loopback()))
        .map(|url| format!("--public-url {}{}", url.split_at_path().0, path_of(url)));
    let by_host = (access.allow_host.iter())
        .filter(|text| with_allowed_host(text, |host| host.is_loopback()) != Some(true))
        .map(|text| format!("--allow-host {text}"));
    by_listener.chain(by_url).chain(by_host).next()
}
