//! The client transports. Each turns its requests into `route` events, and says how what comes back
//! is written. Nothing here does I/O: `reactor` brings the bytes, and takes them away.

pub mod envelope;
mod forwarding;
mod gateway;
mod health;
pub mod http;
mod message;
pub mod share;
mod sse;
pub mod stdio;
mod streamable;

pub use gateway::{ClientIo, Forwarded, Gateway, Waiter};
pub use message::scan;

use crate::access::{HttpResponse, OAuthEndpoint, Outcome};
use crate::mcp::Reason;
use crate::observe::audit::UNWRITABLE;
use crate::route::Sink;
use http::{Admission, Page, Received, Request, Route, audit};

/// What an HTTP request leads to.
pub enum Handled {
    Respond(HttpResponse),
    /// The response comes through the request's exchange, or has already come.
    Pending,
    /// The page must be rendered from a report of every loop.
    Stats(Page),
    OAuth(Box<Outcome>),
}

/// Gives a whole HTTP request to its transport. An envelope's is streamed, and never comes here.
pub fn serve(
    gateway: &mut Gateway,
    admission: &Admission,
    sink: Sink,
    request: &Request,
    bytes: &mut [u8],
) -> Handled {
    let (head, body) = bytes.split_at_mut(request.head.len);
    let received = Received { request, head, sink };
    let response = match request.route {
        Route::Mcp => streamable::serve(gateway, admission, received, body),
        Route::Sse => sse::open(gateway, received),
        Route::Messages => sse::post(gateway, admission, received, body),
        Route::Metrics | Route::Status => {
            if let Some(exchange) = gateway.io.exchange(sink) {
                exchange.survives_half_close = true;
            }
            return Handled::Stats(Page::new(request));
        }
        Route::OAuth(endpoint) => {
            return Handled::OAuth(
                serve_oauth(gateway, admission, endpoint, request, bytes).into(),
            );
        }
        Route::Healthz | Route::Readyz | Route::Envelope => {
            Some(health::readiness(gateway, request))
        }
    };
    let Some(response) = response else { return Handled::Pending };
    if response.reason != Reason::Ok
        && !request.is_copy
        && let Some(log) = gateway.io.audit_log()
    {
        audit::write_refused(received, body, &response, log, gateway.router.plan(), gateway.now);
    }
    Handled::Respond(response)
}

fn serve_oauth(
    gateway: &Gateway,
    admission: &Admission,
    endpoint: OAuthEndpoint,
    request: &Request,
    bytes: &[u8],
) -> Outcome {
    let serve = || admission.serve_oauth(endpoint, request, bytes, gateway.now);
    let Some(log) = gateway.io.audit_log() else { return serve() };
    // A token can be revoked even while nobody can log in.
    let is_refused = endpoint != OAuthEndpoint::Revoke && log.check(gateway.now).is_err();
    let outcome = if is_refused { Outcome::unavailable(UNWRITABLE) } else { serve() };
    audit::observe_login(outcome, request, log)
}
