//! The one check that every HTTP request passes, in order: exposure, Host, Origin, the open
//! routes, the token, the rate. Once the caches are warm, a request that has no Origin and is
//! authorized allocates nothing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::authenticator::{Authenticator, bearer};
use super::authserver::{self, Endpoint, Issuer, Outcome};
use super::caller::{Caller, Credential};
use super::policy::{AccessPolicy, Snapshot};
use super::request::RequestInfo;
use super::response::HttpResponse;
use super::{cors, path, rate, resource};
use crate::mcp::{Fault, Reason};
use crate::wire::http::{Head, Header, Verb};

/// A request that passed every check.
pub struct Authorized<'a> {
    pub caller: Arc<Caller>,
    /// The path without `/t/TOKEN` and the public URL's prefix.
    pub path: &'a str,
    /// `/t/TOKEN`, or empty. It must never be logged.
    pub token_prefix: &'a str,
    /// CORS lines for the response, each ending in CRLF.
    pub headers: Vec<u8>,
    /// The lower-case name of the header that authenticated the caller.
    pub credential: Option<&'static str>,
    /// The route, if it is the authorization server's. The caller is then anonymous.
    pub oauth: Option<Endpoint>,
}

impl Authorized<'_> {
    /// The lower-case names of the headers that hold the caller's token. No child may see them.
    pub fn token_headers(&self, head: &Head, buf: &[u8]) -> Vec<&'static str> {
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

/// One loop's view of the policy.
pub struct Authorizer {
    shared: Arc<AccessPolicy>,
    policy: Arc<Snapshot>,
    anonymous: Arc<Caller>,
    authenticator: Authenticator,
    /// The last Host that was allowed, which the next request nearly always repeats.
    known_host: Vec<u8>,
}

impl Authorizer {
    pub fn new(shared: Arc<AccessPolicy>) -> Authorizer {
        Authorizer {
            policy: shared.current(),
            shared,
            anonymous: Caller::anonymous(),
            authenticator: Authenticator::default(),
            known_host: b"localhost".to_vec(),
        }
    }

