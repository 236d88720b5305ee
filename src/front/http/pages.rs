//! The pages that are made from a report of every loop.

use std::sync::Arc;

use super::request::Request;
use super::routes::Route;
use crate::access::{Caller, HttpResponse, View};
use crate::observe::Report;
use crate::route::Plan;

/// `/metrics` or `/status`, as one caller may see it.
pub struct Page {
    route: Route,
    caller: Arc<Caller>,
}

impl Page {
    pub fn new(request: &Request) -> Page {
        Page { route: request.route, caller: request.identity.caller.clone() }
    }

    pub fn render(&self, plan: &Plan, mut report: Report) -> HttpResponse {
        let visible = |slug: &str| {
            slug.is_empty() || plan.named(slug).is_some_and(|backend| backend.admits(&self.caller))
        };
        report.servers.retain(|slug, _| visible(slug));
        for backend in &plan.backends {
            if let Some(row) = report.servers.get_mut(&backend.spec.slug) {
                let (spec, listed) = (&backend.spec, &backend.listed_tools);
                let view = View::of(spec, &self.caller);
                row.calls.tools.hide(|tool| view.permits(spec, tool, listed.is_read_only(tool)));
            }
        }
        match self.route {
            Route::Metrics => page("text/plain; version=0.0.4; charset=utf-8", report.prometheus()),
            _ => page("application/json", report.status_json(&visible)),
        }
    }
}

pub fn page(content_type: &str, body: String) -> HttpResponse {
    let response = HttpResponse { body: body.into_bytes(), ..HttpResponse::empty(200) };
    response.header("Content-Type", content_type).header("Cache-Control", "no-store")
}
