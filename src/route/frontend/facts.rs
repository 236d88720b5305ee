//! Who made a call, which only its observers need to know.
//! Nothing here runs unless `Config::observes_calls`.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::input::Client;
use super::sessions::{KnownRequester, Session};
use crate::mcp::{Method, jsonrpc};
use crate::observe::{ClientName, Requester};
use crate::route::Map;
use crate::wire::{Field, Message, Raw};

/// How many clients with no session a loop remembers.
const MAX_SESSIONLESS: usize = 1024;

/// The requesters that have no session to keep them.
#[derive(Default)]
pub struct Requesters(Map<u64, KnownRequester>);

impl Requesters {
    /// Who sent `request`. It is made anew only if the last one no longer describes them.
    pub fn of(
        &mut self,
        client: &Client,
        request: Message,
        method: Method,
        session: Option<&mut Session>,
    ) -> Arc<Requester> {
        let (caller, address) = (client.identity.caller.name(), client.address);
        let info = client_info(request, method);
        let said = info.map(|info| FixedState::default().hash_one(info.0));
        let (known, session_id) = match session {
            Some(session) => session.requester(),
            None => {
                if self.0.len() >= MAX_SESSIONLESS {
                    self.0.clear();
                }
                let key = FixedState::default().hash_one((caller, address, said));
                (self.0.entry(key).or_default(), None)
            }
        };
        if let Some((requester, had_said)) = known
            && requester.is_from(caller, address)
            && said.is_none_or(|said| said == *had_said)
        {
            return requester.clone();
        }
        let earlier = || known.as_ref().map(|(requester, _)| requester.client.clone());
        let name = info.map(ClientName::from_json).or_else(earlier).unwrap_or_default();
        let new = Arc::new(Requester::new(Some(caller), address, name, session_id));
        *known = Some((new.clone(), said.unwrap_or_default()));
        new
    }
}

/// What the client calls itself, if it says so in this request.
pub fn client_info(request: Message<'_>, method: Method) -> Option<Raw<'_>> {
    match method {
        Method::Initialize => jsonrpc::param(request, "clientInfo"),
        _ => request.get(Field::ClientInfo),
    }
}
