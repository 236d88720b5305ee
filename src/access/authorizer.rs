//! The one check that every HTTP request passes, in order: exposure, Host, Origin, the open
//! routes, the token, the rate. A request let in without an Origin allocates nothing once warm.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use foldhash::HashMap;

use super::caller::Proof;
use super::policy::Policy;
use super::recent::Recent;
use super::response::Denial;
use super::tokens::{self, Digest};
use super::{AccessPolicy, Caller, HttpResponse, cors, jwt, oauth, path, rate};
use crate::mcp::{Fault, Reason};
use crate::wire::http::{Head, Header, Verb};

/// A request's head, and how it came.
pub struct RequestInfo<'a> {
    pub head: &'a Head,
    pub buf: &'a [u8],
    /// `None` on a Unix socket.
    pub peer: Option<IpAddr>,
    /// Whether the listener can be reached from this machine only.
    pub loopback: bool,
    pub tls: bool,
}

/// A request that is let in.
pub struct Authorized<'a> {
    pub caller: Arc<Caller>,
    /// Less `/t/TOKEN` and the public URL's prefix.
    pub path: &'a str,
    /// `/t/TOKEN`, or nothing. Never for a log.
    pub token_prefix: &'a str,
    /// CORS lines for the response, each ending in CRLF.
    pub headers: Vec<u8>,
    /// The lower-case name of the header that authenticated the caller.
    pub credential: Option<&'static str>,
}

impl Authorized<'_> {
    /// The lower-case names of the headers that hold the token which let the caller in. No child
    /// may see them.
    pub fn spent_headers(&self, head: &Head, buf: &[u8]) -> Vec<&'static str> {
        let sent = |header| head.get(buf, header).map(|value| bearer(value).unwrap_or(value));
        let token = match self.credential {
            Some("authorization") => sent(Header::Authorization).map(Into::into),
            Some(_) => sent(Header::ApiKey).map(Into::into),
            None => (!self.token_prefix.is_empty()).then(|| path::token(self.token_prefix)),
        };
        let headers = [("authorization", Header::Authorization), ("x-api-key", Header::ApiKey)];
        let holds_it = |&(_, header): &(_, _)| token.is_some() && sent(header) == token.as_deref();
        headers.into_iter().filter(holds_it).map(|(name, _)| name).collect()
    }
}

/// One loop's view of the policy. Its callers are its own copies, so that loops never write to
/// one reference count.
pub struct Authorizer {
    guard: Arc<AccessPolicy>,
    policy: Arc<Policy>,
    anonymous: Arc<Caller>,
    holders: HashMap<Digest, Arc<Caller>>,
    recent: Recent,
    verified: jwt::Cache,
    /// The last Host that was allowed, which the next request nearly always repeats.
    known_host: Vec<u8>,
}

impl Authorizer {
    pub fn new(guard: Arc<AccessPolicy>) -> Authorizer {
        Authorizer {
            policy: guard.current(),
            guard,
            anonymous: Caller::anonymous(),
            holders: HashMap::default(),
            recent: Recent::default(),
            verified: jwt::Cache::default(),
            known_host: b"localhost".to_vec(),
        }
    }

