//! `visit ADDRESS PATH TOOL SECONDS`: sixteen clients that each come, make one call and leave, over
//! and over. A visit is a new connection, `initialize`, `notifications/initialized`, `tools/list`,
//! a call of TOOL and a DELETE. Every reply is checked. Prints the figures.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use standpipe_perf::connection::Connection;

const CLIENTS: usize = 16;
const REVISION: &str = "2025-11-25";

struct Visit<'a> {
    connection: Connection,
    address: SocketAddr,
    path: &'a str,
    /// The header lines that name the session, once there is one.
    session: String,
}

impl Visit<'_> {
    fn send(&mut self, method: &str, body: &str) -> io::Result<()> {
        let Visit { address, path, session, .. } = self;
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\n{session}\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.connection.send(request.as_bytes())?;
        self.connection.read_until(|_| false)?;
        match self.connection.response.status {
            200..300 => Ok(()),
            status => Err(io::Error::other(format!("{status} for {request}"))),
        }
    }

    fn ask(&mut self, id: u32, method: &str, params: Value) -> io::Result<Value> {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send("POST", &request.to_string())?;
        while let Some(message) = self.connection.message()? {
            // A stream may begin with an event that has no data.
            let mut message: Value = serde_json::from_slice(&message).unwrap_or_default();
            if message["id"] == id {
                return Ok(message["result"].take());
            }
        }
        Err(io::Error::other(format!("no reply to {request}")))
    }
}

fn visit(address: SocketAddr, path: &str, tool: &str, text: &str) -> io::Result<()> {
    let connection = Connection::open(address)?;
    let mut visit = Visit { connection, address, path, session: String::new() };
    let client = json!({"name": "visit", "version": "1"});
    let hello = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
    let greeting = visit.ask(1, "initialize", hello)?;
    let Some(session) = &visit.connection.response.session else {
        return Err(io::Error::other(format!("initialize gave no session, and {greeting}")));
    };
    visit.session = format!("Mcp-Session-Id: {session}\r\nMCP-Protocol-Version: {REVISION}\r\n");
    visit.send("POST", r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#)?;
    let list = visit.ask(2, "tools/list", json!({}))?;
    let result = visit.ask(3, "tools/call", json!({"name": tool, "arguments": {"text": text}}))?;
    let is_listed = list["tools"].as_array().into_iter().flatten().any(|it| it["name"] == tool);
    if !is_listed || result["content"][0]["text"] != text {
        return Err(io::Error::other(format!("a wrong list or result: {list} {result}")));
    }
    visit.send("DELETE", "")?;
    // A port is free again at once after a reset, and these visits would use up the machine's.
    visit.connection.reset_on_close()
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, path, tool, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: visit ADDRESS PATH TOOL SECONDS".into());
    };
    let (address, length) = (address.parse()?, Duration::from_secs(seconds.parse()?));
    let begun = Instant::now();
    let client = |number: usize| -> io::Result<Vec<Duration>> {
        let mut times = Vec::new();
        while begun.elapsed() < length {
            let arrived = Instant::now();
            visit(address, path, tool, &format!("{number:02}{:x<98}", times.len()))?;
            times.push(arrived.elapsed());
        }
        Ok(times)
    };
    let mut times = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|it| scope.spawn(move || client(it))).collect();
        clients.into_iter().map(|it| it.join().expect("no panic")).collect::<io::Result<Vec<_>>>()
    })?
    .concat();
    let seconds = begun.elapsed().as_secs_f64();
    times.sort_unstable();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64();
    println!("{}", json!({"calls": times.len(), "seconds": seconds, "p50": at(50), "p99": at(99)}));
    Ok(())
}
