//! Who gives way when all of a server's `max-children` are spoken for.

use std::cmp::Reverse;
use std::hash::Hash;
use std::time::Instant;

use crate::access::CallerId;
use crate::route::{PoolKey, SessionId, Tally};

/// What is entitled to children: a session in session mode, and otherwise a tenant's pool.
#[derive(Clone, Copy)]
pub struct Claim {
    pub pool: PoolKey,
    pub session: Option<SessionId>,
    pub caller: CallerId,
    pub usage: Usage,
    pub last_used: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// A merged client's handshake started it, and nothing has used it since.
    Unused,
    Idle,
    /// It has a stream or a subscription, and no call.
    Listening,
    Calling,
}

/// The claim that gives way to a new one of `caller`'s in `pool`, by its index. It is an unused one,
/// else that of a caller who holds more, else of a credential of this caller's that does, else this
/// one's own.
pub fn gives_way(claims: &[Claim], caller: CallerId, pool: PoolKey) -> Option<usize> {
    let all = || claims.iter().enumerate();
    let own = || all().filter(move |(_, claim)| claim.caller == caller);
    let oldest = |like: &dyn Fn(&Claim) -> bool| {
        let alike = all().filter(|(_, claim)| like(claim));
        alike
            .min_by_key(|(_, claim)| (claim.last_used, claim.session, claim.pool))
            .map(|(at, _)| at)
    };
    let own_idle = |it: &Claim| it.caller == caller && it.pool == pool && it.usage == Usage::Idle;
    oldest(&|claim| claim.usage == Usage::Unused)
        .or_else(|| of_larger_holder(all, caller, |claim| claim.caller))
        .or_else(|| of_larger_holder(own, pool, |claim| claim.pool))
        .or_else(|| oldest(&own_idle))
}

/// The least used claim of whoever holds most. One that is in use goes only if its holder then still
/// has as many as the newcomer, or else the two would take it from each other in turn.
fn of_larger_holder<'a, K: Copy + Ord + Hash, I: Iterator<Item = (usize, &'a Claim)>>(
    claims: impl Fn() -> I,
    newcomer: K,
    holder: impl Fn(&Claim) -> K,
) -> Option<usize> {
    let held: Tally<K> = claims().map(|(_, claim)| holder(claim)).collect();
    let least = |claim: &Claim| held.get(newcomer) + 1 + usize::from(claim.usage != Usage::Idle);
    let larger = claims().filter(|(_, claim)| held.get(holder(claim)) >= least(claim));
    let order = |claim: &Claim| {
        (Reverse(held.get(holder(claim))), claim.usage, claim.last_used, claim.session, claim.pool)
    };
    larger.min_by_key(|(_, claim)| order(claim)).map(|(at, _)| at)
}
