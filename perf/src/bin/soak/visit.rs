//! One client's visit to one server: it opens in one of three ways, calls some hundreds of times,
//! and leaves, politely or not.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use standpipe_perf::connection::Connection;

use crate::verdict::{self, Call, Verdict};
use crate::{Route, Tally};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"soak","version":"1"}}}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const MODERN_META: &str = r#""io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}"#;

/// The reasons with which a session's end is reported.
const LOST: [&str; 2] = ["draining", "unknown_session"];
/// The padding of a call whose reply is not waited for. No other is of about this length, so the
/// audit log's lines can be told apart (driver/endings.py).
const ABANDONED: usize = 1000;
/// As in Node.js, a connection is not used again after this long, since a process that has been
/// upgraded closes idle ones. That of `sse` is idle while its client waits for a reply.
const KEEP_ALIVE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Http,
    Stateless,
    Sse,
}

/// Why a visit ended early, and the evidence.
enum Trouble {
    Failed(String, Vec<u8>),
    Misrouted(Vec<u8>),
    Unanswered(io::Error),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Trouble {
        Trouble::Unanswered(error)
    }
}

pub struct Client<'a> {
    number: usize,
    address: SocketAddr,
    token: &'a str,
    random: fastrand::Rng,
    tally: &'a Tally,
    calls: u64,
}

struct Visit {
    transport: Transport,
    address: SocketAddr,
    path: String,
    tool: String,
    /// Lines that end in CRLF.
    headers: String,
    posts: Connection,
    last_post: Instant,
    stream: Option<Connection>,
}

impl<'a> Client<'a> {
    pub fn new(
        number: usize,
        address: SocketAddr,
        token: &'a str,
        random: fastrand::Rng,
        tally: &'a Tally,
    ) -> Self {
        Client { number, address, token, random, tally, calls: 0 }
    }

    pub fn visit(&mut self, routes: &[&Route]) {
        let route = routes[self.random.usize(..routes.len())];
        let transport = match self.random.u8(..8) {
            0 => Transport::Sse,
            1..4 if !route.session_mode => Transport::Stateless,
            _ => Transport::Http,
        };
        let merged = !route.session_mode && self.random.bool();
        let epoch = self.tally.epoch.load(Relaxed);
        let Err(trouble) = self.stay(route, transport, merged) else { return };
        let server = &route.server;
        // Only a session that is tied to its stream or its child ends with its process.
        let met_upgrade = epoch % 2 == 1 || epoch != self.tally.epoch.load(Relaxed);
        let may_be_lost = met_upgrade && (transport == Transport::Sse || route.session_mode);
        let (kind, detail, evidence) = match trouble {
            Trouble::Failed(reason, message) if may_be_lost && LOST.contains(&&*reason) => {
                let what = if route.session_mode { "session mode" } else { "sse" };
                ("excused", format!("upgrade: a session of {what}"), message)
            }
            Trouble::Failed(reason, message) => {
                let kind = if route.excused.contains(&reason) { "excused" } else { "unexcused" };
                (kind, format!("{server}: {reason}"), message)
            }
            Trouble::Misrouted(message) => ("misrouted", server.clone(), message),
            Trouble::Unanswered(error) => ("unanswered", format!("{server}: {error}"), Vec::new()),
        };
        if self.tally.count(kind, &detail) <= 3 && kind != "excused" {
            let evidence = String::from_utf8_lossy(&evidence[..evidence.len().min(400)]);
            let nonce = self.nonce();
            eprintln!("{kind}: {detail} ({transport:?}, merged: {merged}, {nonce}) {evidence}");
        }
    }

    fn nonce(&self) -> String {
        format!("client {} call {};", self.number, self.calls)
    }

    fn next_text(&mut self, is_abandoned: bool) -> String {
        self.calls += 1;
        let padding = match self.random.u16(..2000) {
            _ if is_abandoned => ABANDONED,
            // Now and then a message is longer than a pipe or a socket takes at once.
            0 => self.random.usize(2 * ABANDONED..300_000),
            _ => self.random.usize(..200),
        };
        self.nonce() + &"x".repeat(padding)
    }

    fn stay(&mut self, route: &Route, transport: Transport, merged: bool) -> Result<(), Trouble> {
        let server = route.server.as_str();
        let base = if merged { String::new() } else { format!("/servers/{server}") };
        let mut visit = Visit {
            transport,
            address: self.address,
            path: format!("{base}/{}", if transport == Transport::Sse { "sse" } else { "mcp" }),
            tool: if merged { format!("{server}__echo") } else { "echo".into() },
            headers: format!("Authorization: Bearer {}\r\n", self.token),
            posts: Connection::open(self.address)?,
            last_post: Instant::now(),
            stream: None,
        };
        visit.open(self.random.bool())?;
        let calls = self.random.u32(1..600);
        for id in (1..=calls).take_while(|_| !self.tally.stopping.load(Relaxed)) {
            let text = self.next_text(false);
            let call = Call { id, text: &text, server };
            visit.call(&call, self.random.u8(..32) == 0)?;
            self.tally.correct.fetch_add(1, Relaxed);
        }
        let text = self.next_text(true);
        let last = visit.call_request(&Call { id: calls + 1, text: &text, server }, true);
        let (kind, manner) = match self.random.u8(..4) {
            0 if transport == Transport::Http => {
                visit.post(&visit.request("DELETE", ""))?;
                visit.posts.read_until(|_| false)?;
                ("left", "with DELETE")
            }
            0 | 1 => ("vanished", "between calls"),
            2 => {
                visit.post(&last[..self.random.usize(1..last.len())])?;
                ("vanished", "in mid-request")
            }
            _ => {
                visit.post(&last)?;
                ("vanished", "before the reply")
            }
        };
        self.tally.count(kind, manner);
        if self.random.bool() {
            visit.stream.iter().chain([&visit.posts]).try_for_each(Connection::reset_on_close)?;
        }
        Ok(())
    }
}

