//! How a handshake ends, and what its pool learns for the next one.

use crate::mcp::{Reason, Revision, ServerInfo};

/// What a pool has learnt from its earlier children.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum EraHint {
    #[default]
    Unknown,
    /// The revision that last worked, or that a late reply to the probe offered.
    Known(Revision),
    /// The last child exited at the probe, or refused `initialize` after it.
    SkipProbe,
}

pub struct StartFailure {
    /// It may quote the child.
    pub message: String,
    /// Set where the child is a relay that gave one of standpipe's own errors.
    pub reason: Option<Reason>,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FailureKind {
    Transient,
    /// Starting the child again will not help.
    Hopeless,
    /// The child found fault with a client's own `initialize`, which says nothing of its health.
    Client,
}

pub enum Verdict {
    Ready(ServerInfo),
    /// A connection keeps the era that it opened with, so another child must be opened in this way.
    Reopen(EraHint),
    Failed(StartFailure),
}
