//! What the threads say to each other, and how each reaches the others.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Sender;

use super::conn::{ConnCounts, HttpMsg};
use super::mailbox::Mailbox;
use super::share::{DaemonMsg, ShareMsg};
use super::stdio::StdioMsg;
use crate::access::AccessPolicy;
use crate::config::{Config, Server};
use crate::observe::{Report, Tail};
use crate::route::{Backend, Budget, Charge, ChildId, Departure, Plan, RouterMsg, Save, TenantEnv};

pub enum LoopMsg {
    /// A large message counts in the budget until it is received.
    Router(RouterMsg, Option<Charge>),
    /// To be sent back as `Confirmed`, now that all before it has been handled.
    Confirm(Receipt),
    Confirmed(Receipt),
    Http(HttpMsg),
    Stdio(StdioMsg),
    Share(ShareMsg),
    /// A child has started, with this pid and our ends of its stdin, stdout and stderr.
    Spawned(ChildId, u32, [OwnedFd; 3]),
    /// The last message about a child: it has been reaped, or never started.
    Departed(ChildId, Departure),
    Reload(Arc<Plan>),
    /// Asks for this loop's counts, for the control socket.
    Report(Sender<Report>),
    Tail(Arc<Tail>),
    /// Answered by [`SupervisorMsg::Quiet`].
    Drain,
    /// Answered by [`SupervisorMsg::Stopped`].
    Stop,
    Exit,
}

/// For the messages that one loop has sent to another since it last asked for one.
pub struct Receipt {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) work: usize,
}

/// To the main thread.
pub enum SupervisorMsg {
    Spawn(ChildId, Arc<Server>, TenantEnv),
    /// The child has finished its handshake.
    Ready(ChildId),
    /// The child's stdin has been closed, and it must be signalled if it does not exit.
    Stop(ChildId),
    Kill(ChildId),
    Save(Save),
    /// The loop's clients have had all that they were waiting for.
    Quiet,
    /// The loop has stopped its children, and will start no more.
    Stopped,
    Daemon(DaemonMsg),
    InputEnded,
    /// Nothing more will be written to stdout.
    OutputEnded,
    /// Replies were lost, for this cause. `OutputEnded` follows.
    OutputFailed(String),
    Command(Command),
    /// From the thread that has run the commands of a reload.
    Reread(Result<Box<Config>, String>),
}

/// From the control socket or the watcher. A gateway that is stopping neither restarts nor reloads,
/// and drops the sender.
pub enum Command {
    Plan(Sender<Arc<Plan>>),
    /// Servers by slug. It is answered with what they have become.
    Restart(Vec<String>, Sender<Vec<Arc<Backend>>>),
    /// Answered with what has changed, or why nothing has.
    Reload(Sender<Result<String, String>>),
    Stop,
}

/// What every thread can reach.
pub struct Shared {
    pub loops: Vec<Mailbox<LoopMsg>>,
    pub supervisor: Mailbox<SupervisorMsg>,
    pub access: Arc<AccessPolicy>,
    pub(super) budget: Arc<Budget>,
    pub(super) started: Instant,
    pub(super) connections: Arc<ConnCounts>,
}

impl Shared {
    pub fn new(
        loops: Vec<Mailbox<LoopMsg>>,
        supervisor: Mailbox<SupervisorMsg>,
        access: Arc<AccessPolicy>,
        budget: Arc<Budget>,
    ) -> Arc<Shared> {
        let (started, connections) = (Instant::now(), Arc::default());
        Arc::new(Shared { loops, supervisor, access, budget, started, connections })
    }
}
