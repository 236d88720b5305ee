//! The responses of the gateway's own routes.

use std::sync::Arc;

use super::refusals::refusal;
use super::request::Request;
use super::routes::Route;
use crate::access::{Caller, HttpResponse};
use crate::mcp::{Fault, Reason};
use crate::observe::Report;
use crate::route::{self, Plan};

/// `/metrics` or `/status`, as one caller may see it.
pub struct Page {
    route: Route,
    caller: Arc<Caller>,
}

impl Page {
    pub fn new(request: &Request) -> Page {
        Page { route: request.route, caller: request.identity.caller.clone() }
    }

    pub fn shows_memory(&self) -> bool {
        self.route != Route::Metrics
    }

    pub fn render(&self, plan: &Plan, mut report: Report) -> HttpResponse {
        let visible = |slug: &str| {
            slug.is_empty() || plan.named(slug).is_some_and(|backend| backend.admits(&self.caller))
        };
        report.servers.retain(|slug, _| visible(slug));
        match self.route {
            Route::Metrics => page("text/plain; version=0.0.4; charset=utf-8", report.prometheus()),
            _ => page("application/json", report.status_json(&visible)),
        }
    }
}

/// `/healthz`, `/readyz` or a server's own. Anyone may ask, so it gives no detail.
pub fn readiness(plan: &Plan, request: &Request, draining: bool) -> HttpResponse {
    let backend = plan.backend(request.endpoint);
    let ready = backend.map_or_else(|| plan.is_ready(), |backend| backend.is_ready());
    if request.route == Route::Healthz || (ready && !draining) {
        return page("text/plain", "ok\n".into());
    }
    let cause = match request.endpoint.is_merged() {
        true => "a server is starting, or a required one has no child; see /status",
        false => "the server has no ready child; see /status",
    };
    let fault = if draining { route::draining() } else { Fault::new(Reason::Unavailable, cause) };
    // This answers the request, so it is not counted as a refusal.
    HttpResponse { reason: Reason::Ok, ..refusal(fault.status(503), None) }
}

fn page(content_type: &str, body: String) -> HttpResponse {
    let response = HttpResponse { body: body.into_bytes(), ..HttpResponse::empty(200) };
    response.header("Content-Type", content_type).header("Cache-Control", "no-store")
}
