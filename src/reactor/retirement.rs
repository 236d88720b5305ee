//! A loop's last stage, once a successor has the listeners. It refuses nothing and cuts nothing short:
//! it has each client move over, and waits until none is left.

use std::time::{Duration, Instant};

use super::http_server::HttpServer;
use super::messages::{LoopMsg, SupervisorMsg};
use super::outbox::{Io, Stage};
use super::share_server::ShareServer;
use crate::route::Router;

/// A request may be on its way down an idle connection, and closing that would lose it. Node.js and
/// httpx stop using one after 4 s and 5 s.
const IDLE_GRACE: Duration = Duration::from_secs(6);
/// How often the streams and connections are looked over.
const PERIOD: Duration = Duration::from_millis(200);

pub struct Retirement {
    began: Instant,
    grace: Duration,
    next_round: Instant,
}

impl Retirement {
    /// Loop 0 must have stopped accepting, so that the others know of every connection that can come.
    pub fn begin(http: &mut HttpServer, router: &Router, io: &mut Io) -> Retirement {
        if io.loop_id == 0 {
            (1..io.shared.loops.len()).for_each(|other| io.tell_loop(other, LoopMsg::Retire));
        }
        io.stage = Stage::Retiring;
        http.retire(io);
        let grace = IDLE_GRACE.min(router.plan().config.drain_timeout);
        Retirement { began: io.turn.now, grace, next_round: io.turn.now }
    }

    /// Called at the end of each turn.
    pub fn advance(
        &mut self,
        http: &mut HttpServer,
        shares: &ShareServer,
        router: &mut Router,
        io: &mut Io,
    ) {
        let now = io.turn.now;
        if self.next_round <= now {
            self.next_round = now + PERIOD;
            io.route(router).end_idle_streams();
            shares.revisit_all(io);
            if let Some(then) = now.checked_sub(self.grace).filter(|&then| then >= self.began) {
                http.close_idle_since(then, router, io);
            }
        }
        io.turn.sweep_by(self.next_round);
        // A connection on another loop may yet bring a call here.
        if !io.shared.connections.any()
            && shares.is_empty()
            && router.is_quiet()
            && router.servers_with_parked_calls().next().is_none()
        {
            io.stage = Stage::Retired;
            io.tell_supervisor(SupervisorMsg::Quiet);
        }
    }
}
