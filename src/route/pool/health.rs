//! What a pool shows of itself: to the other loops, and in reports.

use super::{Pool, Stage};
use crate::observe::{ChildReport, ChildState, ServerReport};
use crate::route::plan::Health;
use std::time::{Duration, Instant};

impl Pool {
    #[inline]
    pub(super) fn publish(&self, me: usize) {
        let Some(shard) = self.served.shard(me).filter(|_| self.tenant.is_none()) else { return };
        let ready = || {
            self.children
                .iter()
                .filter(|child| matches!(child.stage, Stage::Ready(_) | Stage::Spare))
        };
        shard.publish(match ready().map(|child| child.load).min() {
            // With one shard nobody chooses, so nothing is written as calls come and go.
            Some(_) if self.served.shards.len() == 1 => Health::Busy,
            Some(0) => Health::Vacant,
            Some(load) if load >= self.served.spec.max_in_flight => Health::Slow,
            Some(_) if self.life.slow || self.queued > 0 => Health::Slow,
            Some(_) => Health::Busy,
            None if !self.life.settled => Health::Starting,
            None if self.life.failed_starts == 0 && (!self.life.awake || !self.is_shared()) => {
                Health::Asleep
            }
            None => Health::Down,
        });
    }

    pub(super) fn report(&self, report: &mut ServerReport, now: Instant) {
        report.children.extend(self.children.iter().map(|child| ChildReport {
            pid: child.pid,
            state: match child.stage {
                Stage::Spawning | Stage::Greeting(_) => ChildState::Starting,
                Stage::Spare | Stage::Ready(_) => ChildState::Ready,
                Stage::Stopping => ChildState::Stopping,
            },
            in_flight: child.load,
            uptime: now.saturating_duration_since(child.born),
        }));
        if self.life.awake && !self.life.is_retired() && self.is_shared() {
            let waiting = || ChildReport {
                pid: None,
                state: ChildState::Waiting,
                in_flight: 0,
                uptime: Duration::ZERO,
            };
            report.children.extend((self.running()..self.size).map(|_| waiting()));
        }
        report.in_flight +=
            self.children.iter().map(|child| child.load).sum::<usize>() + self.asking.len();
        report.queued += self.queued;
        report.restarts += self.life.restarts;
        report.parked |= self.life.is_dormant() && self.running() == 0;
        report.revision = report.revision.or(self.life.known);
        report.last_error = self.life.last_error.clone().or(report.last_error.take());
    }
}
