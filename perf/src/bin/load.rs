//! `load PLAN SETUP`: the loads that wrk cannot make. It keeps a session to a connection, holds a
//! fixed arrival rate, stops at an exact count, and checks that each reply is the one for its own
//! connection.
//!
//! PLAN holds records that end in NUL: the text to expect, then whole requests, in which
//! `@@@@@@@@@` stands for the call's number. SETUP is a `Setup` in JSON.
//!
//! Each line of stdin is an `Order`, answered by a line of figures. Connections stay open between
//! orders, so that opening them is no part of any measurement.

use std::collections::VecDeque;
use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use memchr::memmem;
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use serde::Deserialize;
use standpipe_perf::inbox::Inbox;
use standpipe_perf::response::Response;

const MARK: &[u8] = b"@@@@@@@@@";
const FIRST_NUMBER: usize = 100_000_000;
const TIMER: Token = Token(usize::MAX);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Setup {
    /// The connections are divided among these.
    addresses: Vec<SocketAddr>,
    connections: usize,
    /// Every connection sends all of the requests in turn, and not only one of them.
    rotate: bool,
    /// The plan's text is the whole body of each response, with marks for the call's number.
    whole: bool,
    /// How many progress notifications must come before each reply.
    progress: usize,
}

/// Calls are started until `seconds` have passed or `calls` have been started.
#[derive(Deserialize)]
struct Order {
    seconds: Option<f64>,
    calls: Option<usize>,
    /// Calls a second. Without it, a connection calls again as soon as it has its reply.
    rate: Option<f64>,
}

struct Template {
    bytes: Vec<u8>,
    marks: Vec<usize>,
}

impl Template {
    fn new(bytes: &[u8]) -> Template {
        Template { bytes: bytes.to_vec(), marks: memmem::find_iter(bytes, MARK).collect() }
    }

    /// Writes a call's number over each mark of a copy of this template.
    fn stamp(&self, copy: &mut [u8], number: usize) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(number).as_bytes();
        for &at in &self.marks {
            copy[at..at + MARK.len()].copy_from_slice(digits);
        }
    }
}

/// What the body of every response must be.
enum Expected {
    Echo { text: Vec<u8>, progress: usize },
    Whole { template: Template, copy: Vec<u8> },
}