    pub fn check<'a>(
        &mut self,
        request: &RequestInfo<'a>,
        now: Instant,
    ) -> Result<Authorized<'a>, HttpResponse> {
        let mut path = request.head.path(request.buf);
        if !self.policy.prefix.is_empty() {
            path = path::without_prefix(path, &self.policy.prefix);
        }
        let health = is_read(request) && path::is_health(path);
        if request.head.forwarded && !(self.policy.authenticates || self.policy.no_auth || health) {
            return Err(HttpResponse::forbidden(
                "this request came through a proxy or tunnel, and standpipe has no \
                 authentication; start it with --token-file, STANDPIPE_TOKEN or --jwks, or else \
                 --no-auth",
            ));
        }
        self.check_host(request)?;
        if let Some(issuer) = self.policy.issuer.get()
            && let Some(checked) = self.check_oauth_route(issuer, request, path)
        {
            return checked;
        }

        let Some(origin) = request.head.get(request.buf, Header::Origin) else {
            if is_read(request) && !health {
                self.check_site(request)?;
            }
            return self.authenticate(request, path, health, now);
        };
        if !self.policy.sites.allows_origin(origin) {
            return Err(not_allowed("Origin", origin, "--allow-origin"));
        }
        let headers = cors::headers(origin);
        match cors::preflight(request)
            .map_or_else(|| self.authenticate(request, path, health, now), Err)
        {
            Ok(authorized) => Ok(Authorized { headers, ..authorized }),
            Err(response) => {
                Err(HttpResponse { headers: [response.headers, headers].concat(), ..response })
            }
        }
    }

    /// With `--oauth`, the routes by which a client gets a token are open to every origin. The page
    /// checks for itself where its form was posted from.
    fn check_oauth_route<'a>(
        &self,
        issuer: &Issuer,
        request: &RequestInfo,
        path: &'a str,
    ) -> Option<Result<Authorized<'a>, HttpResponse>> {
        let oauth = Endpoint::at(path);
        if oauth.is_none() && !path.starts_with("/.well-known/oauth-") {
            return None;
        }
        let is_page = oauth == Some(Endpoint::Authorize);
        let headers = if is_page { Vec::new() } else { authserver::ANY_ORIGIN.to_vec() };
        let response = match (cors::preflight(request), path.strip_prefix(authserver::METADATA)) {
            (Some(preflight), _) => Some(preflight),
            _ if oauth.is_some() => {
                let (caller, token_prefix, credential) = (self.anonymous.clone(), "", None);
                return Some(Ok(Authorized {
                    caller,
                    path,
                    token_prefix,
                    headers,
                    credential,
                    oauth,
                }));
            }
            _ if !is_read(request) => return None,
            (_, Some(rest)) => ["", &self.policy.prefix]
                .contains(&rest.trim_end_matches('/'))
                .then(|| authserver::metadata(issuer)),
            _ => self
                .policy
                .resource
                .as_ref()?
                .metadata(request, path.strip_prefix(resource::METADATA)?),
        };
        let mut response = response.unwrap_or_else(no_metadata);
        response.headers.extend(headers);
        Some(Err(response))
    }

    /// Answers a whole request that `check` found to be the authorization server's.
    pub fn serve_oauth(
        &self,
        endpoint: Endpoint,
        head: &Head,
        bytes: &[u8],
        now: Instant,
    ) -> Outcome {
        match self.policy.issuer.get() {
            Some(issuer) => endpoint.serve(issuer, head, bytes, now),
            None => Outcome::Now(no_metadata()),
        }
    }

    /// Changes when a grant of `--oauth` ends.
    pub fn revocations(&self) -> u64 {
        self.policy.issuer.get().map_or(0, |issuer| issuer.version())
    }

    /// Whether the token that this caller presented has not been revoked.
    pub fn still_admits(&self, caller: &Caller) -> bool {
        match &caller.credential {
            _ if !self.policy.authenticates => matches!(caller.credential, Credential::None),
            Credential::None => false,
            Credential::Token(digest) => {
                let granted = self.policy.issuer.get().zip(caller.grant.as_ref());
                self.policy.tokens.get(digest) == Some(caller)
                    && !granted.is_some_and(|(issuer, grant)| issuer.has_ended(grant))
            }
            Credential::Jwt { issuer } => {
                self.policy.provider.as_ref().is_some_and(|own| own.resource.issuer == *issuer)
            }
        }
    }

    /// After a reload, takes the new policy and drops every cached token. The loop must have the new
    /// plan by then, or a new token would get in ahead of the rules for it.
    pub fn follow_reload(&mut self) {
        if self.shared.generation() > self.policy.generation {
            *self = Authorizer::new(self.shared.clone());
        }
    }

    /// DNS rebinding needs a browser, and a browser always sends Host.
    fn check_host(&mut self, request: &RequestInfo) -> Result<(), HttpResponse> {
        if let Some(host) = request.head.get(request.buf, Header::Host)
            && request.loopback
            && host != self.known_host
        {
            if !self.policy.sites.allows_host(host) {
                return Err(not_allowed("Host", host, "--allow-host"));
            }
            host.clone_into(&mut self.known_host);
        }
        Ok(())
    }

    /// Refuses a cross-site GET with no Origin, as a page's image, frame or link makes: it could
    /// open a session or run an envelope's child. If tokens are required, it fails for lack of one.
    fn check_site(&self, request: &RequestInfo) -> Result<(), HttpResponse> {
        let Snapshot { authenticates, no_auth, sites, .. } = &*self.policy;
        let is_foreign = |(name, value): (&str, &[u8])| {
            name.eq_ignore_ascii_case("sec-fetch-site") && value == b"cross-site"
        };
        let is_open = *authenticates || *no_auth || sites.any_origin;
        if is_open || !request.head.headers(request.buf).any(is_foreign) {
            return Ok(());
        }
        Err(HttpResponse::forbidden(
            "a page on another site made this request and sent no Origin; open the address \
             directly, or call it with CORS from an allowed origin (--allow-origin)",
        ))
    }

    fn authenticate<'a>(
        &mut self,
        request: &RequestInfo<'a>,
        path: &'a str,
        health: bool,
        now: Instant,
    ) -> Result<Authorized<'a>, HttpResponse> {
        let (token_prefix, path) =
            if self.policy.token_in_path { path::split_token(path) } else { ("", path) };
        let (caller, credential) = if health {
            (self.anonymous.clone(), None)
        } else if !self.policy.authenticates {
            self.check_rate(None, request.peer, 1, now)?;
            (self.anonymous.clone(), None)
        } else if let Some(route) =
            path.strip_prefix(resource::METADATA).filter(|_| is_read(request))
        {
            let found = self.policy.resource.as_ref().and_then(|own| own.metadata(request, route));
            return Err(found.unwrap_or_else(no_metadata));
        } else {
            let known = self.authenticator.identify(&self.policy, request, token_prefix, path);
            let caller = known.as_ref().ok().map(|(caller, _)| &**caller);
            self.check_rate(caller, request.peer, 1, now)?;
            known.map_err(|denial| {
                denial
                    .response(self.policy.resource.as_ref().map(|own| own.challenge(request, path)))
            })?
        };
        Ok(Authorized { caller, path, token_prefix, headers: Vec::new(), credential, oauth: None })
    }

    /// Counts a batch's messages, but for the first, against the rate.
    pub fn check_batch(
        &self,
        caller: &Caller,
        peer: Option<IpAddr>,
        messages: impl Iterator,
        now: Instant,
    ) -> Result<(), HttpResponse> {
        let Some(limiter) = &self.policy.limiter else { return Ok(()) };
        let burst = limiter.per_second;
        let others = messages.skip(1).take(burst as usize).count() as u32;
        if others < burst {
            return self.check_rate(self.policy.authenticates.then_some(caller), peer, others, now);
        }
        let cause = format!(
            "a batch counts as its length, and this one is longer than the {burst} requests that may come at once (--rate)"
        );
        Err(HttpResponse::refusal(Fault::new(Reason::RateLimited, cause)))
    }

    /// Counts requests against their caller's rate limit or, with no caller, their address's.
    fn check_rate(
        &self,
        caller: Option<&Caller>,
        peer: Option<IpAddr>,
        count: u32,
        now: Instant,
    ) -> Result<(), HttpResponse> {
        let Some(limiter) = &self.policy.limiter else { return Ok(()) };
        let admitted = match caller {
            Some(caller) => limiter.admits(caller.key(), count, now),
            None => limiter.admits(peer.map(rate::network), count, now),
        };
        if admitted {
            return Ok(());
        }
        let message = format!("more than {} requests a second (--rate)", limiter.per_second);
        Err(HttpResponse::refusal(Fault::new(Reason::RateLimited, message))
            .header("Retry-After", "1")
            .concerning(caller.map(Caller::name), None))
    }
}

fn no_metadata() -> HttpResponse {
    let cause = "no OAuth metadata is here (--oauth, --jwks)";
    HttpResponse::refusal(Fault::new(Reason::NotFound, cause))
}

fn is_read(request: &RequestInfo) -> bool {
    matches!(request.head.verb, Verb::Get | Verb::Head)
}

fn not_allowed(header: &str, value: &[u8], flag: &str) -> HttpResponse {
    let shown = value[..value.len().min(256)].escape_ascii();
    HttpResponse::forbidden(format!("{header} \"{shown}\" is not allowed ({flag})"))
}
