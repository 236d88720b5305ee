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

const ANN: &str = "ann-6f1d0c9a7b3e5d24";
const BOB: &str = "bob-90c2e4a1f7d8b653";

/// A sandbox whose file `tokens` knows ann and bob.
fn with_tokens() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
    sandbox
}

/// One child behind those tokens.
fn guarded(flags: &[&str], child: &[&str]) -> Gateway {
    with_tokens().serve_child(&[&["--token-file", "tokens"], flags].concat(), child)
}

/// The gateway as ann and as bob reach it.
fn callers(gateway: &Endpoint) -> (Endpoint, Endpoint) {
    (gateway.bearer(ANN), gateway.bearer(BOB))
}
