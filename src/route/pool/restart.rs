//! When a pool may start its next child, after one has crashed or failed to start. Pools of MCP
//! servers and of envelope servers both go by this.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use crate::config::units::show_size;
use crate::config::{Mode, Server};
use crate::mcp::Reason;
use crate::observe::{ChildReport, ChildState, ServerReport};
use crate::route::{ChildId, Cx};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The least time between two starts that calls ask for.
const DEMAND_BACKOFF: Duration = Duration::from_secs(1);
/// A child that lived this long was not part of a crash loop.
const STABLE: Duration = Duration::from_secs(10);
/// After this many failed starts in a row the server is parked: it is tried only on demand.
const MAX_FAILED_STARTS: u32 = 5;
/// How often a required server is tried while it is parked.
const REVISIT: Duration = Duration::from_secs(30);
/// EX_NOPERM, with which a child says that starting it again will not help.
const EXIT_UNAUTHORIZED: i32 = 77;

/// Why a child can serve no longer.
#[derive(Clone)]
pub enum Departure {
    /// It could not be spawned.
    NotStarted(String),
    /// The process has been reaped, and its output read. `stderr` is the end of what it wrote
    /// there, and is kept only in the daemon, whose clients would have read it themselves.
    Exited { code: Option<i32>, how: String, stderr: String },
    /// It held `used` bytes, so it was killed, and has been reaped.
    OutOfMemory { pid: u32, used: usize, limit: usize },
    /// It closed a pipe and lives on.
    Closed,
    /// It began a frame past `max-message`, and had not ended it after `timeout`.
    EndlessLine,
}

impl Departure {
    pub fn cause(&self, server: &Server) -> String {
        match self {
            Departure::NotStarted(cause) => cause.clone(),
            Departure::Exited { how, .. } => format!("the child ended ({how})"),
            Departure::OutOfMemory { pid, used, limit } => {
                let (used, limit) = (used.div_ceil(1 << 20), show_size(*limit));
                format!(
                    "the child (pid {pid}) was ended for holding {used}MiB, and may hold {limit} \
                     (max-child-memory)"
                )
            }
            Departure::Closed => "the child closed its stdin or stdout".to_owned(),
            Departure::EndlessLine => {
                let limit = humantime::format_duration(server.timeout);
                format!("the child did not end a frame past max-message in {limit} (timeout)")
            }
        }
    }

    /// Why the calls that it had have failed.
    pub fn reason(&self) -> Reason {
        match self {
            Departure::OutOfMemory { .. } => Reason::OutOfMemory,
            _ => Reason::ChildExited,
        }
    }

    /// What to add to the cause, for a client whose server did not start.
    pub(super) fn last_words(&self) -> String {
        match self {
            Departure::Exited { stderr, .. } if !stderr.is_empty() => {
                format!("; the last of its stderr:\n{stderr}")
            }
            _ => String::new(),
        }
    }

    /// Whether the process is gone, so that nothing more will be heard of it.
    pub(super) fn is_final(&self) -> bool {
        !matches!(self, Departure::Closed | Departure::EndlessLine)
    }

    pub(super) fn is_hopeless(&self) -> bool {
        matches!(self, Departure::Exited { code: Some(EXIT_UNAUTHORIZED), .. })
    }
}

/// Whether a child that started at `born` has run long enough for its end to count as a new fault.
pub fn is_stable(born: Instant, now: Instant) -> bool {
    now >= born + STABLE
}

/// How a child that is waiting out its back-off is reported.
pub fn waiting_child() -> ChildReport {
    ChildReport { pid: None, state: ChildState::Waiting, in_flight: 0, uptime: Duration::ZERO }
}

pub struct RestartPolicy {
    mode: Mode,
    /// How many children have been lost since one last did well.
    streak: u32,
    failed_starts: u32,
    retry_at: Instant,
    restarts: u64,
    last_error: Option<String>,
}

impl RestartPolicy {
    pub fn new(mode: Mode, now: Instant) -> RestartPolicy {
        let (streak, failed_starts, restarts, last_error) = Default::default();
        RestartPolicy { mode, streak, failed_starts, retry_at: now, restarts, last_error }
    }

    /// Whether the back-off is over. If not, there will be a tick when it is.
    pub fn may_start(&self, cx: &mut Cx) -> bool {
        cx.is_due(self.retry_at)
    }

    /// Whether to start children that no call is waiting for. No call will come to wake a
    /// `required` server, since load balancers avoid a gateway that is not ready.
    pub fn starts_ahead(&self, required: bool, cx: &mut Cx) -> bool {
        !self.is_parked() || required && cx.is_due(self.retry_at + REVISIT)
    }

    pub fn is_backing_off(&self, now: Instant) -> bool {
        self.retry_at > now
    }

    pub fn last_start_failed(&self) -> bool {
        self.failed_starts > 0
    }

    pub fn is_parked(&self) -> bool {
        self.failed_starts >= MAX_FAILED_STARTS
    }

    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    pub fn child_started(&mut self) {
        self.failed_starts = 0;
    }

    pub fn child_replied(&mut self) {
        self.streak = 0;
    }

    /// A child that had started has ended by itself.
    pub fn child_crashed(&mut self, born: Instant, cause: String, cx: &mut Cx) {
        if is_stable(born, cx.now) {
            self.streak = 0;
        }
        self.back_off(cause, cx);
    }

    pub fn start_failed(&mut self, cause: String, cx: &mut Cx) {
        self.failed_starts = self.failed_starts.saturating_add(1);
        self.back_off(cause, cx);
    }

    /// Parks the server at once.
    pub fn park(&mut self) {
        self.failed_starts = MAX_FAILED_STARTS;
    }

    /// Gives a parked server one more try.
    pub fn unpark_once(&mut self) {
        self.failed_starts = self.failed_starts.min(MAX_FAILED_STARTS - 1);
    }

    pub fn note_error(&mut self, cause: String) {
        self.last_error = Some(cause);
    }

    fn back_off(&mut self, cause: String, cx: &mut Cx) {
        let wait = match self.streak {
            _ if self.is_parked() => DEMAND_BACKOFF,
            // One client's crashes must not keep the next client from having a child.
            4.. if self.mode == Mode::Session => DEMAND_BACKOFF,
            0 => Duration::ZERO,
            streak => (FIRST_BACKOFF * (1 << (streak - 1).min(16))).min(MAX_BACKOFF),
        };
        // A new id serves as the random number, so that a simulation repeats exactly.
        let jitter = foldhash::fast::FixedState::default().hash_one(cx.new_id::<ChildId>()) % 256;
        self.retry_at = cx.now + wait.mul_f64(0.75 + jitter as f64 / 512.0);
        self.streak = self.streak.saturating_add(1);
        self.restarts += 1;
        self.note_error(cause);
    }

    pub fn report(&self, report: &mut ServerReport) {
        report.restarts += self.restarts;
        report.last_error = self.last_error.clone().or(report.last_error.take());
    }
}
