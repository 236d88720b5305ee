//! The invariants that every schedule must keep, and the record of one that was broken.
//! Each is checked where the facts for it are known, never here.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Invariant {
    /// Every accepted call ends exactly once.
    EndsOnce,
    /// No message reaches anyone but its owner.
    OwnerOnly,
    /// Nothing of one caller's reaches another, whatever a tool does.
    CallerOnly,
    /// No call is written twice.
    WrittenOnce,
    /// Every table is empty at the end, and no child is left that nobody needs.
    NothingLeft,
    /// What is written is JSON, and a child gets it in its own era.
    WellFormed,
    /// No more children run than `pool` or `max-children` allows.
    WithinLimits,
    /// The routers hold no more than `max-buffered`.
    WithinBudget,
    /// Only a caller who holds most is refused or evicted for want of room.
    FairShares,
    /// A reload that children cannot see takes effect, and restarts none of them.
    Revises,
    /// A caller is shown, and gets to a child, only the tools that the rules leave it.
    Permitted,
    /// A list comes from memory only within its lifetime, and before its change is announced.
    Fresh,
    /// Once the faults stop, every server serves again and every subscriber hears of updates.
    Recovers,
    NoPanic,
}

#[derive(Debug, PartialEq)]
pub struct Breach(pub Invariant, pub String);
