//! The client transports. Each turns its requests into `route` events, and says how what comes back
//! is written. Nothing here does I/O: `reactor` brings the bytes, and takes them away.

pub mod envelope;
mod gateway;
pub mod http;
mod message;
pub mod share;
mod sse;
pub mod stdio;
mod streamable;

pub use gateway::{ClientIo, Gateway};
pub use message::scan;

use crate::access::{HttpResponse, Outcome};
use crate::route::Sink;
use http::{Admission, Page, Received, Request, Route};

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
        Route::Messages => Some(sse::post(gateway, admission, received, body)),
        Route::Metrics | Route::Status => {
            if let Some(exchange) = gateway.io.exchange(sink) {
                exchange.survives_half_close = true;
            }
            return Handled::Stats(Page::new(request));
        }
        Route::OAuth(endpoint) => {
            return Handled::OAuth(
                admission.serve_oauth(endpoint, request, bytes, gateway.now).into(),
            );
        }
        Route::Healthz | Route::Readyz | Route::Envelope => {
            Some(http::readiness(gateway.router.plan(), request, gateway.draining))
        }
    };
    response.map_or(Handled::Pending, Handled::Respond)
}
