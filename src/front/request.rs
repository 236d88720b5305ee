//! A request that its gate has let in: where it goes, whose it is, and what it may carry.

use std::sync::Arc;

use super::routes::{self, Place, Route};
use crate::access::{Authorized, HttpResponse, RequestInfo};
use crate::mcp::{Fault, Reason, Transport};
use crate::route::{Identity, Plan, trim};
use crate::wire::http::{Framing, Head, Header, MAX_HEAD, Verb};
use crate::wire::{self, Field, Fields, Message};

pub struct Request {
    pub head: Head,
    pub route: Route,
    /// The server's slot in the plan, or 0 for none.
    pub slot: usize,
    pub identity: Identity,
    /// The most bytes that its body may have.
    pub limit: usize,
    /// For `Sse`, where its client is to post. For `Envelope`, the head that its child reads.
    pub opening: Vec<u8>,
    sessions: bool,
}

impl Request {
    #[inline]
    pub fn admit(
        plan: &Plan,
        knock: &RequestInfo,
        pass: Authorized,
    ) -> Result<Request, HttpResponse> {
        let RequestInfo { head, buf, .. } = *knock;
        let sessions = plan.config.transports.contains(&Transport::Http);
        let has_session = sessions && head.get(buf, Header::SessionId).is_some();
        let place = routes::resolve(plan, head.verb, pass.path, has_session)?;
        let credentials =
            if plan.credential_headers.is_empty() { None } else { credentials(plan, knock, &pass) };
        let opening = match (place.route, place.served) {
            (Route::Sse, _) => messages_path(plan, &pass, &place).into_bytes(),
            (Route::Envelope, Some(served)) => {
                let rest = &pass.path[place.base.len()..];
                super::opening::opening(plan, &served.spec, knock, &pass, rest)
                    .map_err(HttpResponse::refusal)?
            }
            _ => Vec::new(),
        };
        let identity = Identity { caller: pass.caller, credentials };
        if let Some(served) = place.served.filter(|_| !place.route.is_health()) {
            if !served.admits(&identity.caller) {
                return Err(HttpResponse::forbidden(
                    "this server is closed to the caller (allow-callers)",
                ));
            }
            if let Err(header) = served.tenant(&identity) {
                return Err(HttpResponse::forbidden(format!(
                    "this server needs the header {header}, apart from standpipe's own token (env-from-header)"
                )));
            }
        }
        let limit = match place.route {
            Route::Envelope => usize::MAX,
            _ if head.verb != Verb::Post => MAX_HEAD,
            _ if head
                .get(buf, Header::ContentEncoding)
                .is_some_and(|coding| !coding.eq_ignore_ascii_case(b"identity")) =>
            {
                let fault =
                    Fault::new(Reason::InvalidRequest, "send the body with no Content-Encoding");
                return Err(HttpResponse::refusal(fault.status(415)));
            }
            _ => place.served.map_or(plan.config.max_message, |served| served.spec.max_message),
        };
        if matches!(head.framing, Framing::Length(length) if length > limit as u64) {
            return Err(HttpResponse::refusal(super::too_large(limit)));
        }
        let slot = place.served.map_or(0, |served| served.slot);
        Ok(Request {
            head: head.clone(),
            route: place.route,
            slot,
            identity,
            limit,
            opening,
            sessions,
        })
    }

    /// The session that it names, which has not been checked.
    #[inline]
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

    /// The `Mcp-Param-*` headers, by lower-case name.
    pub fn param_headers(&self, buf: &[u8]) -> Vec<(String, Vec<u8>)> {
        let all = self.head.headers(buf).map(|(name, value)| (name.to_ascii_lowercase(), value));
        all.filter(|(name, _)| name.starts_with("mcp-param-"))
            .map(|(name, value)| (name, value.to_vec()))
            .collect()
    }
}

/// The values of the headers that `env-from-header` names. A header given twice has none.
fn credentials(
    plan: &Plan,
    knock: &RequestInfo,
    pass: &Authorized,
) -> Option<Arc<[(String, String)]>> {
    let spent = pass.spent_headers(knock.head, knock.buf);
    let wanted = plan.credential_headers.iter().filter(|name| !spent.contains(&name.as_str()));
    let found = wanted.filter_map(|wanted| {
        let mut sent =
            knock.head.headers(knock.buf).filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let (_, value) =
            sent.next().filter(|(_, value)| !value.is_empty() && sent.next().is_none())?;
        Some((wanted.clone(), str::from_utf8(value).ok()?.to_owned()))
    });
    Some(found.collect::<Arc<[_]>>()).filter(|found| !found.is_empty())
}

/// A path, not a URL: clients refuse an endpoint whose origin is not the one that they came by.
fn messages_path(plan: &Plan, pass: &Authorized, place: &Place) -> String {
    let public = plan.config.access.public_url.as_deref().unwrap_or_default();
    let prefix = public.match_indices('/').nth(2).map_or("", |(at, _)| &public[at..]);
    format!("{prefix}{}{}/messages?sessionId=", pass.token_prefix, place.base)
}

/// Scans a client's body or line in place.
#[inline]
pub fn scan<'a>(bytes: &'a mut [u8], fields: &'a mut Fields) -> Result<Message<'a>, Fault> {
    let mark = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let bytes = trim(&mut bytes[mark..]);
    match wire::scan(bytes, fields) {
        Ok(()) => Ok(Message { bytes, fields }),
        Err(_) if bytes.is_empty() => Err(Fault::new(Reason::InvalidJson, "the body is empty")),
        Err(error) => {
            let reason =
                if error.is_syntax() { Reason::InvalidJson } else { Reason::InvalidRequest };
            Err(Fault::new(reason, error.to_string()))
        }
    }
}

/// The id of a request, if it has one that a refusal can carry.
pub fn own_id(message: Message<'_>) -> Option<&[u8]> {
    let id = message.get(Field::Id).filter(|id| id.is_string() || id.is_number());
    id.filter(|_| message.span(Field::Method).is_some()).map(|id| id.0)
}
