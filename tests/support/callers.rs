//! Two callers, each with a token.

use super::*;

pub const ANN: &str = "ann-6f1d0c9a7b3e5d24";
pub const BOB: &str = "bob-90c2e4a1f7d8b653";

/// A sandbox whose file `tokens` knows ann and bob.
pub fn with_tokens() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
    sandbox
}

/// One child behind those tokens.
pub fn guarded(flags: &[&str], child: &[&str]) -> Gateway {
    with_tokens().serve_child(&[&["--token-file", "tokens"], flags].concat(), child)
}
