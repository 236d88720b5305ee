//! The responses of the authorization server that cannot be sent at once.

use std::time::Instant;

use crate::access::{HttpResponse, Outcome};
use crate::reactor::messages::LoopMsg;
use crate::reactor::outbox::Io;
use crate::reactor::source::Source;
use crate::route::Sink;

/// The responses that wait for their time. They are bounded by the connections that are open.
#[derive(Default)]
pub struct Logins {
    delayed: Vec<(Instant, Sink, HttpResponse)>,
    /// At this length, those whose clients have left are dropped.
    tidy_at: usize,
}

impl Logins {
    pub fn begin(&mut self, sink: Sink, outcome: Outcome, io: &mut Io) {
        match outcome {
            Outcome::Delayed(delay, response) if !delay.is_zero() => {
                if self.delayed.len() >= self.tidy_at {
                    self.delayed.retain(|(_, sink, _)| io.conns.find(*sink).is_some());
                    self.tidy_at = 2 * self.delayed.len() + 16;
                }
                self.delayed.push((io.turn.now + delay, sink, response));
                io.turn.sweep_by(io.turn.now + delay);
            }
            Outcome::Now(response) | Outcome::Delayed(_, response) => respond(sink, &response, io),
            Outcome::Later(job) => {
                let (shared, here) = (io.shared.clone(), io.loop_id);
                job.start(move |response| {
                    shared.loops[here].send(LoopMsg::response(sink, response))
                });
            }
        }
    }

    pub fn sweep(&mut self, io: &mut Io) {
        self.delayed.retain(|(at, sink, response)| {
            let is_due = io.turn.is_due(*at);
            if is_due {
                respond(*sink, response, io);
            }
            !is_due
        });
    }
}

pub fn respond(sink: Sink, response: &HttpResponse, io: &mut Io) {
    if let Some((key, _)) = io.conns.find(sink) {
        io.conns.respond(key, response, &mut io.turn);
        io.turn.revisit(Source::Conn(key));
    }
}
