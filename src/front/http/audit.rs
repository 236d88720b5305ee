//! Gives the audit log the responses that a front makes itself: refusals and logins. A path can
//! hold a token, so only the names of routes and servers that we know are taken from it.

use std::net::IpAddr;
use std::time::Instant;

use super::request::{Received, Request};
use super::routes::Route;
use crate::access::{HttpResponse, OAuthEndpoint, Outcome, RequestInfo, split_server};
use crate::front::message::{audit_refusal, scan};
use crate::mcp::{Reason, Transport};
use crate::observe::audit::{AuditLog, Entry, Event};
use crate::observe::{ClientName, Record, Requester};
use crate::route::{Plan, Refusal};
use crate::wire::Fields;
use crate::wire::http::Header;

const NAMES: [(Route, &str); 11] = [
    (Route::Mcp, "mcp"),
    (Route::Sse, "sse"),
    (Route::Messages, "messages"),
    (Route::Healthz, "healthz"),
    (Route::Readyz, "readyz"),
    (Route::Metrics, "metrics"),
    (Route::Status, "status"),
    (Route::OAuth(OAuthEndpoint::Authorize), "authorize"),
    (Route::OAuth(OAuthEndpoint::Token), "token"),
    (Route::OAuth(OAuthEndpoint::Register), "register"),
    (Route::OAuth(OAuthEndpoint::Revoke), "revoke"),
];

fn name_of(route: Route) -> Option<&'static str> {
    NAMES.iter().find(|(each, _)| *each == route).map(|(_, name)| *name)
}

fn transport_of(route: Option<Route>) -> Transport {
    match route {
        Some(Route::Sse | Route::Messages) => Transport::Sse,
        _ => Transport::Http,
    }
}

/// What is known of a request whose body has not been read.
#[derive(Default)]
pub struct Unread<'a> {
    address: Option<IpAddr>,
    caller: Option<&'a str>,
    session: Option<&'a [u8]>,
    route: Option<Route>,
    server: &'a str,
}

impl<'a> Unread<'a> {
    /// Not even its head could be read.
    pub fn from_peer(address: Option<IpAddr>) -> Unread<'a> {
        Unread { address, ..Unread::default() }
    }

    /// It was not let in.
    pub fn from_head(info: &RequestInfo<'a>, plan: &'a Plan) -> Unread<'a> {
        let path = info.head.path(info.buf);
        let last = path.trim_end_matches('/').rsplit('/').next();
        let route = NAMES.iter().find(|(_, name)| Some(*name) == last).map(|(route, _)| *route);
        let is_mcp = matches!(route, Some(Route::Mcp | Route::Sse | Route::Messages));
        let backend = match path.find("/servers/").map(|at| split_server(&path[at..]).0) {
            Some(base) => base.strip_prefix("/servers/").and_then(|slug| plan.named(slug)),
            None => plan.lone().filter(|lone| is_mcp || lone.spec.envelope),
        };
        Unread {
            session: info.head.get(info.buf, Header::SessionId),
            route,
            server: backend.map_or("", |backend| &backend.spec.slug),
            ..Unread::from_peer(info.peer)
        }
    }

    pub fn from_request(request: &'a Request, plan: &'a Plan) -> Unread<'a> {
        Unread {
            caller: (!request.route.is_open()).then(|| request.identity.caller.name()),
            route: Some(request.route),
            server: plan.slug(request.endpoint),
            ..Unread::from_peer(request.peer)
        }
    }

    /// Writes a line if the response is a refusal, or grants a login.
    #[cold]
    pub fn write(&self, response: &HttpResponse, log: &AuditLog, now: Instant) {
        let party = response.party.as_deref();
        let (event, status) = match response.reason {
            Reason::Ok if party.is_none() => return,
            Reason::Ok => (Event::Login, None),
            _ => (Event::Refusal, Some(response.status)),
        };
        let caller = party.and_then(|party| party.caller.as_deref()).or(self.caller);
        let name = party.and_then(|party| party.client.clone());
        let client = ClientName { name, version: None };
        let record = Record {
            server: self.server,
            requester: Some(&Requester::new(caller, self.address, client, self.session)),
            transport: transport_of(self.route),
            outcome: response.reason,
            ..Record::BLANK
        };
        let route = self.route.and_then(name_of);
        log.write(&Entry { route, status, ..Entry::new(event, &record) }, now);
    }
}

/// A transport has refused a whole request. Its body is scanned again, so that no call that is
/// taken pays for keeping what was found.
#[cold]
pub fn write_refused(
    received: Received,
    body: &mut [u8],
    response: &HttpResponse,
    log: &AuditLog,
    plan: &Plan,
    now: Instant,
) {
    let (route, mut fields) = (received.request.route, Fields::default());
    let client = received.client(transport_of(Some(route)));
    let refusal = Refusal {
        route: name_of(route),
        status: Some(response.status),
        bytes: body.len(),
        ..Refusal::new(&client, response.reason)
    };
    audit_refusal(refusal, scan(body, &mut fields).ok(), log, plan, now);
}

/// Has the authorization server's response written when it is made, whether or not its client
/// is still there.
pub fn observe_login(outcome: Outcome, request: &Request, log: &AuditLog) -> Outcome {
    let (log, route) = (log.clone(), Some(request.route));
    let request = Unread { route, ..Unread::from_peer(request.peer) };
    outcome.inspect(move |response| request.write(response, &log, Instant::now()))
}
