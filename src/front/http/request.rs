//! A request that has been let in: where it goes, whose it is, and how much it may carry.

use std::net::IpAddr;
use std::sync::Arc;

use super::routes::{self, Location, Route};
use crate::access::{Authorized, HttpResponse, MAX_OAUTH_BODY, RequestInfo};
use crate::config::url::Url;
use crate::front::{envelope, message};
use crate::mcp::{Fault, Reason, Transport};
use crate::route::{Client, Credentials, EndpointId, Identity, Plan, Sink};
use crate::wire::http::{Framing, Head, Header, MAX_HEAD, Verb};

/// The header on a request from another process of this gateway. It must not be passed on again.
pub const MARK: &str = "standpipe-forwarded";
/// That header's value on a request that every process is given.
pub const COPY: &str = "copy";

#[derive(Clone)]
pub struct Request {
    pub head: Head,
    pub route: Route,
    /// The merged endpoint, for the gateway's own routes too.
    pub endpoint: EndpointId,
    pub identity: Identity,
    pub peer: Option<IpAddr>,
    /// See [`is_copy`].
    pub is_copy: bool,
    max_body: usize,
    /// What its route writes first, made while the head is at hand. For `Sse`, the path that the
    /// client must post to, less the session's id. For `Envelope`, the head that the child reads.
    pub preamble: Vec<u8>,
    /// Whether `/mcp` has sessions, by `transports`.
    sessions: bool,
}

impl Request {
    pub(super) fn resolve<'a>(
        plan: &Plan,
        info: &RequestInfo,
        authorized: Authorized,
        slot: &'a mut Option<Request>,
    ) -> Result<&'a Request, HttpResponse> {
        let RequestInfo { head, buf, peer, .. } = *info;
        let sessions = plan.config.transports.contains(&Transport::Http);
        let has_session = sessions && head.get(buf, Header::SessionId).is_some();
        let location = match authorized.oauth {
            Some(endpoint) => Location { route: Route::OAuth(endpoint), backend: None, base: "" },
            None => routes::resolve(plan, head.verb, authorized.path, has_session)?,
        };
        let needed = !plan.credential_headers.is_empty();
        let credentials = if needed { credentials(plan, info, &authorized) } else { None };
        let preamble = match (location.route, location.backend) {
            (Route::Sse, _) => messages_path(plan, &authorized, &location).into_bytes(),
            (Route::Envelope, Some(backend)) => {
                let rest = &authorized.path[location.base.len()..];
                envelope::child_head(plan, &backend.spec, info, &authorized, rest)
                    .map_err(HttpResponse::refusal)?
            }
            _ => Vec::new(),
        };
        let identity = Identity { caller: authorized.caller, credentials };
        if let Some(backend) = location.backend.filter(|_| !location.route.is_health()) {
            if !backend.admits(&identity.caller) {
                let cause = "this server is closed to the caller (allow-callers)";
                return Err(HttpResponse::forbidden(cause));
            }
            if let Some(header) = backend.missing_header(&identity.credentials) {
                return Err(HttpResponse::forbidden(format!(
                    "this server needs the header {header}, apart from standpipe's own token (env-from-header)"
                )));
            }
        }
        let endpoint = location.backend.map_or(EndpointId::MERGED, |backend| backend.endpoint);
        let coding = head.get(buf, Header::ContentEncoding);
        let limit = match location.route {
            Route::Envelope => usize::MAX,
            Route::OAuth(_) => MAX_OAUTH_BODY,
            _ if head.verb != Verb::Post => MAX_HEAD,
            _ if coding.is_some_and(|coding| !coding.eq_ignore_ascii_case(b"identity")) => {
                let cause = "send the body with no Content-Encoding";
                let fault = Fault::new(Reason::InvalidRequest, cause).status(415);
                return Err(HttpResponse::refusal(fault));
            }
            _ => plan.max_message(endpoint),
        };
        if matches!(head.framing, Framing::Length(length) if length > limit as u64) {
            return Err(HttpResponse::refusal(too_large(location.route, limit)));
        }
        let (route, is_copy) = (location.route, is_copy(info));
        *slot = None;
        Ok(slot.get_or_insert_with(|| Request {
            head: head.clone(),
            route,
            endpoint,
            identity,
            peer,
            is_copy,
            max_body: limit,
            preamble,
            sessions,
        }))
    }

    pub fn max_body(&self) -> usize {
        self.max_body
    }

    /// Refuses a chunked body once it is known to have `length` bytes, if that is too many.
    pub fn check_length(&self, length: u64) -> Result<(), Fault> {
        if length > self.max_body as u64 {
            Err(too_large(self.route, self.max_body))
        } else {
            Ok(())
        }
    }

    /// The session that it names, which has not been checked.
    pub fn session<'b>(&self, buf: &'b [u8]) -> Option<&'b [u8]> {
        match self.route {
            Route::Mcp if self.sessions => self.head.get(buf, Header::SessionId),
            Route::Messages => {
                let mut pairs = self.head.query(buf).split('&');
                pairs.find_map(|pair| pair.strip_prefix("sessionId=")).map(str::as_bytes)
            }
            _ => None,
        }
    }
}

/// A whole request, as its transport is given it.
#[derive(Clone, Copy)]
pub struct Received<'a> {
    pub request: &'a Request,
    pub head: &'a [u8],
    pub sink: Sink,
}

impl<'a> Received<'a> {
    /// Its sender, as the router is told of them.
    pub fn client(self, transport: Transport) -> Client<'a> {
        let Received { request: Request { endpoint, identity, .. }, head, sink } = self;
        let (endpoint, session) = (*endpoint, self.request.session(head));
        let (address, headers, head) = (self.request.peer, None, Some((&self.request.head, head)));
        Client {
            endpoint,
            transport,
            identity,
            address,
            session,
            sink,
            streams: true,
            headers,
            head,
        }
    }
}

/// Whether another process has the client, and has sent this to all. That one audits a refusal.
#[inline]
pub(super) fn is_copy(info: &RequestInfo) -> bool {
    info.from_sibling && info.head.headers(info.buf).any(|it| it == (MARK, COPY.as_bytes()))
}

fn too_large(route: Route, limit: usize) -> Fault {
    match route {
        Route::OAuth(_) => {
            Fault::new(Reason::TooLarge, format!("the body is longer than {limit} bytes"))
        }
        _ => message::too_large(limit),
    }
}

/// The values of the headers that `env-from-header` names. A header given twice has none.
fn credentials(plan: &Plan, info: &RequestInfo, authorized: &Authorized) -> Credentials {
    let own = authorized.token_headers(info.head, info.buf);
    let wanted = plan.credential_headers.iter().filter(|name| !own.contains(&name.as_str()));
    let found = wanted.filter_map(|wanted| {
        let mut sent =
            info.head.headers(info.buf).filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let (_, value) =
            sent.next().filter(|(_, value)| !value.is_empty() && sent.next().is_none())?;
        Some((wanted.clone(), str::from_utf8(value).ok()?.to_owned()))
    });
    Some(found.collect::<Arc<[_]>>()).filter(|found| !found.is_empty())
}

/// A path, not a URL: clients refuse an endpoint whose origin is not the one that they came by.
fn messages_path(plan: &Plan, authorized: &Authorized, location: &Location) -> String {
    let public = plan.config.access.public_url.as_deref().and_then(|url| Url::parse(url).ok());
    let prefix = public.as_ref().map_or("", |url| url.split_at_path().1);
    format!("{prefix}{}{}/messages?sessionId=", authorized.token_prefix, location.base)
}
