//! Drives the `stdio` transport on loop 0: gives each line of stdin to its session.

use std::io;

use super::messages::SupervisorMsg;
use super::outbox::Io;
use super::stdio::{StdioMsg, Stdout};
use crate::front::stdio::Session;
use crate::route::Router;

pub struct StdioServer {
    session: Session,
}

impl StdioServer {
    /// `preface` is what has been read from stdin already.
    pub fn start(preface: Vec<u8>, router: &mut Router, io: &mut Io) -> io::Result<StdioServer> {
        let session = Session::open(&mut io.gateway(router));
        let session = session.map_err(|fault| io::Error::other(fault.message))?;
        io.stdout = Stdout::start(preface, router.plan().config.max_message, &io.shared)?;
        Ok(StdioServer { session })
    }

    pub fn receive(&mut self, message: StdioMsg, router: &mut Router, io: &mut Io) {
        match message {
            _ if !io.stdout.is_open() => {}
            StdioMsg::Line(line) => {
                let refusal = self.session.receive(line, &mut io.gateway(router));
                io.stdout.line_done(refusal);
            }
            StdioMsg::End => {
                self.session.input_closed(&mut io.gateway(router));
                io.tell_supervisor(SupervisorMsg::InputEnded);
            }
        }
    }

    pub fn end_turn(&mut self, _router: &mut Router, _io: &mut Io) {}
}
