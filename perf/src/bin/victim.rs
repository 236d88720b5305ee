//! `victim ADDRESS REQUEST PAUSE`: the caller who should not notice its neighbours. It makes one small
//! call at a time, PAUSE seconds apart, and goes on after an error.
//!
//! In REQUEST, `@@@@@@@@@` stands for the call's number. One line of stdin starts the calls, on a
//! new connection if it says `reconnect`. The next ends them after one more, and is answered with a
//! `Tally`.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::Serialize;
use serde_json::Value;
use standpipe_perf::connection::Connection;

const MARK: &str = "@@@@@@@@@";
const FIRST_NUMBER: u64 = 100_000_000;

#[derive(Default, Serialize)]
struct Tally {
    calls: u64,
    /// Replies that were errors, or not the call's own.
    wrong: u64,
    /// Calls whose connection broke.
    lost: u64,
    /// The longest call, in seconds, however it ended.
    worst: f64,
    /// The first thing that went wrong.
    example: Option<String>,
}

struct Victim {
    address: SocketAddr,
    request: String,
    connection: Option<Connection>,
    number: u64,
}

impl Victim {
    fn call(&mut self, tally: &mut Tally) {
        self.number += 1;
        let number = self.number.to_string();
        let (request, begun) = (self.request.replace(MARK, &number), Instant::now());
        let reply = self.exchange(request.as_bytes());
        tally.worst = tally.worst.max(begun.elapsed().as_secs_f64());
        tally.calls += 1;
        let echoes = |reply: &Value| {
            let text = reply["result"]["content"][0]["text"].as_str();
            reply["id"] == self.number && text.is_some_and(|text| text.starts_with(&number))
        };
        let (count, example) = match reply {
            Ok(reply) if echoes(&reply) => return,
            Ok(reply) => (&mut tally.wrong, reply.to_string()),
            Err(error) => (&mut tally.lost, error.to_string()),
        };
        *count += 1;
        tally.example.get_or_insert(example);
    }

    /// The last message of the response. After a failure the next call connects again.
    fn exchange(&mut self, request: &[u8]) -> io::Result<Value> {
        let kept = self.connection.take();
        let mut connection = kept.map_or_else(|| Connection::open(self.address), Ok)?;
        connection.send(request)?;
        let mut last = Vec::new();
        while let Some(message) = connection.message()? {
            last = message;
        }
        self.connection = Some(connection);
        Ok(serde_json::from_slice(&last).unwrap_or_else(|_| String::from_utf8_lossy(&last).into()))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, request, pause] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: victim ADDRESS REQUEST PAUSE".into());
    };
    let (address, pause) = (address.parse()?, Duration::try_from_secs_f64(pause.parse()?)?);
    let mut victim =
        Victim { address, request: request.clone(), connection: None, number: FIRST_NUMBER };
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    while let Ok(line) = lines.recv() {
        victim.connection.take_if(|_| line == "reconnect");
        let mut tally = Tally::default();
        victim.call(&mut tally);
        while lines.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            victim.call(&mut tally);
        }
        victim.call(&mut tally);
        println!("{}", serde_json::to_string(&tally)?);
    }
    Ok(())
}
