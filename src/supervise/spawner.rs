//! Spawns children for the loops, a few at a time, and tells each loop when its own have gone. No
//! call does much work, so that the main thread is soon back at its signals and messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::handover::Handovers;
use super::memory_limits::MemoryLimits;
use super::process::{Pipes, Processes};
use super::start_queue::{Start, StartQueue};
use crate::config::Server;
use crate::reactor::{LoopMsg, Shared};
use crate::route::{ChildId, Departure, Id, Plan, TenantEnv};

/// A child that has not shaken hands by then is probably waiting, not working.
const START_TURN: Duration = Duration::from_secs(1);

/// How many children one tick spawns from each queue.
const SPAWNS_PER_TICK: usize = 4;

/// An envelope ends a child at every request, and must not pay for a sweep each time.
const SWEEP_PAUSE: Duration = Duration::from_millis(500);

pub struct Spawner {
    processes: Processes,
    shared: Arc<Shared>,
    /// The pid and the server of each child, until it is reaped.
    running: HashMap<ChildId, (u32, Arc<Server>)>,
    /// MCP children, each of which is starting until it has shaken hands or its turn is over.
    starts: StartQueue,
    /// When each of their turns ends, in order.
    turns: VecDeque<(Instant, ChildId)>,
    /// An envelope's children have no handshake, so they wait only for the main thread.
    envelope_starts: StartQueue,
    /// One of those has been spawned, without waiting, since the last tick.
    has_spawned: bool,
    handovers: Handovers,
    /// Starts that wait for an old container to be removed.
    blocked: Vec<Start>,
    memory: MemoryLimits,
}

impl Spawner {
    pub fn new(mut processes: Processes, shared: Arc<Shared>) -> Spawner {
        let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        processes.set_sweep_pause(SWEEP_PAUSE);
        Spawner {
            processes,
            memory: MemoryLimits::new(shared.clone()),
            shared,
            running: HashMap::default(),
            starts: StartQueue::new(2 * cores),
            turns: VecDeque::new(),
            envelope_starts: StartQueue::new(1),
            has_spawned: false,
            handovers: Handovers::default(),
            blocked: Vec::new(),
        }
    }

    pub fn processes(&mut self) -> &mut Processes {
        &mut self.processes
    }

    pub fn request(&mut self, child: ChildId, server: Arc<Server>, env: TenantEnv) {
        let start = Start { child, server, env };
        if !start.server.envelope {
            self.handovers.hold(start).into_iter().for_each(|start| self.starts.push(start));
        } else if self.has_spawned || self.envelope_starts.can_pop() {
            self.envelope_starts.push(start);
        } else {
            self.has_spawned = true;
            self.spawn(start);
        }
    }

    /// Returns whether the child now runs.
    fn spawn(&mut self, start: Start) -> bool {
        if self.processes.must_wait(&start.server.launch) {
            log::debug!("server {:?}: waiting for an old container to go", start.server.name);
            self.blocked.push(start);
            return false;
        }
        let Start { child, server, env } = &start;
        let env = env.as_deref().unwrap_or_default();
        let spawned = self.memory.prepare(server);
        let spawned =
            spawned.and_then(|()| self.processes.spawn(child.number(), &server.launch, env));
        let message = match spawned {
            Ok(Pipes { pid, stdin, stdout, stderr }) => {
                self.running.insert(*child, (pid, server.clone()));
                self.handovers.child_spawned(*child, server);
                self.memory.child_spawned(*child, pid, server);
                LoopMsg::Spawned(*child, pid, [stdin, stdout, stderr])
            }
            Err(error) => LoopMsg::Departed(*child, Departure::NotStarted(error.to_string())),
        };
        self.tell(*child, message);
        self.running.contains_key(child)
    }

    fn tell(&self, child: ChildId, message: LoopMsg) {
        self.shared.loops[child.loop_id(self.shared.loops.len())].send(message);
    }

    /// The server's next children wait for those that it has now, unless these are serving calls.
    pub fn hand_over(&mut self, slug: &str) {
        self.handovers.begin(slug, Instant::now());
    }

    /// Applies a new plan to the children that run.
    pub fn follow(&mut self, old: &Plan, new: &Plan) {
        self.memory.follow(new);
        for (&child, (pid, server)) in &self.running {
            let [was, now] = [old, new].map(|plan| plan.named(&server.slug).map(|it| it.id));
            if was != now {
                self.processes.retire(child.number());
            }
            // Its successor's start will say why.
            if self.memory.revise(child, *pid, server).is_err() {
                self.processes.kill(child.number());
            }
        }
    }

    pub fn over_memory(&mut self, child: ChildId, used: usize) {
        let is_envelope = self.running.get(&child).is_some_and(|(_, server)| server.envelope);
        match self.memory.condemn(child, used) {
            Some(how) if is_envelope => self.tell(child, LoopMsg::Condemned(child, how)),
            Some(_) => self.processes.kill(child.number()),
            None => {}
        }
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
        let blocked = self.blocked.iter().map(|start| start.child);
        let waiting: Vec<_> = waiting.chain(self.handovers.held()).chain(blocked).collect();
        waiting.into_iter().for_each(|child| self.cancel(child));
        self.processes.kill_all();
    }

    /// A child that has not been spawned has no exit to report, so its loop is told here.
    fn cancel(&mut self, child: ChildId) {
        self.handovers.child_stopping(child);
        if self.starts.cancel(child)
            || self.envelope_starts.cancel(child)
            || self.handovers.cancel(child)
            || self.blocked.extract_if(.., |start| start.child == child).count() > 0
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
            let how =
                format!("pid {}, {exit}", self.running.remove(&child).map_or(0, |(pid, _)| pid));
            let exited = Departure::Exited { code: exit.code, how, stderr: String::new() };
            // One that ended well before the kill reached it has done its work.
            let how =
                self.memory.child_reaped(child).filter(|_| exit.code != Some(0)).unwrap_or(exited);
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
                let child = start.child;
                match self.spawn(start) {
                    true => self.turns.push_back((now + START_TURN, child)),
                    false => self.starts.finish(child),
                }
            }
            if let Some(start) = self.envelope_starts.pop() {
                self.envelope_starts.finish(start.child);
                self.spawn(start);
            }
        }
        let signals = self.processes.tick(now);
        for start in self.blocked.extract_if(.., |it| !self.processes.must_wait(&it.server.launch))
        {
            if start.server.envelope { &mut self.envelope_starts } else { &mut self.starts }
                .push(start);
        }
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

    /// Waits no longer for the children and the containers that are left.
    pub fn abandon(&mut self) {
        self.kill_all();
        self.processes.abandon_containers();
        for (_, (pid, _)) in self.running.drain() {
            log::warn!("child {pid} has not ended, although it was killed");
        }
    }

    /// Whether there is nothing left to wait for.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && !self.processes.has_leftovers()
    }
}
