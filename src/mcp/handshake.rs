//! What standpipe sends when it is the client. Frames come without their newline.

use super::rewrite::Changes;
use super::{Capabilities, Method, Revision, TASKS_EXTENSION};
use crate::wire::Raw;

/// standpipe as an `Implementation`.
pub(super) const IDENTITY: &str =
    concat!(r#"{"name":"standpipe","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// The probe that tells a server's era.
pub fn discover(id: u64) -> Vec<u8> {
    let meta = modern_meta(Raw(&initialize_params(Revision::NEWEST_LEGACY, Capabilities::NONE)));
    request(id, Method::Discover, &[br#"{"_meta":{"#, &meta[..], b"}}"].concat())
}

pub fn initialize(id: u64, params: &[u8]) -> Vec<u8> {
    request(id, Method::Initialize, params)
}

pub fn initialize_params(revision: Revision, abilities: Capabilities) -> Vec<u8> {
    let capabilities = abilities.to_json();
    format!(r#"{{"protocolVersion":"{revision}","capabilities":{capabilities},"clientInfo":{IDENTITY}}}"#)
        .into_bytes()
}

/// What a legacy client said once, as the members (no braces) that a modern server wants in the
/// `_meta` of every request. Tasks are left out, as the two eras' do not translate.
pub fn modern_meta(initialize_params: Raw) -> Vec<u8> {
    let object = |key| initialize_params.get(key).filter(|value| value.is_object());
    let mut capabilities = Changes::to(object("capabilities").unwrap_or(Raw(b"{}")));
    capabilities.cut(&["tasks"]);
    capabilities.cut_within("extensions", TASKS_EXTENSION);
    capabilities
        .change("roots", |roots| roots.is_object().then(|| roots.edit(&[("listChanged", None)])));

    let mut meta = format!(
        r#""io.modelcontextprotocol/protocolVersion":"{}","io.modelcontextprotocol/clientCapabilities":"#,
        Revision::MODERN
    )
    .into_bytes();
    meta.append(&mut capabilities.into_vec());
    // It is optional, and a modern server would refuse every request for a malformed one.
    let is_whole = |info: &Raw| {
        ["name", "version"].iter().all(|key| info.get(key).is_some_and(Raw::is_string))
    };
    if let Some(info) = object("clientInfo").filter(is_whole) {
        meta.extend_from_slice(br#","io.modelcontextprotocol/clientInfo":"#);
        meta.extend_from_slice(info.0);
    }
    meta
}

/// The newest revision in a peer's list that standpipe knows.
pub fn pick(supported: Raw) -> Option<Revision> {
    supported.elements().filter_map(|revision| Revision::parse(&revision.unquoted()?)).max()
}

fn request(id: u64, method: Method, params: &[u8]) -> Vec<u8> {
    let head = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":"#);
    [head.as_bytes(), params, b"}"].concat()
}
