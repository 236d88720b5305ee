//! Choosing a child, and the calls that wait for one to have room.

use super::calls::id_of;
use super::{Pool, Waiting, refuse};
use crate::mcp::{Fault, Reason};
use crate::route::mail::Job;
use crate::route::port::Cx;
use crate::wire::Message;

impl Pool {
    pub(super) fn enqueue(
        &mut self,
        bound: Option<usize>,
        job: Job,
        request: Message,
        cx: &mut Cx,
    ) {
        let spec = &self.served.spec;
        let starting =
            !self.children.iter().any(|child| child.greeting().is_some()) || !self.is_shared();
        // With a queue of none, a server that starts on demand still needs one call to start it.
        if self.queued >= spec.max_queue.max(usize::from(starting)) && !job.internal {
            let fault = self.fault(
                Reason::Overloaded,
                format_args!("{} calls are waiting (max-queue)", self.queued),
            );
            return refuse(job.id, id_of(request), &fault, cx);
        }
        let waiting =
            Waiting { job, request: request.to_owned_message(), deadline: cx.after(spec.timeout) };
        self.queued += 1;
        match bound {
            Some(index) => self.children[index].queue.push_back(waiting),
            None => {
                self.queue.push_back(waiting);
                self.life.awake = true;
                self.reconcile(cx);
            }
        }
    }

    pub(super) fn has_room(&self, index: usize) -> bool {
        let child = &self.children[index];
        child.greeting().is_some() && child.load < self.served.spec.max_in_flight
    }

    /// The ready shared child with the fewest calls, and then the fewest sessions.
    pub(super) fn least_busy(&self) -> Option<usize> {
        let ready = self
            .children
            .iter()
            .enumerate()
            .filter(|(_, c)| c.greeting().is_some() && c.owner.is_none());
        ready.min_by_key(|(_, child)| (child.load, child.members)).map(|(index, _)| index)
    }

    pub(super) fn bind_and_write(&mut self, index: usize, job: Job, request: Message, cx: &mut Cx) {
        if job.asker.in_session {
            self.bind(job.asker.owner, index, cx);
        }
        self.write(index, job, request, cx);
    }

    /// Gives waiting calls to the children that have room, oldest first.
    pub(super) fn place_queued(&mut self, cx: &mut Cx) {
        if !self.is_shared() {
            for waiting in std::mem::take(&mut self.queue) {
                match self.own_child(waiting.job.asker.owner, cx) {
                    Some(index) => self.children[index].queue.push_back(waiting),
                    None => self.queue.push_back(waiting),
                }
            }
        }
        while self.queued > 0 {
            let heads = self.children.iter().enumerate().filter(|&(index, _)| self.has_room(index));
            let own = heads
                .filter_map(|(index, child)| Some((child.queue.front()?.deadline, index)))
                .min();
            let free = self.least_busy().filter(|&index| self.has_room(index));
            let any =
                self.queue.front().zip(free).map(|(waiting, index)| (waiting.deadline, index));
            let (index, waiting) = match (own, any) {
                (Some(own), any) if any.is_none_or(|any| own.0 <= any.0) => {
                    (own.1, self.children[own.1].queue.pop_front())
                }
                (_, Some((_, index))) => (index, self.queue.pop_front()),
                _ => break,
            };
            let Some(waiting) = waiting else { break };
            match self.child_of(waiting.job.asker.owner).filter(|_| waiting.job.asker.in_session) {
                Some(bound) if bound != index => self.children[bound].queue.push_back(waiting),
                _ => {
                    self.queued -= 1;
                    self.bind_and_write(index, waiting.job, waiting.request.message(), cx);
                }
            }
        }
    }

    /// Takes out the waiting calls that `which` picks.
    pub(super) fn take_queued(&mut self, mut which: impl FnMut(&Waiting) -> bool) -> Vec<Waiting> {
        let mut taken = Vec::new();
        for queue in self.children.iter_mut().map(|child| &mut child.queue).chain([&mut self.queue])
        {
            if queue.iter().any(&mut which) {
                let (picked, kept): (Vec<_>, Vec<_>) = queue.drain(..).partition(&mut which);
                queue.extend(kept);
                taken.extend(picked);
            }
        }
        self.queued -= taken.len();
        taken
    }

    pub(super) fn refuse_queued(
        &mut self,
        which: impl FnMut(&Waiting) -> bool,
        fault: &Fault,
        cx: &mut Cx,
    ) {
        for waiting in self.take_queued(which) {
            refuse(waiting.job.id, id_of(waiting.request.message()), fault, cx);
        }
    }
}
