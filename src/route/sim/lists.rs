//! The lists that children give, and whether one that is given again from memory was still good.
//! Each carries its number as `@N@`. The verdict uses nothing of the router's.

use std::time::{Duration, Instant};

use super::invariant::Invariant;
use super::ledger::{Ledger, marks};
use crate::mcp::Method;
use crate::wire::Raw;

const MAX_AGE: Duration = Duration::from_secs(60);

/// What a child says of a list's lifetime.
#[derive(Clone, Copy)]
pub struct Terms {
    pub ttl: Option<u64>,
    pub is_private: bool,
    /// It is whole, and its child is legacy and has declared that it announces its changes.
    pub is_promised: bool,
}

struct Given {
    child: usize,
    method: Method,
    terms: Terms,
    at: Instant,
    /// The first nonce that was sent after it. A call from this one on can only get it from memory.
    next_call: usize,
    /// The same for the change or the child's end that outdated it.
    outdated_from: Option<usize>,
    first_caller: Option<&'static str>,
}

#[derive(Default)]
pub struct Lists(Vec<Given>);

impl Lists {
    /// A child is about to give a list. Returns the members that mark it and state its terms.
    pub fn give(
        &mut self,
        child: usize,
        method: Method,
        terms: Terms,
        at: Instant,
        ledger: &Ledger,
    ) -> String {
        let (next_call, all) = (ledger.calls.len(), &mut self.0);
        let mark = format!(r#","given":"@{}@""#, all.len());
        all.push(Given {
            child,
            method,
            terms,
            at,
            next_call,
            outdated_from: None,
            first_caller: None,
        });
        let scope = if terms.is_private { "private" } else { "public" };
        let hints = terms.ttl.map(|ttl| format!(r#","ttlMs":{ttl},"cacheScope":"{scope}""#));
        mark + &hints.unwrap_or_default()
    }

    /// The child has announced that this list has changed or, with `None`, has ended.
    pub fn outdate(&mut self, child: usize, method: Option<Method>, ledger: &Ledger) {
        let is_it = |it: &&mut Given| it.child == child && method.is_none_or(|of| of == it.method);
        for given in self.0.iter_mut().filter(is_it) {
            given.outdated_from.get_or_insert(ledger.calls.len());
        }
    }

    /// Call `nonce` has had this reply.
    pub fn check_reply(&mut self, nonce: usize, reply: Raw, ledger: &mut Ledger) {
        let Some(number) = marks(reply.0, b'@').next() else { return };
        let call = &ledger.calls[nonce];
        let (given, caller) = (&mut self.0[number], ledger.owners.caller(call.client));
        let is_first_caller = *given.first_caller.get_or_insert(caller) == caller;
        let (terms, age) = (given.terms, call.sent.saturating_duration_since(given.at));
        let (is_asked_for, is_repeated) = (given.method == call.method, nonce >= given.next_call);
        let is_outdated = given.outdated_from.is_some_and(|first| nonce >= first);
        let promised = if terms.is_promised { MAX_AGE } else { Duration::ZERO };
        let lifetime = terms.ttl.map_or(promised, Duration::from_millis);
        let left = reply.get("result").and_then(|result| result.get("ttlMs")?.as_u64());
        let used_until = age + Duration::from_millis(left.unwrap_or(0));

        let mut check = |holds, invariant, what| ledger.check(holds, invariant, what, reply.0);
        check(is_asked_for, Invariant::OwnerOnly, "another kind of list");
        check(is_first_caller || !terms.is_private, Invariant::CallerOnly, "another caller's list");
        if is_repeated {
            check(!is_outdated, Invariant::Fresh, "an outdated list");
            check(age < lifetime.min(MAX_AGE), Invariant::Fresh, "a list past its lifetime");
            check(used_until <= lifetime, Invariant::Fresh, "a list with too long a ttlMs");
            ledger.note(match terms.ttl {
                _ if !is_first_caller => "list repeated to another caller",
                Some(_) => "list repeated in its lifetime",
                None => "list repeated on a promise",
            });
        }
    }
}
