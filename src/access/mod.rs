//! Who may call. One shared [`Guard`] holds the policy, and each loop asks its own [`Gate`] once
//! a request. A gate does no I/O and waits for nothing, and no message here quotes a secret.

mod answer;
mod caller;
mod cors;
mod gate;
mod guard;
mod jwks;
mod jwt;
mod keyring;
mod oauth;
mod path;
mod rate;
mod recent;
mod seal;
mod sites;
mod tls;
mod tokens;

pub use answer::Answer;
pub use caller::Caller;
pub use gate::{Gate, Knock, Pass};
pub use guard::Guard;
pub use path::split_server;
pub use seal::{Seal, random};

/// A file's bytes, less the byte-order mark that some editors put first.
fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
