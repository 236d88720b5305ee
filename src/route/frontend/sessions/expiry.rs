//! When sessions have been idle for `session-idle`. Finding them is a pass over all, which is made
//! only when one may be due.

use std::time::{Duration, Instant};

use super::table::Table;
use crate::route::{Cx, EndpointId, Plan, SessionId};

#[derive(Default)]
pub struct Expiry {
    next: Option<Instant>,
    /// Those that the last pass found, and no slice has yet had time to end.
    expired: Vec<SessionId>,
}

fn idle_limit(plan: &Plan, endpoint: EndpointId) -> Duration {
    plan.backend(endpoint).map_or(plan.config.session_idle, |backend| backend.spec.session_idle)
}

impl Expiry {
    pub fn session_began(&mut self, endpoint: EndpointId, cx: &mut Cx) {
        self.check_by(cx.now + idle_limit(cx.plan, endpoint), cx);
    }

    pub fn check_by(&mut self, at: Instant, cx: &mut Cx) {
        self.next = Some(self.next.map_or(at, |next| next.min(at)));
        cx.wake(at);
    }

    /// Finds the sessions that must end now.
    pub fn tick(&mut self, table: &Table, cx: &mut Cx) {
        if self.next.take_if(|next| cx.is_due(*next)).is_none() {
            return;
        }
        self.expired.clear();
        for session in table.iter() {
            let limit = idle_limit(cx.plan, session.endpoint());
            let deadline = session.idle_since().unwrap_or(cx.now) + limit;
            if deadline > cx.now {
                // The check may be a little late, so that one pass ends many.
                self.check_by(deadline.max(cx.now + limit / 64), cx);
            } else if session.idle_since().is_some() {
                self.expired.push(session.id());
            }
        }
    }

    /// One of those, if this slice has time for it. One that has been used meanwhile is spared.
    pub fn next_expired(&mut self, table: &mut Table, cx: &mut Cx) -> Option<SessionId> {
        while !self.expired.is_empty() && cx.slice().take(1) {
            let Some(session) = table.get(self.expired.pop()?) else { continue };
            let deadline =
                session.idle_since().unwrap_or(cx.now) + idle_limit(cx.plan, session.endpoint());
            if deadline <= cx.now && session.idle_since().is_some() {
                return Some(session.id());
            }
            self.check_by(deadline, cx);
        }
        None
    }
}
