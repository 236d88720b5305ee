//! The requests that wait for an envelope server's children. Callers take turns.

use std::collections::BTreeMap;

use super::turns::Turns;
use crate::access::CallerId;
use crate::route::{Map, Sink, TenantEnv};

#[derive(Default)]
pub struct EnvelopeQueue {
    /// Each caller's requests, by their number.
    callers: Turns<CallerId, BTreeMap<u64, (Sink, TenantEnv)>>,
    by_sink: Map<Sink, (CallerId, u64)>,
    last_number: u64,
}

impl EnvelopeQueue {
    pub fn len(&self) -> usize {
        self.by_sink.len()
    }

    pub fn held_by(&self, caller: CallerId) -> usize {
        self.callers.get(caller).map_or(0, BTreeMap::len)
    }

    pub fn push(&mut self, sink: Sink, caller: CallerId, env: TenantEnv) {
        self.last_number += 1;
        self.callers.entry(caller).insert(self.last_number, (sink, env));
        self.by_sink.insert(sink, (caller, self.last_number));
    }

    /// The oldest request of the first caller in turn whom `may_start` allows.
    pub fn pop(
        &mut self,
        may_start: impl Fn(CallerId) -> bool,
    ) -> Option<(Sink, CallerId, TenantEnv)> {
        let (caller, requests) = self.callers.iter().find(|&(caller, _)| may_start(caller))?;
        let (sink, env) = requests.values().next()?.clone();
        self.take(sink, true);
        Some((sink, caller, env))
    }

    pub fn remove(&mut self, sink: Sink) {
        self.take(sink, false);
    }

    fn take(&mut self, sink: Sink, served: bool) {
        if let Some((caller, number)) = self.by_sink.remove(&sink) {
            self.callers
                .take_from(caller, served, |all| all.remove(&number).is_some() && all.is_empty());
        }
    }
}
