//! A child that ends or cannot start, and how long its pool waits before the next.

use super::lifecycle::MAX_FAILED_STARTS;
use super::{Pool, Stage};
use crate::mcp::Reason;
use crate::route::port::{Cx, Id};
use std::hash::BuildHasher;
use std::time::Duration;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The least time between two starts on demand.
const DEMAND_BACKOFF: Duration = Duration::from_secs(1);
/// A child that lived this long was not part of a crash loop.
const STABLE: Duration = Duration::from_secs(10);
/// EX_NOPERM: starting it again will not help.
const EXIT_UNAUTHORIZED: i32 = 77;
pub enum Departure {
    /// It could not be spawned.
    NotStarted(String),
    /// The process has been reaped, and its output read.
    Exited { code: Option<i32>, how: String },
    /// It closed a pipe and lives on.
    Closed,
    /// It wrote a frame past `max-message`, in reply to this id if that could be read.
    TooLarge(Option<Id>),
}

impl Pool {
    pub fn departed(&mut self, child: Id, how: Departure, cx: &mut Cx) {
        let Some(index) = self.index_of(child) else { return };
        let reaped = matches!(how, Departure::Exited { .. } | Departure::NotStarted(_));
        if self.idle_since().is_none() {
            self.life.last_used = cx.now;
        }
        if !self.children[index].is_stopping() {
            self.lose(index, how, cx);
        }
        if reaped {
            self.children.remove(index);
            self.roll.push((child, false));
        }
        self.reconcile(cx);
    }

    /// A child that was not asked to stop is of no more use.
    fn lose(&mut self, index: usize, how: Departure, cx: &mut Cx) {
        let hopeless = matches!(how, Departure::Exited { code: Some(EXIT_UNAUTHORIZED), .. });
        let cause = match how {
            Departure::NotStarted(cause) => cause,
            Departure::Exited { how, .. } => format!("the child ended ({how})"),
            Departure::Closed => "the child closed its stdin or stdout".to_owned(),
            Departure::TooLarge(wire) => {
                let cause = format!(
                    "the child wrote a frame of more than {} bytes (max-message)",
                    self.served.spec.max_message
                );
                if let Some(call) = wire.and_then(|wire| self.take_call(index, wire)) {
                    call.fail(&self.fault(Reason::TooLarge, &cause), cx);
                }
                cause
            }
        };
        let child = &self.children[index];
        let stable = cx.now >= child.born + STABLE;
        match &child.stage {
            Stage::Greeting(handshake) if handshake.is_only_probing() && !hopeless => {
                log::debug!(
                    "server {:?}: {cause} at server/discover; trying initialize",
                    self.name()
                );
                (self.life.skip_probe, self.life.known) = (true, None);
                self.stop_child(index, cx);
            }
            Stage::Ready(_) | Stage::Spare if stable || child.greeting().is_some() => {
                log::warn!("server {:?}: {cause}", self.name());
                self.life.streak *= u32::from(!stable);
                self.life.failed_starts =
                    if hopeless { MAX_FAILED_STARTS } else { self.life.failed_starts };
                self.end_child(index, &self.fault(Reason::ChildExited, &cause), cx);
                self.least_busy().inspect(|&sibling| self.renew_watches(sibling, cx));
                self.back_off(cause, cx);
            }
            _ => self.give_up_start(index, cause.clone(), &cause, None, hopeless, cx),
        }
    }

    /// A handshake failed. `words` quote the child, and a tenant's child may quote its credential,
    /// so those stay out of the log and of `/status`, which other callers read.
    pub(super) fn failed_start(
        &mut self,
        index: usize,
        words: String,
        told: Option<Reason>,
        hopeless: bool,
        cx: &mut Cx,
    ) {
        let cause = match self.tenant {
            Some(_) => "a user's child failed its handshake; only that user is told why".into(),
            None => words.clone(),
        };
        self.give_up_start(index, cause, &words, told, hopeless, cx);
    }

    /// `cause` is for the operator, and `words` for the pool's callers. `told` is the reason, where
    /// the child is a relay that gave one. It has tried the remote for us, so the calls that wait
    /// hear of it at once.
    fn give_up_start(
        &mut self,
        index: usize,
        cause: String,
        words: &str,
        told: Option<Reason>,
        hopeless: bool,
        cx: &mut Cx,
    ) {
        let owner = self.children[index].owner;
        self.stop_child(index, cx);
        let was_dormant = self.life.is_dormant();
        self.life.failed_starts =
            if hopeless { MAX_FAILED_STARTS } else { self.life.failed_starts.saturating_add(1) };
        (self.life.settled, self.life.skip_probe, self.life.known) = (true, false, None);
        if self.life.is_dormant() && !was_dormant {
            log::error!(
                "server {:?}: cannot start: {cause}; parked until a call or a reload",
                self.name()
            );
        } else {
            log::warn!("server {:?}: cannot start: {cause}", self.name());
        }
        // A remote's 401 or 404 would tell our own client to log in, or that its session has ended.
        let fault = self
            .fault(told.unwrap_or(Reason::Unavailable), format_args!("cannot start: {words}"))
            .status(Reason::Unavailable.status());
        let given_up = match told {
            Some(_) => self.least_busy().is_none(),
            None => self.life.is_dormant() && self.running() == 0,
        };
        if let Some(owner) = owner {
            self.refuse_queued(|waiting| waiting.job.asker.owner == owner, &fault, cx);
        } else if self.is_shared() && given_up {
            self.refuse_queued(|_| true, &fault, cx);
        }
        self.back_off(cause, cx);
    }

    fn back_off(&mut self, cause: String, cx: &mut Cx) {
        let wait = match self.life.streak {
            _ if self.life.is_dormant() || (self.life.streak > 3 && !self.is_shared()) => {
                DEMAND_BACKOFF
            }
            0 => Duration::ZERO,
            streak => (FIRST_BACKOFF * (1 << (streak - 1).min(16))).min(MAX_BACKOFF),
        };
        let jitter = foldhash::fast::FixedState::default().hash_one(cx.id()) % 256;
        self.life.retry_at = cx.now + wait.mul_f64(0.75 + jitter as f64 / 512.0);
        self.life.streak = self.life.streak.saturating_add(1);
        self.life.restarts += 1;
        self.life.last_error = Some(cause);
    }
}
