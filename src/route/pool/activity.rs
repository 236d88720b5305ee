//! Whether a pool should have children at all, by `lazy`, `idle` and reloads. Pools of MCP servers
//! and of envelope servers both go by this.

use std::time::{Duration, Instant};

use crate::config::Server;
use crate::route::Cx;

/// How long children that were started only to renew lists stay unused. They may still announce a
/// change, as many do just after their handshake.
const RENEWAL_IDLE: Duration = Duration::from_secs(2);

pub struct Activity {
    /// False before a lazy server's first use, and after it has been idle.
    awake: bool,
    /// A reload has replaced the server, so the pool ends once its work is done.
    retired: bool,
    /// It was woken only to renew its lists, and has had no call since.
    renewing: bool,
    last_used: Instant,
}

impl Activity {
    pub fn new(awake: bool, now: Instant) -> Activity {
        Activity { awake, retired: false, renewing: false, last_used: now }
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

    /// Wakes until the children have given their lists, unless a call comes meanwhile.
    pub fn wake_to_renew(&mut self, now: Instant) {
        self.renewing |= !self.awake;
        (self.awake, self.last_used) = (true, now);
    }

    pub fn is_renewing(&self) -> bool {
        self.renewing
    }

    pub fn stay_awake(&mut self) {
        self.renewing = false;
    }

    /// Wakes if a reload has taken away `lazy` and `idle`, by which it slept.
    pub fn wake_unless_on_demand(&mut self, server: &Server) {
        if !server.lazy && server.idle.is_none() && !self.retired {
            (self.awake, self.renewing) = (true, false);
        }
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
        let idle = if self.renewing { Some(RENEWAL_IDLE) } else { server.idle.or(session_idle) };
        let Some(idle) = idle.filter(|_| self.awake) else { return false };
        if in_use() {
            self.last_used = cx.now;
        }
        self.awake = !cx.is_due(self.last_used + idle);
        if !self.awake && std::mem::take(&mut self.renewing) {
            log::info!(
                "server {:?}: stopping, as it was started only to renew its lists",
                server.name
            );
        } else if !self.awake {
            let setting = if server.idle.is_some() { "idle" } else { "session-idle" };
            let idle = humantime::format_duration(idle);
            log::info!("server {:?}: stopping after {idle} unused ({setting})", server.name);
        }
        !self.awake
    }
}
