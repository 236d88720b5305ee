//! Callers that share a gateway do not notice each other, whatever one of them does.

#[path = "../support/mod.rs"]
mod support;

mod caller_mode;
mod connections;
mod frontend;
mod ownership;
mod pipes;
mod processes;
mod reload;
mod shares;
mod stdio;

use support::*;

/// The gateway as ann and as bob reach it.
fn callers(gateway: &Endpoint) -> (Endpoint, Endpoint) {
    (gateway.bearer(ANN), gateway.bearer(BOB))
}
