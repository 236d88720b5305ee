//! Who may call. One shared [`AccessPolicy`] holds the policy, and each loop asks its own [`Authorizer`] once
//! a request. A gate does no I/O and waits for nothing, and no message here quotes a secret.

mod authorizer;
mod caller;
mod cors;
mod jwks;
mod jwt;
mod keyring;
mod oauth;
mod path;
mod policy;
mod rate;
mod recent;
mod response;
mod signer;
mod sites;
mod tls;
mod tokens;

pub use authorizer::{Authorized, Authorizer, RequestInfo};
pub use caller::Caller;
pub use path::split_server;
pub use policy::AccessPolicy;
pub use response::HttpResponse;
pub use signer::{Signer, random};

/// A file's bytes, less the byte-order mark that some editors put first.
fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
