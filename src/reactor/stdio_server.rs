//! Drives the `stdio` transport on loop 0: gives each line of stdin to its session, and starts the
//! waiting calls as replies free their places and the client reads its output.

use std::io;

use super::messages::{StdioMsg, SupervisorMsg};
use super::outbox::Io;
use super::source::Source;
use super::stdio::{Limits, Stdout, UNCHARGED};
use crate::access::CallerId;
use crate::front::stdio::{STDOUT, Session};
use crate::route::{Charge, EndpointId, Router};

pub struct StdioServer {
    session: Session,
    /// For the lines that wait and the output that is unread.
    charge: Charge,
    max_charge: usize,
    /// Stdin has ended, and the supervisor must be told once no line waits.
    is_ending: bool,
}

impl StdioServer {
    /// `preface` is what has been read from stdin already.
    pub fn start(preface: Vec<u8>, router: &mut Router, io: &mut Io) -> io::Result<StdioServer> {
        let limits = Limits::new(&router.plan().config);
        let endpoint = router.plan().lone().map_or(EndpointId::MERGED, |lone| lone.endpoint);
        let session = Session::open(endpoint, STDOUT, limits.started, &mut io.gateway(router));
        let session = session.map_err(|fault| io::Error::other(fault.message))?;
        io.stdout = Stdout::start(preface, &router.plan().config, &io.shared)?;
        let charge = io.turn.budget.force(CallerId::ANONYMOUS, 0);
        Ok(StdioServer { session, charge, max_charge: limits.charged, is_ending: false })
    }

    pub fn receive(&mut self, message: StdioMsg, router: &mut Router, io: &mut Io) {
        match message {
            _ if !io.stdout.is_open() => {}
            StdioMsg::Line(line, permit) => {
                io.turn.spend(permit.bytes());
                self.note_replies(io);
                self.session.receive(line, permit, io.stdout.has_room(), &mut io.gateway(router));
            }
            StdioMsg::End => {
                self.session.input_closed(&mut io.gateway(router));
                self.is_ending = true;
            }
            StdioMsg::Written => {}
        }
    }

    pub fn end_turn(&mut self, router: &mut Router, io: &mut Io) {
        self.start_waiting(router, io);
        if self.is_ending && !self.session.has_waiting() {
            self.is_ending = false;
            io.tell_supervisor(SupervisorMsg::InputEnded);
        }
        // A turn ends before each sweep, so no deadline of theirs is ever found to have passed.
        for child in io.stdout.held_back().to_vec() {
            io.route(router).child_held_back(child);
        }
        for child in io.stdout.release_children() {
            io.turn.revisit(Source::Stdout(child));
        }
        let held = self.session.waiting_bytes() + io.stdout.unread();
        let held = if held < UNCHARGED { 0 } else { held.min(self.max_charge) };
        if held != self.charge.bytes() {
            self.charge.force(held);
        }
    }

    fn start_waiting(&mut self, router: &mut Router, io: &mut Io) {
        let allowance = io.turn.allowance();
        self.note_replies(io);
        while self.session.has_waiting() && io.stdout.has_room() {
            if io.turn.is_spent(allowance) {
                return io.turn.revisit(Source::Messages);
            }
            let Some(bytes) = self.session.start_next(&mut io.gateway(router)) else { return };
            io.turn.spend(bytes);
            self.note_replies(io);
        }
    }

    fn note_replies(&mut self, io: &mut Io) {
        io.stdout.take_replied().for_each(|call| self.session.call_ended(call));
    }
}
