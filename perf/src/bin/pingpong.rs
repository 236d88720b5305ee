//! `pingpong SECONDS FIRST_ID`: calls server-everything's `echo`, one call at a time, on a session
//! that is already open. Its stdout is the server's stdin, and its stdin the server's stdout.
//! Prints the figures on stderr. Each reply is checked after the clock has stopped.

use std::error::Error;
use std::io::{self, BufRead, Write};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, seconds, first_id] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: pingpong SECONDS FIRST_ID".into());
    };
    let deadline = Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?;
    let (mut replies, mut requests) = (io::stdin().lock(), io::stdout().lock());
    let (mut times, mut line) = (Vec::new(), String::new());
    for id in first_id.parse::<u64>()?.. {
        let text = format!("{id:x<100}");
        let params = json!({"name": "echo", "arguments": {"message": text}});
        let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        let call = format!("{call}\n");
        let sent = Instant::now();
        requests.write_all(call.as_bytes())?;
        let (reply, time) = loop {
            line.clear();
            if replies.read_line(&mut line)? == 0 {
                return Err("the server's output ended".into());
            }
            let time = sent.elapsed();
            let message: Value = serde_json::from_str(&line)?;
            if message.get("id").is_some() {
                break (message, time);
            }
        };
        if reply["id"] != id || reply["result"]["content"][0]["text"] != format!("Echo: {text}") {
            return Err(format!("a wrong reply to call {id}: {reply}").into());
        }
        times.push(time);
        if sent >= deadline {
            break;
        }
    }
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64();
    eprintln!("{}", json!({"calls": times.len(), "p50": at(50), "p99": at(99)}));
    Ok(())
}
