//! Builds the handshake that standpipe sends when it is the client. No frame ends in a newline.

use super::capabilities::TASKS_EXTENSION;
use super::jsonrpc::request;
use super::rewrite::ObjectEdit;
use super::{Capabilities, Method, Revision};
use crate::wire::Raw;

/// standpipe's name and version, as the protocol's `Implementation` object.
pub(super) const IDENTITY: &str =
    concat!(r#"{"name":"standpipe","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// The `server/discover` request, whose reply shows which era a server speaks.
pub fn discover(id: u64) -> Vec<u8> {
    let meta = modern_meta(Raw(&initialize_params(Revision::NEWEST_LEGACY, Capabilities::NONE)));
    request(id, Method::Discover, &[br#"{"_meta":{"#, &meta[..], b"}}"].concat())
}

pub fn initialize(id: u64, params: &[u8]) -> Vec<u8> {
    request(id, Method::Initialize, params)
}

pub fn initialize_params(revision: Revision, capabilities: Capabilities) -> Vec<u8> {
    let capabilities = capabilities.to_json();
    format!(r#"{{"protocolVersion":"{revision}","capabilities":{capabilities},"clientInfo":{IDENTITY}}}"#)
        .into_bytes()
}

/// Turns a legacy client's `initialize` params into the members, without braces, that a modern
/// server wants in every request's `_meta`. Tasks are left out, because they differ too much
/// between the eras to translate.
pub fn modern_meta(initialize_params: Raw) -> Vec<u8> {
    let object = |key| initialize_params.get(key).filter(|value| value.is_object());
    let mut capabilities = ObjectEdit::new(object("capabilities").unwrap_or(Raw(b"{}")));
    capabilities.remove(&["tasks"]);
    capabilities.remove_nested("extensions", TASKS_EXTENSION);
    capabilities
        .update("roots", |roots| roots.is_object().then(|| roots.edit(&[("listChanged", None)])));

    let version = format!(r#""io.modelcontextprotocol/protocolVersion":"{}""#, Revision::MODERN);
    let mut meta = version.into_bytes();
    meta.extend_from_slice(br#","io.modelcontextprotocol/clientCapabilities":"#);
    meta.append(&mut capabilities.into_vec());
    // `clientInfo` is optional, and a malformed one would make a modern server refuse every
    // request.
    let is_valid = |info: &Raw| {
        ["name", "version"].iter().all(|key| info.get(key).is_some_and(Raw::is_string))
    };
    if let Some(info) = object("clientInfo").filter(is_valid) {
        meta.extend_from_slice(br#","io.modelcontextprotocol/clientInfo":"#);
        meta.extend_from_slice(info.0);
    }
    meta
}

/// The newest revision in a peer's list that standpipe knows.
pub fn pick(supported: Raw) -> Option<Revision> {
    supported.elements().filter_map(|revision| Revision::of_server(&revision.unquoted()?)).max()
}
