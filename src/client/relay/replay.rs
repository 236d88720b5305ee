//! What a session has set up that its replacement must be told: the log level and subscriptions.

use std::collections::BTreeMap;

use crate::mcp::{Method, jsonrpc};
use crate::wire::{Field, Message};

const MAX_BYTES: usize = 16 << 20;
/// What keeping a request costs, besides its params.
const ENTRY_COST: usize = 128;

#[derive(Default)]
pub struct Replay {
    /// The params of each request, by its method and URI.
    params: BTreeMap<(Method, Vec<u8>), Vec<u8>>,
    bytes: usize,
}

impl Replay {
    pub fn concerns(method: Method) -> bool {
        matches!(method, Method::SetLevel | Method::Subscribe | Method::Unsubscribe)
    }

    /// Notes a request that has succeeded. Returns false if there is no room for it.
    pub fn record(&mut self, method: Method, request: Message) -> bool {
        let (kind, member, uri) = match method {
            Method::SetLevel => (method, "level", None),
            _ => (Method::Subscribe, "uri", request.get(Field::Uri).and_then(|uri| uri.unquoted())),
        };
        let key = (kind, uri.unwrap_or_default().into_owned());
        let cost = |params: &[u8]| key.1.len() + params.len() + ENTRY_COST;
        self.bytes -= self.params.remove(&key).map_or(0, |old| cost(&old));
        let value = jsonrpc::param(request, member).filter(|_| method != Method::Unsubscribe);
        let Some(params) = value.map(|value| jsonrpc::object(&[(member, value.0)])) else {
            return true;
        };
        let fits = self.bytes + cost(&params) <= MAX_BYTES;
        if fits {
            self.bytes += cost(&params);
            self.params.insert(key, params);
        }
        fits
    }

    pub fn requests(&self) -> impl Iterator<Item = (Method, &[u8])> {
        self.params.iter().map(|((method, _), params)| (*method, &params[..]))
    }
}
