//! What the threads say to each other, and how each reaches the others.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use super::conn::{Conn, ConnCounts};
use super::mailbox::Mailbox;
use crate::access::AccessPolicy;
use crate::config::Server;
use crate::front::http::Page;
use crate::front::stdio::Line;
use crate::observe::Report;
use crate::route::{ChildId, Departure, Plan, RouterMsg, Sink, TenantEnv};

pub enum LoopMsg {
    Router(RouterMsg),
    /// A new connection, or one whose request belongs here.
    Connection(Box<Conn>),
    Stats(Box<StatsRequest>),
    /// A line of stdin, or its end.
    Stdin(Option<Line>),
    /// A child has started, with this pid and our ends of its stdin, stdout and stderr.
    Spawned(ChildId, u32, [OwnedFd; 3]),
    /// The last message about a child: it has been reaped, or never started.
    Departed(ChildId, Departure),
    Reload(Arc<Plan>),
    /// Answered by [`SupervisorMsg::Quiet`].
    Drain,
    /// Answered by [`SupervisorMsg::Stopped`].
    Stop,
    Exit,
}

/// For `/metrics` and `/status`. It goes once round the loops, and each adds its own counts.
pub struct StatsRequest {
    /// The loop that has the client. It is the last to be visited.
    pub origin: usize,
    pub sink: Sink,
    pub page: Page,
    pub report: Report,
}

/// To the main thread.
pub enum SupervisorMsg {
    Spawn(ChildId, Arc<Server>, TenantEnv),
    /// The child has finished its handshake.
    Ready(ChildId),
    /// The child's stdin has been closed, and it must be signalled if it does not exit.
    Stop(ChildId),
    Kill(ChildId),
    /// The loop's clients have had all that they were waiting for.
    Quiet,
    /// The loop has stopped its children, and will start no more.
    Stopped,
    InputEnded,
    /// Nothing more will be written to stdout.
    OutputEnded,
    /// Replies were lost, for this cause. `OutputEnded` follows.
    OutputFailed(String),
}

/// What every thread can reach.
pub struct Shared {
    pub loops: Vec<Mailbox<LoopMsg>>,
    pub supervisor: Mailbox<SupervisorMsg>,
    pub access: Arc<AccessPolicy>,
    pub(super) started: Instant,
    pub(super) connections: Arc<ConnCounts>,
}

impl Shared {
    pub fn new(
        loops: Vec<Mailbox<LoopMsg>>,
        supervisor: Mailbox<SupervisorMsg>,
        access: Arc<AccessPolicy>,
    ) -> Arc<Shared> {
        let (started, connections) = (Instant::now(), Arc::default());
        Arc::new(Shared { loops, supervisor, access, started, connections })
    }
}