    pub fn check<'a>(
        &mut self,
        knock: &RequestInfo<'a>,
        now: Instant,
    ) -> Result<Authorized<'a>, HttpResponse> {
        self.follow_reload();
        let mut path = knock.head.path(knock.buf);
        if !self.policy.prefix.is_empty() {
            path = path::without_prefix(path, &self.policy.prefix);
        }
        let health = is_read(knock) && path::is_health(path);
        if knock.head.forwarded && !(self.policy.authenticates || self.policy.no_auth || health) {
            return Err(HttpResponse::forbidden(
                "this request came through a proxy or tunnel, and standpipe has no \
                 authentication; start it with --token-file, STANDPIPE_TOKEN or --jwks, or else \
                 --no-auth",
            ));
        }
        self.check_host(knock)?;

        let Some(origin) = knock.head.get(knock.buf, Header::Origin) else {
            if is_read(knock) && !health {
                self.check_site(knock)?;
            }
            return self.admit(knock, path, health, now);
        };
        if !self.policy.sites.allows_origin(origin) {
            return Err(not_allowed("Origin", origin, "--allow-origin"));
        }
        let headers = cors::headers(origin);
        match cors::preflight(knock).map_or_else(|| self.admit(knock, path, health, now), Err) {
            Ok(pass) => Ok(Authorized { headers, ..pass }),
            Err(answer) => {
                Err(HttpResponse { headers: [answer.headers, headers].concat(), ..answer })
            }
        }
    }

    /// Whether the very token that this caller showed is still good: not revoked, not expired.
    pub fn still_admits(&mut self, caller: &Caller) -> bool {
        self.follow_reload();
        match &caller.proof {
            _ if !self.policy.authenticates => matches!(caller.proof, Proof::Nothing),
            Proof::Nothing => false,
            Proof::Token(digest) => self.policy.tokens.get(digest) == Some(caller),
            Proof::Jwt { issuer, expires } => {
                let trusted = self.policy.oauth.as_ref().is_some_and(|own| own.issuer == *issuer);
                trusted && SystemTime::now() < *expires
            }
        }
    }

    /// Forgets every token that was remembered under the old policy.
    fn follow_reload(&mut self) {
        if self.guard.generation() > self.policy.generation {
            *self = Authorizer::new(self.guard.clone());
        }
    }

    /// DNS rebinding needs a browser, and a browser always sends Host.
    fn check_host(&mut self, knock: &RequestInfo) -> Result<(), HttpResponse> {
        if let Some(host) = knock.head.get(knock.buf, Header::Host)
            && knock.loopback
            && host != self.known_host
        {
            if !self.policy.sites.allows_host(host) {
                return Err(not_allowed("Host", host, "--allow-host"));
            }
            host.clone_into(&mut self.known_host);
        }
        Ok(())
    }

    /// A page's image, frame or link makes a GET with no Origin, which would open a session or run
    /// an envelope's child. Where a token is needed, the page has none.
    fn check_site(&self, knock: &RequestInfo) -> Result<(), HttpResponse> {
        let Policy { authenticates, no_auth, sites, .. } = &*self.policy;
        let is_foreign = |(name, value): (&str, &[u8])| {
            name.eq_ignore_ascii_case("sec-fetch-site") && value == b"cross-site"
        };
        let is_open = *authenticates || *no_auth || sites.any_origin;
        if is_open || !knock.head.headers(knock.buf).any(is_foreign) {
            return Ok(());
        }
        Err(HttpResponse::forbidden(
            "a page on another site made this request and sent no Origin; open the address \
             directly, or call it with CORS from an allowed origin (--allow-origin)",
        ))
    }

    fn admit<'a>(
        &mut self,
        knock: &RequestInfo<'a>,
        path: &'a str,
        health: bool,
        now: Instant,
    ) -> Result<Authorized<'a>, HttpResponse> {
        let (token_prefix, path) =
            if self.policy.token_in_path { path::split_token(path) } else { ("", path) };
        let (caller, credential) = if health {
            (self.anonymous.clone(), None)
        } else if !self.policy.authenticates {
            self.charge(knock, None, now)?;
            (self.anonymous.clone(), None)
        } else if let Some(route) = path.strip_prefix(oauth::METADATA).filter(|_| is_read(knock)) {
            let found = self.policy.oauth.as_ref().and_then(|own| own.metadata(knock, route));
            let missing = || Fault::new(Reason::NotFound, "no OAuth metadata is here (--jwks)");
            return Err(found.unwrap_or_else(|| HttpResponse::refusal(missing())));
        } else {
            let known = self.identify(knock, token_prefix, path);
            self.charge(knock, known.as_ref().ok().map(|(caller, _)| &**caller), now)?;
            known.map_err(|denial| {
                denial.answer(self.policy.oauth.as_ref().map(|own| own.challenge(knock, path)))
            })?
        };
        Ok(Authorized { caller, path, token_prefix, headers: Vec::new(), credential })
    }

    /// The caller, and the header that proved it.
    fn identify(
        &mut self,
        knock: &RequestInfo,
        token_prefix: &str,
        path: &str,
    ) -> Result<(Arc<Caller>, Option<&'static str>), Denial> {
        if !token_prefix.is_empty() {
            let holder = self.holder(&path::token(token_prefix));
            return Ok((holder.map_err(|_| Denial::WRONG)?, None));
        }
        // Either header may be meant for a child, so one that fails does not decide alone.
        let mut denial = Denial::Missing;
        if let Some(token) = knock.head.get(knock.buf, Header::Authorization).and_then(bearer) {
            let found = match (self.holder(token), &self.policy.oauth) {
                (Ok(caller), _) => Ok(caller),
                (Err(digest), Some(resource)) => {
                    self.verified.caller(resource, token, digest, path::split_server(path).0)
                }
                (Err(_), None) => Err(Denial::WRONG),
            };
            match found {
                Ok(caller) => return Ok((caller, Some("authorization"))),
                Err(cause) => denial = cause,
            }
        }
        let Some(token) = knock.head.get(knock.buf, Header::ApiKey) else { return Err(denial) };
        match (self.holder(token).ok(), denial) {
            (Some(caller), _) => Ok((caller, Some("x-api-key"))),
            (None, Denial::Missing) => Err(Denial::WRONG),
            (None, _) => Err(denial),
        }
    }

    /// Who holds this fixed token, or else its digest.
    #[inline]
    fn holder(&mut self, token: &[u8]) -> Result<Arc<Caller>, Digest> {
        self.recent.get(token).cloned().map_or_else(|| self.holder_by_digest(token), Ok)
    }

    #[inline(never)]
    fn holder_by_digest(&mut self, token: &[u8]) -> Result<Arc<Caller>, Digest> {
        let digest = tokens::digest(token);
        let known = self.policy.tokens.get(&digest).ok_or(digest)?;
        let caller = self.holders.entry(digest).or_insert_with(|| Arc::new(known.clone()));
        self.recent.insert(token, caller);
        Ok(caller.clone())
    }

    /// Counts the request against its caller or, with none, against its address.
    fn charge(
        &self,
        knock: &RequestInfo,
        caller: Option<&Caller>,
        now: Instant,
    ) -> Result<(), HttpResponse> {
        let Some(limiter) = &self.policy.limiter else { return Ok(()) };
        let admitted = match caller {
            Some(caller) => limiter.admits(caller.key(), now),
            None => limiter.admits(knock.peer.map(rate::network), now),
        };
        if admitted {
            return Ok(());
        }
        let message = format!("more than {} requests a second (--rate)", limiter.per_second);
        Err(HttpResponse::refusal(Fault::new(Reason::RateLimited, message))
            .header("Retry-After", "1"))
    }
}

fn is_read(knock: &RequestInfo) -> bool {
    matches!(knock.head.verb, Verb::Get | Verb::Head)
}

fn bearer(value: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = value.split_at_checked("Bearer ".len())?;
    (scheme == b"Bearer " || scheme.eq_ignore_ascii_case(b"Bearer ")).then(|| token.trim_ascii())
}

fn not_allowed(header: &str, value: &[u8], flag: &str) -> HttpResponse {
    let shown = value[..value.len().min(256)].escape_ascii();
    HttpResponse::forbidden(format!("{header} \"{shown}\" is not allowed ({flag})"))
}
