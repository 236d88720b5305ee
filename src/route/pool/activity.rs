//! Whether a pool should have children at all, by `lazy`, `idle` and reloads. Pools of MCP servers
//! and of envelope servers both go by this.

use std::time::{Duration, Instant};

use crate::config::Server;
use crate::route::Cx;

pub struct Activity {
    /// False before a lazy server's first use, and after it has been idle.
    awake: bool,
    /// A reload has replaced the server, so the pool ends once its work is done.
    retired: bool,
    last_used: Instant,
}

impl Activity {
    pub fn new(awake: bool, now: Instant) -> Activity {
        Activity { awake, retired: false, last_used: now }
    }

    pub fn is_awake(&self) -> bool {
        self.awake
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }

    pub fn last_used(&self) -> Instant {
        self.last_used
    }

    pub fn touch(&mut self, now: Instant) {
        self.last_used = now;
    }

    pub fn wake(&mut self) {
        self.awake = true;
    }

    /// Wakes if a reload has taken away `lazy` and `idle`, by which it slept.
    pub fn wake_unless_on_demand(&mut self, server: &Server) {
        self.awake |= !server.lazy && server.idle.is_none() && !self.retired;
    }

    pub fn sleep(&mut self) {
        self.awake = false;
    }

    pub fn retire(&mut self) {
        self.retired = true;
    }

    /// Falls asleep if the pool has gone unused for the server's `idle` or, failing that, for
    /// `session_idle`. Returns whether it did.
    pub fn sleep_if_idle(
        &mut self,
        server: &Server,
        session_idle: Option<Duration>,
        in_use: impl FnOnce() -> bool,
        cx: &mut Cx,
    ) -> bool {
        let Some(idle) = server.idle.or(session_idle).filter(|_| self.awake) else { return false };
        if in_use() {
            self.last_used = cx.now;
        }
        self.awake = !cx.is_due(self.last_used + idle);
        if !self.awake {
            let setting = if server.idle.is_some() { "idle" } else { "session-idle" };
            let idle = humantime::format_duration(idle);
            log::info!("server {:?}: stopping after {idle} unused ({setting})", server.name);
        }
        !self.awake
    }
}