impl Expected {
    fn is_met(&mut self, body: &[u8], number: usize) -> bool {
        match self {
            Expected::Echo { text, progress: 0 } => echoes(body, number, text),
            Expected::Echo { text, progress } => {
                let token = format!(r#""progressToken":{number}"#);
                memmem::find_iter(body, &token).count() == *progress && echoes(body, number, text)
            }
            Expected::Whole { template, copy } => {
                template.stamp(copy, number);
                body == copy
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    template: Option<usize>,
    request: Vec<u8>,
    sent: usize,
    number: usize,
    /// When the call was due, which under a fixed rate may be before it could be sent.
    due: Instant,
    inbox: Inbox,
    response: Response,
}

struct Load {
    poll: Poll,
    connections: Vec<Connection>,
    templates: Vec<Template>,
    rotate: bool,
    expected: Expected,
    calls: usize,
}

impl Connection {
    fn send(&mut self) -> io::Result<()> {
        while self.sent < self.request.len() {
            match self.stream.write(&self.request[self.sent..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                other => self.sent += other?,
            }
        }
        Ok(())
    }
}

impl Load {
    fn start(&mut self, slot: usize, due: Instant) -> io::Result<()> {
        let connection = &mut self.connections[slot];
        let which = if self.rotate { self.calls } else { slot } % self.templates.len();
        let template = &self.templates[which];
        if connection.template.replace(which) != Some(which) {
            connection.request.clone_from(&template.bytes);
        }
        (connection.number, connection.due, connection.sent) = (FIRST_NUMBER + self.calls, due, 0);
        self.calls += 1;
        template.stamp(&mut connection.request, connection.number);
        connection.send()
    }

    /// The call's latency, once its whole reply has come.
    fn advance(&mut self, slot: usize, readable: bool) -> io::Result<Option<Duration>> {
        let connection = &mut self.connections[slot];
        connection.send()?;
        if !readable {
            return Ok(None);
        }
        connection.inbox.drain(&mut connection.stream)?;
        if !connection.response.advance(&mut connection.inbox)? {
            return Ok(None);
        }
        let latency = connection.due.elapsed();
        let Response { status, body, .. } = &connection.response;
        if *status != 200 || !self.expected.is_met(body, connection.number) {
            let start = String::from_utf8_lossy(&body[..body.len().min(400)]);
            return Err(io::Error::other(format!("call {}: {status} {start}", connection.number)));
        }
        connection.response.reset();
        Ok(Some(latency))
    }

    fn run(&mut self, order: &Order) -> Result<serde_json::Value, Box<dyn Error>> {
        let gap = order.rate.map(|rate| Duration::from_secs_f64(1.0 / rate));
        let length = order.seconds.map_or(Duration::MAX, Duration::from_secs_f64);
        // epoll's own timeout counts in milliseconds, which would bunch the arrivals.
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)?;
        self.poll.registry().register(
            &mut SourceFd(&timer.as_raw_fd()),
            TIMER,
            Interest::READABLE,
        )?;
        let mut idle: VecDeque<usize> = (0..self.connections.len()).collect();
        let (mut events, mut latencies) = (Events::with_capacity(1024), Vec::new());
        let (begun, mut started, mut armed) = (Instant::now(), 0, false);
        loop {
            let mut finished = false;
            while let Some(&slot) = idle.front() {
                let now = Instant::now();
                let due = gap.map_or(now, |gap| begun + gap * started as u32);
                finished = due - begun >= length || order.calls == Some(started);
                if finished {
                    break;
                } else if due > now {
                    if !std::mem::replace(&mut armed, true) {
                        let it_value = (due - now).try_into()?;
                        let once = Itimerspec { it_interval: Default::default(), it_value };
                        time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
                    }
                    break;
                }
                idle.pop_front();
                self.start(slot, due)?;
                started += 1;
            }
            if finished && latencies.len() == started {
                break;
            }
            self.poll.poll(&mut events, Some(PATIENCE))?;
            if events.is_empty() {
                return Err(format!("no reply in {PATIENCE:?}").into());
            }
            for event in &events {
                let Token(slot) = event.token();
                if event.token() == TIMER {
                    armed = false;
                } else if let Some(latency) = self.advance(slot, event.is_readable())? {
                    latencies.push(latency);
                    // A closed loop calls again at once, as wrk does; a paced one waits its turn.
                    let now = Instant::now();
                    if gap.is_none() && now - begun < length && order.calls != Some(started) {
                        self.start(slot, now)?;
                        started += 1;
                    } else {
                        idle.push_back(slot);
                    }
                }
            }
        }
        let seconds = begun.elapsed().as_secs_f64();
        latencies.sort_unstable();
        let percentile = |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64();
        Ok(serde_json::json!({
            "calls": started, "seconds": seconds, "p50": percentile(50), "p99": percentile(99),
        }))
    }
}

/// Whether `body` has this call's number as its id, and its number and text as its text.
fn echoes(body: &[u8], number: usize, text: &[u8]) -> bool {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number).as_bytes();
    let after = |key: &[u8]| body[memmem::find(body, key)? + key.len()..].strip_prefix(digits);
    let rest = after(br#""text":""#).and_then(|rest| rest.strip_prefix(text));
    matches!((after(br#""id":"#), rest), (Some([b',' | b'}', ..]), Some([b'"', ..])))
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, plan, setup] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: load PLAN SETUP".into());
    };
    let setup: Setup = serde_json::from_str(setup)?;
    let plan = std::fs::read(plan)?;
    let mut records = plan.split(|&byte| byte == 0).filter(|record| !record.is_empty());
    let text = records.next().ok_or("the plan is empty")?.to_vec();
    let expected = if setup.whole {
        Expected::Whole { template: Template::new(&text), copy: text }
    } else {
        Expected::Echo { text, progress: setup.progress }
    };
    let (poll, mut connections) = (Poll::new()?, Vec::new());
    for (slot, address) in (0..setup.connections).zip(setup.addresses.iter().cycle()) {
        let stream = std::net::TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        poll.registry().register(
            &mut stream,
            Token(slot),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        connections.push(Connection {
            stream,
            template: None,
            request: Vec::new(),
            sent: 0,
            number: 0,
            due: Instant::now(),
            inbox: Inbox::new(4096),
            response: Response::default(),
        });
    }
    let (templates, rotate) = (records.map(Template::new).collect(), setup.rotate);
    let mut load = Load { poll, connections, templates, rotate, expected, calls: 0 };
    for order in io::stdin().lines() {
        println!("{}", load.run(&serde_json::from_str(&order?)?)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_body_must_match_with_the_calls_own_number() {
        let text = b"[@@@@@@@@@,1]".to_vec();
        let mut expected = Expected::Whole { template: Template::new(&text), copy: text };
        assert!(expected.is_met(b"[100000007,1]", 100_000_007));
        assert!(!expected.is_met(b"[100000007,1]", 100_000_008));
        assert!(!expected.is_met(b"[100000008,2]", 100_000_008));
    }

    #[test]
    fn every_progress_notification_must_come() {
        let mut expected = Expected::Echo { text: b"abc".to_vec(), progress: 2 };
        let body = |count| r#""progressToken":17,"#.repeat(count) + r#""id":17,"text":"17abc""#;
        assert_eq!(
            [1, 2, 3].map(|it| expected.is_met(body(it).as_bytes(), 17)),
            [false, true, false]
        );
    }

    #[test]
    fn only_the_calls_own_id_and_whole_text_pass() {
        let passes = |id: &str, text: &str| {
            let body = format!(r#"{{"result":{{"content":[{{"text":"{text}"}}]}},"id":{id}}}"#);
            echoes(body.as_bytes(), 17, b"abc")
        };
        assert!(passes("17", "17abc"));
        for (id, text) in [("18", "17abc"), ("170", "17abc"), ("17", "18abc"), ("17", "17ab")] {
            assert!(!passes(id, text), "{id} {text}");
        }
        assert!(!passes("17", "17abcd"));
    }
}
