//! Spawns children for the loops, a few at a time, and tells each loop when its own have gone. No
//! call does much work, so that the main thread is soon back at its signals and messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::handover::Handovers;
use super::process::{Pipes, Processes};
use super::start_queue::{Start, StartQueue};
use crate::config::Server;
use crate::reactor::{LoopMsg, Shared};
use crate::route::{ChildId, Departure, Id, TenantEnv};

/// A child that has not shaken hands by then is probably waiting, not working.
const START_TURN: Duration = Duration::from_secs(1);

/// How many children one tick spawns from each queue.
const SPAWNS_PER_TICK: usize = 4;

/// An envelope ends a child at every request, and must not pay for a sweep each time.
const SWEEP_PAUSE: Duration = Duration::from_millis(500);

pub struct Spawner {
    processes: Processes,
    shared: Arc<Shared>,
    pids: HashMap<ChildId, u32>,
    /// MCP children, each of which is starting until it has shaken hands or its turn is over.
    starts: StartQueue,
    /// When each of their turns ends, in order.
    turns: VecDeque<(Instant, ChildId)>,
    /// An envelope's children have no handshake, so they wait only for the main thread.
    envelope_starts: StartQueue,
    /// One of those has been spawned, without waiting, since the last tick.
    has_spawned: bool,
    handovers: Handovers,
}

impl Spawner {
    pub fn new(mut processes: Processes, shared: Arc<Shared>) -> Spawner {
        let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        processes.set_sweep_pause(SWEEP_PAUSE);
        Spawner {
            processes,
            shared,
            pids: HashMap::default(),
            starts: StartQueue::new(2 * cores),
            turns: VecDeque::new(),
            envelope_starts: StartQueue::new(1),
            has_spawned: false,
            handovers: Handovers::default(),
        }
    }

    pub fn request(&mut self, child: ChildId, server: Arc<Server>, env: TenantEnv) {
        let start = Start { child, server, env };
        if !start.server.envelope {
            self.handovers.hold(start).into_iter().for_each(|start| self.starts.push(start));
        } else if self.has_spawned || self.envelope_starts.can_pop() {
            self.envelope_starts.push(start);
        } else {
            self.has_spawned = true;
            self.spawn(&start);
        }
    }

    fn spawn(&mut self, Start { child, server, env }: &Start) -> bool {
        let env = env.as_deref().unwrap_or_default();
        let message = match self.processes.spawn(child.number(), &server.launch, env) {
            Ok(Pipes { pid, stdin, stdout, stderr }) => {
                self.pids.insert(*child, pid);
                self.handovers.child_spawned(*child, server);
                LoopMsg::Spawned(*child, pid, [stdin, stdout, stderr])
            }
            Err(error) => LoopMsg::Departed(*child, Departure::NotStarted(error.to_string())),
        };
        self.tell(*child, message);
        self.pids.contains_key(child)
    }

    fn tell(&self, child: ChildId, message: LoopMsg) {
        self.shared.loops[child.loop_id(self.shared.loops.len())].send(message);
    }

    /// The server's next children wait for those that it has now, unless these are serving calls.
    pub fn hand_over(&mut self, slug: &str) {
        self.handovers.begin(slug, Instant::now());
    }

    pub fn ready(&mut self, child: ChildId) {
        self.starts.finish(child);
    }

    pub fn stop(&mut self, child: ChildId) {
        self.cancel(child);
        self.processes.stop(child.number(), Instant::now());
    }

    pub fn kill(&mut self, child: ChildId) {
        self.cancel(child);
        self.processes.kill(child.number());
    }

    pub fn kill_all(&mut self) {
        let waiting = self.starts.waiting().chain(self.envelope_starts.waiting());
        let waiting: Vec<_> = waiting.chain(self.handovers.held()).collect();
        waiting.into_iter().for_each(|child| self.cancel(child));
        self.processes.kill_all();
    }

    /// A child that has not been spawned has no exit to report, so its loop is told here.
    fn cancel(&mut self, child: ChildId) {
        self.handovers.child_stopping(child);
        if self.starts.cancel(child)
            || self.envelope_starts.cancel(child)
            || self.handovers.cancel(child)
        {
            let how = Departure::NotStarted("it was stopped".into());
            self.tell(child, LoopMsg::Departed(child, how));
        }
    }

    pub fn reap(&mut self) {
        for (number, exit) in self.processes.reap() {
            let child = ChildId::from_number(number);
            self.starts.finish(child);
            self.handovers.child_reaped(child);
            let how = format!("pid {}, {exit}", self.pids.remove(&child).unwrap_or(0));
            let how = Departure::Exited { code: exit.code, how, stderr: String::new() };
            self.tell(child, LoopMsg::Departed(child, how));
        }
    }

    /// Does some of what is due, and returns when it must next be called.
    pub fn tick(&mut self) -> Option<Instant> {
        self.has_spawned = false;
        if self.processes.has_more_to_reap() {
            self.reap();
        }
        let now = Instant::now();
        while let Some(&(_, child)) = self.turns.front().filter(|(ends, _)| *ends <= now) {
            self.turns.pop_front();
            self.starts.finish(child);
        }
        let (released, handover) = self.handovers.release(now);
        released.into_iter().for_each(|start| self.starts.push(start));
        for _ in 0..SPAWNS_PER_TICK {
            if let Some(start) = self.starts.pop() {
                match self.spawn(&start) {
                    true => self.turns.push_back((now + START_TURN, start.child)),
                    false => self.starts.finish(start.child),
                }
            }
            if let Some(start) = self.envelope_starts.pop() {
                self.spawn(&start);
                self.envelope_starts.finish(start.child);
            }
        }
        let signals = self.processes.tick(now);
        if self.starts.can_pop() || self.envelope_starts.can_pop() {
            return Some(now);
        }
        let turn = self.turns.front().filter(|_| self.starts.waiting().len() > 0);
        signals.into_iter().chain(handover).chain(turn.map(|&(ends, _)| ends)).min()
    }

    /// standpipe is stopping, and waits for the last sweep.
    pub fn wind_down(&mut self) {
        self.processes.set_sweep_pause(Duration::ZERO);
    }

    /// Waits no longer for the children that are left.
    pub fn abandon(&mut self) {
        self.kill_all();
        for (_, pid) in self.pids.drain() {
            log::warn!("child {pid} has not ended, although it was killed");
        }
    }

    /// Whether there is nothing left to wait for.
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && !self.processes.has_strays()
    }
}
