//! Drives the daemon's clients: gives each line of their stdin to their front, asks the main thread
//! for the servers that they want, and lets them go when they are done.

use std::sync::Arc;

use foldhash::HashMap;

use super::children::{Input, Line};
use super::io::Key;
use super::messages::SupervisorMsg;
use super::outbox::{Io, Stage};
use super::share::{Arrival, ClientId, DaemonMsg, Link, ShareMsg, Wanted, sink_of};
use super::source::Source;
use super::stdio::Limits;
use crate::access::CallerId;
use crate::config::MAX_SHARED_MESSAGE;
use crate::front::share::{Client, notes_for};
use crate::front::stdio::{self, LookAhead, parse_line, refuse_too_long};
use crate::route::{ChildId, Router};
use crate::wire::link::Note;

#[derive(Default)]
pub struct ShareServer {
    /// By the keys of their links.
    all: HashMap<Key, Box<Peer>>,
}

struct Peer {
    client: Client,
    input: Input,
    look_ahead: Arc<LookAhead>,
    has_input_ended: bool,
    /// It has a place at a server that is no longer its own.
    has_moved: bool,
}

impl ShareServer {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn receive(&mut self, message: ShareMsg, router: &mut Router, io: &mut Io) {
        match message {
            ShareMsg::Arrived(arrival) => self.add(*arrival, router, io),
            ShareMsg::Placed(ClientId(key), server) => {
                let Some(peer) = self.all.get_mut(&key) else { return };
                peer.has_moved |= peer.client.session().is_some();
                match peer.client.place(server, &mut io.gateway(router)) {
                    Ok(()) => self.advance(key, router, io),
                    Err(_) => self.remove(key, false, router, io),
                }
            }
        }
    }

    fn add(&mut self, arrival: Arrival, router: &mut Router, io: &mut Io) {
        let Arrival { request, replay, socket, stdin, stdout } = arrival;
        let (key, link) = io.links.insert(Link::new(socket, stdin, stdout));
        let watched = link.watch(key, &io.turn);
        let limits = Limits::new(&router.plan().config);
        let look_ahead = LookAhead::new(limits.look_ahead);
        let mut client = Client::new(request, sink_of(key), limits.started);
        for line in replay {
            let permit = look_ahead.add(line.len());
            client.receive(parse_line(line.into_bytes()), permit, &mut io.gateway(router));
        }
        let (input, has_input_ended, has_moved) = Default::default();
        self.all
            .insert(key, Box::new(Peer { client, input, look_ahead, has_input_ended, has_moved }));
        match watched {
            Ok(()) => self.advance(key, router, io),
            Err(error) => {
                log::error!("cannot watch a client's stdin: {error}");
                self.remove(key, false, router, io);
            }
        }
    }

    /// Does all that can be done for one client in this turn.
    pub fn advance(&mut self, key: Key, router: &mut Router, io: &mut Io) {
        let Some(peer) = self.all.get_mut(&key) else { return };
        if io.links.get(key).is_some_and(|link| link.is_closed()) {
            return self.remove(key, true, router, io);
        }
        peer.advance(key, router, io);
        let Some(link) = io.links.get(key) else { return };
        let is_idle = peer.client.is_idle() && link.is_flushed() && peer.input.is_empty();
        if link.is_closed() || (is_idle && peer.has_input_ended) {
            self.remove(key, true, router, io);
        } else if is_idle && matches!(io.stage, Stage::Retiring | Stage::Retired) {
            // The retry of a parked call must come here, and it may be this client's.
            let own = peer.client.session().map(|session| session.endpoint());
            if !router.servers_with_parked_calls().any(|server| Some(server) == own) {
                link.note(Note::Moved, &mut io.turn);
                self.remove(key, false, router, io);
            }
        } else if (is_idle && io.stage != Stage::Serving)
            || (link.has_session_ended() && link.is_flushed())
        {
            self.remove(key, false, router, io);
        }
    }

    /// Unless it `is_done`, its `share` goes on with another daemon.
    fn remove(&mut self, key: Key, is_done: bool, router: &mut Router, io: &mut Io) {
        let Some((mut peer, mut link)) = self.all.remove(&key).zip(io.links.remove(key)) else {
            return;
        };
        if is_done {
            link.note(Note::Done, &mut io.turn);
        }
        link.close(key, &mut io.turn);
        peer.input.clear(&mut io.turn.buffers);
        peer.client.end(&mut io.gateway(router));
        io.tell_supervisor(SupervisorMsg::Daemon(DaemonMsg::Left(ClientId(key))));
    }

    /// Has every client looked at again, as when the daemon begins to stop.
    pub fn revisit_all(&self, io: &mut Io) {
        self.all.keys().for_each(|&key| io.turn.revisit(Source::ShareStdin(key)));
    }

    pub fn sweep(&self, io: &mut Io) {
        let waits = |peer: &Peer| peer.client.deadline().is_some() || peer.input.is_waiting();
        let waiting = self.all.iter().filter(|(_, peer)| waits(peer));
        waiting.for_each(|(&key, _)| io.turn.revisit(Source::ShareStdin(key)));
    }

