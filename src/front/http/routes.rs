//! Which route and server a path names.

use std::sync::Arc;

use super::refusals::plain_refusal;
use crate::access::{HttpResponse, OAuthEndpoint, split_server};
use crate::mcp::{Fault, Reason, Transport};
use crate::route::{Backend, Plan};
use crate::wire::http::Verb;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Mcp,
    Sse,
    Messages,
    Envelope,
    Healthz,
    Readyz,
    Metrics,
    Status,
    OAuth(OAuthEndpoint),
}

pub struct Location<'a> {
    pub route: Route,
    /// `None` for the merged endpoint, and for the gateway's own routes.
    pub backend: Option<&'a Arc<Backend>>,
    /// `/servers/NAME`, or nothing.
    pub base: &'a str,
}

impl Route {
    /// Whether a load balancer or an init system asks it, to learn if standpipe is well.
    pub fn is_health(self) -> bool {
        matches!(self, Route::Healthz | Route::Readyz)
    }

    /// Whether it needs no token. Its connection then stays a stranger's, and takes no caller's place.
    pub fn is_open(self) -> bool {
        self.is_health() || matches!(self, Route::OAuth(_))
    }

    /// The Allow header, if `verb` is not in it.
    fn excludes(self, verb: Verb, has_session: bool) -> Option<&'static str> {
        let (allowed, allow) = match self {
            Route::Envelope => return None,
            Route::Mcp if has_session => {
                (matches!(verb, Verb::Post | Verb::Get | Verb::Delete), "POST, GET, DELETE")
            }
            Route::Mcp | Route::Messages => (verb == Verb::Post, "POST"),
            Route::Sse => (verb == Verb::Get, "GET"),
            _ => (matches!(verb, Verb::Get | Verb::Head), "GET, HEAD"),
        };
        (!allowed).then_some(allow)
    }
}

pub fn resolve<'a>(
    plan: &'a Plan,
    verb: Verb,
    path: &'a str,
    has_session: bool,
) -> Result<Location<'a>, HttpResponse> {
    let location = locate(plan, path)
        .map_err(|cause| HttpResponse::refusal(Fault::new(Reason::NotFound, cause)))?;
    let Some(allow) = location.route.excludes(verb, has_session) else { return Ok(location) };
    let hint = match location.route {
        Route::Mcp if !has_session => {
            "; GET and DELETE need an Mcp-Session-Id, and the sse transport is at /sse"
        }
        Route::Sse => "; Streamable HTTP is at /mcp",
        _ => "",
    };
    let fault = Fault::new(Reason::InvalidRequest, format!("this route takes {allow}{hint}"));
    let response = match location.route {
        // To the C# SDK, any JSON-RPC error means Streamable HTTP, and it would not go on to GET.
        Route::Sse => plain_refusal(fault.status(405)),
        _ => HttpResponse::refusal(fault.status(405)),
    };
    Err(response.header("Allow", allow))
}

/// The error never quotes the path, which may hold a token.
fn locate<'a>(plan: &'a Plan, path: &'a str) -> Result<Location<'a>, &'static str> {
    let (base, rest) = split_server(path);
    let lone = plan.lone();
    let own = |route| Ok(Location { route, backend: None, base });
    let (backend, base) = match (base, rest) {
        ("", "/healthz") => return own(Route::Healthz),
        ("", "/readyz") => return own(Route::Readyz),
        ("", "/metrics") => return own(Route::Metrics),
        ("", "/status") => return own(Route::Status),
        ("", _) => (lone, ""),
        _ if rest != "/readyz" && lone.is_some_and(|lone| lone.spec.envelope) => (lone, ""),
        _ => (Some(plan.named(&base["/servers/".len()..]).ok_or("there is no such server")?), base),
    };
    let offers = |transport| plan.config.transports.contains(&transport);
    let route = match rest {
        "/readyz" => Route::Readyz,
        _ if backend.is_some_and(|backend| backend.spec.envelope) => Route::Envelope,
        "/mcp" if offers(Transport::Http) || offers(Transport::HttpStateless) => Route::Mcp,
        "/sse" if offers(Transport::Sse) => Route::Sse,
        "/messages" if offers(Transport::Sse) => Route::Messages,
        "/mcp" | "/sse" | "/messages" => return Err("this transport is not served (transports)"),
        _ => return Err("there is no such route; MCP is served at /mcp and /sse"),
    };
    Ok(Location { route, backend, base })
}
