//! The routes that say whether the gateway is alive, and whether it is ready.

use super::gateway::Gateway;
use super::http::{Request, Route, page, refusal};
use crate::access::HttpResponse;
use crate::mcp::{Fault, Reason};
use crate::route;

/// `/healthz`, `/readyz` or a server's own. Anyone may ask, so it gives no detail.
pub fn readiness(gateway: &Gateway, request: &Request) -> HttpResponse {
    let (plan, draining) = (gateway.router.plan(), gateway.draining);
    let unaudited = gateway.io.audit_log().and_then(|log| log.check(gateway.now).err());
    let backend = plan.backend(request.endpoint);
    let ready = backend.map_or_else(|| plan.is_ready(), |backend| backend.is_ready());
    if request.route == Route::Healthz || (ready && !draining && unaudited.is_none()) {
        return page("text/plain", "ok\n".into());
    }
    let cause = match request.endpoint.is_merged() {
        true => "a server is starting, or a required one has no child; see /status",
        false => "the server has no ready child; see /status",
    };
    let fault = draining.then(route::draining).or(unaudited);
    let fault = fault.unwrap_or_else(|| Fault::new(Reason::Unavailable, cause));
    // This answers the request, so it is not counted as a refusal.
    HttpResponse { reason: Reason::Ok, ..refusal(fault.status(503), None) }
}