impl Visit {
    fn post(&mut self, request: &[u8]) -> io::Result<()> {
        if self.last_post.elapsed() > KEEP_ALIVE {
            self.posts = Connection::open(self.address)?;
        }
        self.last_post = Instant::now();
        self.posts.send(request)
    }

    fn request(&self, verb: &str, body: &str) -> Vec<u8> {
        let Visit { path, address, headers, .. } = self;
        let length = body.len();
        format!(
            "{verb} {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\n{headers}\
             Content-Length: {length}\r\n\r\n{body}"
        )
        .into_bytes()
    }

    fn call_request(&self, call: &Call, progress: bool) -> Vec<u8> {
        let (Call { id, text, .. }, tool) = (call, &self.tool);
        let meta = match (self.transport == Transport::Stateless, progress) {
            (false, false) => String::new(),
            (false, true) => format!(r#","_meta":{{"progressToken":{id}}}"#),
            (true, false) => format!(r#","_meta":{{{MODERN_META}}}"#),
            (true, true) => format!(r#","_meta":{{"progressToken":{id},{MODERN_META}}}"#),
        };
        let params = format!(r#"{{"name":"{tool}","arguments":{{"text":"{text}"}}{meta}}}"#);
        let body =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
        self.request("POST", &body)
    }

    fn open(&mut self, with_stream: bool) -> Result<(), Trouble> {
        if self.transport == Transport::Stateless {
            self.headers += &format!(
                "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {}\r\n",
                self.tool
            );
            return Ok(());
        }
        if self.transport == Transport::Sse {
            let endpoint = self.open_stream()?.message()?.unwrap_or_default();
            self.path = String::from_utf8_lossy(&endpoint).into_owned();
        }
        let request = self.request("POST", INITIALIZE);
        self.ask(&request, |message, _| {
            match serde_json::from_slice::<serde_json::Value>(message) {
                Ok(reply) if reply["error"].is_object() => {
                    Verdict::Failed(verdict::reason(&reply["error"]))
                }
                Ok(reply) if reply["id"] == 0 && reply["result"]["capabilities"].is_object() => {
                    Verdict::Correct
                }
                Ok(notice) if notice["method"].as_str().is_some_and(verdict::is_for_everyone) => {
                    Verdict::KeepWaiting
                }
                _ => Verdict::Misrouted,
            }
        })?;
        if let Some(session) = &self.posts.response.session {
            self.headers +=
                &format!("Mcp-Session-Id: {session}\r\nMCP-Protocol-Version: 2025-11-25\r\n");
        }
        self.post(&self.request("POST", INITIALIZED))?;
        self.posts.read_until(|_| false)?;
        accepted(&mut self.posts)?;
        if with_stream && self.transport == Transport::Http {
            self.open_stream()?;
        }
        Ok(())
    }

    fn open_stream(&mut self) -> Result<&mut Connection, Trouble> {
        let mut stream = Connection::open(self.address)?;
        stream.send(&self.request("GET", ""))?;
        stream.read_until(|response| response.event_stream)?;
        accepted(&mut stream)?;
        Ok(self.stream.insert(stream))
    }

    fn call(&mut self, call: &Call, progress: bool) -> Result<(), Trouble> {
        let request = self.call_request(call, progress);
        self.ask(&request, |message, refused| verdict::judge(message, refused, call))
    }

    /// Sends a request and judges each message that comes for it, up to its reply.
    fn ask(
        &mut self,
        request: &[u8],
        judge: impl Fn(&[u8], bool) -> Verdict,
    ) -> Result<(), Trouble> {
        self.post(request)?;
        self.posts.read_until(|response| response.status != 0)?;
        let status = self.posts.response.status;
        loop {
            let source = match &mut self.stream {
                Some(stream) if status == 202 && self.transport == Transport::Sse => stream,
                _ => &mut self.posts,
            };
            let ended = || io::Error::other(format!("a response ({status}) ended with no reply"));
            let message = source.message()?.ok_or_else(ended)?;
            // The last event of a legacy SSE stream is an error that belongs to no one call.
            match judge(&message, status >= 400 || status == 202) {
                Verdict::KeepWaiting => {}
                Verdict::Correct => break,
                Verdict::Failed(reason) => return Err(Trouble::Failed(reason, message)),
                Verdict::Misrouted => return Err(Trouble::Misrouted(message)),
            }
        }
        self.posts.message()?.map_or(Ok(()), |extra| Err(Trouble::Misrouted(extra)))
    }
}

fn accepted(connection: &mut Connection) -> Result<(), Trouble> {
    if connection.response.status < 300 {
        return Ok(());
    }
    let message = connection.message()?.unwrap_or_default();
    let reply: serde_json::Value = serde_json::from_slice(&message).unwrap_or_default();
    Err(Trouble::Failed(verdict::reason(&reply["error"]), message))
}
