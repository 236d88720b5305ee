//! The responses of the gateway's own routes.

use std::sync::Arc;

use super::Route;
use crate::access::{Caller, HttpResponse};
use crate::mcp::{Fault, Reason};
use crate::observe::Report;
use crate::route::Plan;

/// `/metrics` or `/status`, as one caller may see it.
pub struct Page {
    pub route: Route,
    pub caller: Arc<Caller>,
}

impl Page {
    pub fn render(&self, plan: &Plan, mut report: Report) -> HttpResponse {
        let visible = |slug: &str| {
            slug.is_empty() || plan.named(slug).is_some_and(|served| served.admits(&self.caller))
        };
        report.servers.retain(|slug, _| visible(slug));
        match self.route {
            Route::Metrics => page("text/plain; version=0.0.4; charset=utf-8", report.prometheus()),
            _ => page("application/json", report.status_json(&visible)),
        }
    }
}

/// `/healthz`, `/readyz` or a server's own. Anyone may ask, so it gives no detail.
pub fn readiness(plan: &Plan, route: Route, slot: usize, draining: bool) -> HttpResponse {
    let ready = plan.at(slot).map_or_else(|| plan.readiness().is_ok(), |served| served.is_ready());
    if route == Route::Healthz || (ready && !draining) {
        return page("text/plain", "ok\n".into());
    }
    let fault = match (draining, slot) {
        (true, _) => Fault::new(Reason::Draining, "standpipe is stopping"),
        (_, 0) => Fault::new(
            Reason::Unavailable,
            "a server is starting, or a required one has no child; see /status",
        ),
        _ => Fault::new(Reason::Unavailable, "the server has no ready child; see /status"),
    };
    // Not being ready is the answer to the question, not a refusal of it.
    HttpResponse { reason: Reason::Ok, ..super::refusal(fault.status(503), None) }
}

fn page(content_type: &str, body: String) -> HttpResponse {
    let answer = HttpResponse { body: body.into_bytes(), ..HttpResponse::empty(200) };
    answer.header("Content-Type", content_type).header("Cache-Control", "no-store")
}