    pub fn stop(&mut self, router: &mut Router, io: &mut Io) {
        let keys: Vec<_> = self.all.keys().copied().collect();
        keys.into_iter().for_each(|key| self.remove(key, false, router, io));
    }

    /// Passes on lines of a child's stderr, if its server has only one client. With more, a line
    /// could be about any of them.
    pub fn pass_stderr(&mut self, child: ChildId, router: &Router, io: &mut Io) {
        let Some(pipes) = io.children.get(child) else { return };
        let lines = pipes.take_stderr();
        let server = router.plan().named(&pipes.server().slug).filter(|_| !lines.is_empty());
        let Some(server) = server else { return };
        let mut clients =
            self.all.iter().filter(|(_, peer)| peer.client.belongs_to(server)).map(|(&key, _)| key);
        if let (Some(key), None) = (clients.next(), clients.next())
            && let Some(link) = io.links.get(key)
        {
            let lines = lines.strip_suffix(b"\n").unwrap_or(&lines).split(|&byte| byte == b'\n');
            lines.for_each(|line| link.note(Note::Stderr(line), &mut io.turn));
            link.flush(key, &mut io.turn);
        }
    }
}

impl Peer {
    fn advance(&mut self, key: Key, router: &mut Router, io: &mut Io) {
        let allowance = io.turn.allowance();
        self.flush(key, io);
        while !io.turn.is_spent(allowance) && self.read(key, router, io) {}
        // `share` knows of a call before any child does.
        self.flush(key, io);
        let is_look_ahead_full = !self.look_ahead.has_room();
        // The lines that were read get an allowance of their own, or a flood would never be served.
        let (must_read_on, allowance) = (io.turn.is_spent(allowance), io.turn.allowance());
        while !io.turn.is_spent(allowance)
            && let Some(link) = io.links.get(key)
        {
            link.take_replied().for_each(|call| self.client.call_ended(call));
            let has_room = link.has_room();
            let Some(bytes) = self.client.advance(has_room, &mut io.gateway(router)) else { break };
            io.turn.spend(bytes);
        }
        let has_new_room = is_look_ahead_full && self.look_ahead.has_room();
        if must_read_on || has_new_room || io.turn.is_spent(allowance) {
            io.turn.revisit(Source::ShareStdin(key));
        }
        self.client.deadline().into_iter().for_each(|at| io.turn.sweep_by(at));
        self.tell_supervisor(ClientId(key), router, io);
    }

    fn flush(&mut self, key: Key, io: &mut Io) {
        io.links.get(key).into_iter().for_each(|link| link.flush(key, &mut io.turn));
    }

    /// Takes one line, or reads once. Returns whether there may be more.
    fn read(&mut self, key: Key, router: &mut Router, io: &mut Io) -> bool {
        if !self.look_ahead.has_room() {
            return false;
        } else if let Some(line) = self.input.next_line(MAX_SHARED_MESSAGE) {
            let line = match line {
                Line::Kept(range) => self.input.get(range).to_vec(),
                Line::Skipped(outline, _) => {
                    self.receive(key, refuse_too_long(outline, MAX_SHARED_MESSAGE), router, io);
                    return true;
                }
            };
            if !line.trim_ascii().is_empty() {
                self.receive(key, parse_line(line), router, io);
            }
            io.turn.spend(0);
            return true;
        }
        self.input.settle(MAX_SHARED_MESSAGE, CallerId::ANONYMOUS, &mut io.turn);
        if self.has_input_ended {
            self.client.close_input();
            return false;
        }
        let link = io.links.get(key).filter(|link| link.is_readable() && !self.input.is_waiting());
        let Some(link) = link else { return false };
        let count = self.input.fill(&mut io.turn.buffers, |buf| {
            self.has_input_ended = link.read(buf);
            // The last line need not end in a newline.
            buf.extend(self.has_input_ended.then_some(b'\n'));
        });
        if self.has_input_ended {
            link.watch_for_close(key, &io.turn);
        }
        io.turn.spend(count);
        true
    }

    fn receive(&mut self, key: Key, line: stdio::Line, router: &mut Router, io: &mut Io) {
        let message = line.as_ref().map(|line| line.message());
        if let Some((message, link)) = message.ok().zip(io.links.get(key)) {
            notes_for(message, &mut |note| link.note(note, &mut io.turn));
        }
        let permit = self.look_ahead.add(message.map_or_else(Vec::len, |it| it.bytes.len()));
        self.client.receive(line, permit, &mut io.gateway(router));
    }

    fn tell_supervisor(&mut self, id: ClientId, router: &mut Router, io: &mut Io) {
        let (directory_id, idle) = (self.client.request().directory_id, self.client.request().idle);
        for server in self.client.take_wanted() {
            let wanted = Box::new(Wanted { server, directory_id, idle });
            io.tell_supervisor(SupervisorMsg::Daemon(DaemonMsg::Wants(id, wanted)));
        }
        if self.has_moved && self.client.is_idle() {
            self.has_moved = false;
            self.client.session().inspect(|it| it.leave_former_servers(&mut io.gateway(router)));
            io.tell_supervisor(SupervisorMsg::Daemon(DaemonMsg::Moved(id)));
        }
    }
}
