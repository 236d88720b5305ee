//! Sends a request on to siblings, and brings back the response if a client waits for it. That is
//! rare and ends with the upgrade, so each has a thread.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::Instant;

use crate::access::HttpResponse;
use crate::front::Waiter;
use crate::observe::Throttle;
use crate::reactor::{Forward, LoopMsg, Shared};

/// How many requests may be on their way, of one caller's and of all.
const MAX_OF_CALLER: usize = 128;
const MAX_IN_ALL: usize = 1024;

#[derive(Default)]
pub struct Forwarder {
    open: Vec<Weak<Job>>,
    warnings: Throttle,
}

/// A client that still waits when this is dropped gets the refusal.
struct Job {
    forward: Forward,
    shared: Arc<Shared>,
    response: std::sync::OnceLock<HttpResponse>,
}

impl Forwarder {
    pub fn send(
        &mut self,
        forward: Forward,
        connections: impl Iterator<Item = io::Result<UnixStream>>,
        shared: &Arc<Shared>,
    ) {
        let caller = forward.charge.caller();
        let job = Arc::new(Job { forward, shared: shared.clone(), response: Default::default() });
        self.open.retain(|job| job.strong_count() > 0);
        let open = self.open.iter().filter_map(Weak::upgrade);
        if open.filter(|job| job.forward.charge.caller() == caller).count() >= MAX_OF_CALLER
            || self.open.len() >= MAX_IN_ALL
        {
            let cause = format_args!("too many requests are on their way to another process");
            return self.warnings.warn(Instant::now(), cause);
        }
        self.open.push(Arc::downgrade(&job));
        // One that fails is to a sibling that has exited, and has no call left.
        for connection in connections.flatten() {
            let job = job.clone();
            let thread = std::thread::Builder::new().name("forward".into());
            let _ = thread.spawn(move || job.exchange(connection));
        }
    }
}

impl Job {
    fn exchange(&self, mut connection: UnixStream) -> io::Result<()> {
        connection.write_all(&self.forward.request.bytes)?;
        let mut bytes = Vec::new();
        connection.read_to_end(&mut bytes)?;
        // Of those that are all given a copy, only one that takes it has anything to say.
        let counts = |it: &HttpResponse| self.forward.request.only.is_some() || it.status < 300;
        parse(bytes).filter(counts).map(|response| self.response.set(response));
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some((loop_id, Waiter { sink, refuse })) = self.forward.client.take() {
            let bytes = &mut self.forward.request.bytes;
            let response = self.response.take().unwrap_or_else(|| refuse(bytes));
            self.shared.loops[loop_id].send(LoopMsg::response(sink, response));
        }
    }
}

/// `None` if it was cut short.
fn parse(mut bytes: Vec<u8>) -> Option<HttpResponse> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(len) = head.parse(&bytes).ok()? else { return None };
    let (mut response, mut is_whole) = (HttpResponse::empty(head.code?), false);
    for httparse::Header { name, value } in head.headers {
        match *name {
            "Content-Length" => is_whole = *value == (bytes.len() - len).to_string().as_bytes(),
            "Content-Type" | "Retry-After" | "WWW-Authenticate" => {
                response = response.header(name, value)
            }
            _ => {}
        }
    }
    bytes.drain(..len);
    is_whole.then_some(HttpResponse { body: bytes, ..response })
}
