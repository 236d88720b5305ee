//! Spawns children for the loops, a few at a time, and tells each loop when its own have gone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::process::{Pipes, Processes};
use crate::config::Server;
use crate::reactor::{LoopMsg, Shared};
use crate::route::{ChildId, Departure, Id, TenantEnv};

/// A child that has not shaken hands by then is probably waiting, not working.
const START_TURN: Duration = Duration::from_secs(1);

pub struct Spawner {
    processes: Processes,
    shared: Arc<Shared>,
    pids: HashMap<ChildId, u32>,
    waiting: VecDeque<(ChildId, Arc<Server>, TenantEnv)>,
    /// Each with the end of its turn, in order.
    starting: Vec<(ChildId, Instant)>,
    at_once: usize,
}

impl Spawner {
    pub fn new(processes: Processes, shared: Arc<Shared>) -> Spawner {
        let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        Spawner {
            processes,
            shared,
            pids: HashMap::default(),
            waiting: VecDeque::new(),
            starting: Vec::new(),
            at_once: 2 * cores,
        }
    }

    pub fn request(&mut self, child: ChildId, server: Arc<Server>, env: TenantEnv) {
        if server.envelope {
            self.spawn(child, &server, &env);
        } else {
            self.waiting.push_back((child, server, env));
        }
    }

    fn spawn(&mut self, child: ChildId, server: &Server, env: &TenantEnv) -> bool {
        let env = env.as_deref().unwrap_or_default();
        let message = match self.processes.spawn(child.number(), &server.launch, env) {
            Ok(Pipes { pid, stdin, stdout, stderr }) => {
                self.pids.insert(child, pid);
                LoopMsg::Spawned(child, pid, [stdin, stdout, stderr])
            }
            Err(error) => LoopMsg::Departed(child, Departure::NotStarted(error.to_string())),
        };
        self.tell(child, message);
        self.pids.contains_key(&child)
    }

    fn tell(&self, child: ChildId, message: LoopMsg) {
        self.shared.loops[child.loop_id(self.shared.loops.len())].send(message);
    }

    pub fn ready(&mut self, child: ChildId) {
        self.starting.retain(|&(starting, _)| starting != child);
    }

    pub fn stop(&mut self, child: ChildId) {
        self.processes.stop(child.number(), Instant::now());
        if let Some(place) = self.waiting.iter().position(|&(waiting, ..)| waiting == child) {
            self.waiting.remove(place);
            let how = Departure::NotStarted("it was stopped".into());
            self.tell(child, LoopMsg::Departed(child, how));
        }
    }

    pub fn kill(&mut self, child: ChildId) {
        self.processes.kill(child.number());
    }

    pub fn kill_all(&mut self) {
        self.processes.kill_all();
    }

    pub fn reap(&mut self) {
        for (number, exit) in self.processes.reap() {
            let child = ChildId::from_number(number);
            self.ready(child);
            let how = format!("pid {}, {exit}", self.pids.remove(&child).unwrap_or(0));
            self.tell(child, LoopMsg::Departed(child, Departure::Exited { code: exit.code, how }));
        }
    }

    /// Does what is due, and returns when it must next be called.
    pub fn tick(&mut self) -> Option<Instant> {
        let now = Instant::now();
        self.starting.retain(|&(_, until)| until > now);
        while self.starting.len() < self.at_once
            && let Some((child, server, env)) = self.waiting.pop_front()
        {
            if self.spawn(child, &server, &env) {
                self.starting.push((child, now + START_TURN));
            }
        }
        let turn =
            self.starting.first().filter(|_| !self.waiting.is_empty()).map(|&(_, until)| until);
        self.processes.tick(now).into_iter().chain(turn).min()
    }

    /// Waits no longer for the children that are left.
    pub fn abandon(&mut self) {
        self.processes.kill_all();
        for (_, pid) in self.pids.drain() {
            log::warn!("child {pid} has not ended, although it was killed");
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }
}
