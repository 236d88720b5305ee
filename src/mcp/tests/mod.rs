//! The layer's rules as examples. Expected values are written out from the specification.

mod handshake;
mod lower;
mod mirror;
mod vocabulary;

use serde_json::Value;

fn parsed(json: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(json.as_ref()).expect("valid JSON")
}
