//! How far standpipe has come in stopping, and when it waits no longer. It tells nobody anything:
//! the supervisor acts on what it returns.

use std::time::{Duration, Instant};

/// After a signal, how long stdout has to take the last replies, and a killed child to go.
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

/// Time enough to close a child's stdin, and to send it TERM and then KILL.
const CHILD_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Serving,
    /// With the loops that are not yet quiet.
    Draining(usize),
    /// With the loops that have not yet stopped.
    Stopping(usize),
}

pub struct Shutdown {
    stage: Stage,
    loops: usize,
    /// When the stage is cut short. The end of stdin sets none: each call has its own timeout.
    deadline: Option<Instant>,
    signalled: bool,
    output_open: bool,
    /// When to exit even though a child lives on, as one that is stuck in the kernel does.
    give_up: Option<Instant>,
}

impl Shutdown {
    /// With `has_output`, stdout carries replies, which are waited for.
    pub fn new(loops: usize, has_output: bool) -> Shutdown {
        let (deadline, signalled, give_up) = Default::default();
        Shutdown {
            stage: Stage::Serving,
            loops,
            deadline,
            signalled,
            output_open: has_output,
            give_up,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.stage == Stage::Serving
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.stage, Stage::Draining(_))
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Stopping(_))
    }

    /// Whether every loop has stopped, and stdout has nothing more to take.
    pub fn is_complete(&self) -> bool {
        self.stage == Stage::Stopping(0) && !self.output_open
    }

    pub fn is_signalled(&self) -> bool {
        self.signalled
    }

    /// Returns whether it is the first signal, which gives calls `drain_timeout` to finish.
    pub fn note_signal(&mut self, drain_timeout: Duration, now: Instant) -> bool {
        let is_first = !std::mem::replace(&mut self.signalled, true);
        if is_first {
            self.deadline =
                Some(now + if self.is_stopping() { OUTPUT_WAIT } else { drain_timeout });
        }
        is_first
    }

    pub fn begin_draining(&mut self) {
        self.stage = Stage::Draining(self.loops);
    }

    pub fn begin_stopping(&mut self, now: Instant) {
        self.stage = Stage::Stopping(self.loops);
        self.deadline = self.signalled.then(|| now + OUTPUT_WAIT);
        self.give_up = Some(now + CHILD_WAIT);
    }

    /// Every child is being killed, so none needs time to exit.
    pub fn hurry(&mut self, now: Instant) {
        self.give_up = Some(now + OUTPUT_WAIT);
    }

    /// Returns whether it is the last loop of a drain.
    pub fn note_quiet_loop(&mut self) -> bool {
        let Stage::Draining(left) = &mut self.stage else { return false };
        *left -= 1;
        *left == 0
    }

    pub fn note_stopped_loop(&mut self) {
        if let Stage::Stopping(left) = &mut self.stage {
            *left -= 1;
        }
    }

    /// stdout is waited for no longer.
    pub fn end_output(&mut self) {
        self.output_open = false;
    }

    /// True once, when the stage must be cut short.
    pub fn take_deadline(&mut self, now: Instant) -> bool {
        self.deadline.take_if(|at| *at <= now).is_some()
    }

    /// True once, when the children that are left must be abandoned.
    pub fn take_give_up(&mut self, now: Instant) -> bool {
        self.give_up.take_if(|at| *at <= now).is_some()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.deadline.into_iter().chain(self.give_up).min()
    }
}
