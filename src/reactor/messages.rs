//! What the threads say to each other, and how each reaches the others.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::RwLock;

use super::conn::{ConnCounts, HttpMsg};
use super::mailbox::Mailbox;
use super::share::{DaemonMsg, ShareMsg};
use crate::access::{AccessPolicy, HttpResponse};
use crate::config::{Config, Server};
use crate::front::stdio::{Line, Permit};
use crate::front::{Forwarded, Waiter};
use crate::observe::audit::AuditLog;
use crate::observe::{Report, Tail};
use crate::route::{
    Backend, Budget, Charge, ChildId, Departure, Plan, RouterMsg, Save, Sink, TenantEnv,
};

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
    /// An envelope's child must go. The loop fails its request with this cause before it asks for
    /// the kill, or the end of the child's output would be taken for a bad response.
    Condemned(ChildId, Departure),
    /// The last message about a child: it has been reaped, or never started.
    Departed(ChildId, Departure),
    Reload(Arc<Plan>),
    /// The tokens have changed, and the plan has not.
    NewTokens,
    /// Asks for this loop's counts, for the control socket.
    Report(Sender<Report>),
    Tail(Arc<Tail>),
    /// To loop 0, which accepts nothing before it.
    Accept,
    /// To loop 0: a connection from a sibling, with a request that came from this address.
    Forwarded(OwnedFd, Option<IpAddr>),
    /// To loop 0, which passes it on: a successor has the listeners. Answered as `Drain` is, and only
    /// once if both are sent.
    Retire,
    /// Answered by [`SupervisorMsg::Quiet`].
    Drain,
    /// Answered by [`SupervisorMsg::Stopped`].
    Stop,
    Exit,
}

impl LoopMsg {
    pub fn response(sink: Sink, response: HttpResponse) -> LoopMsg {
        LoopMsg::Http(HttpMsg::Response(sink, Box::new(response)))
    }
}

/// From the threads of stdin and stdout to loop 0.
pub enum StdioMsg {
    Line(Line, Permit),
    /// Stdin has ended.
    End,
    /// The unread output has fallen below one of the stdio client's limits.
    Written,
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
    /// From the thread that reads children's memory: the child holds this many bytes.
    OverMemory(ChildId, usize),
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
    Forward(Box<Forward>),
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
    Upgrade(UpgradeAnswer),
    Stop,
}

/// Takes the pid of the process that has taken over. It runs on the main thread, since the process
/// may be gone a moment later.
pub type UpgradeAnswer = Box<dyn FnOnce(Result<u32, UpgradeFailure>) + Send>;

pub struct UpgradeFailure {
    pub cause: String,
    pub is_config: bool,
}

/// A request for this gateway's other processes.
pub struct Forward {
    pub request: Forwarded,
    pub charge: Charge,
    /// The loop and the exchange that wait for the response.
    pub client: Option<(usize, Waiter)>,
}

/// What every thread can reach.
pub struct Shared {
    pub loops: Vec<Mailbox<LoopMsg>>,
    pub supervisor: Mailbox<SupervisorMsg>,
    pub access: Arc<AccessPolicy>,
    pub audit_log: Option<AuditLog>,
    /// The `boot` of each other process that an upgrade has left this gateway.
    pub siblings: RwLock<Vec<u64>>,
    pub(super) budget: Arc<Budget>,
    pub(super) started: Instant,
    pub(super) connections: Arc<ConnCounts>,
}

impl Shared {
    pub fn new(
        loops: Vec<Mailbox<LoopMsg>>,
        supervisor: Mailbox<SupervisorMsg>,
        access: Arc<AccessPolicy>,
        audit_log: Option<AuditLog>,
        budget: Arc<Budget>,
    ) -> Arc<Shared> {
        let (started, connections) = (Instant::now(), Arc::default());
        Arc::new(Shared {
            loops,
            supervisor,
            access,
            audit_log,
            siblings: RwLock::default(),
            budget,
            started,
            connections,
        })
    }

    /// The counts of all loops, or `None` if one does not answer in time. No loop may call it.
    pub fn report(&self, patience: Duration) -> Option<Report> {
        let (sender, parts) = crossbeam_channel::unbounded();
        self.loops.iter().for_each(|each| each.send(LoopMsg::Report(sender.clone())));
        let (mut report, deadline) = (Report::default(), Instant::now() + patience);
        for _ in &self.loops {
            report.merge(parts.recv_deadline(deadline).ok()?);
        }
        Some(report)
    }
}
